/* Qwen3.5, dense and with experts. */
#include "base/elementary.h"
#include "models/hf/mappings.h"

/* Transformers puts the value heads of one key head side by side; in GGUF the key heads take turns.
 */
static size_t stored_head(const struct assay_hparams *hparams, size_t head)
{
    const struct assay_delta_net *delta = &hparams->delta;
    return head % delta->key_heads * (delta->value_heads / delta->key_heads) +
           head / delta->key_heads;
}

static size_t stored_value(const struct assay_hparams *hparams, size_t index)
{
    const size_t size = hparams->delta.size;
    return stored_head(hparams, index / size) * size + index % size;
}

static size_t stored_qkv(const struct assay_hparams *hparams, size_t row)
{
    const size_t first = 2 * hparams->delta.key_heads * hparams->delta.size;
    return row < first ? row : first + stored_value(hparams, row - first);
}

static float decay_of(float logarithm)
{
    return (float)-assay_exp(logarithm);
}

static const struct assay_transform by_head = {.row = stored_head}, by_row = {.row = stored_value},
                                    by_col = {.col = stored_value}, by_qkv = {.row = stored_qkv},
                                    decays = {.row = stored_head, .value = decay_of};

static const struct assay_name_rule qwen35_names[] = {
    {"linear_attn.in_proj_qkv", ASSAY_DELTA_QKV, &by_qkv},
    {"linear_attn.in_proj_z", ASSAY_DELTA_GATE, &by_row},
    {"linear_attn.in_proj_a", ASSAY_DELTA_STEP, &by_head},
    {"linear_attn.in_proj_b", ASSAY_DELTA_RATE, &by_head},
    {"linear_attn.conv1d", ASSAY_DELTA_TAPS, &by_qkv},
    {"linear_attn.A_log", ASSAY_DELTA_DECAY, &decays},
    {"linear_attn.dt_bias", ASSAY_DELTA_STEP_BIAS, &by_head},
    {"linear_attn.norm", ASSAY_DELTA_NORM, NULL},
    {"linear_attn.out_proj", ASSAY_DELTA_OUTPUT, &by_col},
    {"mlp.shared_expert.gate_proj", ASSAY_SHARED_GATE, NULL},
    {"mlp.shared_expert.up_proj", ASSAY_SHARED_UP, NULL},
    {"mlp.shared_expert.down_proj", ASSAY_SHARED_DOWN, NULL},
    {"mlp.shared_expert_gate", ASSAY_SHARED_ROUTER, NULL},
    {0},
};

static int read_qwen35(struct assay_config *config, json_t *json, struct assay_error *err)
{
    struct assay_hparams *hparams = &config->hparams;
    json_t *rope = assay_config_rope_settings(config, json);
    const double turned =
        assay_config_real(config, rope, "partial_rotary_factor",
                          assay_config_real(config, json, "partial_rotary_factor", 1));
    json_object_del(rope, "partial_rotary_factor");
    json_object_del(json, "partial_rotary_factor");
    hparams->period = assay_config_count(config, json, "full_attention_interval", hparams->period);
    if (assay_read_llama(config, json, err) != 0 || assay_config_period(config, json, err) != 0)
        return -1;
    hparams->rope.dims =
        turned > 0 && turned <= 1 ? (size_t)(turned * (double)hparams->head_dim) : 0;
    hparams->moe.shared_width =
        assay_config_count(config, json, "shared_expert_intermediate_size", 0);
    hparams->delta =
        (struct assay_delta_net){assay_config_count(config, json, "linear_conv_kernel_dim", 4),
                                 assay_config_count(config, json, "linear_key_head_dim", 128),
                                 assay_config_count(config, json, "linear_num_key_heads", 16),
                                 assay_config_count(config, json, "linear_num_value_heads", 32)};
    return assay_config_expect(json, "linear_value_head_dim", (double)hparams->delta.size, err);
}

const struct assay_hf_mapping assay_qwen35_mapping = {
    .model_type = "qwen3_5_text",
    .class_name = "Qwen3_5ForCausalLM",
    .wrapper_type = "qwen3_5",
    .wrapper_class = "Qwen3_5ForConditionalGeneration",
    .family = &assay_qwen35,
    .names = {qwen35_names, assay_common_names},
    .gains_less_one = true,
    .defaults = "{\"vocab_size\":248320, \"hidden_size\":4096, \"intermediate_size\":12288, "
                "\"num_hidden_layers\":32, \"num_attention_heads\":16, \"num_key_value_heads\":4, "
                "\"max_position_embeddings\":32768, \"head_dim\":256, "
                "\"partial_rotary_factor\":0.25}",
    .read = read_qwen35,
};

const struct assay_hf_mapping assay_qwen35moe_mapping = {
    .model_type = "qwen3_5_moe_text",
    .class_name = "Qwen3_5MoeForCausalLM",
    .wrapper_type = "qwen3_5_moe",
    .wrapper_class = "Qwen3_5MoeForConditionalGeneration",
    .family = &assay_qwen35moe,
    .names = {qwen35_names, assay_expert_names, assay_common_names},
    .gains_less_one = true,
    .defaults = "{\"vocab_size\":248320, \"hidden_size\":2048, \"num_hidden_layers\":40, "
                "\"num_attention_heads\":16, \"num_key_value_heads\":2, "
                "\"max_position_embeddings\":32768, \"head_dim\":256, "
                "\"partial_rotary_factor\":0.25, \"moe_intermediate_size\":512, "
                "\"shared_expert_intermediate_size\":512, \"num_experts\":256, "
                "\"num_experts_per_tok\":8}",
    .read = read_qwen35,
};
