/* K2-Horizon. Transformers lacks it, so this follows llama.cpp, and refuses the settings with which
 * llama.cpp would depart from the code that the checkpoints bring. */
#include <strings.h>

#include "models/hf/families/layers.h"
#include "models/hf/families/llama.h"

/* The routers' biases only pick experts. */
static const struct assay_name_rule k2_names[] = {
    {"mlp.gate.bias", ASSAY_ROUTER_BIAS, NULL},
    {"self_attn.gate_proj", ASSAY_ATTN_GATE, NULL},
    {"self_attn.attn_gate_proj", ASSAY_ATTN_GATE, NULL},
    {"self_attn.v_router.bias", ASSAY_VALUE_ROUTER_BIAS, NULL},
    {"self_attn.v_router", ASSAY_VALUE_ROUTER, NULL},
    {"self_attn.v_experts.#", ASSAY_ATTN_V_EXPERTS, NULL},
    {0},
};

static int read_experts(struct assay_config *config, const json_t *json, struct assay_error *err)
{
    struct assay_hparams *hparams = &config->hparams;
    struct assay_moe *moe = &hparams->moe;
    const char *function = assay_config_text(config, json, "router_score_func", "softmax");
    if (strcasecmp(function, "softmax") == 0)
        moe->gating.share = ASSAY_BY_SOFTMAX;
    else if (strcasecmp(function, "sigmoid") != 0)
        return assay_config_refuse(json, "router_score_func", err);
    assay_read_experts(config, json);
    moe->gating.unnormalized = !assay_config_flag(config, json, "norm_topk_prob", false);
    moe->shared_dim = moe->expert_dim * assay_config_count(config, json, "num_shared_experts", 0);
    config->without_router_biases = !assay_config_flag(config, json, "moe_gate_bias", true);
    /* The model normalizes the weights of values' experts if there are several. GGUF has one key.
     */
    if (hparams->n_value_experts && moe->gating.unnormalized == (hparams->n_value_experts_used > 1))
        return assay_fail(err, "norm_topk_prob must be true if mova_num_experts_per_tok is over 1, "
                               "and otherwise false");
    if (assay_read_expert_scale(config, json, "router_scaling_factor", err) != 0 ||
        assay_read_mlp_only_layers(config, json, 0, err) != 0)
        return -1;
    moe->dense_layers = assay_config_count(config, json, "num_dense_layers", moe->dense_layers);
    return 0;
}

static int read_k2_horizon(struct assay_config *config, json_t *json, struct assay_error *err)
{
    struct assay_hparams *hparams = &config->hparams;
    if (assay_config_expect_text(config, json, "attention_gate_func", "softplus", err) != 0 ||
        assay_read_llama(config, json, err) != 0)
        return -1;
    config->without_attention_gate = !assay_json_member(json, "attention_gate_func");
    config->qk_norms = assay_config_flag(config, json, "query_key_norm", true);
    /* On part of a head, the model's RoPE pairs other values than llama.cpp's does. */
    if (assay_config_expect(json, "rope_head_dim", (double)hparams->head_dim, err) != 0)
        return -1;
    if (assay_config_count(config, json, "num_experts", 0))
        return read_experts(config, json, err);
    return assay_config_expect(json, "mova_num_experts", 0, err);
}

const struct assay_hf_mapping assay_k2_horizon_mappings[] = {
    {"k2_horizon",
     {k2_names, assay_shared_expert_names, assay_expert_names, assay_common_names},
     .read = read_k2_horizon},
    {0},
};
