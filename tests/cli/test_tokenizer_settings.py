"""A setting in a tokenizer's files is carried over, or refused by name."""

import base64
import json

import pytest
import sentencepiece
import tiny_tokenizers
import tokenizers
import transformers
import vocabularies
from tools import SAMPLE, assay, edit_json, refused
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.integrations.mistral.tokenizer import MistralConverter
from vocabularies import edit_tokenizer, llama_ids, our_ids, saved, template_of, tokenizers_ids

MARK = "\u2581"
START, END, TEXT_END = ("<|im_start|>", 800), ("<|im_end|>", 801), ("<|endoftext|>", 802)
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": MARK}
METASPACE = {"type": "Metaspace", "replacement": MARK, "prepend_scheme": "first", "split": False}


def split(behavior="Isolated", invert=False, scheme="qwen2"):
    pattern = {"Regex": tiny_tokenizers.PATTERNS[scheme]}
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}


def steps(*pretokenizers):
    return {"type": "Sequence", "pretokenizers": pretokenizers}


def normalizers(*items):
    return {"type": "Sequence", "normalizers": items}


def convert(folder):
    assay("convert", folder, "-o", folder.parent / "out.gguf", "--force")
    return folder.parent / "out.gguf"


def keys(folder):
    return vocabularies.keys_of(convert(folder))


def is_refused(words, folder):
    refused(words, "convert", folder, "-o", folder.parent / "refused.gguf")


@pytest.fixture
def text(tmp_path):
    return saved(tmp_path / "text", SAMPLE.read_text()[:2000] + " It's 12345  É\n\n<think>x.")


@pytest.fixture
def sentencepiece_json(own_checkpoint):
    """A checkpoint with both tokenizer.model and tokenizer.json."""
    folder = own_checkpoint("mistral")
    transformers.LlamaTokenizer.from_pretrained(folder).save_pretrained(folder)
    edit_json(folder / "tokenizer_config.json", add_prefix_space=None)
    return folder


def assert_ids_equal_tokenizers(folder, text):
    model, expected = convert(folder), tokenizers_ids(folder, text)
    assert our_ids(model, text, "--parse-special") == expected
    assert llama_ids(model, text, "--parse-special") == expected


@pytest.mark.parametrize(
    "change",
    [
        {"normalizer": {"type": "NFC"}},
        {"normalizer": normalizers()},
        {"normalizer": normalizers(normalizers({"type": "NFC"}))},
        {"pre_tokenizer": steps(split("Removed", True, "llama-bpe"), BYTES)},
        {"pre_tokenizer": steps(steps(split(invert=True)), BYTES)},
        {"post_processor": template_of(TEXT_END, TEXT_END)},
        {"post_processor": {"type": "Sequence", "processors": [BYTES, template_of(START)]}},
        {"post_processor": {"type": "BertProcessing", "cls": START, "sep": END}},
    ],
)
def test_stages_that_carry_over(own_checkpoint, text, change):
    folder = own_checkpoint("qwen2")
    edit_json(folder / "tokenizer.json", **change)
    assert_ids_equal_tokenizers(folder, text)


@pytest.mark.parametrize("scheme", ["flint", "laguna", "k2-horizon", "kimi-k2"])
def test_published_patterns_get_their_name(own_checkpoint, text, scheme):
    folder = own_checkpoint("qwen2")
    tiny_tokenizers.save_tokenizer(folder, scheme)
    assert keys(folder)["ggml.pre"] == scheme
    assert_ids_equal_tokenizers(folder, saved(text, SAMPLE.read_text()[:2000].lower() + "."))


def test_an_eos_alone_carries_over(own_checkpoint, text):
    """llama-tokenize adds it only beside a BOS, though llama.cpp's library and server always do."""
    folder = own_checkpoint("qwen2")
    edit_json(folder / "tokenizer.json", post_processor=template_of(None, END))
    assert our_ids(convert(folder), text) == tokenizers_ids(folder, text)


