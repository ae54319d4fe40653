"""The tokenizer.* keys of a converted checkpoint equal those of llama.cpp's converter."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import checkpoints
import huggingface_hub
import pytest
import tiny_tokenizers
import transformers
import vocabularies
from tools import GPT2, GRANITE, SMOLLM, assay, edit_json, llama_folder
from vocabularies import edit_tokenizer, template_of

REPOS = [SMOLLM, GPT2, GRANITE, "HuggingFaceTB/SmolLM3-3B"]
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": False}
START, END, TEXT_END = ("<|im_start|>", 800), ("<|im_end|>", 801), ("<|endoftext|>", 802)


def settings(**changes):
    return lambda folder: edit_json(folder / "tokenizer_config.json", **changes)


def stages(**changes):
    return lambda folder: edit_json(folder / "tokenizer.json", **changes)


def stops(*ids):
    return lambda folder: edit_json(folder / "generation_config.json", eos_token_id=ids)


def as_transformers_loads(folder):
    """It takes no bare object for a token, and the class of a family would add tokens."""
    content = json.loads((folder / "tokenizer_config.json").read_text())
    if isinstance(content["eos_token"], dict):
        content["eos_token"] = content["eos_token"]["content"]
    if (folder / "tokenizer.json").exists():
        content["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(content))


def llama3_ends(folder):
    names = {"<think>": "<|eom_id|>", "<think>>": "<|eot_id|>"}
    with edit_tokenizer(folder) as content:
        for token in content["added_tokens"]:
            token["content"] = names.get(token["content"], token["content"])


def turn_end(text):
    """Token 803 gets that text, and the config lists it as an end after one that is BOS too."""

    def change(folder):
        tiny_tokenizers.save_tokenizer(folder, "qwen2")
        as_transformers_loads(folder)
        with edit_tokenizer(folder) as content:
            content["added_tokens"][3]["content"] = text
        edit_json(folder / "config.json", bos_token_id=800, eos_token_id=[800, 803])
        stops(800, 803)(folder)

    return change


def named_templates(folder):
    (folder / "chat_template.jinja").write_text("plain\n")
    (folder / "additional_chat_templates").mkdir()
    for name in ("tool_use", "rag v2", "résumé"):
        (folder / "additional_chat_templates" / f"{name}.jinja").write_text(f"for {name}")


def processors_template(folder):
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": "the processor's"}))


def gemma4_as_published(folder):
    names = ["<pad>", "<eos>", "<bos>", "<unk>", "<|channel>"]
    edit_json(folder / "tokenizer_config.json", extra_special_tokens=names, add_bos_token=False)
    decoder = {"type": "Sequence", "decoders": []}
    edit_json(folder / "tokenizer.json", decoder=decoder, post_processor=template_of())


def saved_by_transformers(folder):
    transformers.LlamaTokenizer.from_pretrained(folder).save_pretrained(folder)


# What llama.cpp's converter uses of Kimi's class.
KIMIS_CLASS = """
import tiktoken.load
import transformers

class TikTokenTokenizer(transformers.PreTrainedTokenizer):
    vocab_files_names = {"vocab_file": "tiktoken.model"}

    def __init__(self, vocab_file, added_tokens_decoder, **_):
        ranks = tiktoken.load.load_tiktoken_bpe(vocab_file)
        self.special_tokens = {
            str(added_tokens_decoder.get(n, f"<|reserved_token_{n}|>")): n
            for n in range(len(ranks), len(ranks) + 256)
        }
        self.model = tiktoken.Encoding("k2", pat_str=".", mergeable_ranks=ranks, special_tokens={})
        super().__init__()

    def get_vocab(self):
        return {}
