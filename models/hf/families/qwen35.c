/* Qwen3.5, dense and with experts. */
#include "base/elementary.h"
#include "models/hf/families/llama.h"

/* Transformers puts the value heads of one key head side by side; in GGUF they are interleaved. */
static size_t stored_head(const struct assay_hparams *hparams, size_t head)
{
    const struct assay_delta_net *delta = &hparams->delta;
    return head % delta->key_heads * (delta->value_heads / delta->key_heads) +
           head / delta->key_heads;
}

static size_t stored_value(const struct assay_hparams *hparams, size_t index)
{
    const size_t size = hparams->delta.head_dim;
    return stored_head(hparams, index / size) * size + index % size;
}

static size_t stored_qkv(const struct assay_hparams *hparams, size_t row)
{
    const size_t first = 2 * hparams->delta.key_heads * hparams->delta.head_dim;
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
    {"linear_attn.in_proj_a", ASSAY_DELTA_ALPHA, &by_head},
    {"linear_attn.in_proj_b", ASSAY_DELTA_BETA, &by_head},
    {"linear_attn.conv1d", ASSAY_DELTA_CONV, &by_qkv},
    {"linear_attn.A_log", ASSAY_DELTA_A, &decays},
    {"linear_attn.dt_bias", ASSAY_DELTA_DT_BIAS, &by_head},
    {"linear_attn.norm", ASSAY_DELTA_NORM, NULL},
    {"linear_attn.out_proj", ASSAY_DELTA_OUTPUT, &by_col},
    {"mlp.shared_expert.gate_proj", ASSAY_SHARED_GATE, NULL},
    {"mlp.shared_expert.up_proj", ASSAY_SHARED_UP, NULL},
    {"mlp.shared_expert.down_proj", ASSAY_SHARED_DOWN, NULL},
    {"mlp.shared_expert_gate", ASSAY_SHARED_ROUTER, NULL},
    {0},
};

static const struct assay_config_key delta_net_keys[] = {
    {"linear_conv_kernel_dim", ASSAY_WHOLE, ASSAY_HPARAM(delta.conv_kernel), .otherwise = 4},
    {"linear_key_head_dim", ASSAY_WHOLE, ASSAY_HPARAM(delta.head_dim), .otherwise = 128},
    {"linear_num_key_heads", ASSAY_WHOLE, ASSAY_HPARAM(delta.key_heads), .otherwise = 16},
    {"linear_num_value_heads", ASSAY_WHOLE, ASSAY_HPARAM(delta.value_heads), .otherwise = 32},
    {0},
};

static int read_qwen35(struct assay_config *config, json_t *json, struct assay_error *err)
{
    struct assay_hparams *hparams = &config->hparams;
    json_t *rope = assay_config_rope_settings(config, json);
    const double rotary_factor =
        assay_config_real(config, rope, "partial_rotary_factor",
                          assay_config_real(config, json, "partial_rotary_factor", 1));
    json_object_del(rope, "partial_rotary_factor");
    json_object_del(json, "partial_rotary_factor");
    hparams->full_attention_period =
        assay_config_count(config, json, "full_attention_interval", hparams->full_attention_period);
    if (assay_read_llama(config, json, err) != 0 || assay_read_layer_types(config, json, err) != 0)
        return -1;
    hparams->rope.dims = rotary_factor > 0 && rotary_factor <= 1
                             ? (size_t)(rotary_factor * (double)hparams->head_dim)
                             : 0;
    assay_read_config_keys(config, json, delta_net_keys);
    return assay_config_expect(json, "linear_value_head_dim", (double)hparams->delta.head_dim, err);
}

const struct assay_hf_mapping assay_qwen35_mappings[] = {
    {"qwen3_5_text", {qwen35_names, assay_common_names}, read_qwen35, .gains_less_one = true},
    {"qwen3_5_moe_text",
     {qwen35_names, assay_expert_names, assay_common_names},
     read_qwen35,
     .gains_less_one = true},
    {0},
};
