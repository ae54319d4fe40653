"""Settings that only one or two families have: followed, noted, or refused by name."""

import json

import checkpoints
import family_cases
import files
import pytest
import torch
from oracles import assert_matches_transformers, by_chunk, ours, reference
from tools import SAMPLE, assay, edit_json, llama_ppl, long, refused, result

MINISTRAL_ROPE = family_cases.MINISTRAL["rope_parameters"]
PHI3_ROPE, OLMO3_ROPE = family_cases.PHI3["rope_parameters"], family_cases.OLMO3["rope_parameters"]
OTHER_BASE = {family_cases.SLIDING: {"rope_type": "default", "rope_theta": 7.0}}
OLDER_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
FULL, SLIDING = family_cases.FULL, family_cases.SLIDING
LAGUNA_ROPE = family_cases.LAGUNA["rope_parameters"]


def edit_config(folder, settings):
    """The settings go to the text model, if the config has one and they do not replace it."""
    text = json.loads((folder / "config.json").read_text()).get("text_config")
    if text and "text_config" not in settings:
        settings = {"text_config": text | settings}
    edit_json(folder / "config.json", **settings)


def assert_matches_llama_cpp(folder, tmp_path, context):
    assay("convert", folder, "-t", "F32", "-o", tmp_path / "m")
    found = ours(tmp_path / "m", SAMPLE, context, 1)["ppl"]
    assert found == pytest.approx(llama_ppl(tmp_path / "m", SAMPLE, context, 1), rel=1e-3)
    return found


def test_longrope_beyond_the_original_context(checkpoint, tmp_path):
    folder = checkpoint("phi")
    expected = checkpoints.perplexities(*reference(folder, SAMPLE, 512, 1))
    assert by_chunk(ours(folder, SAMPLE, 512, 1)) == pytest.approx(expected, rel=1e-4)
    assert_matches_llama_cpp(folder, tmp_path, 512)


def test_the_pairs_that_mrope_leaves_over_stay_as_in_llama_cpp(tmp_path):
    folder, rope = tmp_path / "model", {"rope_theta": 50.0, "mrope_section": [40, 12, 12]}
    checkpoints.save(folder, "qwen3vl", rope_parameters=rope | {"rope_type": "default"})
    assert "does not rotate the 18 pairs" in assay("info", folder).stderr
    found = assert_matches_llama_cpp(folder, tmp_path, 256)
    (rotated,) = checkpoints.perplexities(*reference(folder, SAMPLE, 256, 1))
    assert abs(found / rotated - 1) > 2e-3


def test_qwen3_vls_experts_in_either_layout(own_checkpoint, converted, tmp_path):
    folder = own_checkpoint("qwen3vlmoe")
    checkpoints.resave(folder, checkpoints.transpose_experts)
    assay("convert", folder, "-t", "F32", "-o", tmp_path / "m")
    assert files.stored(tmp_path / "m") == files.stored(converted("qwen3vlmoe"))


@pytest.mark.parametrize(
    "case,settings",
    [
        ("glm4moe", {"use_qk_norm": False, "attention_bias": False}),
        ("minimax-m2", {"rope_parameters": None, "rope_theta": 500.0}),
        ("ministral3", {"rope_parameters": MINISTRAL_ROPE | {"mscale_all_dim": 0.5}}),
        ("olmo3", {"rope_parameters": None, "rope_theta": 5e5, "rope_scaling": OLDER_YARN}),
        ("phi", {"rope_parameters": PHI3_ROPE | {"attention_factor": 1.5}}),
    ],
)
def test_another_form_of_the_config(own_checkpoint, tmp_path, case, settings):
    folder = own_checkpoint(case)
    edit_json(folder / "config.json", **settings)
    assert_matches_transformers(folder)
    assert_matches_llama_cpp(folder, tmp_path, 256)


