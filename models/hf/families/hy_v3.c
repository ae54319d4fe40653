/* Tencent's Hy3. */
#include "models/hf/families/layers.h"
#include "models/hf/families/llama.h"

/* As published, and as Transformers holds them. */
static const struct assay_name_rule hy_v3_names[] = {
    {"mlp.router.gate", ASSAY_FFN_ROUTER, NULL},
    {"mlp.expert_bias", ASSAY_ROUTER_BIAS, NULL},
    {"mlp.e_score_correction_bias", ASSAY_ROUTER_BIAS, NULL},
    {"mlp.shared_mlp.gate_proj", ASSAY_SHARED_GATE, NULL},
    {"mlp.shared_mlp.up_proj", ASSAY_SHARED_UP, NULL},
    {"mlp.shared_mlp.down_proj", ASSAY_SHARED_DOWN, NULL},
    {"final_layernorm", ASSAY_MTP_OUTPUT_NORM, NULL},
    {0},
};

static int read_hy_v3(struct assay_config *config, json_t *json, struct assay_error *err)
{
    struct assay_moe *moe = &config->hparams.moe;
    if (assay_read_llama(config, json, err) != 0 ||
        assay_read_expert_scale(config, json, "router_scaling_factor", err) != 0)
        return -1;
    moe->shared_dim = moe->expert_dim * assay_config_count(config, json, "num_shared_experts", 0);
    if (!moe->shared_dim) /* llama.cpp always runs one */
        return assay_config_refuse(json, "num_shared_experts", err);
    return assay_read_mlp_layer_types(config, json, 1, err);
}

const struct assay_hf_mapping assay_hy_v3_mappings[] = {
    {"hy_v3",
     {hy_v3_names, assay_shared_expert_names, assay_expert_names, assay_common_names},
     .read = read_hy_v3,
     .mtp = true},
    {0},
};
