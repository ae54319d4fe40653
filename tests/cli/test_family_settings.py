"""Settings that only one or two families have: followed, noted, or refused by name."""

import checkpoints
import files
import pytest
from oracles import assert_matches_transformers, by_chunk, ours, reference
from tools import SAMPLE, assay, edit_json, llama_ppl, refused, result

MINISTRAL_ROPE = checkpoints.MINISTRAL["rope_parameters"]
PHI3_ROPE, OLMO3_ROPE = checkpoints.PHI3["rope_parameters"], checkpoints.OLMO3["rope_parameters"]
OTHER_BASE = {checkpoints.SLIDING: {"rope_type": "default", "rope_theta": 7.0}}
OLDER_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}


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
    ],
)
def test_a_setting_that_gguf_lacks_is_refused(own_checkpoint, case, settings, words):
    folder = own_checkpoint(case)
    edit_json(folder / "config.json", **settings)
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
