"""Checkpoints as they are really published."""

import json

import pytest
import safetensors.torch
import torch
from tools import SHORT, assay, edit_json, refused, result

import gguf


def merge_shards(folder, change=lambda tensors: None):
    tensors = {}
    for shard in folder.glob("*.safetensors"):
        tensors |= {k: v.clone() for k, v in safetensors.torch.load_file(shard).items()}
        shard.unlink()
    (folder / "model.safetensors.index.json").unlink()
    change(tensors)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")


def same_model(folder, expected, tmp_path):
    assay("convert", folder, "-t", "f32", "-o", tmp_path / "again.gguf")
    return (tmp_path / "again.gguf").read_bytes() == expected.read_bytes()


@pytest.mark.parametrize("case,expected", [("gpt2", "F32"), ("llama", "BF16"), ("qwen3", "F16")])
def test_precision_is_kept(checkpoint, tmp_path, case, expected):
    path = result("convert", checkpoint(case), "-o", tmp_path)["path"]
    assert path.endswith(f"M-{expected}.gguf")
    for tensor in gguf.GGUFReader(path).tensors:
        matrix = len(tensor.shape) == 2 and tensor.name != "position_embd.weight"
        assert tensor.tensor_type.name == (expected if matrix else "F32")


def test_one_file_with_strays_and_a_saved_tied_head(own_checkpoint, converted, tmp_path):
    def add_extras(tensors):
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
        tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(32)

    folder = own_checkpoint("llama")
    merge_shards(folder, add_extras)
    (folder / "consolidated.safetensors").write_bytes(b"not this one")
    assert same_model(folder, converted("llama"), tmp_path)


@pytest.mark.parametrize("case", ["llama3", "linear", "yarn"])
def test_older_spelling_of_rope(own_checkpoint, converted, tmp_path, case):
    config = own_checkpoint(case) / "config.json"
    rope = json.loads(config.read_text())["rope_parameters"]
    theta, rope["type"] = rope.pop("rope_theta"), rope.pop("rope_type")
    edit_json(config, rope_parameters=None, rope_scaling=rope, rope_theta=theta)
    assert same_model(config.parent, converted(case), tmp_path)


def test_card_carries_over_and_no_path_does(own_checkpoint, tmp_path):
    folder = own_checkpoint("qwen2").rename(tmp_path / "Heron-1.5b-Chat-v2")
    edit_json(folder / "config.json", _name_or_path="/home/me/secret")
    (folder / "README.md").write_text(
        "---\r\nlicense: 'other' # see below\r\nlicense_name: heron\r\ntags: [a, b]\r\n"
        "base_model:\r\n  - /home/me/secret\r\n  - Birds/Heron-1.5B\r\n---\r\nlicense: no\r\n"
    )
    path = tmp_path / "out" / "Heron-1.5B-Chat-v2-Q8_0.gguf"
    assay("quantize", folder, "-t", "q8_0", "-o", f"{path.parent}/")
    keys = result("info", path)["metadata"]
    assert keys["general.name"] == "Heron 1.5b Chat v2"
    assert (keys["general.license"], keys["general.license.name"]) == ("other", "heron")
    assert keys["general.tags"] == ["a", "b"]
    assert keys["general.base_model.count"] == 1
    assert keys["general.base_model.0.repo_url"] == "https://huggingface.co/Birds/Heron-1.5B"
    assert b"secret" not in path.read_bytes() and bytes(tmp_path) not in path.read_bytes()


@pytest.mark.parametrize(
    "words,changes",
    [
        ("mamba", {"model_type": "mamba", "architectures": ["MambaForCausalLM"]}),
        ("OtherForCausalLM", {"architectures": ["OtherForCausalLM"]}),
        ("hidden_act", {"hidden_act": "relu"}),
        ("longrope", {"rope_parameters": {"rope_type": "longrope"}}),
        ("beta_fast", {"rope_parameters": {"rope_type": "yarn", "factor": 2, "beta_fast": 8}}),
        ("partial_rotary_factor", {"partial_rotary_factor": 0.5}),
        ("use_sliding_window", {"use_sliding_window": True}),
        ("awq", {"quantization_config": {"quant_method": "awq"}}),
        ("blk.2.attn_norm.weight is missing", {"num_hidden_layers": 3}),
        ("has no place in the family qwen2", {"num_hidden_layers": 1}),
        ("_proj.weight has", {"intermediate_size": 256}),
        ("number of heads", {"num_attention_heads": "four"}),
    ],
)
def test_settings_are_refused_by_name(own_checkpoint, tmp_path, words, changes):
    folder = own_checkpoint("qwen2")
    edit_json(folder / "config.json", **changes)
    refused(words, "convert", folder, "-o", tmp_path / "m.gguf")
    assert not (tmp_path / "m.gguf").exists()


@pytest.mark.parametrize("value,words", [(1e6, "beyond the range of F16"), (torch.nan, "NaN")])
def test_weights_that_cannot_be_stored(own_checkpoint, tmp_path, value, words):
    folder = own_checkpoint("qwen2")
    merge_shards(folder, lambda t: t["model.layers.1.mlp.up_proj.weight"][3].fill_(value))
    (tmp_path / "out").mkdir()
    done = assay("convert", folder, "-t", "F16", "-o", tmp_path / "out", status=2)
    assert "blk.1.ffn_up.weight" in done.stderr and words in done.stderr
    assert not list((tmp_path / "out").iterdir())


def test_nan_never_passes(own_checkpoint):
    folder = own_checkpoint("qwen2")
    merge_shards(folder, lambda t: t["model.layers.1.mlp.up_proj.weight"][3].fill_(torch.nan))
    done = assay("ppl", folder, *SHORT, "--json", "-", status=1)
    assert json.loads(done.stdout)["ppl"] is None
    assert "chunk 0 at position 32" in done.stderr


@pytest.mark.parametrize("names", [("w1", "w3", "w2"), ("gate_proj", "up_proj", "down_proj"), None])
def test_every_layout_of_experts(own_checkpoint, converted, tmp_path, names):
    def lay_out(tensors):
        for moe in (f"model.layers.{layer}.block_sparse_moe" for layer in range(2)):
            both, down = (tensors.pop(f"{moe}.{n}_linear.weight") for n in ("input", "output"))
            if not names:
                tensors[f"{moe}.experts.gate_up_proj"] = both
                tensors[f"{moe}.experts.down_proj"] = down
                continue
            for name, stack in zip(names, (*both.chunk(2, 1), down), strict=True):
                for expert, matrix in enumerate(stack):
                    tensors[f"{moe}.experts.{expert}.{name}.weight"] = matrix.clone()

    folder = own_checkpoint("granitemoe")
    merge_shards(folder, lay_out)
    assert same_model(folder, converted("granitemoe"), tmp_path)
    if names:
        (folder / "model.safetensors.index.json").touch()
        merge_shards(
            folder, lambda t: t.pop(f"model.layers.1.block_sparse_moe.experts.4.{names[1]}.weight")
        )
        refused("expert 4 of blk.1.ffn_up_exps.weight is missing", "info", folder)
