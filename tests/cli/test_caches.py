"""Cache types and rounded activations, against torch with ggml's own roundings."""

import checkpoints
import files
import pytest
import torch
import transformers
from test_accuracy import by_chunk, reference
from tools import SAMPLE, SHORT, SIMULATED, assay, llama, refused, result


def hadamard(x, n):
    signs = [[(-1) ** (i & j).bit_count() for j in range(n)] for i in range(n)]
    return (x.unflatten(-1, (-1, n)) @ (torch.tensor(signs) / n**0.5)).flatten(-2)


def eight_bits(x, run=32):
    blocks = x.unflatten(-1, (-1, run))
    scale = blocks.abs().amax(-1, keepdim=True) / 127
    return ((blocks / scale).round() * (scale.half().float() if run == 32 else scale)).flatten(-2)


def normal_levels(bits):
    """Lloyd's algorithm, from the start, to four decimals."""
    normal, levels = torch.distributions.Normal(0.0, 1.0), torch.linspace(-2, 2, 2**bits).double()
    for _ in range(2000):
        edges = torch.cat([levels[:1] - 9, (levels[1:] + levels[:-1]) / 2, levels[-1:] + 9])
        levels = -normal.log_prob(edges).exp().diff() / normal.cdf(edges).diff()
    return levels.round(decimals=4).float()


def turbo(x, levels):
    blocks = x.unflatten(-1, (-1, 64))
    length = blocks.norm(dim=-1, keepdim=True)
    coded = levels[torch.bucketize(blocks * 8 / length, (levels[1:] + levels[:-1]) / 2)]
    return (coded * (length / coded.norm(dim=-1, keepdim=True)).half().float()).flatten(-2)


def random_signs(n):
    mixed = [(i + 1) * 0x9E3779B9 % 2**32 for i in range(n)]
    return torch.tensor([-1.0 if (x ^ x >> 15) * 0x85EBCA6B >> 31 & 1 else 1.0 for x in mixed])


