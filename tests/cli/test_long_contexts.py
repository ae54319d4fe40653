"""A context whose logits, held together, would overflow 32-bit sizes and the memory."""

import resource

import checkpoints
import pytest
import torch
from tools import SAMPLE, long, result

CONTEXT, VOCABULARY = 1 << 15, 140_000


@long
@torch.no_grad()
def test_context_times_vocabulary_may_pass_32_bits(tmp_path):
    assert CONTEXT * VOCABULARY > 1 << 32
    sizes = {"hidden_size": 32, "num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 32}
    limits = {"vocab_size": VOCABULARY, "max_position_embeddings": CONTEXT}
    checkpoints.save(tmp_path, "qwen3", num_hidden_layers=1, **sizes, **limits)
    (tmp_path / "text").write_text(SAMPLE.read_text() * 12)
    job = (tmp_path, "--text", tmp_path / "text")

    def capped():  # the scored positions' logits alone take 9 GB
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    found = result("ppl", *job, "-c", CONTEXT, "--chunks", 1, "--kv", "f32", preexec_fn=capped)

    model, ids = checkpoints.load(tmp_path), torch.tensor(result("tokenize", *job)["tokens"])
    hidden = model.model(ids[None, :CONTEXT]).last_hidden_state[0, CONTEXT // 2 : -1]
    targets = ids[CONTEXT // 2 + 1 : CONTEXT]
    loss = sum(
        torch.nn.functional.cross_entropy(model.lm_head(rows), wanted, reduction="sum").double()
        for rows, wanted in zip(hidden.split(256), targets.split(256), strict=True)
    )
    assert found["scored_tokens"] == len(targets)
    assert found["ppl"] == pytest.approx((loss / len(targets)).exp().item(), rel=1e-4)
