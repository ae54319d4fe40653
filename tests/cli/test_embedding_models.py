"""Embedding checkpoints get their pooling and their closing token, and predict no tokens."""

import json
import subprocess
import sys

import checkpoints
import files
import pytest
import tokenizers
from mock_hub import hub, no_sleep  # noqa: F401
from tools import (
    ROOT,
    SAMPLE,
    SHORT,
    assay,
    edit_json,
    llama_folder,
    llama_tokens,
    long,
    refused,
    result,
)

POOLING = "1_Pooling/config.json"


def modules(*kinds):
    paths = ["", *(f"{n}_{kind}" for n, kind in enumerate(kinds) if n)]
    types = [f"sentence_transformers.models.{kind}" for kind in kinds]
    return json.dumps([{"path": p, "type": t} for p, t in zip(paths, types, strict=True)])


def make_embedder(folder, pooling):
    """As Qwen3-Embedding is published: a base model, whose tokenizer closes each text."""

    def strip(tensors):
        for name in list(tensors):
            tensors[name.removeprefix("model.")] = tensors.pop(name)
        del tensors["lm_head.weight"]

    checkpoints.resave(folder, strip)
    (folder / "modules.json").write_text(modules("Transformer", "Pooling", "Normalize"))
    (folder / POOLING).parent.mkdir()
    (folder / POOLING).write_text(json.dumps({"word_embedding_dimension": 256} | pooling))
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    closing = json.loads((folder / "tokenizer_config.json").read_text())["eos_token"]["content"]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single=f"$A {closing}", special_tokens=[(closing, tokenizer.token_to_id(closing))]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


@pytest.mark.parametrize(
    "pooling,expected",
    [
        ({"pooling_mode_mean_tokens": True, "include_prompt": True}, 1),
        ({"pooling_mode_cls_token": True, "pooling_mode_max_tokens": False}, 2),
        ({"pooling_mode": "lasttoken"}, 3),
    ],
)
def test_each_kind_of_pooling(own_checkpoint, pooling, expected):
    folder = own_checkpoint("llama3")
    make_embedder(folder, pooling)
    assert result("info", folder)["metadata"]["llama.pooling_type"] == expected


def test_it_is_converted_and_quantized_but_not_run(own_checkpoint, tmp_path):
    folder, path, text = own_checkpoint("qwen3"), tmp_path / "q4.gguf", tmp_path / "text"
    tokenizer = make_embedder(folder, {"pooling_mode_lasttoken": True})
    assay("quantize", folder, "-t", "Q4_K_M", "-o", path)
    assert files.keys(path)["qwen3.pooling_type"][1] == 3
    for model in (folder, path):
        refused("is an embedding model", "ppl", model, *SHORT)
    refused("is an embedding model", "run", folder, "--text", SAMPLE, "-o", tmp_path / "run")
    refused("pooling_type", "quantize", folder, "-t", "Q4_0", "--calib", SAMPLE, "-o", text)
    text.write_text("A heron stood")
    # llama-tokenize adds the closing token only for a model that also adds BOS.
    keys = files.keys(path)
    assert keys["tokenizer.ggml.add_eos_token"][1]
    closing = keys["tokenizer.ggml.eos_token_id"][1]
    assert [*llama_tokens(path, text), closing] == tokenizer.encode("A heron stood").ids


@long
def test_it_equals_the_converters(own_checkpoint, tmp_path):
    folder, source = own_checkpoint("qwen3"), llama_folder().parent / "source"
    make_embedder(folder, {"pooling_mode_lasttoken": True})
    edit_json(folder / "config.json", architectures=["Qwen3Model"])
    script = ROOT / "tests/cli/their_converter.py"
    subprocess.run([sys.executable, script, source, "--exact", folder], check=True)
    assay("convert", folder, "-t", "F32", "-o", tmp_path / "ours.gguf")
    both = (tmp_path / "ours.gguf", folder / "theirs.gguf")
    assert files.stored(both[0]) == files.stored(both[1])
    assert files.keys(both[0])["qwen3.pooling_type"] == files.keys(both[1])["qwen3.pooling_type"]


@pytest.mark.parametrize(
    "pooling,words",
    [
        ({"pooling_mode_weightedmean_tokens": True}, "pooling_mode_weightedmean_tokens = true"),
        ({"pooling_mode": "max"}, 'pooling_mode = "max"'),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}, "several pooling"),
        ({"pooling_mode": "mean", "include_prompt": False}, "include_prompt = false"),
        ({}, "no pooling mode"),
    ],
)
def test_other_pooling_is_refused_by_name(own_checkpoint, pooling, words):
    folder = own_checkpoint("qwen2")
    make_embedder(folder, pooling)
    refused(words, "info", folder)


def test_the_pooling_is_downloaded(hub):  # noqa: F811
    hub.files["modules.json"] = modules("Transformer", "Pooling").encode()
    hub.files[POOLING] = b'{"pooling_mode": "mean"}'
    assert result("info", "hf:birds/heron")["metadata"]["qwen2.pooling_type"] == 1
