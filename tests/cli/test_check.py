"""assay check, against a simulated GPU that carries planted faults."""

import functools
import json
import os
import re
import subprocess
import time
from pathlib import Path

import files
import numpy as np
import pytest
from tools import ASSAY, SIMULATED, assay, long, refused, result

TEXT = ("--text", "sample", "-c", 64)
ODD = ("--width", 288, "--heads", 6, "--kv-heads", 2, "--head-size", 64, "--layers", 3)
MODELS = {
    "odd": (*ODD, "-t", "Q8_0"),
    "thin": ("--layers", 1, "--width", 128),
    "outlier": ("--outlier", "1e5"),
    "iq3_s": ("-t", "IQ3_S"),
    "experts": ("--family", "granitemoe", "-t", "MXFP4_MOE"),
    "gemma4": ("--family", "gemma4", "--experts", 8),
    "mixtral": ("--family", "llama", "--experts", 8, "--width", 128),
    "qwen35": ("--family", "qwen35"),
    "mamba": ("--family", "granitehybrid"),
    "dsa": ("--family", "glm-dsa"),
    "qsa": ("--family", "qwen4exp"),
    "gpt2": ("--family", "gpt2", "-t", "IQ2_XS"),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    @functools.cache
    def make(name="odd"):
        path = tmp_path_factory.mktemp("check") / f"{name}.gguf"
        assay("synth", *MODELS[name], "-o", path)
        return path

    return make


def simulated(fault, *arguments, status=None, **env):
    status = int(bool(fault)) if status is None else status
    return result(*arguments, program=SIMULATED, env={"ASSAY_FAULT": fault, **env}, status=status)


def verdicts(found):
    return "".join(chunk["verdict"][0] for chunk in found["chunks"])


def places(found):
    return {(f["layer"], f["op"], f["kernel"]) for f in found["findings"]}


@pytest.mark.parametrize("kv", ["f16", "int8"])
@pytest.mark.parametrize("name", ["odd", "outlier", "experts", "gpt2"])
def test_a_sound_device_passes(model, name, kv):
    flags = ("--kv", kv, "--chunks", 24, "--baseline", 4, "--repeat", 2)
    found = simulated("", "check", model(name), *TEXT, *flags)
    assert found["verdict"] == "pass" and verdicts(found) == "o" * 24 and not found["findings"]
    assert {0, 6, 12, 18} <= set(found["baseline_chunks"])
    assert {chunk["judge"] for chunk in found["chunks"]} == {"cpu", "plain"}
    assert any(chunk["replayed"] for chunk in found["chunks"]) and 0 < found["worst_excess"] < 1
    assert found["kld_mean"] > 0 and found["kld_mean"] != found["floor"]


DECODING = ("--ubatch", 1, "--chunks", 1)
FAULTS = [
    ("stream-race", "odd", (), (0, "decode", "decode"), ["overlap"]),
    ("overflow", "outlier", (), (0, "gated", "gated"), ["tensor-cores"]),
    ("precision", "odd", (), (0, "attention", "flash"), ["flash"]),
    ("tail", "odd", (), (0, "norm", "norm"), []),
    ("head-map", "odd", (), (0, "attention", "flash"), ["flash"]),
    ("switch-point", "thin", DECODING, (0, "attention", "split_kv"), ["split-kv"]),
    ("stale-graph", "thin", (*DECODING, "-c", 600), (0, "attention", "split_kv"), ["graphs"]),
    ("index-wrap", "odd", (), (0, "attention", "flash"), ["flash"]),
    ("mask,layer=2", "odd", (), (2, "attention", "flash"), ["flash"]),
    ("decoder", "iq3_s", (), (0, "decode", "decode"), []),
    ("expert", "experts", (), (0, "experts", "experts"), []),
    ("window", "gemma4", (), (0, "attention", "flash"), ["flash"]),
    ("state", "qwen35", DECODING, (0, "delta", "delta"), []),
    ("state", "mamba", DECODING, (0, "scan", "scan"), []),
    ("indexer", "dsa", (), (0, "select", "select"), []),
    ("top-k", "dsa", (), (0, "select", "select"), []),
    ("indexer", "qsa", (), (1, "select", "select"), []),
    ("top-k", "qsa", DECODING, (1, "select", "select"), []),
    ("noise,layer=1,amount=0.003", "odd", (), (1, "attention", "flash"), ["flash"]),
    ("noise,layer=1,amount=0.003", "odd", ("--kv", "q8_0"), (1, "attention", "flash"), ["flash"]),
]


@pytest.mark.parametrize("fault,name,flags,place,workaround", FAULTS, ids=[f[0] for f in FAULTS])
def test_each_fault_is_named(model, fault, name, flags, place, workaround):
    job = ("check", model(name), *TEXT, "--chunks", 4, *flags)
    found = simulated(fault, *job)
    first = found["findings"][0]
    assert found["verdict"] == "fail" and places(found) == {place} and first["cure"] == workaround
    assert simulated("", "selftest", "--replay", first["evidence"])["passed"] == 1
    if fault not in ("stream-race", "stale-graph"):  # which no operation has alone
        assert first["bad_runs"] == first["runs"] and (first["repeatable"] or fault == "tail")
        assert simulated(fault, "selftest", "--replay", first["evidence"])["failed"] == 1
    if workaround:
        assert simulated(fault, *job, "--off", workaround[0], status=0)["verdict"] == "pass"


def test_a_router_with_near_ties_raises_no_alarm(model, tmp_path):
    """Experts come in pairs whose logits differ by less than fp16 can tell, and each token's last
    pick splits a pair. So the devices often pick different experts."""

    def pair_up(_, tensors):
        for name in [name for name in tensors if "ffn_gate_inp" in name]:
            router = tensors[name] = tensors[name].copy()
            noise = np.random.default_rng(1).normal(1, 3e-4, router[::2].shape)
            router[1::2] = router[::2] * noise

    plain = tmp_path / "plain.gguf"
    assay("synth", "--family", "qwen3moe", "--experts-used", 3, "-t", "F32", "-o", plain)
    tied = files.rewrite(plain, tmp_path / "tied.gguf", pair_up)
    usual, found = (simulated("", "check", path, *TEXT, "--chunks", 16) for path in (plain, tied))
    assert found["verdict"] == "pass" and verdicts(found) == "o" * 16
    assert found["kld_mean"] > 20 * usual["kld_mean"]

    # Ties are rare in this model, so the floor has none, and a chunk with one is far above.
    text = ("--text", "sample", "-c", 100, "--chunks", 60)
    found = simulated("", "check", model("mixtral"), *text, "--baseline", 1)
    tied = [chunk for chunk in found["chunks"] if chunk["kld_same_experts"] is not None]
    assert found["verdict"] == "pass" and max(c["kld_mean"] for c in tied) > 100 * found["floor"]
    assert all(chunk["kld_same_experts"] < 4 * found["floor"] for chunk in tied)


def test_a_race_in_a_chunk_that_the_cpu_did_not_sample(model):
    job = ("check", model(), *TEXT, "--chunks", 12, "--baseline", 2)
    fault = {"ASSAY_FAULT": "barrier,layer=1,chunk=9,amount=0.15"}
    found = simulated(fault["ASSAY_FAULT"], *job)
    (finding,) = found["findings"]
    assert verdicts(found) == "ooooooooocoo" and found["chunks"][9]["judge"] == "cpu"
    assert not finding["repeatable"] and 0 < finding["bad_runs"] < finding["runs"] == 20
    assert finding["summary"] == (
        "chunk 9 collapsed: layer 1, attention, kernel flash, not repeatable "
        f"({finding['bad_runs']} of 20 runs); passes with flash attention off (--off flash)"
    )
    printed = assay(*job, program=SIMULATED, env=fault, status=1).stdout
    assert printed.splitlines()[-1] == finding["summary"]


def test_a_race_that_never_recurs_is_placed(model):
    found = simulated("barrier,layer=2,chunk=1,amount=1e-9", "check", model(), *TEXT, "--chunks", 4)
    (finding,) = found["findings"]
    assert places(found) == {(2, "attention", "flash")}
    assert (finding["cause"], finding["bad_runs"]) == ("bits-differ", 1)


def test_a_repeat_finds_a_race_that_is_too_small_for_kld(model):
    job = ("check", model(), *TEXT, "--chunks", 8, "--baseline", 1)
    fault = "noise,layer=1,chunk=5,amount=-0.0002"
    assert simulated(fault, *job, status=0)["suspects"] == 0
    assert places(simulated(fault, *job, "--repeat", 2)) == {(1, "attention", "flash")}


def test_drift_and_headroom(model):
    assert verdicts(simulated("precision", "check", model(), *TEXT, "--chunks", 6)) == "d" * 6
    job = ("check", model("outlier"), *TEXT, "--chunks", 2)
    beyond = [tensor for tensor in simulated("", *job)["headroom"] if tensor["headroom"] < 1]
    assert all(t["guarded"] or t["type"] == "F32" for t in beyond)
    assert any(t["op"] == "gated" for t in beyond)
    broken = simulated("overflow", *job)["chunks"][0]
    assert broken["ppl"] is None and broken["verdict"] == "collapse"
    assert (broken["not_finite"]["layer"], broken["not_finite"]["op"]) == (0, "gated")
    assert 0 <= broken["not_finite"]["position"] < 64


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_a_crash_or_a_hang_costs_one_chunk(model, fault):
    job = ("check", model(), *TEXT, "--chunks", 12, "--timeout", 2)
    found = simulated(f"{fault},layer=1,chunk=5", *job)
    (finding,) = found["findings"]
    assert found["verdict"] == "incomplete" and verdicts(found) == "ooooonoooooo"
    assert (finding["cause"], finding["chunk"], finding["cure"]) == (fault, 5, ["flash"])
    assert places(found) == {(1, "attention", "flash")} and found["processes"] > 2


def test_a_device_that_always_crashes_is_given_up(model):
    found = simulated("crash", "check", model(), *TEXT, "--chunks", 40)
    assert found["verdict"] == "incomplete" and verdicts(found) == "n" * 40
    assert found["processes"] < 10


def test_a_killed_worker_is_no_pass(model):
    command = [SIMULATED, "check", model(), *map(str, TEXT), "--chunks", "8", "--json", "-"]
    env = {**os.environ, "ASSAY_FAULT": "hang,layer=1,chunk=5,amount=1e-9"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as process:
        time.sleep(3)  # the hang holds the worker for 15 s
        subprocess.run(["pkill", "-KILL", "-P", str(process.pid)], check=True)
        found = json.load(process.stdout)
    assert process.returncode == 1 and "signal 9" in found["findings"][0]["reason"]


@long
def test_thorough_finds_what_only_decoding_meets(model):
    job = ("check", model("thin"), *TEXT, "--chunks", 2)
    quick = simulated("switch-point", *job, status=0)
    assert "split_kv" in quick["kernels"]["never_ran"]
    assert places(simulated("switch-point", *job, "--thorough")) == {(0, "attention", "split_kv")}

    found = simulated("", "check", model("experts"), *TEXT, "--chunks", 2, "--thorough")
    names = " ".join(f"{sweep['name']} " for sweep in found["sweeps"])
    for wanted in (
        "-c 15 ",
        "-c 17 ",
        "-c 33 ",
        "bf16",
        "-c 600 ",
        "--ubatch 3 ",
        "--ubatch 512 ",
        "all",
    ):
        assert wanted in names
    assert any(sweep["alone"] for sweep in found["sweeps"])
    recurrent = ["convolve", "convolve_plain", "delta_by_channel", "delta", "scan"]
    others = ["hadamard", "dots", "inject", "group_norm", "mix", "select", "attention_sparse"]
    assert found["kernels"]["never_ran"] == ["squares", *recurrent, *others]


def test_baselines_are_cached(model, tmp_path):
    def cached(*flags, name="odd"):
        job = ("check", model(name), *TEXT, "--chunks", 3, *flags)
        found = simulated("", *job, ASSAY_CACHE=str(tmp_path))
        return found["cached_chunks"], found["chunks"]

    count, first = cached()
    assert count == 0 and cached() == (3, first) and cached("--ubatch", 5)[0] == 3
    files = list(tmp_path.glob("baselines/*/*"))
    files[0].write_bytes(files[0].read_bytes()[:-9] + b"not sound")
    files[1].write_bytes(b"")
    assert cached() == (1, first)
    assert cached("--kv", "int8")[0] == cached("-c", 65)[0] == cached(name="gpt2")[0] == 0


def test_run_reports_a_fault(model, tmp_path):
    job = ("run", model("outlier"), "-t", "F16", *TEXT, "--chunks", 3, "-o", tmp_path, "--force")
    assert simulated("", *job)["files"][0]["check"] == "pass"
    assert simulated("mask", *job)["files"][0]["check"] == "fail"
    assert "layer 0, attention, kernel flash" in (tmp_path / "report.md").read_text()


@long
def test_selftest_of_this_processor():
    found = result("selftest", "--device", "cpu")
    assert found["verdict"] == "pass" and found["passed"] > 900
    assert not any(backend["untested_kernels"] for backend in found["backends"])


def test_selftest_counts_and_filters():
    job = ("selftest", "flash/offset*d=64/64", "--device", "cuda")
    listed = simulated("", *job, "--list")["not_run"]
    assert simulated("", *job)["passed"] == listed > 9
    assert simulated("", *job, "--cases", 100)["passed"] == 100
    failed = simulated("head-map", *job)["backends"][0]["cases"]
    assert {re.search(r"ratio=(\d+)", case["name"])[1] for case in failed} == set("3567")

    job = ("selftest", "flash/offset*d=64/64,ratio=3", "--device", "cuda")
    found = simulated("crash", *job, "norm/")
    assert found["failed"] == simulated("", *job, "--list")["not_run"] > 0
    assert found["passed"] > 0 and found["not_run"] == 0
    found = simulated("crash", "selftest", "flash/", "--device", "cuda")
    assert found["failed"] == 20 and found["not_run"] > 100


def test_bad_usage(model, tmp_path):
    job = ("check", model(), *TEXT)
    refused("unknown switch 'turbo'", *job, "--off", "flash,turbo")
    refused("--sequences needs --ubatch", *job, "--sequences", 2)
    refused("--timeout takes a number", *job, "--timeout", "nan")
    refused("needs a folder", *job, "--evidence", model())
    refused("no case matches", "selftest", "nothing like it")
    refused("not by hand", "worker")
    refused("not a saved operation", "selftest", "--replay", model())
    saved = simulated("mask", *job, "--chunks", 2, "--evidence", tmp_path)["findings"][0][
        "evidence"
    ]
    Path(saved).write_bytes(Path(saved).read_bytes()[:-1])
    refused("truncated", "selftest", "--replay", saved)


def test_the_normal_build_has_no_faults():
    assert b"stream-race" in SIMULATED.read_bytes()
    for path in (ASSAY, *ASSAY.parent.glob(".libs/assay-cuda.so")):
        assert not re.search(rb"ASSAY_FAULT\0|stream-race|flash_fault\0", path.read_bytes())
