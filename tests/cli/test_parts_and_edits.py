"""split, merge and edit."""

import json
import shutil

import files
import numpy as np
import pytest
from tools import SAMPLE, SHORT, assay, llama, llama_ppl, refused, result

import gguf

Value = gguf.GGUFValueType


def parts_of(model, prefix, *limit):
    assay("split", model, "-o", prefix, *limit)
    return sorted(prefix.parent.glob(f"{prefix.name}-0*"))


def test_split_and_merge_change_nothing(converted, tmp_path):
    model = converted("granitemoe")
    parts = parts_of(model, tmp_path / "m", "--split-max-size", "2M")
    assert len(parts) > 3 and all(part.stat().st_size <= 2_000_000 for part in parts)
    assay("merge", parts[0], "-o", tmp_path / "merged.gguf")
    assert (tmp_path / "merged.gguf").read_bytes() == model.read_bytes()
    assert result("ppl", parts[0], *SHORT)["chunks"] == result("ppl", model, *SHORT)["chunks"]

    refused("name the first part", "ppl", parts[1], *SHORT)
    refused("looks like a part", "merge", parts[0], parts[1], "--force")
    refused("also an input", "merge", parts[0], "-o", parts[2], "--force")
    shutil.copy(parts[1], parts[2])
    refused("is not part 3", "info", parts[0])
    parts[2].unlink()
    refused(f"{parts[2].name} is missing", "quantize", parts[0], "Q8_0")


def test_parts_go_both_ways_with_llama_cpp(converted, tmp_path):
    model = converted("llama")
    ours = parts_of(model, tmp_path / "ours", "--split-max-size", "1000")  # a tensor to a part
    assert len(ours) == len(files.types(model)) + 1
    assert llama_ppl(ours[0], SAMPLE, 64, 1) == llama_ppl(model, SAMPLE, 64, 1)
    llama("gguf-split", "--merge", ours[0], tmp_path / "by-them.gguf")
    assert files.stored(tmp_path / "by-them.gguf") == files.stored(model)

    llama("gguf-split", "--split-max-tensors", 7, model, tmp_path / "theirs")
    theirs = sorted(tmp_path.glob("theirs-*"))
    again = parts_of(model, tmp_path / "again", "--split-max-tensors", 7)
    assert [files.stored(part) for part in again] == [files.stored(part) for part in theirs]
    assay("merge", theirs[0], tmp_path / "by-us.gguf")
    assert (tmp_path / "by-us.gguf").read_bytes() == model.read_bytes()


@pytest.mark.parametrize("command", ["convert", "quantize", "synth", "run"])
def test_whatever_writes_a_model_splits_it_and_sets_keys(checkpoint, tmp_path, command):
    (tmp_path / "keys.json").write_text('\ufeff{"general.author": "Zoë"}')
    own = {
        "convert": [checkpoint("llama")],
        "quantize": [checkpoint("llama"), "-t", "Q8_0"],
        "synth": [],
        "run": [checkpoint("llama"), "-t", "Q8_0", *SHORT],
    }[command]
    flags = ("--split-max-size", "0.6MiB", "--metadata", tmp_path / "keys.json")
    assay(command, *own, *flags, "-o", f"{tmp_path}/out/")
    parts = sorted(tmp_path.glob("out/*.gguf"))
    assert len(parts) > 1 and all(part.stat().st_size <= 0.6 * 2**20 for part in parts)
    assert result("info", parts[0])["metadata"]["general.author"] == "Zoë"


def test_edit_many_files(converted, tmp_path):
    foreign = files.write(tmp_path / "foreign.gguf", {"w": np.full((2, 3), np.nan, "f4")})
    models = [shutil.copy(converted("llama"), tmp_path / "llama.gguf"), foreign]
    models[0].chmod(0o600)
    before = [(files.stored(model), files.keys(model)) for model in models]
    (tmp_path / "chat.jinja").write_text("{{ 'a' }}\n")
    (tmp_path / "keys.json").write_text(
        json.dumps({"general.tags": ["x", "y"], "mine.wide": {"type": "i64", "value": -(2**40)}})
    )
    edits = ["--chat-template", tmp_path / "chat.jinja", "--metadata", tmp_path / "keys.json"]
    edits += ["--set", "general.version=2", "--set", "mine.count=7", "--set", "mine.small=u8:9"]
    edits += ["--set", "general.url=https://example.org/?a=b", "--remove", "general.size_label"]
    refused("--in-place", "edit", *models, *edits)
    assay("edit", *models, *edits, "-o", tmp_path / "copies")
    assay("edit", *models, *edits, "--in-place")
    for model, (tensors, keys) in zip(models, before, strict=True):
        keys.pop("general.size_label", None)
        assert model.read_bytes() == (tmp_path / "copies" / model.name).read_bytes()
        assert files.stored(model) == tensors
        assert files.keys(model) == keys | {
            "tokenizer.chat_template": ([Value.STRING], "{{ 'a' }}\n"),
            "general.tags": ([Value.ARRAY, Value.STRING], ["x", "y"]),
            "general.version": ([Value.STRING], "2"),
            "general.url": ([Value.STRING], "https://example.org/?a=b"),
            "mine.wide": ([Value.INT64], -(2**40)),
            "mine.count": ([Value.UINT32], 7),
            "mine.small": ([Value.UINT8], 9),
        }
    assert models[0].stat().st_mode & 0o777 == 0o600


def test_a_key_keeps_its_type_and_one_bad_file_stops_all(converted, tmp_path):
    model = shutil.copy(converted("llama"), tmp_path / "m.gguf")
    assay("edit", model, "--set", "llama.rope.freq_base=500", "--in-place")
    assert files.keys(model)["llama.rope.freq_base"] == ([Value.FLOAT32], 500)
    before = model.read_bytes()
    for value in ("-1", "1.5", "many", "4294967296"):
        refused("not one u32", "edit", model, "--set", f"llama.block_count={value}", "--in-place")
    refused("would not load", "edit", model, "--remove", "general.architecture", "--in-place")
    refused("not a GGUF", "edit", model, SAMPLE, "--set", "a=b", "--in-place")
    refused("also an input", "edit", model, "--set", "a=b", "-o", tmp_path, "--force")
    assert model.read_bytes() == before


def test_editing_a_split_model_rewrites_its_first_part(converted, tmp_path):
    parts = parts_of(converted("llama"), tmp_path / "m", "--split-max-tensors", 8)
    others = [part.read_bytes() for part in parts[1:]]
    assay("edit", *parts, "--set", "general.name=New", "--in-place")
    assert [part.read_bytes() for part in parts[1:]] == others
    assert result("info", parts[0])["metadata"]["general.name"] == "New"
    assert (
        result("ppl", parts[0], *SHORT)["ppl"] == result("ppl", converted("llama"), *SHORT)["ppl"]
    )