def doubled(template, index):
    template["single"].insert(index, template["single"][index])
    return template


@pytest.mark.parametrize(
    ("words", "change"),
    [
        *[(f"normalizer {t}", {"normalizer": {"type": t}}) for t in ("Lowercase", "NFKC", "NFD")],
        ("normalizer Strip", {"normalizer": normalizers({"type": "NFC"}, {"type": "Strip"})}),
        ("normalizer Prepend", {"normalizer": {"type": "Prepend", "prepend": MARK}}),
        ("normalizer Replace", {"normalizer": SPACES}),
        ("normalizer without a type", {"normalizer": "NFC"}),
        ("add_prefix_space", {"pre_tokenizer": steps(split(), BYTES | {"add_prefix_space": True})}),
        ("use_regex must be", {"pre_tokenizer": steps(split(), BYTES | {"use_regex": "no"})}),
        ("behavior", {"pre_tokenizer": steps(split("MergedWithNext"), BYTES)}),
        ("behavior", {"pre_tokenizer": steps(split("Removed"), BYTES)}),
        ("Split after ByteLevel", {"pre_tokenizer": steps(BYTES, split())}),
        ("neither ByteLevel nor Metaspace", {"pre_tokenizer": split()}),
        ("pre_tokenizer Digits", {"pre_tokenizer": steps({"type": "Digits"}, BYTES)}),
        ("patterns of its pre_tokenizer", {"pre_tokenizer": BYTES}),
        ("pre_tokenizer is not supported", {"pre_tokenizer": None}),
        ("more than a BOS and an EOS", {"post_processor": doubled(template_of(START), 0)}),
        ("more than a BOS and an EOS", {"post_processor": doubled(template_of(None, END), 1)}),
        ("post_processor TemplateProcessing", {"post_processor": doubled(template_of(), 0)}),
        ("post_processor adds '<x>'", {"post_processor": template_of(("<x>", 9000))}),
        ("post_processor Other", {"post_processor": {"type": "Other"}}),
        ("added_tokens must be a list", {"added_tokens": {"<x>": 800}}),
        ("whole number", {"added_tokens": [{"id": 800.5, "content": "<x>"}]}),
    ],
)
def test_stages_that_are_refused(own_checkpoint, words, change):
    folder = own_checkpoint("qwen2")
    edit_json(folder / "tokenizer.json", **change)
    is_refused(words, folder)


@pytest.mark.parametrize(
    ("words", "change"),
    [
        ("dropout", {"dropout": 0.1}),
        ("continuing_subword_prefix", {"continuing_subword_prefix": "##"}),
        ("end_of_word_suffix", {"end_of_word_suffix": "</w>"}),
        ("ignore_merges must be", {"ignore_merges": "yes"}),
        ("this is Unigram", {"type": "Unigram"}),
        ("two tokens have the id 0", {"vocab": {"a": 0, "b": 0}}),
        ("not a whole number", {"vocab": {"a": -1}}),
        ("unk_token", {"vocab": {"a": 0, "?": 1}, "merges": [], "unk_token": "?"}),
    ],
)
def test_models_that_are_refused(own_checkpoint, words, change):
    folder = own_checkpoint("qwen2")
    with edit_tokenizer(folder) as content:
        content["model"] |= change
    is_refused(words, folder)


def test_byte_fallback_leaves_a_vocabulary_byte_level(own_checkpoint, text):
    folder = own_checkpoint("llama")
    with edit_tokenizer(folder) as content:
        content["model"]["byte_fallback"] = True
    assert_ids_equal_tokenizers(folder, text)
    (folder / "tokenizer_config.json").unlink()
    transformers.LlamaTokenizer.from_pretrained(folder).save_pretrained(folder)
    is_refused("its vocabulary is byte-level, but its pre_tokenizer is not", folder)


