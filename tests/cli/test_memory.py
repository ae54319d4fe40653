"""Evaluations that are fitted into a limit on the simulated GPU's memory."""

import re

import files
import pytest
from tools import SIMULATED, assay, refused, result

TEXT = ("--text", "sample", "-c", 32, "--chunks", 24)


@pytest.fixture(scope="module", params=["llama", "granitemoe"])
def model(tmp_path_factory, request):
    path = tmp_path_factory.mktemp("memory") / "model.gguf"
    assay("synth", "--family", request.param, "--layers", 4, "-t", "Q4_0", "-o", path)
    return path


@pytest.mark.parametrize(
    ("job", "figures"),
    [(("ppl",), "chunks"), (("kld", "--kv", "q8_0,q4_0"), "candidates")],
    ids=["ppl", "kld"],
)
def test_a_limit_is_kept_and_changes_no_result(model, job, figures):
    free = result(*job, model, *TEXT, program=SIMULATED)
    refusal = assay(*job, model, *TEXT, "--gpu-memory", "1MiB", program=SIMULATED, status=3)
    least = (float(re.search(r"at least ([\d.]+) MiB", refusal.stderr)[1]) + 0.1) * 2**20
    assert least < free["gpu_memory_peak"]
    for share in (0.8, 0.3, 0):
        limit = int(least + share * (free["gpu_memory_peak"] - least))
        tight = result(*job, model, *TEXT, "--gpu-memory", limit, program=SIMULATED)
        assert 0 < tight["gpu_memory_peak"] <= limit
        assert tight[figures] == free[figures]


def test_memory_follows_neither_the_layers_nor_the_text(tmp_path):
    def peak(layers, chunks):
        path = tmp_path / f"{layers}-{chunks}.gguf"
        assay("synth", "--layers", layers, "-o", path)
        flags = ("--text", "sample", "-c", 32, "--chunks", chunks)
        return result("ppl", path, *flags, program=SIMULATED)["gpu_memory_peak"]

    assert peak(1, 64) == peak(4, 64) == peak(1, 128)


def test_an_impossible_limit_is_refused(model):
    job = ("ppl", model, *TEXT, "--gpu-memory")
    refused("needs at least", *job, "100KiB", program=SIMULATED, status=3)
    refused("the device is the CPU", *job, "4GiB", "--device", "cpu")
    refused("--gpu-memory", *job, "plenty", program=SIMULATED)


def test_experts_that_do_not_fit_are_streamed(tmp_path):
    """The layer's three stacks take 48 MiB, and 65 experts do not divide into equal pieces."""
    model, sizes = tmp_path / "model.gguf", ("--experts", 65, "--ffn", 496, "--layers", 1)
    assay("synth", "--family", "qwen3moe", *sizes, "-t", "F16", "-o", model)
    job, limit = (model, *TEXT[:-1], 4), ("--gpu-memory", "40MiB")
    assert model.stat().st_size > 45 << 20
    free, tight = (result("ppl", *job, *flags, program=SIMULATED) for flags in ((), limit))
    assert tight["gpu_memory_peak"] <= 40 << 20 and tight["chunks"] == free["chunks"]
    for name, flags in (("free", ()), ("tight", limit)):
        assay("imatrix", *job, *flags, "-o", tmp_path / name, program=SIMULATED)
    assert files.stored(tmp_path / "tight") == files.stored(tmp_path / "free")
    assert result("check", *job, "--gpu-memory", "80MiB", program=SIMULATED)["verdict"] == "pass"
