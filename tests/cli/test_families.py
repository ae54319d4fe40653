"""Each family through every command."""

import checkpoints
import pytest
from tools import SAMPLE, SHORT, SIMULATED, assay, llama_ppl, result

pytestmark = pytest.mark.parametrize("case", checkpoints.FAMILIES)
CALIBRATION = ("--calib", "sample", "-c", 64, "--calib-chunks", 8)


def test_every_effort_and_a_size(converted, tmp_path, case):
    """Random weights have little to teach about other text, so this measures on the same."""
    wishes = [("-t", "Q3_K_M", "--effort", effort) for effort in ("fast", "normal", "best")]
    paths = [tmp_path / str(number) for number in range(4)]
    for path, wish in zip(paths, [*wishes, ("--bpw", 6)], strict=True):
        made = result("quantize", converted(case), *wish, *CALIBRATION, "-o", path)
    assert 5.8 < made["bits_per_weight"] <= 6
    found = result("kld", converted(case), *paths, *SHORT[:-1], 8)["candidates"]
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
