"""Each family through every command."""

import json

import family_cases
import pytest
from tools import SAMPLE, SHORT, SIMULATED, assay, llama_ppl, result

PLAIN = ["gpt2", "llama", "qwen2", "qwen3", "granitemoe"]
pytestmark = pytest.mark.parametrize("case", family_cases.marked([*PLAIN, *family_cases.FAMILIES]))
CALIBRATION = ("--calib", "sample", "-c", 64, "--calib-chunks", 8)


def test_every_effort_and_a_size(converted, tmp_path, case):
    """Random weights have little to teach about other text, so this measures on the same."""
    model = converted(case)
    if case in family_cases.INDEXED:  # among few keys, any other choice would hide an effort's gain
        model = tmp_path / "model.gguf"
        assay("edit", converted(case), "--set", f"{case}.attention.indexer.top_k=56", "-o", model)
    requests = [("-t", "Q3_K_M", "--effort", effort) for effort in ("fast", "normal", "best")]
    bits = 9 if case == "gpt2" else 6  # its table of positions stays in F32
    paths = [tmp_path / str(number) for number in range(4)]
    for path, request in zip(paths, [*requests, ("--bpw", bits)], strict=True):
        made = result("quantize", model, *request, *CALIBRATION, "-o", path)
    assert bits - 0.2 < made["bits_per_weight"] <= bits
    found = result("kld", model, *paths, *SHORT[:-1], 8)["candidates"]
    fast, *better = (candidate["kld_mean"] for candidate in found)
    assert all(0 < kld < 0.9 * fast for kld in better), (fast, better)
    ours = result("ppl", paths[2], *SHORT, "--kv", "f32")["ppl"]
    assert llama_ppl(paths[2], SAMPLE, 64, 3) == pytest.approx(ours, rel=0.1)


def test_a_saved_run_stands_for_the_model(converted, tmp_path, case):
    run = tmp_path / "run"
    assay("ppl", converted(case), *SHORT, "--save", run)
    saved, live = (
        result("kld", base, converted(case), *flags, "--kv", "q8_0")["candidates"][0]["kld_mean"]
        for base, flags in ((run, ()), (converted(case), SHORT))
    )
    assert live > 0 and saved == pytest.approx(live, rel=0.01)


def test_check_passes_on_a_sound_device(converted, case):
    for cache in ("f16", "int8"):
        for schedule in ((), ("--ubatch", 1)):
            flags = ("--text", "sample", "-c", 48, "--chunks", 1, "--kv", cache, *schedule)
            found = result("check", converted(case), *flags, program=SIMULATED)
            assert found["verdict"] == "pass" and 0 < found["worst_excess"] < 1


def test_run_makes_measures_and_checks_a_file(checkpoint, tmp_path, case):
    # A near-tie in an indexer changes the rest of its chunk, so a median needs many chunks.
    text = (*SHORT[:-1], 40 if case in family_cases.INDEXED else 1)
    job = ("run", checkpoint(case), "-t", "Q8_0", "--effort", "fast", *text)
    assay(*job, "-o", tmp_path, program=SIMULATED)
    (file,) = json.loads((tmp_path / "report.json").read_text())["files"]
    assert file["check"] == "pass"
    alone = ("kld", checkpoint(case), tmp_path / file["path"], *text)
    (same_device,) = result(*alone, program=SIMULATED)["candidates"]
    assert 0 < file["kld_mean"] == pytest.approx(same_device["kld_mean"], rel=1e-6)
    # Devices can route a token to different experts, and that one token can decide the mean.
    (cpu,) = result(*alone)["candidates"]
    assert file["kld_median"] == pytest.approx(cpu["kld_median"], rel=0.2)