@pytest.mark.parametrize(
    "case,settings",
    [
        ("gemma2", {"layer_types": [FULL, SLIDING], "rope_theta": 500.0}),
        ("muse-glimmer", {"layer_types": [FULL, SLIDING, FULL], "layer_rope_theta": [0, 1e4, 0]}),
        ("hy_v3", {"mlp_layer_types": ["sparse"] * 2}),
        ("flint", {"norm_topk_prob": False, "shared_expert_intermediate_size": 96}),
        ("laguna", {"gating": "per-element", "layer_types": [FULL] * 3}),
        ("laguna", {"layer_types": [SLIDING, FULL, SLIDING], "tie_word_embeddings": True}),
        (
            "laguna",
            {
                "rope_parameters": LAGUNA_ROPE
                | {FULL: LAGUNA_ROPE[FULL] | {"attention_factor": 1.0}}
            },
        ),
        (
            "laguna",
            {
                "rope_parameters": LAGUNA_ROPE
                | {SLIDING: LAGUNA_ROPE[SLIDING] | {"partial_rotary_factor": 0.25}}
            },
        ),
        ("step35", {"query_pre_attn_scalar": 50, "rope_scaling": OLDER_YARN}),
    ],
)
@long
def test_another_model_of_the_family(tmp_path, case, settings):
    checkpoints.save(tmp_path / "model", case, **settings)
    assert_matches_transformers(tmp_path / "model")
    assert_matches_llama_cpp(tmp_path / "model", tmp_path, 256)


@pytest.mark.parametrize(
    "settings",
    [
        {"router_score_func": "softmax", "mova_num_experts": 12},
        {"norm_topk_prob": False, "mova_num_experts_per_tok": 1},
        {"rope_parameters": family_cases.LAGUNA_YARN | {"attention_factor": 1.4}},
    ],
)
@long
def test_another_k2_horizon(tmp_path, settings):
    checkpoints.save(tmp_path / "model", "k2-mova", **settings)
    assert_matches_llama_cpp(tmp_path / "model", tmp_path, 256)


@pytest.mark.parametrize("case", ["hy_v3", "flint", "laguna", "step35"])
@long
def test_the_names_and_the_config_that_transformers_holds(
    own_checkpoint, converted, tmp_path, case
):
    folder = own_checkpoint(case)
    model = checkpoints.load(folder)
    checkpoints.resave(
        folder, lambda tensors: (tensors.clear(), tensors.update(model.state_dict()))
    )
    model.config.save_pretrained(folder)
    assay("convert", folder, "-t", "F32", "-o", tmp_path / "m")
    assert files.stored(tmp_path / "m") == files.stored(converted(case))
    assert (
        ours(tmp_path / "m", SAMPLE, 128, 1)["ppl"] == ours(converted(case), SAMPLE, 128, 1)["ppl"]
    )


def test_muse_glimmers_second_epsilon(own_checkpoint):
    """It matters only where a sublayer's result is small."""

    def shrink(tensors):
        for name in [
            name for name in tensors if name.endswith(("o_proj.weight", "down_proj.weight"))
        ]:
            tensors[name] = tensors[name] / 2**12

    folder = own_checkpoint("muse-glimmer")
    checkpoints.resave(folder, shrink)
    assert_matches_transformers(folder)


@pytest.mark.parametrize("used", [False, True])
def test_flints_router_bias_counts_only_if_the_config_says_so(
    own_checkpoint, converted, tmp_path, used
):
    folder = own_checkpoint("flint")
    biases = {f"model.layers.{n}.mlp.gate.expert_bias": torch.linspace(-1, 1, 12) for n in (1, 2)}
    checkpoints.resave(folder, lambda tensors: tensors.update(biases))
    edit_config(folder, {"router_expert_bias": used})
    found = assert_matches_llama_cpp(folder, tmp_path, 256)
    assert (found != ours(converted("flint"), SAMPLE, 256, 1)["ppl"]) == used


