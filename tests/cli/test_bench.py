"""What bench counts. No test looks at how long anything took."""

import pytest
from tools import SIMULATED, assay, refused, result

import gguf

SMALL = ("-c", 32, "--chunks", 3, "-p", 20, "-n", 5, "-d", 7, "--repeat", 2)
LAYERS = 2


def calls(part, op):
    return sum(entry["calls"] for entry in part["operations"] if entry["op"] == op)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("bench") / "tiny.gguf"
    assay("synth", "--layers", LAYERS, "-t", "Q8_0", "-o", path)
    return path


def test_every_token_and_operation_is_counted(model):
    found = result("bench", model, *SMALL, "--ubatch", 8)
    for name, tokens, steps in (("evaluation", 96, 1), ("prefill", 20, 3), ("decode", 5, 5)):
        part = found[name]
        assert part["tokens"] == tokens
        assert part["tokens_per_second"] * part["seconds"] == pytest.approx(tokens)
        assert calls(part, "attention") == LAYERS * steps
        assert calls(part, "matmul") == (7 * LAYERS + 1) * steps
        matmuls = [entry["seconds"] for entry in part["operations"] if entry["op"] == "matmul"]
        assert part["product_seconds"] == pytest.approx(sum(matmuls))
    assert found["evaluation"]["limit"].startswith("OpenBLAS")
    assert found["evaluation"]["limit_seconds"] > 0


@pytest.mark.parametrize("experts", [(), ("--experts", 8, "--experts-used", 2)])
def test_the_decoding_limit_counts_the_weights_that_a_token_reads(tmp_path, experts):
    path = tmp_path / "model.gguf"
    assay("synth", *experts, "-o", path)
    sizes = {tensor.name: int(tensor.n_bytes) for tensor in gguf.GGUFReader(path).tensors}
    sizes.setdefault("output.weight", sizes.pop("token_embd.weight"))
    read = sum(size / (4 if "_exps" in name else 1) for name, size in sizes.items())
    decode = result("bench", path, *SMALL)["decode"]
    assert decode["limit_seconds"] * decode["bytes_per_second"] == pytest.approx(5 * read)


def test_operations_in_graphs_are_counted_too(model):
    found = result("bench", model, *SMALL, "-p", 0, program=SIMULATED)
    assert found["prefill"] is None and found["evaluation"]["limit"] is None
    assert calls(found["decode"], "attention") == 5 * LAYERS
    assert calls(found["evaluation"], "gated") == LAYERS


def test_the_table_names_the_limits(model):
    text = assay("bench", model, *SMALL).stdout
    assert "OpenBLAS" in text and "memory bandwidth" in text and "ffn_down" in text


def test_an_instruction_set_can_be_chosen(model):
    job = ("ppl", model, "--text", "sample", "-c", 32, "--chunks", 2)
    best, plain = result(*job), result(*job, "--device", "cpu:plain")
    assert "plain" in plain["build"]["device"] and plain["chunks"] == best["chunks"]


def test_bad_usage(model):
    refused("nothing to time", "bench", model, "--chunks", 0, "-p", 0, "-n", 0)
    refused("--repeat", "bench", model, "--repeat", 0)
    refused("unknown device", "bench", model, "--device", "cpu:neon")
