/* Flint. */
#include "models/hf/families/layers.h"
#include "models/hf/families/llama.h"

static const struct assay_name_rule flint_names[] = {
    {"self_attn.softmax_offset", ASSAY_ATTN_SINKS, NULL},
    {"self_attn.sinks", ASSAY_ATTN_SINKS, NULL},
    {"mlp.gate.expert_bias", ASSAY_ROUTER_BIAS, NULL},
    {0},
};

/* Transformers gives RoPE to the sliding layers, and llama.cpp's converter to those that
 * no_rope_layer_indices leaves out. The two must agree. */
static int read_layers(struct assay_config *config, const json_t *json, struct assay_error *err)
{
    struct assay_hparams *hparams = &config->hparams;
    const json_t *nope = assay_config_list(config, json, "no_rope_layer_indices");
    for (size_t i = 2; i + 1 < assay_layers_held(hparams); i++)
        if (i % 4 != 1)
            hparams->layers[i].type = ASSAY_SLIDING_ATTENTION;
    if (assay_list_layer_types(config, json, err) != 0 ||
        assay_require_window(config, json, err) != 0)
        return -1;
    for (size_t i = 0; i < assay_layers_held(hparams); i++) {
        hparams->layers[i].nope = hparams->layers[i].type == ASSAY_FULL_ATTENTION;
        if (nope && assay_lists_layer(nope, i) != hparams->layers[i].nope)
            return assay_config_refuse(json, "no_rope_layer_indices", err);
    }
    return assay_read_mlp_only_layers(config, json, 2, err);
}

static int read_flint(struct assay_config *config, json_t *json, struct assay_error *err)
{
    struct assay_moe *moe = &config->hparams.moe;
    if (assay_config_expect_text(config, json, "scoring_func", "sigmoid", err) != 0 ||
        assay_config_expect_text(config, json, "router_score_function", "sigmoid", err) != 0 ||
        assay_config_expect_text(config, json, "softmax_type", "learnable", err) != 0 ||
        assay_config_expect(json, "routed_scaling_factor", 1, err) != 0 ||
        assay_read_llama(config, json, err) != 0)
        return -1;
    if (!moe->shared_dim) /* llama.cpp always runs one */
        return assay_config_refuse(json, "shared_expert_intermediate_size", err);
    moe->gating.unnormalized = !assay_config_flag(config, json, "norm_topk_prob", false);
    config->without_router_biases = !assay_config_flag(config, json, "router_expert_bias", false);
    if (!config->without_router_biases)
        assay_config_caveat(config, "Transformers ignores router_expert_bias and GGUF does not, so "
                                    "results may differ from Transformers'.");
    return read_layers(config, json, err);
}

const struct assay_hf_mapping assay_flint_mappings[] = {
    {"flint",
     {flint_names, assay_shared_expert_names, assay_expert_names, assay_common_names},
     .read = read_flint},
    {0},
};
