"""The files that quantize writes, against the gguf package and llama.cpp."""

import numpy as np
import pytest
from tools import SAMPLE, assay, llama_ppl, refused, result

import gguf

MIXES = ["F16", "BF16", "Q8_0", "MXFP4", "IQ4_NL", "IQ4_XS"]


def decoded(path):
    return {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("mix", MIXES)
def test_gguf_decodes_the_same_values(converted, tmp_path, mix):
    path, widened = tmp_path / "q.gguf", tmp_path / "f32.gguf"
    written = result("quantize", converted("gpt2"), "-t", mix, "-o", path)
    assert written["bytes"] == path.stat().st_size
    assay("convert", path, "-t", "F32", "-o", widened)
    theirs, ours, original = decoded(path), decoded(widened), decoded(converted("gpt2"))
    for name, values in original.items():
        np.testing.assert_array_equal(theirs[name], ours[name])
        assert np.linalg.norm(ours[name] - values) < 0.13 * np.linalg.norm(values)


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("case", ["gpt2", "llama3", "qwen3"])
def test_llama_cpp_runs_the_file(converted, tmp_path, case, mix):
    path = tmp_path / "q.gguf"
    assay("quantize", converted(case), "-t", mix, "-o", path)
    ours = result("ppl", path, "--text", SAMPLE, "-c", 256, "--chunks", 1, "--kv", "f32")["ppl"]
    assert llama_ppl(path, SAMPLE, 256, 1) == pytest.approx(ours, rel=0.01)


@pytest.mark.parametrize("mix", ["Q8_0", "MXFP4"])
def test_the_search_beats_plain_rounding(converted, tmp_path, mix):
    assay("quantize", converted("gpt2"), "-t", mix, "-o", tmp_path / "q.gguf")
    name, kind = "blk.0.ffn_up.weight", gguf.GGMLQuantizationType[mix]
    original = decoded(converted("gpt2"))[name]
    plain = gguf.dequantize(gguf.quantize(original, kind), kind)
    ours = decoded(tmp_path / "q.gguf")[name]
    assert np.square(ours - original).sum() < 0.98 * np.square(plain - original).sum()


def test_requantizing_needs_consent(converted, tmp_path):
    assay("quantize", converted("llama"), "-t", "Q8_0", "-o", tmp_path / "q.gguf")
    job = ("quantize", tmp_path / "q.gguf", "-t", "IQ4_NL", "-o", tmp_path / "again.gguf")
    refused("--allow-requantize", *job)
    assay(*job, "--allow-requantize")