def rounder(name, size, rotated):
    """Rotating back before attention is the same arithmetic as rotating the queries too."""
    if name in ("f16", "bf16"):
        return lambda x: x.to(torch.float16 if name == "f16" else torch.bfloat16).float()
    levels = normal_levels(int(name[-1])) if name.startswith("turbo") else None
    signs = 1 if levels is None else random_signs(size).repeat(128 // size)

    def turn(x):
        return hadamard(x * signs, size) * signs if rotated else x

    def rounded(x):
        if levels is not None:
            return turbo(x, levels)
        if name == "q8_0":
            return eight_bits(x)
        return torch.from_numpy(files.ggml_round(name.upper(), x.contiguous().numpy()))

    return lambda x: turn(rounded(turn(x)))


@pytest.mark.parametrize(
    "kv,rotate,tail",
    [
        *[(kv, "on", 0) for kv in ("bf16/bf16", "q8_0/q8_0", "q8_0/f16", "f16/q8_0")],
        *[(kv, "on", 0) for kv in ("q4_0/q5_1", "q5_1/q5_0", "q5_0/q4_1", "iq4_nl/iq4_nl")],
        ("turbo3/turbo4", "on", 0),
        ("q4_1/q4_0", "off", 0),
        ("q8_0/q8_0", "on", 1),
        ("turbo4/turbo3", "on", 9),
    ],
)
def test_cache_rounding_matches_torch(checkpoint, kv, rotate, tail):
    names = kv.split("/")
    keys, values = (
        rounder(n, size, rotate == "on") for n, size in zip(names, (128, 64), strict=True)
    )

    def attend(module, q, k, v, mask, scaling, **_):
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
        age = torch.arange(q.shape[2])[:, None] - torch.arange(q.shape[2])
        scores = torch.where(age < tail, q @ k.mT, q @ keys(k).mT) * scaling
        p = scores.masked_fill(age < 0, -torch.inf).softmax(-1)
        return ((p * (age < tail)) @ v + (p * (age >= tail)) @ values(v)).transpose(1, 2), None

    folder = checkpoint("qwen3")
    transformers.AttentionInterface.register("cached", attend)
    base, targets = reference(folder, SAMPLE, 64, 3)
    cached, _ = reference(
        folder, SAMPLE, 64, 3, checkpoints.load(folder, attn_implementation="cached")
    )
    expected = (base.exp() * (base - cached)).sum(-1).mean(1).tolist()

    flags = ("--kv", kv, "--kv-rotate", rotate, "--kv-tail", tail, "--base-kv", "f32")
    found = result("kld", folder, *SHORT, *flags)["candidates"][0]
    # Another rounding of the same size would miss a chunk's KLD by 10% or more. A few values lie so
    # near a tie that the two programs round them apart.
    assert by_chunk(found, "kld_mean") == pytest.approx(expected, rel=0.03)
    near = 1e-3 if "q8_0" in kv or "bf16" in kv else 1e-2
    assert by_chunk(found) == pytest.approx(checkpoints.perplexities(cached, targets), rel=near)


def test_a_sweep_shows_bytes_per_token(converted):
    job = ("kld", converted("qwen3"), *SHORT, "--kv", "f16,q4_0,turbo3", "--kv-tail", "0,16,64")
    found = {c["kv"]: c for c in result(*job, "--kv-rotate", "on,off")["candidates"]}
    bits = {
        kv: 16 * c["kv_bytes_per_token"] / found["f16"]["kv_bytes_per_token"]
        for kv, c in found.items()
    }
    assert len(found) == 13 and (bits["q4_0"], bits["turbo3 unrotated"]) == (4.5, 3.25)
    assert (bits["q4_0 tail 16"], bits["q4_0 tail 64"]) == (4.5 * 0.75 + 4, 16)
    assert found["q4_0 tail 64"]["kld_mean"] < 1e-5 < found["q4_0 tail 16"]["kld_mean"]
    refused("--kv-rotate takes on or off", *job, "--kv-rotate", "maybe")
    refused("kld needs a candidate", "kld", converted("qwen3"))


@pytest.mark.parametrize(
    "mix,kind,run",
    [("Q4_0", "cpu", 32), ("Q6_K", "cpu", 256), ("Q6_K", "cuda", 32), ("Q2_K", "cuda", 64)],
)
def test_activations_match_torch(checkpoint, tmp_path, mix, kind, run):
    """Only the head is quantized, so that no flipped rounding is magnified on the way."""
    folder, path = checkpoint("qwen3"), tmp_path / "head.gguf"
    assay("quantize", folder, "-t", "F32", "--output-tensor-type", mix, "-o", path)
    model, decoded = checkpoints.load(folder), files.decoded(path)
    head = decoded.get("output.weight", decoded["token_embd.weight"])
    model.lm_head.weight.data = torch.from_numpy(head.copy())
    base, _ = reference(folder, SAMPLE, 64, 3, model)
    model.lm_head.register_forward_pre_hook(lambda _, x: eight_bits(x[0], run))
    rounded, _ = reference(folder, SAMPLE, 64, 3, model)
    flags = ("--activations", f"llama-{kind}", "--kv", "f32", "--base-kv", "f32")
    found = result("kld", path, *SHORT, *flags)["candidates"][0]
    expected = (base.exp() * (base - rounded)).sum(-1).mean().item()
    assert found["kld_mean"] == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("mix,kv", [("Q8_0", "f16"), ("Q4_K_M", "f16"), ("F32", "q8_0")])
def test_activations_predict_llama_cpp(quantized, tmp_path, mix, kv):
    """With -ub 16 even a build with BLAS takes its integer kernels."""
    model, logits = quantized("llama", mix), tmp_path / "logits"
    flags = ("-c", 128, "--chunks", 12, "-ub", 16, "-t", 1, "-ctk", kv, "-ctv", kv)
    llama("perplexity", "-m", model, "-f", SAMPLE, *flags, "--save-all-logits", logits)
    found = result("kld", model, logits, model, "--activations", "llama-cpu", "--kv", kv)
    theirs, ours = (candidate["kld_mean"] for candidate in found["candidates"])
    assert ours == pytest.approx(theirs, rel=0.1)


@pytest.mark.parametrize(
    "flags",
    [
        ("--kv", "iq4_nl/turbo3", "--kv-tail", 20),
        ("--kv", "q5_0", "--kv-tail", 3, "--ubatch", 1),
        ("--kv", "q4_1", "--activations", "llama-cpu"),
    ],
)
def test_they_can_be_checked(quantized, flags):
    job = ("check", quantized("qwen3", "Q4_K_M"), *SHORT, *flags)
    assert result(*job, program=SIMULATED)["verdict"] == "pass"
