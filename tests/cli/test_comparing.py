"""A candidate must tokenize as its base does, and results that are joined must share a base."""

import json
import shutil

import pytest
from tools import SAMPLE, SHORT, SIMULATED, assay, edit_json, refused, result


def edited(model, path, key, value):
    path.with_suffix(".json").write_text(json.dumps({f"tokenizer.ggml.{key}": value}))
    assay("edit", model, "--metadata", path.with_suffix(".json"), "-o", path)
    return path


@pytest.mark.parametrize("key", ["merges", "pre", "add_bos_token"])
def test_a_candidate_that_tokenizes_otherwise_is_refused(tmp_path, key):
    model, run = tmp_path / "model.gguf", tmp_path / "base.run"
    assay("synth", "--layers", 1, "-o", model)
    keys = result("info", model)["metadata"]
    values = {
        "merges": ["t h"],
        "add_bos_token": not keys["tokenizer.ggml.add_bos_token"],
        "pre": "gpt-2" if keys["tokenizer.ggml.pre"] != "gpt-2" else "qwen2",
    }
    broken = edited(model, tmp_path / "broken.gguf", key, values[key])
    text = ("--text", "sample", "-c", 256)
    assay("ppl", model, *text, "--save", run)
    for inputs in ((model, model, broken, *text), (run, broken, *text), (run, model, broken)):
        refused(f"tokenizer.ggml.{key}", "kld", *inputs)


def test_a_harmless_difference_passes(small, tmp_path):
    padded = edited(small(), tmp_path / "padded.gguf", "padding_token_id", 7)
    text, run = shutil.copy(SAMPLE, tmp_path / "text"), tmp_path / "base.run"
    assay("ppl", small(), "--text", text, *SHORT[2:], "--save", run)
    for inputs in ((small(), padded, *SHORT), (run, padded)):
        assert result("kld", *inputs)["candidates"][0]["kld_mean"] < 1e-6
    text.unlink()
    refused("give that run's text with --text", "kld", run, padded)
    assay("kld", run, padded, *SHORT)
    assay("kld", run, small())


def side_by_side(*paths):
    return "share their text and their base" in assay("report", *paths).stdout


def test_results_are_joined_if_their_bases_have_one_content(checkpoint, quantized, tmp_path):
    base, q4, q8 = tmp_path / "base.gguf", quantized("llama", "Q4_0"), quantized("llama", "Q8_0")
    assay("convert", checkpoint("llama"), "-o", base)
    assay("ppl", base, *SHORT, "--save", tmp_path / "base.run")
    assay("split", base, "-o", tmp_path / "part", "--split-max-tensors", 8)
    assay("edit", base, "--set", "llama.rope.freq_base=10001", "-o", tmp_path / "near.gguf")
    assay("run", base, *SHORT, "-t", "Q8_0", "-o", tmp_path / "out")

    def stored(name, *arguments, **options):
        assay("kld", *arguments, "--json", tmp_path / name, **options)
        return tmp_path / name

    first = stored("first", base, q4, *SHORT)
    same = [
        stored("checkpoint", checkpoint("llama"), q8, *SHORT),
        stored("gpu", base, q8, *SHORT, program=SIMULATED),
        stored("saved", tmp_path / "base.run", q8),
        stored("split", next(tmp_path.glob("part-00001*")), q8, *SHORT),
        tmp_path / "out" / "report.json",
    ]
    different = [
        stored("quantized", q8, q4, *SHORT),
        stored("near", tmp_path / "near.gguf", q4, *SHORT),
        stored("cache", base, q4, *SHORT, "--base-kv", "f32"),
        stored("chunks", base, q4, *SHORT, "--chunks", 2),
    ]
    assert [path.name for path in same if not side_by_side(first, path)] == []
    assert [path.name for path in different if side_by_side(first, path)] == []

    edit_json(first, base=json.loads(first.read_text())["base"] | {"identity": None})
    assert side_by_side(first, same[0]) and not side_by_side(first, different[1])


@pytest.mark.parametrize("flag", ["--save", "--save-logits"])
def test_shards_know_a_recording_by_its_content(small, tmp_path, flag):
    for name, seed, shard in (("a/base", 1, 0), ("b/base", 2, 1), ("a/copy", 1, 1)):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        if path.name == "copy":
            shutil.copy(tmp_path / "a/base", path)
        else:
            assay("ppl", small(seed), *SHORT, flag, path)
        assay("kld", path, small(), "--shard", f"{shard}/2", "--json", f"{path}.json")
    refused("not of one run", "report", tmp_path / "a/base.json", tmp_path / "b/base.json")
    assay("report", tmp_path / "a/base.json", tmp_path / "a/copy.json")


def test_a_base_has_one_identity_on_every_device(quantized):
    """With a GPU, the base is hashed in the background."""
    job = ("kld", quantized("llama", "F16"), quantized("llama", "Q8_0"), "--text", "sample")
    job += ("-c", 32, "--chunks", 2)
    on_cpu = result(*job, "--device", "cpu")["base"]
    on_gpu = result(*job, program=SIMULATED)["base"]
    assert on_cpu["content"] and on_cpu["identity"]
    assert (on_gpu["content"], on_gpu["identity"]) == (on_cpu["content"], on_cpu["identity"])