@pytest.mark.parametrize(("case", "name"), [("qwen2", "qwen2"), ("gpt-oss", "gpt-4o")])
def test_ignore_merges_counts_only_where_it_changes_ids(own_checkpoint, text, case, name):
    folder = own_checkpoint(case)
    with edit_tokenizer(folder) as content:
        content["model"]["ignore_merges"] = True
    assert keys(folder)["ggml.pre"] == name
    with edit_tokenizer(folder) as content:
        last, _ = content["model"]["vocab"].popitem()
        content["model"]["merges"] = [m for m in content["model"]["merges"] if "".join(m) != last]
        content["model"]["vocab"]["Ġunmerged"] = 799
    if case == "qwen2":
        is_refused("ignore_merges = true", folder)
    else:
        assert_ids_equal_tokenizers(folder, saved(text, "It is unmerged."))


@pytest.mark.parametrize("flag", ["lstrip", "rstrip", "single_word"])
@pytest.mark.parametrize("index", [1, 3])
def test_an_added_tokens_flags_are_refused(own_checkpoint, flag, index):
    folder = own_checkpoint("qwen2")
    with edit_tokenizer(folder) as content:
        token = content["added_tokens"][index]
        token[flag] = True
    words = f"{flag} = true, of the token '{token['content']}'"
    is_refused(f"tokenizer.json: {words}", folder)
    edit_json(folder / "tokenizer.json", added_tokens=[])
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder={token["id"]: token})
    is_refused(f"tokenizer_config.json: {words}", folder)
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder=None)
    (folder / "special_tokens_map.json").write_text(json.dumps({"mask_token": token}))
    is_refused(f"special_tokens_map.json: {words}", folder)


@pytest.mark.parametrize("marks", [["<|im_sep|>"], ["<|assistant|>", "<|end|>"]])
def test_phis_tokens_pass_with_a_note(own_checkpoint, tmp_path, marks):
    folder = own_checkpoint("qwen2")
    added = {805 + n: {"content": m, "rstrip": True, "special": True} for n, m in enumerate(marks)}
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder=added)
    assert "rstrip of Phi's tokens" in assay("convert", folder, "-o", tmp_path / "out").stderr


@pytest.mark.parametrize(
    ("words", "change"),
    [
        ("do_lower_case", {"do_lower_case": True}),
        ("split_special_tokens", {"split_special_tokens": True}),
        ("add_prefix_space", {"add_prefix_space": True}),
        ("auto_map", {"tokenizer_class": "DNATokenizer", "auto_map": {"AutoTokenizer": ["a.B"]}}),
        ("added_tokens_decoder must be", {"added_tokens_decoder": [{"content": "<x>"}]}),
        ("whole number", {"added_tokens_decoder": {"x": {"content": "<x>"}}}),
        ("'<|im_end|>' in tokenizer.json", {"added_tokens_decoder": {"801": {"content": "<x>"}}}),
        ("eos_token must give", {"eos_token": 801}),
        ("additional_special_tokens must", {"additional_special_tokens": "<x>"}),
        ("chat_template must be", {"chat_template": 1}),
        ("chat_template must be", {"chat_template": [{"name": "default"}]}),
        ("zero byte", {"chat_template": "a\0b"}),
        ("would both be", {"chat_template": {"tool use": "a", "tool-use": "b"}}),
    ],
)
def test_settings_that_are_refused(own_checkpoint, words, change):
    folder = own_checkpoint("qwen2")
    edit_json(folder / "tokenizer_config.json", **change)
    is_refused(words, folder)


@pytest.mark.parametrize("name", ["config.json", "generation_config.json"])
@pytest.mark.parametrize("value", ["last", 1.5, [801, None]])
def test_an_id_that_is_no_whole_number_is_refused(own_checkpoint, name, value):
    folder = own_checkpoint("qwen2")
    edit_json(folder / name, eos_token_id=value)
    is_refused(f"{name}: eos_token_id must be a whole number", folder)


