"""Saved runs, and llama.cpp's logits files."""

import random
import re
import resource
import signal
import subprocess

import numpy as np
import pytest
from tools import ASSAY, SAMPLE, SHORT, SIMULATED, assay, llama, llama_folder, refused, result

FIGURES = ("ppl", "kld_mean", "kld_max", "same_top", "chunks", "worst_tokens")


def figures(found):
    return [[candidate[name] for name in FIGURES] for candidate in found["candidates"]]


@pytest.fixture
def save(tmp_path):
    def of(model, name, *flags, **options):
        flag = "--save-logits" if name.endswith("logits") else "--save"
        short = SHORT[2:] if "--text" in flags else SHORT
        assay("ppl", model, *short, *flags, flag, tmp_path / name, "--force", **options)
        return tmp_path / name

    return of


@pytest.mark.parametrize("program", [ASSAY, SIMULATED], ids=["cpu", "gpu"])
@pytest.mark.parametrize("case", ["llama", "gpt2", "granitemoe"])
def test_a_run_gives_the_live_figures_exactly(converted, quantized, save, case, program):
    base, small = converted(case), quantized(case, "IQ2_XS")
    runs = [save(model, f"{model.stem}.run", program=program) for model in (base, small)]
    live = figures(result("kld", base, small, base, *SHORT, program=program))
    assert live[0][1] > 0.01 and live[1][2] == 0
    for inputs in ((runs[0], small, base), (base, *runs[::-1]), (runs[0], *runs[::-1])):
        assert figures(result("kld", *inputs, program=program)) == live
    part = result("kld", *runs, "--chunks", 2, program=program)
    assert part["candidates"][0]["chunks"] == live[0][4][:2] and part["base"]["remade_gap"] == 0


@pytest.mark.parametrize("flags", [("--stride", 24), ("--score", "all"), ("--ubatch", 5)])
def test_a_run_keeps_its_protocol(converted, save, flags):
    run = save(converted("llama"), "run", *flags, "--chunks", 40)
    live = result("kld", converted("llama"), *SHORT, *flags, "--chunks", 40, "--kv", "int8")
    assert figures(result("kld", run, converted("llama"), "--kv", "int8")) == figures(live)


def test_threads_change_neither_a_run_nor_its_figures(tmp_path, save):
    """The head has five bands, and there are more chunks than are read at once."""
    model = tmp_path / "model.gguf"
    assay("synth", "--vocab", 9000, "--layers", 1, "-o", model)
    flags = ("--text", "sample", "-c", 16, "--chunks", 50)
    runs = [save(model, f"{n}.run", *flags, "--threads", n) for n in (1, 7)]
    frames = runs[0].stat().st_size - 2000  # the description at the end names the threads
    assert runs[0].read_bytes()[:frames] == runs[1].read_bytes()[:frames]
    live = figures(result("kld", model, *flags, "--kv", "q4_0"))
    for n in (1, 3, 20):
        assert figures(result("kld", runs[0], model, "--kv", "q4_0", "--threads", n)) == live


@pytest.mark.parametrize("share", [0.2, 0.99])
def test_a_run_that_cannot_be_written_fails_and_leaves_nothing(converted, save, tmp_path, share):
    """The writer's threads meet the limit in the head, or in the last chunk."""
    whole = save(converted("llama"), "run")
    most = int(share * whole.stat().st_size)
    whole.unlink()

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))

    job = ("ppl", converted("llama"), *SHORT, "--save", whole, "--threads", 4)
    assert "too large" in assay(*job, preexec_fn=limit, status=3).stderr
    assert not list(tmp_path.iterdir())


def test_a_run_moves_between_devices(quantized, save):
    """The divergence of a GPU from the CPU is itself near 1e-5, and must survive."""
    model = quantized("llama", "Q8_0")
    runs = [save(model, "cpu.run"), save(model, "gpu.run", program=SIMULATED)]
    here, there = (result("kld", *runs, program=p)["candidates"][0] for p in (ASSAY, SIMULATED))
    assert 0 < here["kld_mean"] < 1e-4 and 0 < here["remade_gap"] < 1e-3
    assert here["kld_mean"] == pytest.approx(there["kld_mean"], rel=0.01)