def test_gemma2_takes_a_head_only_as_a_copy_of_the_embedding(own_checkpoint):
    def add_head(factor):
        table = "model.embed_tokens.weight"
        return lambda tensors: tensors.update({"lm_head.weight": tensors[table] * factor})

    folder = own_checkpoint("gemma2")
    checkpoints.resave(folder, add_head(1))
    assert "output.weight" not in [tensor["name"] for tensor in result("info", folder)["tensors"]]
    checkpoints.resave(folder, add_head(2))
    refused("output.weight is not supported in the family gemma2", "info", folder)


@pytest.mark.parametrize(
    "case,absent,changed",
    [
        (
            "gemma2",
            ["attn_logit_softcapping", "final_logit_softcapping", "attention.sliding_window"],
            {},
        ),
        ("muse-glimmer", ["final_logit_softcapping", "attention.sliding_window_pattern"], {}),
        ("laguna", ["attention.sliding_window_pattern", "rope.freq_base_swa"], {}),
        ("laguna", ["rope.dimension_count_swa", "expert_gating_func", "expert_weights_norm"], {}),
        ("step35", ["rope.dimension_count", "rope.freq_base_swa", "swiglu_clamp_exp"], {}),
        ("hy_v3", ["expert_gating_func", "expert_weights_scale"], {}),
        ("k2-mova", ["attention.group_norm_groups", "expert_shared_feed_forward_length"], {}),
        ("flint", [], {"attention.rope_pattern": [True, False, True]}),
    ],
)
@long
def test_a_file_with_other_keys_runs_as_in_llama_cpp(converted, tmp_path, case, absent, changed):
    def change(settings, _):
        settings.update(changed)
        for name in absent:
            del settings[name]

    path = files.rewrite(converted(case), tmp_path / "m", change)
    found = ours(path, SAMPLE, 256, 1)["ppl"]
    assert found == pytest.approx(llama_ppl(path, SAMPLE, 256, 1), rel=1e-3)
    assert found != pytest.approx(ours(converted(case), SAMPLE, 256, 1)["ppl"], rel=1e-3)


@pytest.mark.parametrize(
    "case,key,value,words",
    [
        ("laguna", "attention.head_count", [4, 6], "gives layer 2 no heads"),
        ("laguna", "attention.head_count", [4, 6, 5], "5 heads cannot share 2"),
        ("laguna", "rope.scaling.yarn_beta_fast", 0.0, "must not be 0"),
        ("flint", "attention.head_count", [4, 4, 4], "must be one whole number"),
        ("gemma2", "attn_logit_softcapping", -1.0, "out of range"),
        ("muse-glimmer", "logit_scale", 0.0, "out of range"),
        ("k2-mova", "attention.group_norm_groups", 3, "cannot be normed in 3 groups"),
        ("k2-mova", "attention.value_expert_used_count", 6, "cannot use 6 of 5 experts for values"),
    ],
)
def test_a_key_out_of_range_is_refused(converted, tmp_path, case, key, value, words):
    path = files.rewrite(
        converted(case), tmp_path / "m", lambda settings, _: settings.update({key: value})
    )
    refused(words, "ppl", path, "--text", "sample", "-c", 64)


def test_phi3s_window_is_noted(own_checkpoint):
    folder = own_checkpoint("phi")
    edit_json(folder / "config.json", sliding_window=100)
    keys = result("info", folder)["metadata"]
    assert keys["phi3.attention.sliding_window"] == 100
    assert "beyond 100 tokens" in keys["assay.caveats"][0]


