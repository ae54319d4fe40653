"""Shards, merged into the figures of one run."""

import json

import pytest
from tools import SIMULATED, assay, edit_json, refused, result

TEXT = ("--text", "sample", "-c", 32, "--chunks", 11)


def shards(folder, *job, count=3, statuses=None, **options):
    paths = [folder / f"{index}-of-{count}.json" for index in range(count)]
    for index, path in enumerate(paths):
        flags = ("--shard", f"{index}/{count}", "--json", path, "--force")
        assay(*job, *flags, status=statuses[index] if statuses else 0, **options)
    return paths


def assert_merges_exactly(folder, *job):
    whole, merged = result(*job), result("report", *reversed(shards(folder, *job)))
    assert merged.pop("shards") == 3
    assert merged | {"seconds": 0} == whole | {"seconds": 0}


def test_ppl(small, tmp_path):
    assert_merges_exactly(tmp_path, "ppl", small(), *TEXT)
    second = json.loads((tmp_path / "1-of-3.json").read_text())
    assert [chunk["index"] for chunk in second["chunks"]] == [3, 4, 5, 6]
    (tmp_path / "text").write_text("A short text, whose last window is not full. " * 3)
    assert_merges_exactly(
        tmp_path, "ppl", small(), "--text", tmp_path / "text", "-c", 32, "--stride", 13
    )


def test_kld_of_models_runs_and_logits(small, tmp_path):
    run, logits = tmp_path / "run", tmp_path / "logits"
    assay("ppl", small(), *TEXT, "--save", run, "--save-logits", logits)
    assert_merges_exactly(tmp_path, "kld", small(), small(2), small(3), *TEXT, "--kv", "f16,f32")
    assert_merges_exactly(tmp_path, "kld", run, small(2))
    assert_merges_exactly(tmp_path, "kld", logits, small(2))
    paths = sorted(tmp_path.glob("*-of-3.json"))
    assert not result("report", *paths, "--max-kld", 1e-3, status=1)["gates"][0]["passed"]
    assay("report", *paths, "--max-kld", 1e3, "-o", tmp_path / "page.html")
    assert "11 chunks" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("baseline", [2, "all"])
def test_check(small, tmp_path, baseline):
    job = ("check", small(), *TEXT, "--baseline", baseline)
    whole = result(*job, program=SIMULATED)
    merged = result("report", *shards(tmp_path, *job, program=SIMULATED))
    for chunk in whole["chunks"] + merged["chunks"]:
        del chunk["replayed"]  # each shard replays one
    for name in (
        "verdict",
        "floor",
        "kld_mean",
        "baseline_chunks",
        "chunks",
        "headroom",
        "settings",
    ):
        assert merged[name] == whole[name], name


def test_a_fault_in_one_shard_fails_the_whole(small, tmp_path):
    faulty = {"program": SIMULATED, "env": {"ASSAY_FAULT": "mask,layer=1,chunk=8"}}
    paths = shards(tmp_path, "check", small(), *TEXT, statuses=[0, 0, 1], **faulty)
    merged = result("report", *paths, status=1)
    assert merged["verdict"] == "fail"
    assert [(f["chunk"], f["layer"], f["op"]) for f in merged["findings"]] == [(8, 1, "attention")]


def test_gaps_overlaps_and_foreign_shards_are_refused(small, tmp_path):
    job = ("ppl", small(), *TEXT)
    a, b, c = shards(tmp_path, *job)
    refused("gap: chunks 3 to 6 are missing", "report", a, c)
    refused("gap: chunks 7 to 10 are missing", "report", a, b)
    refused("overlap: chunk 3", "report", a, b, b, c)
    refused("overlap: chunk 5", "report", a, b, shards(tmp_path, *job, count=2)[1])
    strangers = {
        "text or models": ("ppl", small(2), *TEXT),
        "kv": (*job, "--kv", "f32"),
        "number of chunks": (*job, "--chunks", 10),
        "command": ("kld", small(), small(2), *TEXT),
    }
    for words, other in strangers.items():
        assay(*other, "--shard", "1/3", "--json", tmp_path / "other.json", "--force")
        refused(f"differ in their {words}", "report", a, tmp_path / "other.json", c)
    edit_json(b, shard=json.loads(b.read_text())["shard"] | {"scores": ["AAAA"]})
    refused("shard 1: its saved numbers", "report", a, b, c)


def test_bad_usage(small, tmp_path):
    job = ("ppl", small(), *TEXT, "--shard")
    for wrong in ("3/3", "1", "-1/3", "0/0", "1/2/3"):
        refused("I counts from 0 to N - 1", *job, wrong)
    refused("11 chunks do not make 12 shards", *job, "0/12")
    refused("--save does not go with --shard", *job, "0/2", "--save", tmp_path / "run")
    refused("give it to assay report", "kld", small(), small(2), "--shard", "0/2", "--max-kld", 1)
