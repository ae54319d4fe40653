"""Checkpoints as they are really published."""

import itertools
import json
import math
import re
import shutil

import checkpoints
import family_cases
import files
import pytest
import safetensors.torch
import torch
from tools import SHORT, assay, edit_json, refused, result

import gguf

LINEAR = {"rope_type": "linear", "factor": 2.0}
SLIDING = {"use_sliding_window": True, "sliding_window": 16}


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
        ("OwnForCausalLM", {"architectures": ["OwnForCausalLM"], "auto_map": {"AutoModel": "a.B"}}),
        ("Qwen2ForRewardModel", {"architectures": ["Qwen2ForRewardModel"]}),
        ("Qwen2BiModel", {"architectures": ["Qwen2BiModel"]}),
        ("is_causal = false", {"is_causal": False}),
        ("per_layer_config", {"per_layer_config": {"1": {"rms_norm_eps": 0.1}}}),
        ("chunked_attention", {"layer_types": ["full_attention", "chunked_attention"]}),
        ("'llama3' is not supported in", {"rope_parameters": family_cases.LLAMA3}),
        ("by kind of layer", {"rope_parameters": {"full_attention": {"rope_theta": 50}}}),
        ("rope_scaling hides", {"rope_parameters": {"rope_theta": 50}, "rope_scaling": LINEAR}),
        ("compressed-tensors", {"compression_config": {"quant_method": "compressed-tensors"}}),
        ("transformers_weights", {"transformers_weights": "../other.safetensors"}),
        ("transformers_weights", {"transformers_weights": "absent.safetensors"}),
        ("hidden_act", {"hidden_act": "relu"}),
        ("longrope", {"rope_parameters": {"rope_type": "longrope"}}),
        ("beta_fast", {"rope_parameters": {"rope_type": "yarn", "factor": 2, "beta_fast": 8}}),
        ("partial_rotary_factor", {"partial_rotary_factor": 0.5}),
        ("use_sliding_window", SLIDING | {"layer_types": None, "max_window_layers": 1}),
        ("use_sliding_window", SLIDING | {"layer_types": ["sliding_attention", "full_attention"]}),
        ("awq", {"quantization_config": {"quant_method": "awq"}}),
        ("blk.2.attn_norm.weight is missing", {"num_hidden_layers": 3}),
        ("has no place in the family qwen2", {"num_hidden_layers": 1}),
        ("_proj.weight has", {"intermediate_size": 256}),
        ("num_attention_heads must be a whole number", {"num_attention_heads": "four"}),
    ],
)
def test_settings_are_refused_by_name(own_checkpoint, tmp_path, words, changes):
    folder = own_checkpoint("qwen2")
    edit_json(folder / "config.json", **changes)
    refused(words, "convert", folder, "-o", tmp_path / "m.gguf")
    assert not (tmp_path / "m.gguf").exists()


@pytest.mark.parametrize(
    "case,words,changes",
    [
        ("gpt2", "add_cross_attention", {"add_cross_attention": True}),
        ("gpt-oss", "attention_bias", {"attention_bias": False}),
        ("gemma3", "by kind of layer", {"rope_parameters": LINEAR}),
        ("gemma3", "sliding_attention", {"rope_parameters": {"sliding_attention": LINEAR}}),
        ("gemma4", "sets sliding_window", {"per_layer_config": {"1": {"sliding_window": 5}}}),
        ("gemma4", "use_bidirectional_attention", {"use_bidirectional_attention": "all"}),
        ("gemma4moe", "attention_k_eq_v", {"attention_k_eq_v": False}),
        ("deepseek-v2", "topk_method", {"topk_method": "noaux_tc"}),
        ("deepseek-v2", "mscale_all_dim", {"rope_parameters": LINEAR | {"mscale_all_dim": 1}}),
        ("deepseek-v3", "rope_interleave", {"rope_interleave": False}),
        ("smollm3", "no_rope_layers", {"no_rope_layers": [1, 0, 1, 0, 1]}),
        (
            "smollm3",
            "no_rope_layer_interval",
            {"no_rope_layers": None, "no_rope_layer_interval": 2},
        ),
        ("smollm3", "sliding_window", SLIDING),
    ],
)
def test_a_familys_own_settings_are_refused_by_name(own_checkpoint, case, words, changes):
    folder = own_checkpoint(case)
    edit_json(folder / "config.json", **changes)
    refused(words, "info", folder)


def numbers_in(settings):
    """Each number or flag in a config, as the object that holds it and its name."""
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from numbers_in(value)
        elif isinstance(value, int | float):
            yield settings, name


@pytest.mark.parametrize("case", ["gpt2", "llama3", "gemma3", "gemma4moe", "deepseek-v3", "qwen35"])
def test_a_setting_that_is_not_finite_never_becomes_a_default(own_checkpoint, case):
    """Each is either one that the model does not depend on, or refused by its name."""
    path = own_checkpoint(case) / "config.json"
    config = json.loads(path.read_text())
    unused = re.compile(
        r"drop|_token_id|^summary_|^use_cache|initializer|pretraining_tp|router_|_upcast_|^qk_head"
        r"|^attention_bias|^vocab_size_per|^_"
    )
    values = itertools.cycle([math.nan, math.inf, -math.inf, {"__float__": "NaN"}, "many", [1]])
    settings = [(holder, name) for holder, name in numbers_in(config) if not unused.search(name)]
    assert len(settings) > 8
    for holder, name in settings:
        sound, holder[name] = holder[name], next(values)
        path.write_text(json.dumps(config))
        refused(name, "info", path.parent)
        holder[name] = sound
    path.write_text(json.dumps(config | {"time_step_limit": [0, math.inf], "note": "NaN"}))
    assay("info", path.parent)


