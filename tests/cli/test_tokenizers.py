"""Token ids, from a checkpoint's files."""

import json
import random
from pathlib import Path

import family_cases
import pytest
import sentencepiece
import tiny_tokenizers
import tokenizers
import transformers
from tools import (
    GPT2,
    SAMPLE,
    SMOLLM,
    assay,
    edit_json,
    llama,
    llama_tokens,
    refused,
    result,
    shared,
)

LATER = ["olmoe", "gemma3", "gemma4", "gpt-oss", "deepseek-v2", "deepseek-v3", "qwen35"]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "awkward.txt"
    path.write_bytes((tiny_tokenizers.awkward_text(5, 6000) + "end").encode())
    return path


def tokens(model, text, *flags):
    return result("tokenize", model, "--text", text, "--raw", *flags)["tokens"]


@pytest.mark.parametrize(
    "case",
    [
        "gpt2",
        "llama",
        "llama3",
        "qwen2",
        "mistral",
        "yarn",
        *LATER,
        *family_cases.marked(family_cases.MORE_FAMILIES),
    ],
)
def test_ids_equal_llama_cpp(converted, awkward, case):
    assert tokens(converted(case), awkward) == llama_tokens(converted(case), awkward)


@pytest.mark.parametrize("case", ["gpt2", "llama3", "mistral"])
def test_a_word_of_many_windows_equals_llama_cpp(converted, tmp_path, case):
    letters = "".join(filter(str.isalpha, SAMPLE.read_text()))
    runs = "".join(c * n for n, c in enumerate(random.Random(1).choices("elsé", k=80)))
    word = tmp_path / "word.txt"
    word.write_text(letters[:9000] + runs + " " * 3001 + "x")
    assert tokens(converted(case), word) == llama_tokens(converted(case), word)


@pytest.mark.parametrize("model", [SMOLLM, GPT2, "llama3", "qwen2", "mistral"])
def test_wikitext_equals_llama_cpp(real, converted, awkward, tmp_path, model):
    text = shared("data/wiki.test.raw")
    path = real(model)[1] if "/" in model else converted(model)
    trimmed = (
        tmp_path / "trimmed.txt"
    )  # llama-perplexity drops the newline; llama-tokenize does not
    trimmed.write_bytes(text.read_bytes().removesuffix(b"\n"))
    assert tokens(path, text) == llama_tokens(path, trimmed)
    assert tokens(path, awkward) == llama_tokens(path, awkward)


@pytest.mark.parametrize("case", ["gpt2", "llama", "llama3", "qwen2"])
def test_ids_equal_tokenizers(checkpoint, awkward, case):
    theirs = tokenizers.Tokenizer.from_file(str(checkpoint(case) / "tokenizer.json"))
    theirs.encode_special_tokens = True
    for path in (SAMPLE, awkward):
        text = path.read_bytes().decode().removesuffix("\n")
        assert tokens(checkpoint(case), path) == theirs.encode(text).ids


def test_sentencepiece_from_either_file(own_checkpoint):
    folder = own_checkpoint("mistral")
    theirs = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
    expected = theirs.encode(SAMPLE.read_text().removesuffix("\n"), add_bos=True)
    assert tokens(folder, SAMPLE) == expected
    transformers.LlamaTokenizer.from_pretrained(folder).save_pretrained(folder)
    (folder / "tokenizer.model").unlink()
    edit_json(folder / "tokenizer_config.json", add_bos_token=True)
    assert tokens(folder, SAMPLE) == expected


def test_every_spelling_of_merges(own_checkpoint):
    folder = own_checkpoint("gpt2")
    expected = tokens(folder, SAMPLE)
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    merges = [" ".join(pair) for pair in model["merges"]]
    edit_json(folder / "tokenizer.json", model=model | {"merges": merges})
    assert tokens(folder, SAMPLE) == expected
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.json").write_text("\ufeff" + json.dumps(model["vocab"]))
    (folder / "merges.txt").write_text("\r\n".join(["#version: 0.2", *merges, ""]))
    assert tokens(folder, SAMPLE) == expected


def test_stray_bytes_become_replacement_characters(converted, tmp_path):
    (tmp_path / "bad").write_bytes(b"caf\xe9 au \xff lait \xe2\x82")
    (tmp_path / "mended").write_text("caf\ufffd au \ufffd lait \ufffd\ufffd")
    done = assay("tokenize", converted("gpt2"), "--text", tmp_path / "bad", "--raw")
    assert "4 byte(s)" in done.stderr and "U+FFFD" in done.stderr
    assert list(map(int, done.stdout.split())) == tokens(converted("gpt2"), tmp_path / "mended")


def test_unknown_patterns_are_refused(own_checkpoint):
    folder = own_checkpoint("gpt2")
    edit_json(folder / "tokenizer.json", pre_tokenizer={"type": "Whitespace"})
    refused("pre_tokenizer", "tokenize", folder, "--text", "sample")


@pytest.mark.parametrize("repo", [SMOLLM, GPT2])
def test_template_and_end_tokens_of_real_models(real, repo):
    folder, model = real(repo)
    theirs, keys = (
        transformers.AutoTokenizer.from_pretrained(folder),
        result("info", model)["metadata"],
    )
    assert keys.get("tokenizer.chat_template") == theirs.chat_template
    assert keys["tokenizer.ggml.eos_token_id"] == theirs.eos_token_id
    assert keys["tokenizer.ggml.bos_token_id"] == theirs.bos_token_id
    assert keys["general.license"] == {SMOLLM: "apache-2.0", GPT2: "mit"}[repo]
    assert not any(str(Path.home()) in str(value) for value in keys.values())


@pytest.mark.parametrize("case", ["llama", "llama3", "qwen2", "mistral", "gemma4", "gpt-oss"])
def test_special_tokens_equal_llama_cpp(converted, awkward, case):
    flags = ("--ids", "--no-escape", "--log-disable")
    expected = json.loads(llama("tokenize", "-m", converted(case), "-f", awkward, *flags).stdout)
    assert tokens(converted(case), awkward, "--parse-special") == expected
    assert tokens(converted(case), awkward) != expected
