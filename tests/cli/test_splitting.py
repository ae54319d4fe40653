"""From a GGUF file's keys to ids: pre-tokenizers and special tokens, on seeded random texts."""

import random
import re
import unicodedata

import pytest
import tokenizers
import vocabularies
from tools import assay, llama_folder, refused
from vocabularies import ASCII_CAPITALS, OTHER_CAPITALS, WORDS, llama_ids, our_ids, saved, text_of

SCHEMES = ["gpt-2", "smollm", "llama-bpe", "qwen2", "qwen35", "tekken", "gpt-4o", "deepseek-v3"]
SCHEMES += ["flint", "laguna", "k2-horizon", "kimi-k2"]
CONTROL, USER_DEFINED = 3, 4
NOT_KIMIS = ("Mn", "Mc", "Me", "Cn")

# llama.cpp's names for patterns that assay lacks.
UNSUPPORTED = [
    *["afmoe", "bailingmoe", "bailingmoe2", "bloom", "chameleon", "cohere2moe", "deepseek-coder"],
    *["default", "exaone-moe", "falcon", "gpt3-finnish", "jais-2"],
    *["llada-moe", "minicpm5", "mmbert", "nemotron-3.5-embed", "poro-chat"],
    *["seed-coder", "soprano", "spark2_5", "superbpe", "tekken-num3", "tiny_aya", "ufakzeka"],
    *["viking", "whitespace", "youtu", "zonos3"],
]


def llama_source(name):
    return llama_folder().parent / "source" / name


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    words = [*WORDS, *ASCII_CAPITALS, *OTHER_CAPITALS, "\nunmerged\n"]
    return saved(tmp_path_factory.mktemp("text") / "scripts.txt", text_of(words, 1, 20000))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_pieces_equal_tokenizers(tmp_path, scheme):
    words = [*WORDS, "\nunmerged\n"]
    if scheme == "laguna":  # llama.cpp parts a carriage return from its line feed
        words = [word for word in words if "\r" not in word]
    if scheme == "kimi-k2":  # llama.cpp's words have no marks, and its Han ends at extension F
        words = [w for w in words if all(unicodedata.category(c) not in NOT_KIMIS for c in w)]
        words = [word for word in words if word != "\U00031350"] + [" The ", " HTTP "]
    elif scheme in ("tekken", "gpt-4o", "flint"):  # llama.cpp sees less of case, or none
        capitals = ["The", "HTTP"] if scheme == "flint" else ASCII_CAPITALS
        words += [f" {word} " for word in capitals] + [" Привет "]
    else:
        words += ASCII_CAPITALS + OTHER_CAPITALS
    text = text_of(words, 2, 20000)
    model = vocabularies.write_unsplit(tmp_path / "model", scheme, add_bos_token=False)
    expected = vocabularies.splitting(scheme).encode(text).ids
    assert our_ids(model, saved(tmp_path / "text", text)) == expected


@pytest.mark.parametrize("scheme", [*SCHEMES, "glm4", "deepseek-llm", "gemma4"])
def test_pieces_equal_llama_cpp(tmp_path, scripts, scheme):
    model = vocabularies.write_unsplit(tmp_path / "model", scheme)
    assert our_ids(model, scripts) == llama_ids(model, scripts)


@pytest.mark.parametrize("scheme", ["gpt-4o", "deepseek-v3", "kimi-k2"])
def test_the_category_of_each_character_equals_llama_cpp(tmp_path, scheme):
    """Both ends of each range in its table, beside a letter, a digit, a dot and a space."""
    table = llama_source("src/unicode-data.cpp").read_text().split("};")[0]
    starts = [int(code, 16) for code in re.findall(r"\{0x(\w+), 0x0*[1-9]", table)]
    # A newer PCRE2 knows characters that llama.cpp takes for unassigned, which has the flag 1.
    flags = re.findall(r"\{0x\w+, 0x0*([1-9]\w*)", table)
    ranges = [
        (a, b - 1) for a, b, flag in zip(starts, starts[1:], flags, strict=False) if flag != "1"
    ]
    codes = [code for ends in ranges for code in ends if code > 32 and not 0xD800 <= code < 0xE000]
    codes += [0x4DBF, 0x4DC0, 0xFAFF, 0x2A6E0, 0x2B739, 0x2EBEF, 0x2EBF0, 0x2FA1F]  # around Han
    text = "".join(f"a{c}\n1{c}\n.{c}\n{c}a\n {c}\n" for c in map(chr, codes)) + "."
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    pairs = [(a, b) for a in "a1.Ġ" for b in alphabet] + [
        (a, "a") for a in alphabet if a not in "a1.Ġ"
    ]
    tokens, merges = [*alphabet, *map("".join, pairs)], list(map(" ".join, pairs))
    model = vocabularies.write(tmp_path / "model", tokens, model="gpt2", pre=scheme, merges=merges)
    assert len(codes) > 2000
    assert our_ids(model, saved(tmp_path / "text", text)) == llama_ids(model, tmp_path / "text")