@pytest.mark.parametrize(
    "name",
    [
        *["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"],
        *["added_tokens.json", "chat_template.jinja", "chat_template.json"],
        *["additional_chat_templates", "additional_chat_templates/rag.jinja"],
    ],
)
def test_a_file_that_cannot_be_read_is_refused(own_checkpoint, name):
    folder = own_checkpoint("qwen2")
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).unlink(missing_ok=True)
    (folder / name).symlink_to("gone")
    is_refused(name, folder)
    (folder / name).unlink()
    (folder / name).write_bytes(b'{"chat_template": "caf\xe9 au lait"}')
    is_refused(name, folder)


def test_tokens_that_settings_name_equal_transformers(own_checkpoint, tmp_path):
    folder = own_checkpoint("qwen2")
    named = {"pad_token": "<pad>", "additional_special_tokens": ["<tool>", "the", "<think>"]}
    named |= {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"}
    edit_json(folder / "tokenizer_config.json", **named)
    (folder / "special_tokens_map.json").write_text(json.dumps({"eos_token": "<|endoftext|>"}))
    with edit_tokenizer(folder) as content:
        content["added_tokens"].append(
            content["added_tokens"][3] | {"id": 805, "content": f"a{MARK}b"}
        )
    text = saved(tmp_path / "text", f"<tool> other <pad><think> a{MARK}b a b.")
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    assert our_ids(folder, text, "--parse-special") == theirs.encode(text.read_text())
    found = keys(folder)
    assert found["ggml.eos_token_id"] == theirs.eos_token_id == 802
    assert found["ggml.padding_token_id"] == theirs.pad_token_id == 806


def test_the_older_pair_takes_its_patterns_from_the_class(own_checkpoint):
    folder = own_checkpoint("qwen2")
    tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    assert keys(folder)["ggml.pre"] == "qwen2"
    edit_json(folder / "tokenizer_config.json", tokenizer_class="GPT2TokenizerFast")
    assert keys(folder)["ggml.pre"] == "gpt-2"
    edit_json(folder / "tokenizer_config.json", tokenizer_class="CLIPTokenizer")
    is_refused("tokenizer_class CLIPTokenizer", folder)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"pre_tokenizer": METASPACE | {"prepend_scheme": "never"}},
        {"pre_tokenizer": METASPACE | {"split": True}},
        {
            "pre_tokenizer": None,
            "normalizer": normalizers({"type": "Prepend", "prepend": MARK}, SPACES),
        },
        {
            "pre_tokenizer": split("MergedWithPrevious") | {"pattern": {"String": " "}},
            "normalizer": SPACES,
        },
    ],
)
def test_sentencepieces_stages_carry_over(sentencepiece_json, text, change):
    edit_json(sentencepiece_json / "tokenizer.json", **change)
    assert_ids_equal_tokenizers(sentencepiece_json, text)


def test_tokenizer_json_wins_over_an_older_tokenizer_model(sentencepiece_json, text):
    with edit_tokenizer(sentencepiece_json) as content:
        content["model"]["vocab"][f"{MARK}the{MARK}"] = 800
        content["model"]["merges"].append([f"{MARK}the", MARK])
    assert 800 in tokenizers_ids(sentencepiece_json, saved(text, "On the ~."))
    assert_ids_equal_tokenizers(sentencepiece_json, text)
    edit_json(sentencepiece_json / "tokenizer.json", pre_tokenizer=METASPACE | {"split": True})
    is_refused("split = true", sentencepiece_json)


@pytest.mark.parametrize(
    ("words", "change"),
    [
        ("normalizer Lowercase", {"normalizer": {"type": "Lowercase"}}),
        ("normalizer Replace", {"normalizer": SPACES | {"pattern": {"Regex": " {2,}"}}}),
        ("replacement", {"pre_tokenizer": METASPACE | {"replacement": "_"}}),
        ("Split", {"pre_tokenizer": steps(METASPACE, split() | {"pattern": {"Regex": "a+"}})}),
        ("pre_tokenizer Digits", {"pre_tokenizer": steps(METASPACE, {"type": "Digits"})}),
    ],
)
def test_sentencepieces_stages_that_are_refused(sentencepiece_json, words, change):
    edit_json(sentencepiece_json / "tokenizer.json", **change)
    is_refused(words, sentencepiece_json)


