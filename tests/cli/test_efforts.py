"""Quantizing against a calibration text: GPTQ, GPTAQ, and text that the model writes."""

import json
import re

import files
import numpy as np
import pytest
from tools import GPT2, SAMPLE, SHORT, SIMULATED, assay, llama_ppl, long, refused, result

CALIBRATION = ("--calib", "sample", "-c", 64, "--calib-chunks", 24)


def kld(base, *candidates, flags=SHORT):
    return [c["kld_mean"] for c in result("kld", base, *candidates, *flags)["candidates"]]


@pytest.mark.parametrize("case", ["gpt2", "llama", "qwen3", "granitemoe"])
def test_each_effort_fits_the_text_better_in_the_same_types(converted, tmp_path, case):
    """Random weights have little to teach about other text, so this measures on the same."""
    paths = {effort: tmp_path / f"{effort}.gguf" for effort in ("fast", "normal", "best")}
    for effort, path in paths.items():
        job = ("quantize", converted(case), "-t", "Q3_K_M", *CALIBRATION, "--effort", effort)
        assert result(*job, "-o", path)["effort"] == effort
        assert files.types(path) == files.types(paths["fast"])
    fast, normal, best = kld(converted(case), *paths.values(), flags=(*SHORT[:-1], 12))
    assert normal < 0.8 * fast
    assert best < normal


@long
def test_a_real_model_gains_on_other_text(real, tmp_path):
    model, text = real(GPT2)[1], tmp_path / "other.txt"
    text.write_text(SAMPLE.read_text()[-4000:])
    job = ("quantize", model, "-t", "Q4_0", "--calib", "sample", "-c", 128, "--calib-chunks", 12)
    assay(*job, "--effort", "fast", "-o", tmp_path / "fast")
    assay(*job, "-o", tmp_path / "normal")
    flags = ("--text", text, "-c", 128, "--chunks", 4)
    fast, normal = kld(model, tmp_path / "fast", tmp_path / "normal", flags=flags)
    assert normal < 0.9 * fast


@pytest.mark.parametrize("case", ["gpt2", "llama3", "yarn", "qwen3", "granitemoe", "mixtral"])
def test_awq_scaling_leaves_the_function_alone(converted, tmp_path, case):
    """Only one matrix is encoded, and finely, so the rest shows the scaling alone."""
    out = tmp_path / "out.gguf"
    rule = ("--tensor-type", r"blk\.1\.attn_output=Q8_0")
    assay(
        "quantize", converted(case), "-t", "F16", *rule, *CALIBRATION, "--effort", "best", "-o", out
    )
    before, after = (files.decoded(p)["blk.0.ffn_norm.weight"] for p in (converted(case), out))
    assert np.abs(after / before - 1).max() > 0.02
    assert kld(converted(case), out)[0] < 2e-3


@pytest.mark.parametrize("effort", ["normal", "best"])
def test_bytes_do_not_depend_on_threads(converted, tmp_path, effort):
    job = ("quantize", converted("granitemoe"), "-t", "IQ3_XXS", *CALIBRATION, "--effort", effort)
    for threads in (1, 3):
        assay(*job, "--threads", threads, "-o", tmp_path / str(threads))
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()
    assert result(*job, "--dry-run")["bytes"] == (tmp_path / "1").stat().st_size
    assert {path.name for path in tmp_path.iterdir()} == {"1", "3"}


@pytest.mark.parametrize(
    ("case", "effort"), [("llama", "best"), ("granitemoe", "normal"), ("granitemoe", "best")]
)
def test_a_gpu_calibrates_as_well_as_the_cpu(converted, tmp_path, case, effort):
    job = ("quantize", converted(case), "-t", "Q4_0", *CALIBRATION, "--effort", effort)
    assay(*job, "-o", tmp_path / "cpu")
    device = result(*job, "-o", tmp_path / "gpu", program=SIMULATED)["build"]["device"]
    assert device != result(*job, "--dry-run", "--device", "cpu")["build"]["device"]
    cpu, gpu = kld(converted(case), tmp_path / "cpu", tmp_path / "gpu", flags=(*SHORT[:-1], 12))
    assert gpu == pytest.approx(cpu, rel=0.3)


def test_the_experts_make_up_for_the_matrices_before_them(converted, tmp_path):
    """Their down projections are so fine that they can only gain. Attention's output is kept."""
    rules = ("ffn_(gate|up)_exps=Q4_0", "ffn_down_exps=Q8_0")
    job = ("quantize", converted("granitemoe"), "-t", "F32", *CALIBRATION, "--effort", "best")
    assay(*job, "--tensor-type", rules[0], "-o", tmp_path / "without")
    assay(*job, "--tensor-type", rules[0], "--tensor-type", rules[1], "-o", tmp_path / "with")
    every = (*SHORT[:-1], 24, "--score", "all")
    found = kld(converted("granitemoe"), tmp_path / "with", tmp_path / "without", flags=every)
    assert found[0] < 0.9 * found[1]


