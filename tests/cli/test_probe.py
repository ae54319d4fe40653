"""The probe in real llama.cpp builds: sound ones pass, and planted faults are named."""

import os
import shutil
import subprocess
from pathlib import Path

import files
import pytest
from tools import ASSAY, ROOT, assay, llama_folder, refused, result

TEXT = ("--text", "sample", "-c", 64, "--chunks", 2, "--threads", 1)
LAVAPIPE = Path("/usr/share/vulkan/icd.d")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("planted") / "planted.so"
    source = ROOT / "tests" / "cli" / "planted.c"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", path], check=True)
    return path


@pytest.fixture
def plant(library):
    """The environment of a fault, as planted.c describes it."""

    def environment(op, at, how="noise", **more):
        named = {f"PLANT_{name.upper()}": str(value) for name, value in more.items()}
        return named | {"LD_PRELOAD": str(library), "PLANT_OP": op, "PLANT_AT": at, "PLANT_AS": how}

    return environment


class Build:
    def __init__(self, backend, *flags):
        self.backend, self.folder, self.flags = backend, llama_folder(), flags

    def check(self, model, *arguments, flags=(), **options):
        job = ("check", model, *TEXT, *arguments, "--llama-cpp", self.folder)
        return result(*job, "--", *self.flags, *flags, **options)

    def finding(self, model, env, *arguments, **options):
        found = self.check(model, *arguments, env=env, status=1, **options)
        assert found["verdict"] != "pass" and found["findings"][0]["backend"] == self.backend
        return found["findings"][0]

    def rerun(self, finding, **options):
        job = ("selftest", "--replay", finding["evidence"], "--threads", 1)
        return result(*job, "--llama-cpp", self.folder, **options)


@pytest.fixture
def today():
    return Build("CPU")


@pytest.fixture
def old(old_llama):
    return Build("CPU", "-dev", "none")


@pytest.fixture
def vulkan(old_llama, monkeypatch):
    drivers = sorted(LAVAPIPE.glob("lvp_icd*.json"))
    if not drivers:
        pytest.skip("Mesa's lavapipe (mesa-vulkan-drivers) is not installed")
    monkeypatch.setenv("VK_ICD_FILENAMES", str(drivers[0]))
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", "0")
    return Build("Vulkan0", "-dev", "Vulkan0", "-ngl", 99)