def train_sentencepiece(folder, **changes):
    options = {"byte_fallback": True, "remove_extra_whitespaces": False, "minloglevel": 2}
    options |= {"normalization_rule_name": "identity", "model_type": "bpe", "vocab_size": 500}
    with open(folder / "tokenizer.model", "wb") as out:
        sentencepiece.SentencePieceTrainer.train(
            input=str(SAMPLE), model_writer=out, **options | changes
        )


@pytest.mark.parametrize(
    ("words", "change"),
    [
        ("normalizer other than identity", {"normalization_rule_name": "nmt_nfkc"}),
        ("remove_extra_whitespaces", {"remove_extra_whitespaces": True}),
        ("treat_whitespace_as_suffix", {"treat_whitespace_as_suffix": True}),
        ("byte_fallback", {"byte_fallback": False}),
    ],
)
def test_settings_of_tokenizer_model_that_are_refused(own_checkpoint, words, change):
    folder = own_checkpoint("mistral")
    train_sentencepiece(folder, **change)
    is_refused(words, folder)


@pytest.mark.parametrize(
    ("prefix", "symbols"), [(True, ["1", "2"]), (False, ["1", "<br>", MARK * 2])]
)
def test_user_defined_pieces_equal_sentencepiece(own_checkpoint, text, prefix, symbols):
    folder = own_checkpoint("mistral")
    train_sentencepiece(folder, add_dummy_prefix=prefix, user_defined_symbols=symbols)
    theirs = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
    saved(text, "In 1221 the<br>first  one.")
    assert our_ids(folder, text) == theirs.encode(text.read_text(), add_bos=True)


@pytest.mark.parametrize("prefix", [True, False])
def test_sentencepiece_as_transformers_saves_it(own_checkpoint, text, prefix):
    folder = own_checkpoint("mistral")
    train_sentencepiece(folder, add_dummy_prefix=prefix, user_defined_symbols=["<think>", "s."])
    (folder / "tokenizer_config.json").unlink()
    tokenizer = transformers.TokenizersBackend.from_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "tokenizer.model").unlink(missing_ok=True)
    assert "Split" in (folder / "tokenizer.json").read_text()
    assert ("2 are ordinary tokens" in assay("info", folder).stderr) == prefix
    if prefix:
        saved(text, " A text without those piece")
    assert_ids_equal_tokenizers(folder, text)


def test_added_tokens_json_cannot_give_an_id_away(own_checkpoint):
    folder = own_checkpoint("qwen2")
    before = keys(folder)
    (folder / "added_tokens.json").write_text('{"<x>": 801}')
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder={})
    assert keys(folder) == before
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder=None)
    is_refused("'<x>' in added_tokens.json", folder)


def test_a_post_processor_cannot_change_the_templates_tokens(own_checkpoint):
    folder = own_checkpoint("qwen2")
    edit_json(folder / "tokenizer.json", post_processor=template_of(TEXT_END))
    edit_json(folder / "tokenizer_config.json", chat_template="{{ bos_token }}")
    is_refused("uses another bos_token", folder)


def test_end_tokens_that_llama_cpp_does_not_know_get_a_key(own_checkpoint, tmp_path):
    folder = own_checkpoint("qwen2")
    edit_json(folder / "generation_config.json", eos_token_id=[801, 802, 803], suppress_tokens=[7])
    found = keys(folder)
    assert "ggml.eot_token_id" not in found and found["ggml.eom_token_id"] == 803
    assert found["ggml.suppress_tokens"] == [7]
    edit_json(folder / "generation_config.json", eos_token_id=[803, 804, 803, 805])
    (folder / "added_tokens.json").write_text(json.dumps({"<stop>": 805}))
    assert "token 805 is not marked" in assay("convert", folder, "-o", tmp_path / "three").stderr
    assert keys(folder)["ggml.eot_token_id"] == 804