def test_a_gpu_refits_a_dense_model_if_it_has_room(converted, tmp_path):
    job = ("quantize", converted("llama"), "-t", "Q4_0", *CALIBRATION)
    assay(*job, "-o", tmp_path / "cpu")
    said = assay(*job, "-o", tmp_path / "gpu", program=SIMULATED).stderr
    cpu, gpu = kld(converted("llama"), tmp_path / "cpu", tmp_path / "gpu", flags=(*SHORT[:-1], 24))
    assert gpu < 0.9 * cpu and "no room" not in said


def test_a_small_gpu_does_without_gptaq(tmp_path):
    """The first limit is too small for GPTQ too, and the refusal names one that is not."""
    model = tmp_path / "wide.gguf"
    assay("synth", "--layers", 1, "--width", 2048, "--ffn", 32, "--vocab", 1024, "-o", model)
    job = ("quantize", model, "-t", "Q8_0", *CALIBRATION[:-1], 2, "-o", tmp_path / "out")
    said = assay(*job, "--gpu-memory", "1GiB", program=SIMULATED, status=3).stderr
    least = float(re.search(r"at least ([\d.]+) GiB", said)[1])
    said = assay(*job, "--gpu-memory", f"{least + 0.01:.2f}GiB", program=SIMULATED).stderr
    assert "has no room for GPTAQ" in said


def test_a_text_that_does_not_fit_waits_on_the_host(tmp_path):
    """Its two residual streams take 0.06 GiB. A tile is one chunk under either limit."""
    model, text = tmp_path / "model.gguf", tmp_path / "text.txt"
    text.write_text(SAMPLE.read_text() * 12)
    assay("synth", "--layers", 1, "--ffn", 32, "-o", model)
    job = ("quantize", model, "-t", "Q4_0", "--calib", text, "-c", 256, "--calib-chunks", 128)

    def notes(name, *flags, **options):
        return assay(*job, "-o", tmp_path / name, *flags, program=SIMULATED, **options).stderr

    assert "on the host" not in notes("held")
    least = re.search(r"at least ([\d.]+) GiB", notes("none", "--gpu-memory", "1GiB", status=3))
    said = notes("offloaded", "--gpu-memory", f"{float(least[1]) + 0.03:.2f}GiB")
    assert "wait on the host" in said and "no room" not in said
    assert files.stored(tmp_path / "offloaded") == files.stored(tmp_path / "held")


def test_a_gpu_takes_a_longer_text_by_default(small, tmp_path):
    """A folder serves whichever device made it, but not a number of chunks that is asked for."""
    job = ("run", small(), "-t", "Q4_0", "--text", "sample", "-c", 8, "--chunks", 2, "-o", tmp_path)

    def chunks_after(*flags, **options):
        path = tmp_path / result(*job, *flags, **options)["files"][0]["path"]
        return files.keys(path)["quantize.imatrix.chunks_count"][1]

    assert chunks_after(program=SIMULATED) == 512
    assert chunks_after() == 512
    assert chunks_after("--calib-chunks", 128, program=SIMULATED) == 128
    assert chunks_after() == 128


def test_files_made_together_are_those_made_alone(converted, tmp_path):
    """The two mixes give most tensors the same type, and those are encoded once."""
    model = converted("llama")
    assay("run", model, "-t", "Q4_K_S,Q4_K_M", *SHORT, *CALIBRATION[:2], "-o", tmp_path / "both")
    for file in json.loads((tmp_path / "both" / "report.json").read_text())["files"]:
        alone = tmp_path / file["type"]
        assay("quantize", model, "-t", file["type"], *CALIBRATION[:4], "-o", alone)
        assert files.stored(alone) == files.stored(tmp_path / "both" / file["path"])


def test_files_refitted_side_by_side_are_those_made_alone(converted, tmp_path):
    """The recipe leaves a group of matrices, and one that is refitted, as they are."""
    model, recipe = converted("llama"), tmp_path / "partly.recipe"
    recipe.write_text("attn_[qkv]\\.=F16\nffn_down=F16\nQ5_0\n")
    on_gpu = {"program": SIMULATED}
    job = ("run", model, "-t", "Q4_0,Q4_K_M", "--recipe", recipe, *SHORT, *CALIBRATION[:2])
    made = result(*job, "-o", tmp_path / "all", **on_gpu)["files"]
    assert len(made) == 3
    for file in made:
        alone = ("--recipe", file["recipe"], *CALIBRATION[:4], "-o", tmp_path / "alone", "--force")
        assay("quantize", model, *alone, **on_gpu)
        assert files.stored(tmp_path / "alone") == files.stored(file["path"])


