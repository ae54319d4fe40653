"""The files that quantize writes, against the gguf package and llama.cpp."""

import shutil
import subprocess

import files
import numpy as np
import pytest
from tools import ASSAY, MIXES, SAMPLE, SHORT, assay, llama, llama_ppl, long, refused, result

import gguf

WRITTEN = [*MIXES, "MXFP4"]


@pytest.mark.parametrize("mix", WRITTEN)
def test_outside_tools_read_the_same_model(converted, imatrix, tmp_path, mix):
    case = ["gpt2", "llama3", "qwen3", "granitemoe"][WRITTEN.index(mix) % 4]
    case = "granitemoe" if mix == "MXFP4_MOE" else case
    path, widened = tmp_path / "q.gguf", tmp_path / "f32.gguf"
    written = result("quantize", converted(case), "-t", mix, "--imatrix", imatrix(case), "-o", path)
    assert written["bytes"] == path.stat().st_size
    assay("convert", path, "-t", "F32", "-o", widened)
    ours = files.decoded(widened)
    for name, values in (
        files.decoded(path).items() if mix not in ("Q1_0", "Q2_0") else ()
    ):  # gguf lacks them
        np.testing.assert_array_equal(values, ours[name])
    ppl = result("ppl", path, "--text", SAMPLE, "-c", 256, "--chunks", 1, "--kv", "f32")["ppl"]
    assert llama_ppl(path, SAMPLE, 256, 1) == pytest.approx(ppl, rel=0.02)


@long
def test_no_type_is_worse_than_llama_quantize(converted, imatrix, tmp_path):
    """scripts/compare-quantizers does the same on a real model."""
    original, sums = files.decoded(converted("llama")), files.decoded(imatrix("llama"))
    kinds = [kind.name for kind in files.Type if gguf.GGML_QUANT_SIZES[kind][0] > 1]
    kinds = [kind for kind in kinds if kind not in ("Q8_1", "Q8_K", "NVFP4", "Q1_0", "Q2_0")]
    names = [
        f"blk.{layer}.attn_{n}.weight" for layer in range(2) for n in ("q", "k", "v", "output")
    ]
    assert len(kinds) == 22
    for first in range(0, len(kinds), len(names)):
        chosen = dict(zip(names, kinds[first:], strict=False))
        rules = [word for item in chosen.items() for word in ("--tensor-type", "=".join(item))]
        job = ("--imatrix", imatrix("llama"), *rules, converted("llama"))
        llama("quantize", *job, tmp_path / "theirs", "Q8_0", 1)
        assay("quantize", "--force", *job, tmp_path / "ours", "Q8_0", 1)
        assert files.types(tmp_path / "ours") == files.types(tmp_path / "theirs")
        both = [files.decoded(tmp_path / name) for name in ("ours", "theirs")]
        for name, kind in chosen.items():
            weights = sums[f"{name}.in_sum2"]
            ours, theirs = (np.square(d[name] - original[name]).sum(0) @ weights for d in both)
            assert ours <= theirs, kind


@pytest.mark.parametrize("mix", ["Q8_0", "MXFP4"])
def test_the_search_beats_plain_rounding(converted, tmp_path, mix):
    assay("quantize", converted("gpt2"), "-t", mix, "-o", tmp_path / "q.gguf")
    name, kind = "blk.0.ffn_up.weight", files.Type[mix]
    original = files.decoded(converted("gpt2"))[name]
    plain = gguf.dequantize(gguf.quantize(original, kind), kind)
    ours = files.decoded(tmp_path / "q.gguf")[name]
    assert np.square(ours - original).sum() < 0.98 * np.square(plain - original).sum()


def test_bytes_do_not_depend_on_threads_or_on_the_way_in(checkpoint, tmp_path):
    model, out = checkpoint("granitemoe"), tmp_path / "out.gguf"
    assay(
        "imatrix", model, "--text", "sample", "--chunks", 2, "-o", tmp_path / "im", "--threads", 1
    )
    assay("quantize", "--imatrix", tmp_path / "im", model, out, "IQ2_XS", 1)
    job = ("quantize", model, "-t", "IQ2_XS", "--calib", "sample", "--calib-chunks", 2)
    job += ("--effort", "fast")
    done = result(*job, "--threads", 3, "-o", tmp_path / "calibrated")
    assert files.stored(tmp_path / "calibrated") == files.stored(out)
    assert result(*job, "--dry-run")["bytes"] == done["bytes"]


