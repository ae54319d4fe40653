/* gpt-oss, whose experts come in MXFP4 or, transposed, as floats. */
#include "models/hf/families/llama.h"

/* The rows of gate and up are interleaved. */
static size_t gate_row(const struct assay_hparams *hparams, size_t row)
{
    (void)hparams;
    return 2 * row;
}

static size_t up_row(const struct assay_hparams *hparams, size_t row)
{
    return gate_row(hparams, row) + 1;
}

static const struct assay_transform gates = {.row = gate_row, .halved = true, .transposed = true},
                                    ups = {.row = up_row, .halved = true, .transposed = true},
                                    downs = {.transposed = true};

static const struct assay_name_rule gpt_oss_names[] = {
    {"self_attn.sinks", ASSAY_ATTN_SINKS, NULL},
    {"mlp.router", ASSAY_FFN_ROUTER, NULL},
    {"mlp.experts.gate_up_proj", ASSAY_FFN_GATE_EXPERTS, &gates},
    {"mlp.experts.gate_up_proj", ASSAY_FFN_UP_EXPERTS, &ups},
    {"mlp.experts.down_proj", ASSAY_FFN_DOWN_EXPERTS, &downs},
    {0},
};

static const char default_rope[] = "{\"rope_type\":\"yarn\", \"factor\":32, \"truncate\":false, "
                                   "\"original_max_position_embeddings\":4096}";

static int read_gpt_oss(struct assay_config *config, json_t *json, struct assay_error *err)
{
    if (!assay_json_member(json, "rope_parameters") &&
        json_object_set_new(json, "rope_parameters", json_loads(default_rope, 0, NULL)) != 0)
        return assay_fail_machine(err, "out of memory");
    json_t *rope = assay_config_rope_settings(config, json);
    if (!assay_config_flag(config, rope, "truncate", true)) {
        assay_config_caveat(config,
                            "GGUF rounds the ends of YaRN's ramp (truncate), so results differ "
                            "a little from Transformers'.");
        json_object_del(rope, "truncate");
    }
    if (assay_config_expect_on(json, "attention_bias", err) != 0 ||
        assay_read_llama(config, json, err) != 0 || assay_read_layer_types(config, json, err) != 0)
        return -1;
    if (config->hparams.full_attention_period != config->hparams.family->full_attention_period)
        return assay_config_refuse(json, "layer_types", err);
    return 0;
}

const struct assay_hf_mapping assay_gpt_oss_mappings[] = {
    {"gpt_oss", {gpt_oss_names, assay_common_names}, read_gpt_oss, .mxfp4 = true},
    {0},
};