def test_the_gpu_memory_limit_counts_the_hessians(converted, tmp_path):
    job = ("quantize", converted("llama"), "-t", "Q4_0", *CALIBRATION, "-o", tmp_path / "out")
    done = assay(*job, "--gpu-memory", "256MiB", program=SIMULATED, status=3)
    assert "this needs at least" in done.stderr
    assert not list(tmp_path.iterdir())
    assay(*job, "--gpu-memory", "256MiB", "--effort", "fast", program=SIMULATED)


def test_experts_whose_hessians_do_not_fit_get_the_same_bytes(tmp_path):
    """Those take 0.25 GiB."""
    model, sizes = tmp_path / "model.gguf", ("--width", 512, "--ffn", 32, "--layers", 1)
    assay("synth", "--family", "qwen3moe", *sizes, "--experts", 256, "-o", model)
    job = ("quantize", model, "-t", "Q4_0", "--calib", "sample", "-c", 64, "--calib-chunks", 40)

    def notes(name, *flags, **options):
        return assay(*job, "-o", tmp_path / name, *flags, program=SIMULATED, **options).stderr

    assert "summed when it is needed" not in notes("held")
    least = re.search(r"at least ([\d.]+) GiB", notes("none", "--gpu-memory", "1GiB", status=3))
    memory = f"{float(least[1]) + 0.12:.2f}GiB"
    assert "summed when it is needed" in notes("kept", "--gpu-memory", memory)
    assert files.stored(tmp_path / "kept") == files.stored(tmp_path / "held")


def test_four_tokens_are_survived(converted, tmp_path):
    """Every Hessian is singular, and most experts see nothing."""
    job = ("quantize", converted("granitemoe"), "-t", "Q4_0")
    assay(*job, "-o", tmp_path / "plain")
    few = ("--calib", "sample", "-c", 4, "--calib-chunks", 1)
    for effort in ("normal", "best"):
        assay(*job, *few, "--effort", effort, "-o", tmp_path / effort)
    plain, *others = kld(job[1], *(tmp_path / name for name in ("plain", "normal", "best")))
    assert max(others) < 3 * plain


def test_llama_cpp_reads_the_best_effort(converted, tmp_path):
    out = tmp_path / "out.gguf"
    assay("quantize", converted("llama"), "-t", "Q4_0", *CALIBRATION, "--effort", "best", "-o", out)
    ours = result("ppl", out, *SHORT, "--kv", "f32")["ppl"]
    assert llama_ppl(out, SAMPLE, 64, 3) == pytest.approx(ours, rel=0.01)


def test_a_mix_that_needs_calibration_samples_its_own_text(converted, tmp_path):
    def make(name, *flags):
        job = ("quantize", converted("llama"), "-t", "IQ2_XS", "-c", 16, *flags)
        return assay(*job, "-o", tmp_path / name).stderr, files.stored(tmp_path / name)

    notes, unasked = make("unasked")
    assert "samples its own" in notes
    assert files.keys(tmp_path / "unasked")["quantize.imatrix.dataset"][1] == "self"
    assert make("asked", "--calib", "self", "--threads", 3)[1] == unasked
    assert make("reseeded", "--seed", 2)[1] != unasked


def test_measuring_on_the_calibration_text_gets_a_warning(converted, tmp_path):
    other = tmp_path / "other.txt"
    other.write_text(SAMPLE.read_text()[-3000:])
    job = ("run", converted("llama"), "-t", "Q4_0", *SHORT, "--calib-chunks", 4)
    assert "flatter" in assay(*job, "--calib", SAMPLE, "-o", tmp_path / "same").stderr
    assert "flatter" not in assay(*job, "--calib", other, "-o", tmp_path / "other").stderr
    report = json.loads((tmp_path / "other" / "report.json").read_text())
    assert report["files"][0]["effort"] == "normal"
    path = tmp_path / "other" / report["files"][0]["path"]
    for command in (("ppl", path), ("kld", converted("llama"), path)):
        assert "calibrated on other.txt" in assay(*command, "-c", 64, "--text", other).stderr
        assert "calibrated on" not in assay(*command, *SHORT).stderr


def test_impossible_requests_are_refused(converted, imatrix, tmp_path):
    job = ("quantize", converted("llama"), "-t", "Q4_0", "-o", tmp_path / "out")
    refused("fast, normal or best", *job, "--effort", "heroic")
    refused("--imatrix cannot go with", *job, "--effort", "normal", "--imatrix", imatrix("llama"))
    assert not list(tmp_path.iterdir())
