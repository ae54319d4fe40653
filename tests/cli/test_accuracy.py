"""The CPU baseline against Transformers and llama.cpp."""

import itertools
import os

import checkpoints
import family_cases
import pytest
import torch
from oracles import by_chunk, ours, reference
from tools import (
    GPT2,
    GRANITE,
    SAMPLE,
    SHORT,
    SMOLLM,
    architectures,
    assay,
    llama_ppl,
    llama_tokens,
    long,
    result,
    shared,
)

large = pytest.mark.skipif(not os.environ.get("ASSAY_TEST_LARGE"), reason="set ASSAY_TEST_LARGE")
DENSE_MODELS = ["ibm-granite/granite-3.3-2b-instruct", "HuggingFaceTB/SmolLM3-3B"]


@pytest.mark.parametrize("case", family_cases.IN_TRANSFORMERS)
def test_each_family_matches_transformers(checkpoint, converted, case):
    found = ours(checkpoint(case), SAMPLE, 200, 3)
    expected = checkpoints.perplexities(*reference(checkpoint(case), SAMPLE, 200, 3))
    assert by_chunk(found) == pytest.approx(expected, rel=1e-4)
    assert found["scored_tokens"] == 3 * 99
    assert ours(converted(case), SAMPLE, 200, 3)["chunks"] == found["chunks"]


@pytest.mark.parametrize("case", family_cases.NOT_IN_TRANSFORMERS)
def test_a_family_that_transformers_lacks_matches_llama_cpp_in_each_chunk(
    checkpoint, converted, case
):
    so_far = [1, *(llama_ppl(converted(case), SAMPLE, 256, n) ** n for n in (1, 2, 3))]
    expected = [after / before for before, after in itertools.pairwise(so_far)]
    assert by_chunk(ours(checkpoint(case), SAMPLE, 256, 3)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("case", family_cases.marked(family_cases.CASES))
def test_each_family_matches_llama_cpp(converted, case):
    expected = llama_ppl(converted(case), SAMPLE, 256, 2)
    assert ours(converted(case), SAMPLE, 256, 2)["ppl"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("repo", [SMOLLM, pytest.param(GPT2, marks=long)])
def test_real_model_matches_transformers(real, repo):
    text, (folder, _) = shared("data/wiki.test.raw"), real(repo)
    found = by_chunk(ours(folder, text, 512, 4))
    expected = checkpoints.perplexities(*reference(folder, text, 512, 4))
    print("largest gap:", max(abs(a / b - 1) for a, b in zip(found, expected, strict=True)))
    assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("repo", [SMOLLM, GPT2])
@long
def test_real_model_matches_llama_cpp(real, repo):
    text, (_, model) = shared("data/wiki.test.raw"), real(repo)
    expected, found = llama_ppl(model, text, 512, 2), ours(model, text, 512, 2)["ppl"]
    print("gap:", abs(found / expected - 1))
    assert found == pytest.approx(expected, rel=1e-3)


@large
def test_granite_matches_transformers(published):
    text, folder = shared("data/wiki.test.raw"), published(GRANITE)
    found = by_chunk(ours(folder, text, 512, 4))
    expected = checkpoints.perplexities(*reference(folder, text, 512, 4))
    print("largest gap:", max(abs(a / b - 1) for a, b in zip(found, expected, strict=True)))
    assert found == pytest.approx(expected, rel=5e-4)


@large
@pytest.mark.parametrize("repo", DENSE_MODELS)
def test_large_model_matches_transformers(published, repo):
    """Transformers needs 13 GB of memory for SmolLM3 in fp32."""
    text, folder = shared("data/wiki.test.raw"), published(repo)
    found = by_chunk(ours(folder, text, 512, 3))
    expected = checkpoints.perplexities(*reference(folder, text, 512, 3))
    print("ours:", found, "Transformers':", expected)
    print("largest gap:", max(abs(a / b - 1) for a, b in zip(found, expected, strict=True)))
    assert found == pytest.approx(expected, rel=1e-4)


@large
@pytest.mark.parametrize("repo", DENSE_MODELS)
def test_large_model_matches_llama_cpp(published, tmp_path, repo):
    """The file is in F32, for which llama.cpp does not round its activations."""
    text, path, trimmed = shared("data/wiki.test.raw"), tmp_path / "m.gguf", tmp_path / "text"
    trimmed.write_bytes(text.read_bytes().removesuffix(b"\n"))  # as llama-perplexity reads it
    try:
        assay("convert", published(repo), "-t", "F32", "-o", path)
        tokens = result("tokenize", path, "--text", text)["tokens"]
        assert tokens == llama_tokens(path, trimmed)
        expected = llama_ppl(path, text, 256, 1, "-b", 256)
        found = ours(path, text, 256, 1)["ppl"]
    finally:
        path.unlink(missing_ok=True)
    print(len(tokens), "tokens; ours:", found, "llama.cpp's:", expected)
    assert found == pytest.approx(expected, rel=1e-3)


def test_kld_statistics_match_torch(checkpoint, own_checkpoint):
    other = own_checkpoint("qwen2")
    model = checkpoints.load(other)
    with torch.no_grad():
        model.model.norm.weight.add_(torch.linspace(-0.3, 0.3, 256))
    model.save_pretrained(other, max_shard_size="1MB")
    p, targets = reference(checkpoint("qwen2"), SAMPLE, 64, 3)
    q, _ = reference(other, SAMPLE, 64, 3)
    kld, nll = (p.exp() * (p - q)).sum(-1).flatten(), -q.gather(2, targets[..., None]).flatten()

    found = result("kld", checkpoint("qwen2"), other, *SHORT, "--kv", "f32", "--base-kv", "f32")
    expected = {
        "ppl": nll.mean().exp(),
        "ppl_se": nll.mean().exp() * nll.std() / len(nll) ** 0.5,
        "kld_mean": kld.mean(),
        "kld_se": kld.std() / len(kld) ** 0.5,
        "kld_median": kld.quantile(0.5),
        "kld_p99": kld.quantile(0.99),
        "kld_max": kld.max(),
        "same_top": (p.argmax(-1) == q.argmax(-1)).double().mean(),
    }
    for name, value in expected.items():
        assert found["candidates"][0][name] == pytest.approx(value.item(), rel=1e-4), name
    assert 0 < found["candidates"][0]["same_top"] < 1


def test_a_model_is_at_zero_from_itself(converted):
    found = result("kld", converted("llama"), converted("llama"), *SHORT)
    assert found["candidates"][0]["kld_max"] == 0
    assert found["candidates"][0]["ppl"] == found["base"]["ppl"]


@pytest.mark.parametrize("family", family_cases.marked(architectures()))
def test_random_models_run_in_llama_cpp(tmp_path, family):
    path = tmp_path / "m.gguf"
    assay("synth", "--family", family, "-t", "F32", "-o", path)
    # llama.cpp's GELU is a table of halves, which a random model's steep logits magnify.
    assert ours(path, SAMPLE, 256, 2)["ppl"] == pytest.approx(llama_ppl(path, SAMPLE, 256, 2), 2e-3)
