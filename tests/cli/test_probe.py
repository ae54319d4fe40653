"""The probe in real llama.cpp builds: sound ones pass, and planted faults are named."""

import os
import shutil
import subprocess
from pathlib import Path

import files
import pytest
from tools import ASSAY, ROOT, assay, llama_folder, long, refused, result

import gguf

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
def model(quantized, request):
    return quantized("llama", "F16" if "vulkan" in request.node.name else "Q8_0")


def site(finding):
    return finding["layer"], finding["op"]


def wrap(folder, env, order="{} $LD_PRELOAD"):
    """Makes `folder` a build that is today's behind a script, which gives it that environment."""
    settings = env | {"LD_PRELOAD": order.format(env["LD_PRELOAD"])} if env else {}
    words = " ".join(f'{name}="{value}"' for name, value in settings.items())
    program = folder / "llama-perplexity"
    program.write_text(f'#!/bin/sh\n{words} exec {llama_folder() / program.name} "$@"\n')
    program.chmod(0o755)
    return folder


# Lavapipe takes minutes to compile the shaders of each quantized type.
@pytest.mark.parametrize(
    "build,case,mix,kv",
    [
        ("today", "llama", "F16", "f16"),
        ("today", "gpt-oss", "Q4_K_M", "q8_0"),
        ("today", "qwen35moe", "IQ2_XS", "f16"),
        ("old", "qwen3", "Q4_K_M", "q8_0"),
        ("old", "granitemoe", "IQ2_XS", "f16"),
        ("vulkan", "llama", "F16", "f16"),
        pytest.param("vulkan", "granitemoe", "Q8_0", "q8_0", marks=long),
    ],
    indirect=["build"],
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


def test_sparse_attention_is_replayed(today, plant, tmp_path):
    model = tmp_path / "sparse.gguf"
    assay("synth", "--family", "glm-dsa", "--width", 128, "-o", model)
    found = today.check(model)
    assert found["verdict"] == "pass" and not found["replay"]["without_reference"]
    scores = today.finding(model, plant("LIGHTNING_INDEXER", "indexer_score-0"))
    assert site(scores) == (0, "LIGHTNING_INDEXER")
    assert today.finding(model, plant("TOP_K_MASK", "", "zeros"))["op"] == "TOP_K_MASK"


@long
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
    assert (
        "runs of decoding; no switch" in finding["summary"]
        and "ffn_down.weight" in finding["nodes"]
    )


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


def test_suspects_are_replayed_after_a_first_finding(today, model, plant):
    """With -b 64 each chunk is a batch, and only the first is replayed in any case."""
    env = plant("MUL_MAT", "blk.1.attn_output", by=0.9)
    found = today.check(model, flags=("-b", 64), env=env, status=1)
    prefill = [
        finding
        for finding in found["findings"]
        if finding["sweep"] == found["findings"][0]["sweep"]
    ]
    assert [(finding["chunk"], *site(finding)) for finding in prefill] == [
        (0, 1, "MUL_MAT"),
        (1, 1, "MUL_MAT"),
    ]


def test_the_order_of_a_sum_may_vary(today, model, plant):
    found = today.check(model, env=plant("MUL_MAT", "blk.1.attn_output", "order", by=1e-6))
    assert found["verdict"] == "pass" and found["replay"]["unordered_sums"] > 0


@pytest.mark.parametrize("error", [0.5, 0.01])
def test_a_fault_that_cuts_hide_is_still_found(today, model, plant, error):
    finding = today.finding(model, plant("MUL_MAT", "blk.1.attn_v", "uncut", by=error))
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


def test_near_ties_in_a_router_are_cleared(today, quantized, plant, tmp_path):
    """Two experts get the same router weights, and noise within the bound decides the tie."""
    tied = Path(shutil.copy(quantized("granitemoe", "F16"), tmp_path))
    for tensor in gguf.GGUFReader(tied, "r+").tensors:
        if tensor.name == "blk.0.ffn_gate_inp.weight":
            tensor.data[1] = tensor.data[0]
    found = today.check(tied, env=plant("MUL_MAT", "blk.0.ffn_gate_inp", by=1e-5))
    assert found["verdict"] == "pass" and found["cleared"] == found["suspects"] > 0
    assert max(chunk["floor_ratio"] for chunk in found["chunks"]) > 20


@pytest.fixture
def mock_cuda(tmp_path):
    """A stand-in for CUPTI that also calls the CPU back end CUDA0, since CI has no GPU."""
    nvcc = shutil.which("nvcc", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    toolkit = Path(nvcc or pytest.skip("there is no CUDA toolkit")).resolve().parents[1]
    header = next(toolkit.rglob("cupti.h"), None) or pytest.skip("the toolkit has no CUPTI")
    library, source = tmp_path / "libcupti.so", ROOT / "tests" / "cli" / "cuda" / "mock_cupti.c"
    flags = ("-D_GNU_SOURCE", "-shared", "-fPIC", f"-I{header.parent}", f"-I{toolkit}/include")
    subprocess.run(["cc", *flags, "-Wl,-soname,libcupti.so", source, "-o", library], check=True)
    return library


def test_kernels_are_named_through_cupti(model, plant, mock_cuda):
    env = plant("MUL_MAT", "blk.1.attn_q")
    env["LD_PRELOAD"] += f" {mock_cuda}"
    found = Build("CUDA0").check(model, env=env, status=1)
    first = found["findings"][0]
    assert first["summary"].startswith("layer 1, MUL_MAT on CUDA0, kernel mul_mat_q<12,64,false>: ")
    assert found["kernels"]["ran"] == ["quantize_q8_1", "mul_mat_q<12,64,false>"]
    assert found["floor_activations"] == "llama-cuda"


def test_the_floor_has_fp16_sums_once_cuda_is_seen_to(quantized, plant, mock_cuda):
    def check(error):
        env = plant("MUL_MAT", "blk.", by=error)
        env["LD_PRELOAD"] += f" {mock_cuda}"
        found = Build("CUDA0").check(quantized("llama", "F16"), env=env)
        lost = [entry["what"] for entry in found["precision"] if entry["in"] == "matmuls"]
        assert ("fp16 sums" in lost) == (error > 0)
        return found

    plain, summed = check(0), check(6e-4)
    assert summed["floor"] > 1.5 * plain["floor"]
    assert summed["floor"] == pytest.approx(sum(chunk["floor"] for chunk in summed["chunks"]) / 2)
    # Small batches do not go to cuBLAS.
    short_floors = [[s["chunks"][0]["floor"] for s in found["sweeps"]] for found in (plain, summed)]
    assert short_floors[0] == short_floors[1] and len(short_floors[0]) == 2


def test_the_report_and_the_test_line(today, model, plant, tmp_path):
    env = plant("MUL_MAT", "blk.1.attn_q")
    finding = today.finding(model, env, "--evidence", tmp_path / "found")
    report = Path(finding["upstream_report"]).read_text()
    assert report.startswith("# layer 1, MUL_MAT on CPU") and "| build | ggml " in report
    assert str(tmp_path) not in report and str(model.parent) not in report
    numbers = [int(word) for word in Path(finding["test_file"]).read_text().split()[:-1]]
    assert len(numbers) == 6 + 17 + 1 + 2 * 9 and numbers[24] == 8 and numbers[33] == 0
    assert " ".join(map(str, numbers)) in report

    damaged = tmp_path / "damaged.graph"
    damaged.write_bytes(Path(finding["evidence"]).read_bytes()[:-9])
    job = ("selftest", "--llama-cpp", today.folder, "--replay")
    refused("damaged.graph", *job, damaged)
    refused("no device CUDA7", *job, finding["evidence"], "--device", "CUDA7", status=3)


def test_a_finding_survives_a_folder_that_cannot_be_made(today, model, plant, tmp_path):
    (tmp_path / "file").touch()
    env = plant("MUL_MAT", "blk.1.attn_q")
    finding = today.finding(model, env, "--evidence", tmp_path / "file" / "found")
    assert site(finding) == (1, "MUL_MAT") and finding["evidence"] is None


def test_a_saved_graph_runs_in_another_build(quantized, plant, request):
    finding = Build("CPU").finding(quantized("llama", "F16"), plant("FLASH_ATTN_EXT", "cache_k_l0"))
    other = request.getfixturevalue("vulkan")
    for device in ("CPU", "Vulkan0"):
        job = ("selftest", "--replay", finding["evidence"], "--llama-cpp", other.folder)
        found = result(*job, "--device", device)
        assert found["verdict"] == "pass" and found["backends"][0]["name"] == device


def test_git_bisect_finds_the_commit(today, model, plant, tmp_path):
    """Each commit's build is the real one behind a script. From the fifth, it has the fault."""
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
    for number in range(8):
        wrap(tree / "build" / "bin", env | {"PLANT_IN_RERUN": 1} if number >= 4 else {})
        (tree / "number").write_text(str(number))
        git("add", ".")
        git("commit", "--quiet", "-m", f"commit {number}")
    git("bisect", "start", "HEAD", "HEAD~7")
    job = ("selftest", "--replay", finding["evidence"], "--llama-cpp", "build/bin")
    git("bisect", "run", str(ASSAY), *job)
    assert git("log", "-1", "--format=%s", "refs/bisect/bad") == "commit 4\n"


def test_an_unknown_layout_is_refused(model, plant, tmp_path):
    folder = wrap(tmp_path, plant("", "", "layout"), order="$LD_PRELOAD {}")
    found = result("check", model, *TEXT, "--llama-cpp", folder)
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
    assert len(found["sweeps"]) > 30 and not any(
        "thorough" in line for line in found["not_covered"]
    )


def by_launch(folder, *settings):
    """A build whose Nth launch has the Nth environment, and whose later ones are sound."""
    for number, env in enumerate([*settings, {}], 1):
        (folder / str(number)).mkdir()
        wrap(folder / str(number), env)
    program, last = folder / "llama-perplexity", len(settings) + 1
    program.write_text(
        f"#!/bin/sh\necho >>{folder}/count\nn=$(wc -l <{folder}/count)\n"
        f'exec {folder}/$((n < {last} ? n : {last}))/{program.name} "$@"\n'
    )
    program.chmod(0o755)
    return folder


def test_a_replay_does_not_clear_logits_that_it_did_not_give(model, plant, tmp_path):
    build = by_launch(tmp_path, plant("RMS_NORM", "l_out-1", "setting", by=2))
    found = result("check", model, *TEXT, "--llama-cpp", build, status=1)
    assert all(4 < chunk["floor_ratio"] < 20 for chunk in found["chunks"])
    assert [finding["cause"] for finding in found["findings"]] == ["bits-differ"] * 2


@pytest.mark.parametrize("launch", [2, 3])
def test_a_crash_while_a_suspect_is_replayed_counts(model, plant, tmp_path, launch):
    wrong = plant("RMS_NORM", "l_out-1", "setting", by=2)
    build = by_launch(tmp_path, *[wrong] * (launch - 1), plant("ROPE", "Kcur-1", "crash"))
    found = result("check", model, *TEXT, "--llama-cpp", build, status=1)
    assert "crash" in [finding["cause"] for finding in found["findings"]]


def test_no_switch_avoids_a_fault_that_does_not_come_again(model, plant, tmp_path):
    build = by_launch(tmp_path, plant("MUL_MAT", "blk.1.ffn_down"))
    finding = result("check", model, *TEXT, "--llama-cpp", build, status=1)["findings"][0]
    assert site(finding) == (1, "MUL_MAT") and finding["cure"] is None


def test_a_full_batch_is_replayed_rather_than_what_is_left(today, model, plant):
    env = plant("MUL_MAT", "blk.1.ffn_down", by=0.03, tokens=7)
    assert today.finding(model, env, flags=("-b", 64, "-ub", 7))["tokens"] == 7


def test_a_kernel_is_not_blamed_for_the_model(today, quantized, tmp_path):
    broken = Path(shutil.copy(quantized("llama", "F16"), tmp_path))
    for tensor in gguf.GGUFReader(broken, "r+").tensors:
        if tensor.name == "blk.1.ffn_up.weight":
            tensor.data[3, 3] = float("nan")
    findings = today.check(broken, status=1)["findings"]
    assert findings and all(f["op"] is None and "not finite" in f["reason"] for f in findings)
    broken.write_bytes(broken.read_bytes()[:-99])
    done = assay("check", broken, *TEXT, "--llama-cpp", today.folder, status=2)
    assert "truncated" in done.stderr.splitlines()[-1]


def test_kld_names_where_a_build_is_worse(today, model, plant, tmp_path):
    wrap(tmp_path, plant("MUL_MAT", "blk.1.ffn_down"))
    job = ("kld", model, *TEXT, "--llama-cpp", today.folder, "--llama-cpp", tmp_path)
    found = result(*job, status=1)
    assert [candidate["check"] for candidate in found["candidates"]] == ["pass", "fail"]
    assert f"{tmp_path} (layer 1, MUL_MAT on CPU: off by " in found["conclusion"]
    assert found["candidates"][1]["best_ratio"] > 1.5
    assert "  times" in assay(*job, status=1).stdout


def test_kld_fails_a_worse_build_that_passes_alone(today, model, plant, tmp_path):
    wrap(tmp_path, plant("RMS_NORM", "l_out-1", "setting", by=0.8))
    text = ("--text", "sample", "-c", 64, "--chunks", 8, "--threads", 1)
    assert result("check", model, *text, "--llama-cpp", tmp_path)["suspects"] == 0
    found = result(
        "kld", model, *text, "--llama-cpp", today.folder, "--llama-cpp", tmp_path, status=1
    )
    worse = found["candidates"][1]
    assert worse["check"] == "fail" and 1.5 < worse["best_ratio"] < 4
    assert "significantly worse than" in worse["check_result"]["findings"][0]["reason"]


def test_kld_passes_builds_that_differ_by_design(today, model):
    """The old build multiplies large batches through BLAS, without rounding its activations."""
    old = os.environ.get("ASSAY_OLD_LLAMA_CPP") or pytest.skip("ASSAY_OLD_LLAMA_CPP is not set")
    found = result("kld", model, *TEXT, "--llama-cpp", old, "--llama-cpp", today.folder)
    assert found["candidates"][1]["best_ratio"] > 5
    assert found["conclusion"] == "Every build agrees with the baseline."


def test_a_stored_graph_still_runs(today):
    stored = {"evidence": ROOT / "tests" / "cli" / "stored" / "v1.graph"}
    assert today.rerun(stored)["replay"]["operations"] == 2