"""


def kimis_code(folder):
    (folder / "tokenization_kimi.py").write_text(KIMIS_CLASS)
    edit_json(folder / "config.json", bos_token_id=800, eos_token_id=801)


# name: one of family_cases.CASES, and changes to it
TINY = {
    **{case: (case,) for case in ("granitemoe", "llama", "mistral", "gemma3", "gpt-oss", "qwen3")},
    "gemma4": ("gemma4", gemma4_as_published),
    "tiktoken": ("kimi-k25", kimis_code),
    "laguna": ("laguna", turn_end("</assistant>")),
    "muse-glimmer": ("muse-glimmer", turn_end("<|eot|>")),
    "resaved": ("mistral", saved_by_transformers),
    "ends": ("llama3", llama3_ends, stops(802, 803, 804), settings(eos_token="<|eot_id|>")),
    "bos by the processor": ("llama3", settings(add_bos_token=False)),
    "no bos by the processor": (
        "llama",
        stages(post_processor=BYTE_LEVEL),
        settings(add_bos_token=True),
    ),
    "bos by the flag": ("llama", settings(add_bos_token=True, add_eos_token=True)),
    "eos": (
        "qwen2",
        stages(post_processor=template_of(START, END)),
        settings(eos_token="<|im_end|>", add_eos_token=False),
    ),
    "another eos": (
        "qwen2",
        stages(post_processor=template_of(None, TEXT_END), normalizer={"type": "NFC"}),
        settings(eos_token="<|im_end|>", clean_up_tokenization_spaces=False),
    ),
    "named templates": ("llama", named_templates, processors_template),
    "processor's template": ("llama", processors_template),
}


def convert_with_llama_cpp(folders):
    program = Path(__file__).with_name("convert_vocabularies.py")
    arguments = [sys.executable, program, llama_folder().parent / "source", *folders]
    caches = {"HF_MODULES_CACHE": str(next(iter(folders)).parent), "TIKTOKEN_CACHE_DIR": ""}
    done = subprocess.run(
        arguments, capture_output=True, text=True, check=False, env=os.environ | caches
    )
    assert done.returncode == 0, done.stderr[-3000:]


def assert_same_keys(folder):
    assay("convert", folder, "-o", folder / "ours.gguf")
    ours, theirs = (vocabularies.keys_of(folder / f"{name}.gguf") for name in ("ours", "theirs"))
    sentencepiece = theirs["ggml.model"] == "llama"
    # What llama.cpp takes for a key that is absent.
    defaults = {"ggml.add_bos_token": sentencepiece, "ggml.add_eos_token": False}
    defaults |= {"ggml.add_sep_token": False, "ggml.add_space_prefix": sentencepiece}
    for keys in (ours, theirs):
        keys.pop("ggml.pre", None)
        keys["chat_templates"] = sorted(keys.get("chat_templates", []))
        # An unknown token is a control token in all that llama.cpp does, and is never merged.
        types = keys["ggml.token_type"] = [3 if t == 2 else t for t in keys["ggml.token_type"]]
        keys["ggml.scores"] = [
            s for n, s in enumerate(keys.get("ggml.scores", [])) if types[n] == 1
        ]
    if theirs["ggml.model"] == "gemma4":  # which it does not pad
        for name in ("ggml.tokens", "ggml.token_type"):
            del ours[name][len(theirs[name]) :]
    assert defaults | ours == defaults | theirs


@pytest.fixture(scope="module")
def tiny(checkpoint, tmp_path_factory):
    llama_folder()
    folders = {}
    for name, (case, *changes) in TINY.items():
        folders[name] = shutil.copytree(checkpoint(case), tmp_path_factory.mktemp("keys") / "Tiny")
        as_transformers_loads(folders[name])
        for change in changes:
            change(folders[name])
    convert_with_llama_cpp(folders.values())
    return folders


@pytest.fixture(scope="module")
def with_real_tokenizer(tmp_path_factory):
    """A tiny GPT-2 with the tokenizer and the special ids of a published model."""
    llama_folder()
    folders = {}
    for repo in REPOS:
        wanted = ["*config.json", "*token*.json", "vocab.json", "merges.txt", "*.jinja"]
        try:
            snapshot = huggingface_hub.snapshot_download(
                repo, allow_patterns=wanted, ignore_patterns="*/*"
            )
        except Exception as problem:  # noqa: BLE001 - its errors have no common base
            pytest.skip(f"{repo} cannot be downloaded: {problem}")
        config = json.loads(Path(snapshot, "config.json").read_text())
        ids = {name: config[name] for name in ("vocab_size", "bos_token_id", "eos_token_id")}
        folder = folders[repo] = tmp_path_factory.mktemp("keys") / "Tiny"
        config = checkpoints.configure("gpt2", n_embd=32, n_head=1, n_ctx=1024, **ids)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        for path in (path for pattern in wanted for path in Path(snapshot).glob(pattern)):
            if path.name != "config.json":
                shutil.copyfile(path, folder / path.name)
    convert_with_llama_cpp(folders.values())
    return folders


@pytest.mark.parametrize("name", TINY)
def test_tiny_checkpoints(tiny, name):
    assert_same_keys(tiny[name])


@pytest.mark.parametrize("repo", REPOS)
def test_published_tokenizers(with_real_tokenizer, tmp_path, repo):
    folder = with_real_tokenizer[repo]
    assert_same_keys(folder)
    words = vocabularies.WORDS + vocabularies.ASCII_CAPITALS + vocabularies.OTHER_CAPITALS
    words = [word for word in words if word not in "\x04\x1c"]  # SmolLM2 has no token for them
    text = vocabularies.saved(tmp_path / "text", vocabularies.text_of(words, 5, 5000))
    expected = vocabularies.tokenizers_ids(folder, text)
    assert vocabularies.llama_ids(folder / "ours.gguf", text, "--parse-special") == expected
    assert vocabularies.our_ids(folder / "ours.gguf", text, "--parse-special") == expected
