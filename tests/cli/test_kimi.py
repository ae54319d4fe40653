"""Kimi's tiktoken vocabulary, and the checkpoints of Kimi K2."""

import base64
import json

import checkpoints
import family_cases
import pytest
import tiktoken
import tiny_tokenizers
import transformers
import vocabularies
from oracles import assert_matches_transformers, reference
from tools import SAMPLE, assay, edit_json, llama_ppl, refused, result
from vocabularies import llama_ids, our_ids, saved


@pytest.fixture
def folder(own_checkpoint):
    folder = own_checkpoint("qwen2")
    tiny_tokenizers.save_tokenizer(folder, "tiktoken")
    return folder


def edit_lines(folder, change):
    lines = (folder / "tiktoken.model").read_text().splitlines()
    change(lines)
    (folder / "tiktoken.model").write_text("".join(f"{line}\n" for line in lines))


def test_ids_equal_tiktoken_and_llama_cpp(folder, tmp_path):
    lines = map(str.split, (folder / "tiktoken.model").read_text().splitlines())
    theirs = tiktoken.Encoding(
        "kimi",
        pat_str=tiny_tokenizers.PATTERNS["kimi-k2"],
        mergeable_ranks={base64.b64decode(token): int(rank) for token, rank in lines},
        special_tokens={"<think>": 803, "<|reserved_token_839|>": 839},
    )
    text = SAMPLE.read_text().lower() + "中文 12345 привет<think>It's<|reserved_token_839|>."
    expected, path = theirs.encode(text, allowed_special="all"), saved(tmp_path / "text", text)
    assert not assay("convert", folder, "-o", tmp_path / "model").stderr.count("No merge")
    assert vocabularies.keys_of(tmp_path / "model")["ggml.pre"] == "kimi-k2"
    assert our_ids(folder, path, "--parse-special") == expected
    assert llama_ids(tmp_path / "model", path, "--parse-special") == expected


def test_a_token_that_no_merge_makes_is_noted(folder):
    edit_lines(folder, lambda lines: lines.__setitem__(799, "enF6cXpx 799"))
    assert "No merge makes 1 of" in result("info", folder)["metadata"]["assay.caveats"][0]


@pytest.mark.parametrize(
    ("words", "line"),
    [
        ("in base64", "* 300"),
        ("then that rank", "enF6 301"),
        ("then that rank", "enF6"),
        ("repeats", "YQ== 300"),
        ("limit of 1536", "YWFh" * 513 + " 300"),
    ],
)
def test_a_damaged_line_is_refused(folder, words, line):
    edit_lines(folder, lambda lines: lines.__setitem__(300, line))
    refused(words, "info", folder)


def test_too_many_tokens_none_and_another_class_are_refused(folder):
    more = [f"{base64.b64encode(b'zq%d' % n).decode()} {n}" for n in range(800, 841)]
    edit_lines(folder, lambda lines: lines.extend(more))
    refused("more tokens than the 840", "info", folder)
    edit_lines(folder, list.clear)
    refused("holds no tokens", "info", folder)
    edit_json(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["other.Tokenizer"]})
    refused("does not say how to split", "info", folder)


def test_kimi_k2s_beta_fast_is_noted_with_the_flag_that_restores_it(tmp_path):
    folder, model, rope = tmp_path / "k2", tmp_path / "model", family_cases.KIMI["rope_parameters"]
    checkpoints.save(folder, "deepseek-v3", **family_cases.KIMI)
    usual = checkpoints.load(folder)
    edit_json(folder / "config.json", rope_parameters=rope | {"beta_fast": 1.0})
    published = checkpoints.load(folder)
    edit_json(folder / "config.json", model_type="kimi_k2")
    assert_matches_transformers(folder, usual)
    assert "--yarn-beta-fast 1 " in assay("convert", folder, "-t", "F32", "-o", model).stderr
    for theirs, flags in ((usual, ()), (published, ("--yarn-beta-fast", 1))):
        (expected,) = checkpoints.perplexities(*reference(folder, SAMPLE, 256, 1, theirs))
        assert llama_ppl(model, SAMPLE, 256, 1, *flags) == pytest.approx(expected, rel=1e-3)


def test_transformers_own_name_for_k25_needs_no_caveat(own_checkpoint):
    folder = own_checkpoint("kimi-k25")
    before = result("info", folder)["metadata"]
    text = json.loads((folder / "config.json").read_text())["text_config"]
    edit_json(
        folder / "config.json",
        architectures=[transformers.Kimi_K25ForConditionalGeneration.__name__],
        text_config=text | {"model_type": "deepseek_v3"},
    )
    assert result("info", folder)["metadata"] == before