def test_named_templates_equal_transformers(own_checkpoint):
    folder = own_checkpoint("qwen2")
    named = {"default": "plain\n", "tool_use": "tools é", "rag": "documents"}
    expected = {"chat_template": "plain\n", "chat_templates": ["rag", "tool_use"]}
    expected |= {"chat_template.tool_use": "tools é", "chat_template.rag": "documents"}

    def found():
        templates = {k: v for k, v in keys(folder).items() if k.startswith("chat_")}
        return templates | {"chat_templates": sorted(templates["chat_templates"])}

    listed = [{"name": name, "template": text} for name, text in named.items()]
    for setting in (named, listed):
        edit_json(folder / "tokenizer_config.json", chat_template=setting, eos_token="<|im_end|>")
        assert found() == expected
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    (folder / "additional_chat_templates" / "._rag.jinja").write_bytes(b"\0\5\x16\7")
    assert found() == expected


@pytest.fixture
def tekken(own_checkpoint):
    """A checkpoint with tekken.json alone."""
    folder = own_checkpoint("yarn")
    letters = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab(False)
    alphabet = {v: k for k, v in bytes_to_unicode().items()}
    pieces = [bytes(alphabet[c] for c in token) for token in sorted(letters, key=letters.get)]
    config = {"pattern": tiny_tokenizers.PATTERNS["tekken"], "version": "v7"}
    config |= {"default_vocab_size": 810, "default_num_special_tokens": 30}
    coded = [base64.b64encode(piece).decode() for piece in pieces]
    special = ["<unk>", "<s>", "</s>", "[INST]", "<pad>"]
    content = {
        "config": config,
        "vocab": [{"rank": n, "token_bytes": piece} for n, piece in enumerate(coded)],
        "special_tokens": [{"rank": n, "token_str": token} for n, token in enumerate(special)],
    }
    (folder / "tekken.json").write_text(json.dumps(content))
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").unlink()
    return folder


def test_tekken_json_alone_equals_transformers(tekken, text):
    theirs = MistralConverter(str(tekken / "tekken.json")).converted()
    saved(text, "[INST]" + text.read_text() + "<SPECIAL_9></s>")
    expected = [1, *theirs.encode(text.read_text()).ids]
    assert our_ids(tekken, text, "--parse-special") == expected
    assert llama_ids(convert(tekken), text, "--parse-special") == expected
    found = keys(tekken)
    assert found["ggml.merges"] == list(
        map(" ".join, json.loads(theirs.to_str())["model"]["merges"])
    )
    assert [found[f"ggml.{role}_token_id"] for role in ("unknown", "eos", "padding")] == [0, 2, 4]
    edit_json(tekken / "tekken.json", special_tokens=None)
    assert keys(tekken)["ggml.tokens"][19:21] == ["[TOOL_CONTENT]", "<SPECIAL_20>"]


@pytest.mark.parametrize(
    ("words", "change"),
    [
        ("pre_tokenizer", lambda file: file["config"].update(pattern=r"\w+")),
        ("default_vocab_size", lambda file: file["config"].update(default_vocab_size=839)),
        ("base64", lambda file: file["vocab"][300].update(token_bytes="*")),
        ("needs that rank", lambda file: file["vocab"].pop(300)),
        ("repeats", lambda file: file["vocab"][300].update(token_bytes="YQ==")),
        ("limit of 384", lambda file: file["vocab"][300].update(token_bytes="YWFh" * 129)),
    ],
)
def test_a_damaged_tekken_json_is_refused(tekken, words, change):
    content = json.loads((tekken / "tekken.json").read_text())
    change(content)
    (tekken / "tekken.json").write_text(json.dumps(content))
    is_refused(words, tekken)
