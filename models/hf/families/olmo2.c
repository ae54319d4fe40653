/* OLMo 2 and 3. */
#include "models/hf/families/llama.h"

static const struct assay_name_rule olmo2_names[] = {
    {"post_attention_layernorm", ASSAY_POST_ATTN_NORM, NULL},
    {"post_feedforward_layernorm", ASSAY_POST_FFN_NORM, NULL},
    {0},
};

static int read_olmo2(struct assay_config *config, json_t *json, struct assay_error *err)
{
    if (assay_read_llama(config, json, err) != 0)
        return -1;
    return assay_check_head_dim(config, json, err);
}

static int read_olmo3(struct assay_config *config, json_t *json, struct assay_error *err)
{
    struct assay_hparams *hparams = &config->hparams;
    double sliding_base = 500000;
    if (assay_split_rope_settings(config, json, &sliding_base, err) != 0 ||
        read_olmo2(config, json, err) != 0 || assay_read_layer_types(config, json, err) != 0)
        return -1;
    if (hparams->full_attention_period == 1) /* llama.cpp aborts on a window that no layer has */
        hparams->swa.window = 0;
    if (hparams->swa.window && sliding_base != hparams->rope.base)
        return assay_fail(err,
                          "a rope_theta of %g in the sliding layers and of %g in the others is not "
                          "supported in this family",
                          sliding_base, hparams->rope.base);
    if (!hparams->swa.window && hparams->full_attention_period != 1)
        return assay_config_refuse(json, "sliding_window", err);
    return 0;
}

const struct assay_hf_mapping assay_olmo2_mappings[] = {
    {"olmo2", {olmo2_names, assay_common_names}, .read = read_olmo2},
    {"olmo3", {olmo2_names, assay_common_names}, .read = read_olmo3},
    {0},
};
