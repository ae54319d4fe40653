"""Tiny tokenizers of each scheme, trained on the sample text and saved as published ones are."""

import base64
import json
import random

import sentencepiece
import tokenizers
from tokenizers import pre_tokenizers as split
from tools import SAMPLE
from transformers.convert_slow_tokenizer import bytes_to_unicode

VOCABULARY = 840  # a few more rows than there are tokens, as in published models
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"

WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = {"llama-bpe": WORDS + r"\p{N}{1,3}" + REST, "qwen2": WORDS + r"\p{N}" + REST}

LEAD, UPPER, LOWER = (
    r"[^\r\n\p{L}\p{N}]?",
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
)
PATTERNS["tekken"] = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}" + REST.replace(
    "]*", "/]*"
)

PATTERNS["qwen35"] = (
    PATTERNS["qwen2"].replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
)
ENDING = WORDS.split("|[")[0] + "?"
PATTERNS["gpt-4o"] = (
    rf"{LEAD}{UPPER}*{LOWER}+{ENDING}|{LEAD}{UPPER}+{LOWER}*{ENDING}|\p{{N}}{{1,3}}"
    + REST.replace("]*", "/]*")
)
PATTERNS["deepseek-v3"] = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]
PATTERNS["deepseek-llm"] = [
    "[\r\n]",
    "\\s?[A-Za-z\u00b5\u00c0-\u00d6]+",  # the start of a long list
    "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
    r"\s+$",
    "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+",
    r"\p{N}",
]
PATTERNS["flint"] = [
    *PATTERNS["deepseek-v3"][:2],
    PATTERNS["gpt-4o"].split(r"|\p{N}{1,3}")[0] + REST.replace(r"^\s\p{L}\p{N}", r"\p{P}\p{S}"),
]
LINE_BREAKS = r"(?:\r?\n)+(?!\r?\n)"
PATTERNS["laguna"] = [LINE_BREAKS, PATTERNS["qwen2"]]
PATTERNS["k2-horizon"] = PATTERNS["llama-bpe"].replace(
    r"?\p{L}+", r"?(?:\p{L}|\p{M}|\u200C|\u200D)+"
)
PATTERNS["kimi-k2"] = r"[\p{Han}]+|" + PATTERNS["gpt-4o"].replace("/]*", "]*").replace(
    r"\p{M}]", r"\p{M}&&[^\p{Han}]]"
)
HARMONY = ["<|start|>", "<|end|>", "<|return|>", "<|call|>", "<|channel|>"]

# Text that tests splitting. The tokenizers learn it too, so that a wrong split shows in the ids.
AWKWARD = [
    *["👩\u200d👩\u200d👧", "🇫🇷", "😀", "日本語のテキスト", "中文，", "한국어", "नमस्ते", "مرحبا"],
    *["é", "e\u0301", "ſ", "İ", "\ufeff", "▁", "\x04", "\x7f", "\x1c", "\x85", "\u180e"],
    *[" ", "  ", "     ", "\r", "\n", "\r\n", "\n\n\n", "\t", "\u00a0", "\u3000"],
    *["'s", "'S", "'LL", "'", "1", "12345", "½", "٣", "the", " The", "x", ".", "?!", "$", "~"],
    *["<think>", "<think>>", "<|im_end|>", "<|endoftext|>", "<s>", "<unk>", "\\n"],
    *["<|start|>", "<|end|>", "<|call|>", "<|channel>", "<eos>", "/", "。", "ա", "Ա", "camelCase"],
]


def awkward_text(seed, count):
    return "".join(random.Random(seed).choices(AWKWARD, k=count))


def lessons(awkward):
    lines = SAMPLE.read_text().splitlines(keepends=True)
    return lines[:60] + [awkward_text(n, 20) for n in range(500)] if awkward else lines


def save_gemma4(folder):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<|channel>"]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=540, special_tokens=special, limit_alphabet=100, show_progress=False
    )
    tokenizer.train_from_iterator(lessons(True), trainer)
    content = json.loads(tokenizer.to_str())
    tokens = content["model"]["vocab"]
    for token in ["\n\n\n\n", *(f"<0x{byte:02X}>" for byte in range(256))]:
        tokens.setdefault(token, len(tokens))
    (folder / "tokenizer.json").write_text(json.dumps(content))
    return {"bos_token": "<bos>", "eos_token": "<eos>", "add_bos_token": True}


def splits(scheme):
    patterns = PATTERNS.get(scheme, [])
    return [
        split.Split(tokenizers.Regex(one), "merged_with_next" if one == LINE_BREAKS else "isolated")
        for one in ([patterns] if isinstance(patterns, str) else patterns)
    ]


def save_byte_level(folder, scheme):
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(ignore_merges=scheme in ("llama-bpe", "tekken"))
    )
    steps = [split.ByteLevel(add_prefix_space=False, use_regex=scheme not in PATTERNS)]
    steps[:0] = splits(scheme)
    if scheme == "smollm":
        steps.insert(0, split.Digits(individual_digits=True))
    later = scheme in ("qwen35", "gpt-4o", "deepseek-v3", "deepseek-llm")
    tokenizer.pre_tokenizer = split.Sequence(steps[-1:] if later else steps)  # merges cross pieces
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=800, initial_alphabet=split.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(lessons(later), trainer)
    tokenizer.pre_tokenizer = split.Sequence(steps)
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>", "<|endoftext|>"])
    tokenizer.add_tokens(["<think>", "<think>>"])
    tokenizer.add_special_tokens(HARMONY if scheme == "gpt-4o" else [])
    if scheme == "llama-bpe":
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single="<|im_start|> $A", special_tokens=[("<|im_start|>", 800)]
        )
    tokenizer.save(str(folder / "tokenizer.json"))
    return {"bos_token": "<|im_start|>", "eos_token": {"content": "<|im_end|>"}}


def save_tiktoken(folder):
    """As Kimi's is published, but for the code of its class."""
    special = save_byte_level(folder, "kimi-k2")
    content = json.loads((folder / "tokenizer.json").read_text())
    (folder / "tokenizer.json").unlink()
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    lines = [
        f"{base64.b64encode(bytes(map(byte_of.get, token))).decode()} {rank}\n"
        for token, rank in content["model"]["vocab"].items()
    ]
    (folder / "tiktoken.model").write_text("".join(lines))
    return special | {
        "added_tokens_decoder": {token.pop("id"): token for token in content["added_tokens"]},
        "tokenizer_class": "TikTokenTokenizer",
        "auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]},
    }


def save_sentencepiece(folder, prefixed):
    with open(folder / "tokenizer.model", "wb") as out:
        sentencepiece.SentencePieceTrainer.train(
            input=str(SAMPLE),
            model_writer=out,
            model_type="bpe",
            vocab_size=800,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            add_dummy_prefix=prefixed,
            minloglevel=2,
        )
    return {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}


def save_tokenizer(folder, scheme):
    if scheme.endswith("spm"):
        special = save_sentencepiece(folder, scheme == "spm")
    elif scheme == "tiktoken":
        special = save_tiktoken(folder)
    else:
        special = save_gemma4(folder) if scheme == "gemma4" else save_byte_level(folder, scheme)
    (folder / "tokenizer_config.json").write_text(json.dumps(special | {"chat_template": TEMPLATE}))
