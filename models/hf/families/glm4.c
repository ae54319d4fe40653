/* GLM-4, whose queries and keys are stored as GGUF pairs them. deepseek2.c has the GLM models with
 * experts. */
#include "models/hf/families/llama.h"

static const struct assay_name_rule glm4_names[] = {
    {"post_self_attn_layernorm", ASSAY_POST_ATTN_NORM, NULL},
    {"mlp.gate_up_proj", ASSAY_FFN_GATE_UP, NULL},
    {"post_mlp_layernorm", ASSAY_POST_FFN_NORM, NULL},
    {0},
};

static int read_glm4(struct assay_config *config, json_t *json, struct assay_error *err)
{
    config->attention_biases = assay_config_flag(config, json, "attention_bias", false);
    return assay_read_llama(config, json, err);
}

const struct assay_hf_mapping assay_glm4_mappings[] = {
    {"glm4", {glm4_names, assay_common_names}, .read = read_glm4},
    {0},
};