def test_llama_quantizes_argument_order(converted, tmp_path):
    model = shutil.copy(converted("llama"), tmp_path / "model.gguf")
    assay("quantize", model, "q4_k", 2)
    assay("quantize", model, tmp_path / "numbered.gguf", 15)
    expected = (tmp_path / "ggml-model-Q4_K_M.gguf").read_bytes()
    assert (tmp_path / "numbered.gguf").read_bytes() == expected
    refused("threads", "quantize", model, "out.gguf", "Q4_0", "many")
    refused("needs a type", "quantize", model, "out.gguf")


def test_requantizing_needs_consent(converted, tmp_path):
    assay("quantize", converted("llama"), "-t", "Q8_0", "-o", tmp_path / "q.gguf")
    job = ("quantize", tmp_path / "q.gguf", "-t", "IQ4_NL", "-o", tmp_path / "again.gguf")
    refused("--allow-requantize", *job)
    assay(*job, "--allow-requantize")


def test_any_architecture(tmp_path):
    chance = np.random.default_rng(1)
    tensors = {
        "blk.0.novel.weight": chance.normal(size=(3, 2, 8, 256)).astype("f2"),
        "blk.0.ssm_conv1d.weight": chance.normal(size=(64, 4)).astype("f4"),
        "blk.0.table.weight": np.arange(512, dtype="i4").reshape(2, 256),
    }
    model, out = files.write(tmp_path / "m.gguf", tensors, block_count=1), tmp_path / "q.gguf"
    assay("quantize", model, "-t", "Q4_K_M", "-o", out)
    before, after = files.stored(model), files.stored(out)
    assert after.pop("blk.0.novel.weight")[0] == "Q4_K"
    assert after.items() <= before.items()
    refused("--imatrix serves any", "quantize", model, "-t", "Q4_0", "--calib", "sample")
    refused("give --imatrix FILE", "quantize", model, "-t", "IQ2_XS", "-o", tmp_path / "small")
    refused("'unheard-of' is not supported", "ppl", out, *SHORT)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_weight_that_is_not_finite_is_refused(tmp_path, value):
    weights = np.ones((8, 256), "f4")
    weights[7, 255] = value
    model = files.write(tmp_path / "m.gguf", {"good.weight": weights[:2], "bad.weight": weights})
    refused("bad.weight holds a NaN or an infinite", "quantize", model, tmp_path / "q", "Q4_0")
    assert list(tmp_path.iterdir()) == [model]


def test_memory_does_not_follow_the_model(tmp_path):
    model = tmp_path / "m.gguf"
    assay("synth", "--width", 1024, "--ffn", 4096, "--layers", 8, "-o", model)
    measure = ["time", "-f", "%M", ASSAY, "quantize", model, tmp_path / "q.gguf", "Q8_0", "2"]
    if not shutil.which("time"):
        pytest.skip("GNU time is not installed")
    done = subprocess.run([*measure, "--device", "cpu"], capture_output=True, check=True)
    assert 1024 * int(done.stderr.split()[-1]) < model.stat().st_size / 2


def test_a_head_without_importances_follows_the_final_norm(tmp_path):
    head, gain = np.random.default_rng(2).normal(size=(64, 256)).astype("f4"), np.ones(256, "f4")
    gain[::32] = 30
    model = files.write(tmp_path / "m.gguf", {"output.weight": head, "output_norm.weight": gain})
    assay("quantize", model, tmp_path / "q.gguf", "Q4_K_S", "--pure")
    miss = np.square(files.decoded(tmp_path / "q.gguf")["output.weight"] - head)
    assert miss[:, ::32].mean() < 0.1 * miss.mean()