@pytest.mark.parametrize(
    "setting",
    [
        {"temperature": math.inf},
        {"top_p": math.nan},
        {"top_k": 2.5},
        {"min_p": "low"},
        {"suppress_tokens": ["a"]},
    ],
)
def test_a_sampling_default_is_never_guessed(own_checkpoint, setting):
    folder = own_checkpoint("qwen2")
    edit_json(folder / "generation_config.json", **setting)
    refused(f"generation_config.json: {next(iter(setting))} must be", "info", folder)


def test_suppressed_tokens_carry_over(own_checkpoint, tmp_path):
    folder = own_checkpoint("gemma4")
    edit_json(folder / "generation_config.json", suppress_tokens=[7, 9])
    assay("convert", folder, "-o", tmp_path / "m")
    kinds = [gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.INT32]
    assert files.keys(tmp_path / "m")["tokenizer.ggml.suppress_tokens"] == (kinds, [7, 9])


MODULE = "sentence_transformers.models."


@pytest.mark.parametrize(
    "name,content,words",
    [
        ("adapter_config.json", {"peft_type": "LORA"}, "adapters such as LoRA"),
        ("adapter_model.safetensors", {}, "adapters such as LoRA"),
        ("1_Pooling/config.json", {"pooling_mode_lasttoken": True}, "pooling"),
        ("modules.json", [{"type": f"{MODULE}Transformer"}, {"type": f"{MODULE}Dense"}], "Dense"),
        ("hf_quant_config.json", {"quantization": {"quant_algo": "W4A8_AWQ"}}, "W4A8_AWQ"),
    ],
)
def test_files_that_change_the_model_are_refused(own_checkpoint, name, content, words):
    folder = own_checkpoint("qwen2")
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(json.dumps(content))
    refused(words, "info", folder)
    (folder / "config.json").unlink()
    refused(words, "info", folder)


@pytest.mark.parametrize(
    "name", ["generation_config.json", "README.md", "chat_template.jinja", "model.safetensors"]
)
def test_a_side_file_that_cannot_be_read_is_not_absent(own_checkpoint, name):
    path = own_checkpoint("qwen2") / name
    path.unlink(missing_ok=True)
    path.symlink_to("../blobs/deleted")
    refused(f"{name} is a link to a file that is missing", "info", path.parent)
    path.unlink()
    path.mkdir()
    refused(f"{name}: not a regular file", "info", path.parent)


@pytest.mark.parametrize(
    "case,name,words",
    [
        ("qwen2", "model.layers.0.mlp.up_proj.lora_A.weight", "an adapter that was not merged"),
        ("qwen2", "model.layers.0.mlp.up_proj.input_scale", "already quantized"),
        ("qwen2", "score.weight", "has no place"),
        ("qwen2", "norm.weight", "stored twice, with different values"),
        ("deepseek-v2", "model.layers.1.mlp.gate.e_score_correction_bias", "has no place"),
    ],
)
def test_a_tensor_is_not_passed_over(own_checkpoint, case, name, words):
    folder = own_checkpoint(case)
    checkpoints.resave(folder, lambda tensors: tensors.update({name: torch.ones(256)}))
    refused(words, "info", folder)


def test_scales_beside_floats_are_refused(own_checkpoint):
    folder, name = own_checkpoint("qwen2"), "model.layers.0.mlp.up_proj.weight_scale_inv"
    checkpoints.resave(folder, lambda tensors: tensors.update({name: torch.ones(4, 2)}))
    settings = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    edit_json(folder / "config.json", quantization_config=settings)
    refused("holds BF16, but has the scales of FP8", "info", folder)


@pytest.mark.parametrize(
    "case,changes,words",
    [
        ("mistral", {"sliding_window": 37}, "beyond 37 tokens"),
        (
            "mistral",
            {"sliding_window": None, "max_position_embeddings": None},
            "beyond 4096 tokens",
        ),
        ("mixtral", {"sliding_window": 37}, "no sliding window"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "no dynamic RoPE"),
        ("gpt-oss", {"rope_parameters": None}, "YaRN's ramp"),
        ("deepseek-v3", {"rms_norm_eps": 1e-5}, "rms_norm_eps"),
        ("qwen2", {"architectures": ["OtherForCausalLM"]}, "the class OtherForCausalLM"),
    ],
)
def test_a_departure_stays_with_the_files(
    own_checkpoint, converted, tmp_path, case, changes, words
):
    folder = own_checkpoint(case)
    edit_json(folder / "config.json", **changes)
    note = assay("convert", folder, "-o", tmp_path / "m").stderr
    shutil.rmtree(folder)
    assay("quantize", tmp_path / "m", "-t", "Q8_0", "-o", tmp_path / "q")
    (caveat,) = result("info", tmp_path / "q")["metadata"]["assay.caveats"]
    assert words in caveat and caveat.endswith(".") and caveat in note
    assert "assay.caveats" not in files.keys(converted(case))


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
