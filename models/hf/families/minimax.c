/* MiniMax M2. */
#include <strings.h>

#include "models/hf/families/llama.h"

static const struct assay_name_rule minimax_names[] = {
    {"block_sparse_moe.e_score_correction_bias", ASSAY_ROUTER_BIAS, NULL},
    {"mlp.e_score_correction_bias", ASSAY_ROUTER_BIAS, NULL},
    {0},
};

static int read_minimax_m2(struct assay_config *config, json_t *json, struct assay_error *err)
{
    static const char share[] = "partial_rotary_factor";
    struct assay_hparams *hparams = &config->hparams;
    if (strcasecmp(assay_config_text(config, json, "scoring_func", "sigmoid"), "sigmoid") != 0)
        return assay_config_refuse(json, "scoring_func", err);
    if (strcasecmp(assay_config_text(config, json, "qk_norm_type", "per_layer"), "per_layer") != 0)
        return assay_config_refuse(json, "qk_norm_type", err);
    if (assay_read_llama(config, json, err) != 0)
        return -1;
    hparams->moe.expert_dim = hparams->ffn_dim;
    if (!assay_json_member(json, share) &&
        !assay_json_member(assay_config_rope_settings(config, json), share))
        hparams->rope.dims = assay_config_count(config, json, "rotary_dim", hparams->head_dim);
    return assay_config_expect(json, "rotary_dim", (double)hparams->rope.dims, err);
}

const struct assay_hf_mapping assay_minimax_mappings[] = {
    {"minimax_m2",
     {minimax_names, assay_sparse_names, assay_expert_names, assay_common_names},
     .read = read_minimax_m2},
    {0},
};
