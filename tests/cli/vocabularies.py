"""Text in many scripts, and small vocabularies whose ids show any wrong split."""

import contextlib
import functools
import json
import random
import struct

import files
import tiny_tokenizers
import tokenizers
from tools import llama, result

import gguf

# Capitals beyond ASCII, on which llama.cpp's gpt-4o and tekken depart from `tokenizers`, are apart.
WORDS = [
    *["नमस्ते", "दुनिया", "हिन्दी", "क्षि", "ि", "বাংলা", "தமிழ்", "తెలుగు", "สวัสดี", "น้ำ", "ที่", "่"],
    *[
        "مَرْحَبًا",
        "العربية",
        "می\u200cخواهم",
        "שָׁלוֹם",
        "한국어",
        "日本語",
        "テキスト",
        "ー",
        "中文",
        "ʰ",
    ],
    *["привет", "ёж", "λόγος", "straße", "tiếng", "e\u0301", "a\u0308\u0323", "\u0301", "\u20dd"],
    *["the", " the", "x", "'s", "'ll", "'re", "'", "’s", "_", "/", "//", "~", "~x", "+", "$", "€"],
    *[
        "👩\u200d👩\u200d👧",
        "🇫🇷",
        "😀",
        "👍🏽",
        "❤\ufe0f",
        "1\ufe0f\u20e3",
        "।",
        "،",
        "。",
        "，",
        "…",
    ],
    *["\U0001fa77", "\U00031350", "\u0cf3", "\U00011f50", "\U00011b00", "\u2ffc"],  # of Unicode 15
    *["1", "23", "4567", "१२३४", "٣٤", "๕", "½", "Ⅷ", "²", "3.14", ".", "?!", "(", "-", "\x04"],
    *[
        " ",
        " ",
        "  ",
        "\t",
        "\n",
        "\n\n",
        "\r\n",
        "\r",
        "\u00a0",
        "\u3000",
        "\u2028",
        "\x85",
        "\x1c",
    ],
]
ASCII_CAPITALS = ["The", "HTTP", "camelCase", "XMLParser", "'S", "'LL", "A"]
OTHER_CAPITALS = ["Привет", "ЁЖ", "ÉCOLE", "Ωμέγα", "İ", "ǅ", "Ա"]


def text_of(words, seed, count):
    return "".join(random.Random(seed).choices(words, k=count)) + "."


@functools.cache
def unsplit():
    """A byte-level model that was trained without splitting, so that its merges cross pieces.

    It also has tokens that no merge makes, which only ignore_merges gives."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    alphabet = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = alphabet
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=4000, initial_alphabet=alphabet.alphabet(), show_progress=False
    )
    words = WORDS + ASCII_CAPITALS + OTHER_CAPITALS
    tokenizer.train_from_iterator((text_of(words, n, 3) for n in range(30000)), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    model["vocab"]["unmerged"] = len(model["vocab"])
    return model


def write(path, tokens, name="vocabulary", **keys):
    """A GGUF file that holds a tokenizer alone. `keys` follow tokenizer.ggml."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(name)
    writer.add_token_list(tokens)
    for key, value in keys.items():
        kind = gguf.GGUFValueType.get_type(value)
        unsigned = kind == gguf.GGUFValueType.INT32
        writer.add_key_value(
            f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.UINT32 if unsigned else kind
        )
    files.finish(writer)
    return path


def write_unsplit(path, pre, added=None, **keys):
    """`added` gives more tokens their types."""
    model, added = unsplit(), added or {}
    tokens = [token for token in model["vocab"] if token not in added]
    return write(
        path,
        [*tokens, *added],
        token_type=[1] * len(tokens) + list(added.values()),
        merges=[" ".join(pair) for pair in model["merges"]],
        **{"model": "gpt2", "pre": pre, "bos_token_id": 0} | keys,
    )


def splitting(scheme):
    """`tokenizers` with that model, and the published patterns of a scheme."""
    split = tokenizers.pre_tokenizers
    steps = tiny_tokenizers.splits(scheme)
    if scheme == "smollm":
        steps.append(split.Digits(individual_digits=True))
    steps.append(
        split.ByteLevel(add_prefix_space=False, use_regex=scheme not in tiny_tokenizers.PATTERNS)
    )
    model = unsplit() | {"ignore_merges": scheme in ("llama-bpe", "tekken")}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps({"model": model}))
    tokenizer.pre_tokenizer = split.Sequence(steps)
    return tokenizer


def our_ids(model, text, *flags):
    return result("tokenize", model, "--text", text, "--raw", *flags)["tokens"]


def llama_ids(model, text, *flags):
    """Takes the same flags."""
    parsing = () if "--parse-special" in flags else ("--no-parse-special",)
    quiet = ("--ids", "--no-escape", "--log-disable")
    return json.loads(llama("tokenize", "-m", model, "-f", text, *quiet, *parsing).stdout)


def tokenizers_ids(folder, text):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    return tokenizer.encode(text.read_bytes().decode()).ids


def keys_of(model):
    """The keys under `tokenizer.`. The gguf package takes seconds over a real vocabulary."""
    data, at = model.read_bytes(), 16

    def take(kind):
        nonlocal at
        if kind == gguf.GGUFValueType.ARRAY:
            item = take(gguf.GGUFValueType.UINT32)
            return [take(item) for _ in range(take(gguf.GGUFValueType.UINT64))]
        is_text = kind == gguf.GGUFValueType.STRING
        form = f"{take(gguf.GGUFValueType.UINT64)}s" if is_text else "BbHhIif?--Qqd"[kind]
        (value,) = struct.unpack_from(f"<{form}", data, at)
        at += struct.calcsize(f"<{form}")
        return value.decode() if is_text else value

    keys = {}
    for _ in range(take(gguf.GGUFValueType.UINT64)):
        name = take(gguf.GGUFValueType.STRING)
        keys[name] = take(take(gguf.GGUFValueType.UINT32))
    return {k.removeprefix("tokenizer."): v for k, v in keys.items() if k.startswith("tokenizer.")}


def saved(path, text):
    path.write_bytes(text.encode())
    return path


@contextlib.contextmanager
def edit_tokenizer(folder):
    content = json.loads((folder / "tokenizer.json").read_text())
    yield content
    (folder / "tokenizer.json").write_text(json.dumps(content))


def template_of(first=None, last=None):
    """A post-processor that adds these pairs of a text and an id."""
    ends = [end for end in (first, last) if end]
    pieces = [end and {"SpecialToken": {"id": end[0], "type_id": 0}} for end in (first, last)]
    pieces.insert(1, {"Sequence": {"id": "A", "type_id": 0}})
    return {
        "type": "TemplateProcessing",
        "single": [piece for piece in pieces if piece],
        "pair": [],
        "special_tokens": {t: {"id": t, "ids": [n], "tokens": [t]} for t, n in ends},
    }
