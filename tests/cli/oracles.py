"""assay's exact perplexity, and Transformers' on the same tokens."""

import checkpoints
import pytest
from tools import SAMPLE, result


def reference(folder, text, context, chunks, model=None):
    keys = result("info", folder)["metadata"]
    bos = keys["tokenizer.ggml.bos_token_id"] if keys["tokenizer.ggml.add_bos_token"] else None
    tokens = result("tokenize", folder, "--text", text)["tokens"]
    return checkpoints.scored(model or checkpoints.load(folder), tokens, bos, context, chunks)


def ours(model, text, context, chunks):
    return result("ppl", model, "--text", text, "-c", context, "--chunks", chunks, "--kv", "f32")


def by_chunk(found, name="ppl"):
    return [chunk[name] for chunk in found["chunks"]]


def assert_matches_transformers(folder, model=None):
    expected = checkpoints.perplexities(*reference(folder, SAMPLE, 100, 2, model))
    assert by_chunk(ours(folder, SAMPLE, 100, 2)) == pytest.approx(expected, rel=1e-4)