def test_pairs_that_differ_are_refused(converted, save, tmp_path):
    model = converted("llama")
    run, logits = save(model, "run"), save(model, "logits")
    (tmp_path / "text").write_text(SAMPLE.read_text().replace("the", "a", 1))
    refused("vocabulary differs", "kld", run, converted("qwen2"))
    refused("context is 32 tokens, but the base's is 64", "kld", run, save(model, "b", "-c", 32))
    refused("context is 64 tokens, not 32", "kld", logits, model, "-c", 32)
    refused("first in chunk 0", "kld", run, model, "--text", tmp_path / "text")
    refused("first in chunk 0", "kld", logits, save(model, "b", "--text", tmp_path / "text"))
    refused("from position 0", "kld", run, save(model, "b", "--score", "all"))
    refused("--chunks 2 compares those", "kld", run, save(model, "b", "--chunks", 2))
    refused("--kv does not go with", "kld", model, run, "--kv", "int8")
    refused("also an input", "kld", run, model, "--json", run, "--force")
    refused("also an input", "ppl", model, *SHORT, "--save", model, "--force")
    refused("--force", "ppl", model, *SHORT, "--save", run)
    refused("only second halves", "ppl", model, *SHORT, "--score", "all", "--save-logits", "a")


def test_damaged_runs_are_refused(converted, save):
    run, chance = save(converted("llama"), "run"), random.Random(5)
    whole = run.read_bytes()
    for size in (12, 30, len(whole) // 2, len(whole) - 1):
        run.write_bytes(whole[:size])
        refused("truncated", "kld", run, converted("llama"))
    for place in [*chance.sample(range(12, len(whole)), 25), *range(len(whole) - 16, len(whole))]:
        run.write_bytes(whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :])
        refused("damaged", "kld", run, converted("llama"))
    run.write_bytes(whole[:8] + b"\2" + whole[9:])
    refused("version 2", "kld", run, converted("llama"))


def test_a_head_that_is_remade_wrongly_is_noticed(converted, save, tmp_path):
    model = tmp_path / "model.gguf"
    assay("quantize", converted("llama"), "-t", "IQ3_S", "--pure", "-o", model)
    run, fault = save(model, "run"), {"ASSAY_FAULT": "decoder"}
    refused("not the run's own", "kld", run, run, program=SIMULATED, env=fault, status=1)


def test_logits_files_add_nothing(converted, quantized, save):
    base, small = converted("llama"), quantized("llama", "Q8_0")
    files = [save(base, "a.logits"), save(small, "b.logits")]
    live = result("kld", base, small, *SHORT)["candidates"][0]["kld_mean"]
    same, other = result("kld", base, *files)["candidates"]
    assert 0 <= same["kld_mean"] < 5e-8 and other["kld_mean"] == pytest.approx(live, rel=1e-3)
    same, other = result("kld", files[0], *files)["candidates"]
    assert same["kld_max"] == 0 and other["kld_mean"] == pytest.approx(live, rel=1e-3)


def test_logits_through_a_pipe(converted, quantized, save):
    logits, small = save(converted("llama"), "logits"), quantized("llama", "Q8_0")
    job = ("kld", "-", small, "--kv", "f16,int8")
    with subprocess.Popen(["cat", logits], stdout=subprocess.PIPE) as cat:
        assert figures(result(*job, stdin=cat.stdout)) == figures(result("kld", logits, *job[2:]))
    with subprocess.Popen(["head", "-c", "-9", logits], stdout=subprocess.PIPE) as head:
        refused("ends in chunk 2 of 3", *job, stdin=head.stdout)
    whole = logits.read_bytes()
    for content, words in [
        (whole[:-1], "ends in chunk 2 of 3"),
        (whole[:30], "ends in its header"),
        (whole[:8] + b"\xff" * 4 + whole[12:], "damaged"),
        (whole[:20] + b"\xff" * 4 + whole[24:], "outside its vocabulary"),
    ]:
        logits.write_bytes(content)
        refused(words, "kld", logits, small, "--chunks", 1)


