/* The text model of Qwen3-VL, dense and with experts. */
#include "engine/rope.h"
#include "models/hf/families/llama.h"

/* The published stacks are [in, out]. Transformers also takes them the other way. */
static const struct assay_transform gates = {.row = assay_fused_gate_row,
                                             .halved = true,
                                             .either_way = true},
                                    ups = {.row = assay_fused_up_row,
                                           .halved = true,
                                           .either_way = true},
                                    downs = {.either_way = true};

static const struct assay_name_rule stack_names[] = {
    {"mlp.experts.gate_up_proj", ASSAY_FFN_GATE_EXPERTS, &gates},
    {"mlp.experts.gate_up_proj", ASSAY_FFN_UP_EXPERTS, &ups},
    {"mlp.experts.down_proj", ASSAY_FFN_DOWN_EXPERTS, &downs},
    {0},
};

static int read_sections(struct assay_config *config, json_t *json, struct assay_error *err)
{
    static const json_int_t usual[] = {24, 20, 20};
    struct assay_rope *rope = &config->hparams.rope;
    const json_t *settings = assay_config_rope_settings(config, json),
                 *list = assay_config_list(config, settings, "mrope_section");
    if (list && json_array_size(list) != ASSAY_COUNT(usual))
        return assay_config_refuse(settings, "mrope_section", err);
    for (size_t i = 0; i < ASSAY_COUNT(usual); i++) {
        const json_int_t pairs = list ? json_integer_value(json_array_get(list, i)) : usual[i];
        if (pairs < 1 || pairs > ASSAY_MAX_HEAD)
            return assay_config_refuse(settings, "mrope_section", err);
        rope->sections[i] = (size_t)pairs;
    }
    size_t still = 0;
    for (size_t pair = 0; pair < assay_min(rope->dims, ASSAY_MAX_HEAD) / 2; pair++)
        still += !assay_rope_rotates(rope, pair);
    if (still)
        assay_config_caveat(config,
                            "GGUF does not rotate the %zu pairs of each head that mrope_section "
                            "leaves over, so results differ a little from Transformers'.",
                            still);
    return 0;
}

static int read_qwen3vl(struct assay_config *config, json_t *json, struct assay_error *err)
{
    if (assay_read_llama(config, json, err) != 0)
        return -1;
    if (config->hparams.n_experts && assay_check_qwen_moe(config, json, err) != 0)
        return -1;
    return read_sections(config, json, err);
}

const struct assay_hf_mapping assay_qwen3vl_mappings[] = {
    {"qwen3_vl_text", {assay_common_names}, .read = read_qwen3vl},
    {"qwen3_vl_moe_text",
     {stack_names, assay_expert_names, assay_common_names},
     .read = read_qwen3vl},
    {0},
};