def test_every_name_in_llama_cpp_gives_its_ids_or_is_refused(tmp_path):
    source = llama_source("src/llama-vocab.cpp").read_text()
    words = [*WORDS, *ASCII_CAPITALS, *OTHER_CAPITALS, "\nunmerged\n", " <mask> "]
    text = saved(tmp_path / "text", text_of(words, 3, 1500))
    taken = set()
    for name in sorted(set(re.findall(r'tokenizer_pre == "([^"]+)"', source))):
        model = vocabularies.write_unsplit(tmp_path / "model", name, {"<mask>": USER_DEFINED})
        if name in UNSUPPORTED:
            refused(f"'{name}' is not supported", "tokenize", model, "--text", "sample")
        else:
            assert our_ids(model, text) == llama_ids(model, text), name
            taken.add(name)
    assert len(taken) > 60


@pytest.mark.parametrize(
    "name", ["gpt-2", "llama-spm", "llama-bpe", "phi-3", "qwen35", "deepseek-llm", "gemma-4"]
)
def test_published_vocabularies_equal_llama_cpp(tmp_path, name):
    model = llama_source(f"models/ggml-vocab-{name}.gguf")
    marks = ["<s>", "</s>", "<|end|>", "<|endoftext|>", "<|eot_id|>", "<turn|>", "<|tool_response>"]
    words = WORDS + ASCII_CAPITALS + OTHER_CAPITALS + marks
    text = saved(tmp_path / "text", text_of(words, 4, 5000))
    assert our_ids(model, text, "--parse-special") == llama_ids(model, text, "--parse-special")


@pytest.mark.parametrize("seed", range(8))
def test_overlapping_added_tokens_equal_llama_cpp(tmp_path, seed):
    """llama.cpp leaves the order of equally long ones to std::sort, which keeps that of a few."""
    draw = random.Random(seed)
    tokens = {"".join(draw.choices("JKQ"[: 2 + seed % 2], k=draw.randint(1, 7))) for _ in range(14)}
    added = {token: draw.choice([CONTROL, USER_DEFINED, USER_DEFINED]) for token in sorted(tokens)}
    model = vocabularies.write_unsplit(tmp_path / "model", "gpt-2", added)
    text = saved(tmp_path / "text", text_of([*added, "J", "K", "Q", " the"], seed, 1500))
    for flags in ((), ("--parse-special",)):
        assert our_ids(model, text, *flags) == llama_ids(model, text, *flags)


@pytest.mark.parametrize("kind", [1, USER_DEFINED])
@pytest.mark.parametrize("absent", [(), ("<|call|>", "<|calls|>", "<|tool_response>")])
def test_tokens_known_by_their_spelling_equal_llama_cpp(tmp_path, kind, absent):
    source = llama_source("src/llama-vocab.cpp").read_text()
    spellings = set(re.findall(r't\.first == "([^"]+)"', source)) - set(absent)
    filling = re.compile("fim|code_|<.?(pre|suf|mid|pad|rep)|\\[PAD|file_sep", re.IGNORECASE)
    # Of several spellings for one role in filling in, llama.cpp takes whichever it meets first.
    spellings = {s for s in spellings if not filling.search(s)} | {"<fim_prefix>", "<reponame>"}
    added = dict.fromkeys(sorted(spellings), kind)
    model = vocabularies.write_unsplit(tmp_path / "model", "gpt-2", added)
    text = saved(tmp_path / "text", " ".join(added) + ".")
    assert len(added) > 25
    for flags in ((), ("--parse-special",)):
        assert our_ids(model, text, *flags) == llama_ids(model, text, *flags)


def test_flints_turns_and_k2_horizons_long_s_equal_llama_cpp(tmp_path):
    text = saved(tmp_path / "text", "a<|user|>b<|observation|>c'\u017fthe.")
    tokens = [*tokenizers.pre_tokenizers.ByteLevel.alphabet(), "<|user|>", "<|observation|>", "¿t"]
    found = {}
    for pre in ("flint", "k2-horizon", "dbrx"):
        model = vocabularies.write(tmp_path / pre, tokens, model="gpt2", pre=pre, merges=["¿ t"])
        found[pre] = our_ids(model, text, "--parse-special")
        assert found[pre] == llama_ids(model, text, "--parse-special")
    assert {256, 257} <= set(found["flint"]) and {256, 257}.isdisjoint(found["dbrx"])
    assert 258 in found["dbrx"] and 258 not in found["k2-horizon"]


@pytest.mark.parametrize("start", ["the", " the", "\n\nthe", "<|channel>the"])
def test_a_first_space_mark_and_a_last_eos_equal_llama_cpp(converted, tmp_path, start):
    settings = ("metaspace.prepend_scheme=str:first", "add_eos_token=bool:true")
    edits = [word for setting in settings for word in ("--set", f"tokenizer.ggml.{setting}")]
    assay("edit", converted("gemma4"), *edits, "-o", tmp_path / "model")
    text = saved(tmp_path / "text", f"{start} end\nof<|channel>it")
    found = our_ids(tmp_path / "model", text)
    assert found == llama_ids(tmp_path / "model", text)
    assert found[-1] == 1