def test_clipping_is_reported(tmp_path):
    model, logits = tmp_path / "model.gguf", tmp_path / "logits"
    assay("synth", "-o", model)
    assert "too low" in assay("ppl", model, *SHORT, "--save-logits", logits).stderr
    found = result("kld", logits, model)
    assert found["base"]["clipped_tokens"] > 0
    assert found["base"]["ppl"] < found["candidates"][0]["ppl"]
    assert "16 nats" in assay("kld", logits, model).stdout


def printed_statistics(model, logits):
    exact = ("-fa", "off", "-ctk", "f32", "-ctv", "f32", "-c", 128, "-t", 1, "--kl-divergence")
    text = llama("perplexity", "-m", model, "--kl-divergence-base", logits, *exact).stdout
    assert "Same top p:" in text, text
    rows = re.findall(r"^(.+?) *: +(-?[\d.]+)%?(?: ± +([\d.]+))?", text, re.MULTILINE)
    return {" ".join(row[0].split()): [float(n) for n in row[1:] if n] for row in rows}


@pytest.mark.parametrize("writer", ["assay", "llama.cpp"])
@pytest.mark.parametrize("case", ["llama", "llama3"])
def test_statistics_equal_llama_perplexitys(converted, quantized, tmp_path, case, writer):
    logits, small = tmp_path / "logits", tmp_path / "decoded.gguf"
    # In F32 again, so that llama.cpp does not round its activations.
    assay("quantize", quantized(case, "Q4_0"), "-t", "F32", "--allow-requantize", "-o", small)
    size = ("-c", 128, "--chunks", 4)
    if writer == "assay":
        llama_folder()
        assay("ppl", converted(case), "--text", SAMPLE, *size, "--save-logits", logits)
    else:
        llama("perplexity", "-m", converted(case), "-f", SAMPLE, *size, "--save-all-logits", logits)
    theirs = printed_statistics(small, logits)
    ours = result("kld", logits, small, "--kv", "f32")["candidates"][0]
    delta = ours["delta_p"]
    expected = {
        "Mean PPL(Q)": [ours["ppl"], ours["ppl_se"]],
        "Mean PPL(base)": [ours["base_ppl"], ours["base_ppl_se"]],
        "Mean ln(PPL(Q)/PPL(base))": [ours["log_ppl_ratio"], ours["log_ppl_ratio_se"]],
        "Mean PPL(Q)/PPL(base)": [ours["ppl_ratio"], ours["ppl_ratio_se"]],
        "Mean PPL(Q)-PPL(base)": [ours["ppl_difference"], ours["ppl_difference_se"]],
        "Mean KLD": [ours["kld_mean"], ours["kld_se"]],
    }
    percent = {
        "Cor(ln(PPL(Q)), ln(PPL(base)))": [ours["log_ppl_correlation"]],
        "Mean Δp": [delta["mean"], delta["se"]],
        "RMS Δp": [delta["rms"], delta["rms_se"]],
        "Same top p": [ours["same_top"], ours["same_top_se"]],
    }
    for share, value in ours["kld_percentiles"].items():
        name = {"0": "Minimum", "50": "Median", "100": "Maximum"}.get(share, f"{float(share)}%")
        expected[f"{name} KLD"], percent[f"{name} Δp"] = [value], [delta["percentiles"][share]]
    assert len(theirs) == 34
    for name, printed in theirs.items():
        if name in expected:
            assert printed == pytest.approx(expected[name], rel=3e-4, abs=2e-6), name
        else:
            digits = 6e-3 if name.startswith("Cor") else 1e-3
            assert printed == pytest.approx(100 * np.array(percent[name]), abs=digits), name
