/* Phi-3 and Phi-4, whose joined matrices stay joined. */
#include "models/hf/families/llama.h"

static const struct assay_name_rule phi3_names[] = {
    {"self_attn.qkv_proj", ASSAY_ATTN_QKV, NULL},
    {"mlp.gate_up_proj", ASSAY_FFN_GATE_UP, NULL},
    {0},
};

static int read_phi3(struct assay_config *config, json_t *json, struct assay_error *err)
{
    if (assay_read_mistral(config, json, err) != 0)
        return -1;
    config->hparams.ignored_window = assay_config_count(config, json, "sliding_window", 0);
    return assay_check_head_dim(config, json, err);
}

const struct assay_hf_mapping assay_phi3_mappings[] = {
    {"phi3", {phi3_names, assay_common_names}, .read = read_phi3},
    {0},
};