@pytest.mark.parametrize(
    "case,settings,words",
    [
        ("mistral-small", {"text_config": {"model_type": "mistral4"}}, "the family 'mistral4'"),
        ("ministral3", {"rope_parameters": MINISTRAL_ROPE | {"mscale": 2}}, "mscale = 2"),
        ("ministral3", {"rope_parameters": MINISTRAL_ROPE | {"beta_fast": 8}}, "beta_fast = 8"),
        ("qwen3next", {"mlp_only_layers": [0]}, "mlp_only_layers"),
        ("qwen3next", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("qwen3next", {"linear_num_value_heads": 18}, "value heads for each key head is 9"),
        ("glm4moe", {"n_shared_experts": 0}, "n_shared_experts = 0"),
        ("glm4-flash", {"mlp_layer_types": ["sparse", "dense"]}, "mlp_layer_types"),
        ("glm4-flash", {"first_k_dense_replace": 2}, "first_k_dense_replace = 2"),
        ("minimax-m2", {"scoring_func": "softmax"}, "scoring_func"),
        ("minimax-m2", {"rotary_dim": 32}, "rotary_dim = 32"),
        ("olmo2", {"head_dim": 32}, "head_dim = 32"),
        ("olmo3", {"rope_parameters": OLMO3_ROPE | OTHER_BASE}, "rope_theta of 7 in the sliding"),
        ("phi", {"rope_parameters": PHI3_ROPE | {"long_factor": [1]}}, "a list of 24 positive"),
        ("gemma2", {"query_pre_attn_scalar": 56}, "query_pre_attn_scalar = 56"),
        ("gemma2", {"attn_logit_softcapping": 0}, "attn_logit_softcapping = 0"),
        ("muse-glimmer", {"post_norm_eps": 1e-7}, "post_norm_eps"),
        ("muse-glimmer", {"layer_rope_theta": [1e4] * 3}, "but is 10000 in layer 2"),
        ("hy_v3", {"num_shared_experts": 0}, "num_shared_experts = 0"),
        ("hy_v3", {"route_norm": False}, "route_norm"),
        ("flint", {"no_rope_layer_indices": [1]}, "no_rope_layer_indices"),
        ("flint", {"mlp_only_layers": [1]}, "mlp_only_layers"),
        ("flint", {"scoring_func": "softmax"}, "scoring_func"),
        ("laguna", {"gating": False}, "gating = false"),
        ("laguna", {"gating": "per-element"}, "g_proj.weight has"),
        ("laguna", {"moe_router_logit_softcapping": 30}, "moe_router_logit_softcapping"),
        ("laguna", {"num_attention_heads_per_layer": [4, 6]}, "an entry for each of the 3 layers"),
        ("step35", {"rope_theta": [500.0, 100.0, 7.0]}, "rope_theta"),
        ("step35", {"partial_rotary_factors": [1, 1, 1]}, "must be 0.5"),
        ("step35", {"moe_layers_enum": "0,2"}, "moe_layers_enum"),
        ("step35", {"yarn_only_types": [FULL, SLIDING]}, "yarn_only_types"),
        ("step35", {"swiglu_limits": [0, 0, -1]}, "swiglu_limits"),
        ("k2-horizon", {"rope_head_dim": 16}, "rope_head_dim = 16"),
        ("k2-horizon", {"attention_gate_func": "silu"}, "attention_gate_func"),
        ("k2-horizon", {"attention_gate_func": "softplus"}, "calls for attn_gate"),
        ("k2-horizon", {"query_key_norm": True}, "calls for attn_q_norm"),
        ("k2-mova", {"norm_topk_prob": False}, "norm_topk_prob must be true"),
    ],
)
def test_a_setting_that_gguf_lacks_is_refused(own_checkpoint, case, settings, words):
    folder = own_checkpoint(case)
    edit_config(folder, settings)
    refused(words, "info", folder)


@pytest.mark.parametrize(
    "case,key,value",
    [
        ("ministral3", "rope.scaling.yarn_beta_fast", 8),
        ("glm4", "rope.dimension_sections", [2, 3, 3, 0]),
        ("minimax-m2", "expert_gating_func", 1),
        ("olmo3", "rope.freq_base_swa", 7.0),
    ],
)
def test_a_key_that_the_family_does_not_follow_is_refused(converted, tmp_path, case, key, value):
    path = files.rewrite(
        converted(case), tmp_path / "m", lambda settings, _: settings.update({key: value})
    )
    refused(f"{key} is not supported", "ppl", path, "--text", "sample", "-c", 64)