@pytest.fixture(params=["today", "old", "vulkan"])
def build(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def model(quantized):
    return quantized("llama", "Q8_0")


def site(finding):
    return finding["layer"], finding["op"]


@pytest.mark.parametrize(
    "case,mix,kv",
    [("llama", "F16", "f16"), ("qwen3", "Q4_K_M", "q8_0"), ("granitemoe", "IQ2_XS", "f16")],
)
def test_a_sound_build_passes(build, quantized, case, mix, kv):
    found = build.check(quantized(case, mix), "--kv", kv)
    replay = found["replay"]
    assert found["verdict"] == "pass" and not found["findings"]
    assert replay["operations"] > 100 and replay["fusions"] > 10 and not replay["without_reference"]
    assert 0 < replay["worst_excess"] < 1 and replay["least_runs"] >= 2
    ops = {op["op"] for op in replay["ops"] if op["backend"] == build.backend}
    assert ops >= {"MUL_MAT", "FLASH_ATTN_EXT", "ROPE", "RMS_NORM", "SET_ROWS"}
    assert found["covered"][1:] == [
        "a batch of 4, by KLD and a replay of 4 tokens",
        "decoding, by KLD and a replay of 1 token",
    ]
    assert any("--thorough" in line for line in found["not_covered"])


def test_precision_is_reported_with_its_switch(vulkan, quantized):
    def given_up(**options):
        found = vulkan.check(quantized("llama", "F16"), **options)
        return {row["what"]: row for row in found["precision"] if row["in"] == "matmuls"}

    sums = given_up()["fp16 sums"]
    assert 5e-4 < sums["cost"] < 1e-2 and sums["backend"] == "Vulkan0"
    assert "fp16 sums" not in given_up(env=dict([sums["switch"].split("=")]))


def test_small_errors_are_named(build, model, plant):
    finding = build.finding(model, plant("FLASH_ATTN_EXT", "cache_k_l1", by=0.01))
    assert site(finding) == (1, "FLASH_ATTN_EXT") and finding["cure"] == ["-fa off"]
    assert finding["error"] == pytest.approx(0.01, rel=0.25) and finding["repeatable"]
    assert finding["summary"].startswith(f"layer 1, FLASH_ATTN_EXT on {build.backend}: off by ")
    assert finding["summary"].endswith("%, in 20 of 20 runs; passes with -fa off")

    env = plant("MUL_MAT", "blk.1.ffn_down", by=0.03, tokens=1)
    finding = build.finding(model, env, "--switch", "A=1")
    assert site(finding) == (1, "MUL_MAT") and finding["tokens"] == 1
    assert finding["error"] == pytest.approx(0.03, rel=0.25)
    assert "runs of decoding; no switch" in finding["summary"] and "q8_0[" in finding["nodes"]


@pytest.mark.parametrize(
    "case,op,at,how,layer",
    [
        ("llama", "MUL_MAT", "blk.0.attn_v", "row", 0),
        ("llama", "MUL_MAT", "result_output", "nan", None),
        ("llama", "ROPE", "Qcur-1", "row", 1),
        ("llama", "GLU", "-1", "noise", 1),
        ("granitemoe", "MUL_MAT_ID", "blk.1.ffn_down_exps", "row", 1),
    ],
)
def test_other_operations_are_named(today, quantized, plant, case, op, at, how, layer):
    finding = today.finding(quantized(case, "Q8_0"), plant(op, at, how))
    assert site(finding) == (layer, op) and finding["cause"] == "out-of-bound"
    assert ("not finite" in finding["summary"]) == (how == "nan")
    assert today.rerun(finding)["verdict"] == "pass"


def test_a_fusion_is_shrunk_and_saved_whole(build, model, plant):
    env = plant("MUL", "attn_norm-1", "fused")
    finding = build.finding(model, env, "--switch", "A=1")
    assert finding["fusion"] == "RMS_NORM+MUL" and finding["layer"] == 1
    assert "right one by one" in finding["reason"]
    again = build.rerun(finding, env=env | {"PLANT_IN_RERUN": "1"}, status=1)["findings"][0]
    assert again["fusion"] == "RMS_NORM+MUL" and build.rerun(finding)["verdict"] == "pass"


def test_a_race_is_placed_though_it_is_within_the_bound(build, model, plant):
    env = plant("MUL_MAT", "blk.1.attn_output", "race", by=2e-4, tokens=1)
    finding = build.finding(model, env, "--switch", "A=1")
    assert site(finding) == (1, "MUL_MAT") and finding["cause"] == "bits-differ"
    assert 3 <= finding["bad_runs"] <= finding["runs"] / 4 and finding["repeatable"] is False


def test_the_order_of_a_sum_may_vary(today, model, plant):
    found = today.check(model, env=plant("MUL_MAT", "blk.1.attn_output", "order", by=1e-6))
    assert found["verdict"] == "pass" and found["replay"]["unordered_sums"] > 0


def test_a_fault_that_cuts_hide_is_still_found(today, model, plant):
    finding = today.finding(model, plant("MUL_MAT", "blk.1.attn_v", "uncut", by=0.5))
    assert site(finding) == (1, None) and "stale CUDA graph" in finding["reason"]


@pytest.mark.parametrize("how", ["crash", "hang"])
def test_the_operation_in_flight_is_named(today, model, plant, how):
    env = plant("ROPE", "Kcur-1", how)
    found = today.check(model, "--timeout", 3, env=env, status=1)
    finding = found["findings"][0]
    assert (finding["cause"], *site(finding)) == (how, 1, "ROPE")
    assert found["verdict"] == "incomplete" and "decoding: the build had" in found["not_covered"][2]
    assert today.rerun(finding)["verdict"] == "pass"
    if how == "crash":
        again = today.rerun(finding, env=env | {"PLANT_IN_RERUN": "1"}, status=1)["findings"][0]
        assert (again["cause"], again["op"]) == ("crash", "ROPE")


@pytest.mark.parametrize("at,layer", [("norm-1", 1), ("l_out-1", None)])
def test_a_wrong_graph_is_named_by_its_layer(today, quantized, plant, at, layer):
    """RMS_NORM's first setting is its epsilon. The last layer's output goes only to the head's."""
    env = plant("RMS_NORM", at, "setting", by=3)
    found = today.check(quantized("llama", "F16"), env=env, status=1)
    finding = found["findings"][0]
    assert (finding["cause"], *site(finding)) == ("wrong-graph", layer, None)
    assert found["suspects"] == 2 and all(chunk["replayed"] for chunk in found["chunks"])


def test_a_suspect_that_is_right_is_cleared(today, quantized):
    """The floor is given as that of a build that does not round its activations."""
    found = today.check(quantized("granitemoe", "Q8_0"), "--activations", "exact", status=1)
    assert found["suspects"] > 0


def test_the_report_and_the_test_line(today, model, plant, tmp_path):
    env = plant("MUL_MAT", "blk.1.attn_q")
    finding = today.finding(model, env, "--evidence", tmp_path / "found")
    report = Path(finding["upstream_report"]).read_text()
    assert report.startswith("# layer 1, MUL\\_MAT on CPU") and "| build | ggml " in report
    assert str(tmp_path) not in report and str(model.parent) not in report
    numbers = [int(word) for word in Path(finding["test_file"]).read_text().split()[:-1]]
    assert len(numbers) == 6 + 17 + 1 + 2 * 9 and numbers[24] == 8 and numbers[33] == 0
    assert " ".join(map(str, numbers)) in report

    damaged = tmp_path / "damaged.graph"
    damaged.write_bytes(Path(finding["evidence"]).read_bytes()[:-9])
    job = ("selftest", "--llama-cpp", today.folder, "--replay")
    refused("damaged.graph", *job, damaged)
    refused("no device CUDA7", *job, finding["evidence"], "--device", "CUDA7", status=3)


def test_a_saved_graph_runs_in_another_build(model, plant, request):
    finding = Build("CPU").finding(model, plant("FLASH_ATTN_EXT", "cache_k_l0"))
    other = request.getfixturevalue("vulkan")
    for device in ("CPU", "Vulkan0"):
        job = ("selftest", "--replay", finding["evidence"], "--llama-cpp", other.folder)
        found = result(*job, "--device", device)
        assert found["verdict"] == "pass" and found["backends"][0]["name"] == device


def test_git_bisect_finds_the_commit(today, model, plant, library, tmp_path):
    """Each commit's build is the real one behind a script, which plants the fault from the fifth on."""
    env = plant("MUL_MAT", "blk.1.ffn_up")
    finding = today.finding(model, env)
    tree = tmp_path / "tree"
    (tree / "build" / "bin").mkdir(parents=True)

    def git(*arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        done = subprocess.run(
            ["git", *identity, *arguments], cwd=tree, check=True, capture_output=True, text=True
        )
        return done.stdout

    git("init", "--quiet")
    program = tree / "build" / "bin" / "llama-perplexity"
    for number in range(8):
        settings = env | {"PLANT_IN_RERUN": 1, "LD_PRELOAD": f"{library} $LD_PRELOAD"}
        words = " ".join(f'{name}="{value}"' for name, value in settings.items()) * (number >= 4)
        program.write_text(f'#!/bin/sh\n# {number}\n{words} exec {today.folder}/{program.name} "$@"\n')
        program.chmod(0o755)
        git("add", ".")
        git("commit", "--quiet", "-m", f"commit {number}")
    git("bisect", "start", "HEAD", "HEAD~7")
    job = ("selftest", "--replay", finding["evidence"], "--llama-cpp", "build/bin")
    git("bisect", "run", str(ASSAY), *job)
    assert git("log", "-1", "--format=%s", "refs/bisect/bad") == "commit 4\n"


def test_an_unknown_layout_is_refused(today, model, plant):
    found = today.check(model, env=plant("", "", "layout"))
    assert found["verdict"] == "pass" and found["replay"] is None
    assert any("a layout that the probe does not know" in line for line in found["not_covered"])


def test_the_single_program(today, model, tmp_path):
    program = tmp_path / "llama"
    program.write_text(
        f'#!/bin/sh\n[ "$1" = perplexity ] && shift && exec {today.folder}/llama-perplexity "$@"\n'
    )
    program.chmod(0o755)
    for named in (tmp_path, program):
        assert result("check", model, *TEXT, "--llama-cpp", named)["replay"]["evaluations"] == 3


def test_a_moved_tree_whose_path_has_a_space(today, model, tmp_path):
    folder = tmp_path / "a b:c"
    (folder / ".libs").mkdir(parents=True)
    shutil.copy(ASSAY, folder)
    shutil.copy(ASSAY.parent / ".libs" / "assay-probe.so", folder / ".libs")
    assert today.check(model, program=folder / "assay")["replay"]["evaluations"] == 3


def test_a_model_that_our_engine_lacks(today, model, plant, tmp_path):
    arcee = files.as_arcee(model, tmp_path / "arcee.gguf")
    found = today.check(arcee)
    assert found["verdict"] == "pass" and [c["judge"] for c in found["chunks"]] == ["replay"] * 2
    assert any(line.startswith("KLD") and "arcee" in line for line in found["not_covered"])
    assert site(today.finding(arcee, plant("MUL_MAT", "blk.1.ffn_up"))) == (1, "MUL_MAT")
    assert "by replay alone" in assay("check", arcee, *TEXT, "--llama-cpp", today.folder).stdout


def test_thorough_meets_a_fault_at_one_batch_size(today, model, plant):
    env = plant("MUL_MAT", "blk.0.attn_k", tokens=9)
    assert today.check(model, env=env)["verdict"] == "pass"
    found = today.check(model, "--thorough", env=env, status=1)
    assert [finding["tokens"] for finding in found["findings"]] == [9]
    covered = " ".join(found["covered"])
    for words in ("batch of 8,", "attention off", "q4_0 cache", "4 sequences", "a context of"):
        assert words in covered
    assert len(found["sweeps"]) > 30 and not any("thorough" in line for line in found["not_covered"])


def test_kld_names_where_a_build_is_worse(today, model, plant, library, tmp_path):
    settings = plant("MUL_MAT", "blk.1.ffn_down") | {"LD_PRELOAD": f"{library} $LD_PRELOAD"}
    words = " ".join(f'{name}="{value}"' for name, value in settings.items())
    program = tmp_path / "llama-perplexity"
    program.write_text(f'#!/bin/sh\n{words} exec {today.folder}/{program.name} "$@"\n')
    program.chmod(0o755)
    job = ("kld", model, *TEXT, "--llama-cpp", today.folder, "--llama-cpp", tmp_path)
    found = result(*job, status=1)
    assert [candidate["check"] for candidate in found["candidates"]] == ["pass", "fail"]
    assert f"{tmp_path} (layer 1, MUL_MAT on CPU: off by " in found["conclusion"]
    assert found["candidates"][1]["best_ratio"] > 1.5
    assert "times the best" in assay(*job, status=1).stdout


def test_kld_passes_builds_that_differ_by_design(today, model):
    """The old build multiplies large batches through BLAS, without rounding its activations."""
    old = os.environ.get("ASSAY_OLD_LLAMA_CPP") or pytest.skip("ASSAY_OLD_LLAMA_CPP is not set")
    found = result("kld", model, *TEXT, "--llama-cpp", old, "--llama-cpp", today.folder)
    assert found["candidates"][1]["best_ratio"] > 5
    assert found["conclusion"] == "Every build agrees with the baseline."
