/* Gemma 3 and 4. */
#include <math.h>
#include <string.h>

#include "quantize/convert/dialects.h"

static const struct assay_name_rule gemma_names[] = {
    {"post_attention_layernorm", ASSAY_POST_ATTN_NORM, NULL},
    {"pre_feedforward_layernorm", ASSAY_FFN_NORM, NULL},
    {"post_feedforward_layernorm", ASSAY_POST_FFN_NORM, NULL},
    {0},
};

static const struct assay_name_rule gemma4_names[] = {
    {"embed_tokens_per_layer", ASSAY_INPUTS_EMBD, NULL},
    {"per_layer_model_projection", ASSAY_INPUTS_PROJECTION, NULL},
    {"per_layer_projection_norm", ASSAY_INPUTS_NORM, NULL},
    {"post_feedforward_layernorm_1", ASSAY_POST_DENSE_NORM, NULL},
    {"router.scale", ASSAY_ROUTER_NORM, NULL},
    {"router.proj", ASSAY_FFN_ROUTER, NULL},
    {"router.per_expert_scale", ASSAY_EXPERT_GAINS, NULL},
    {"pre_feedforward_layernorm_2", ASSAY_EXPERTS_NORM, NULL},
    {"experts.gate_up_proj", ASSAY_FFN_GATE_UP_EXPERTS, NULL},
    {"experts.down_proj", ASSAY_FFN_DOWN_EXPERTS, NULL},
    {"post_feedforward_layernorm_2", ASSAY_POST_EXPERTS_NORM, NULL},
    {"per_layer_input_gate", ASSAY_INPUT_GATE, NULL},
    {"per_layer_projection", ASSAY_INPUT_OUTPUT, NULL},
    {"post_per_layer_input_norm", ASSAY_POST_INPUT_NORM, NULL},
    {"layer_scalar", ASSAY_LAYER_SCALE, NULL},
    {0},
};

/* Leaves the RoPE settings of the full layers where other families have theirs. */
static int read_gemma(struct assay_config *config, json_t *json, struct assay_error *err)
{
    struct assay_shape *shape = &config->shape;
    json_t *by_kind = json_object_get(json, "rope_parameters");
    const json_t *sliding = json_object_get(by_kind, "sliding_attention");
    const char *sees = assay_json_text(json, "use_bidirectional_attention", "vision");
    shape->sliding.window = assay_config_count(json, "sliding_window", 0);
    shape->sliding.rope.base = assay_config_real(
        sliding, "rope_theta", assay_config_real(json, "rope_local_base_freq", 1e4));
    shape->logit_cap = assay_config_real(json, "final_logit_softcapping", 0);
    if (strcasecmp(assay_json_text(sliding, "rope_type", "default"), "default") != 0)
        return assay_config_refuse(sliding, "rope_type", err);
    if (strcasecmp(sees, "vision") != 0 ||
        assay_json_flag(json, "use_bidirectional_attention", false))
        return assay_config_refuse(json, "use_bidirectional_attention", err);
    if (json_object_get(by_kind, "full_attention"))
        json_object_set(json, "rope_parameters", json_object_get(by_kind, "full_attention"));
    return assay_config_expect(json, "attn_logit_softcapping", 0, err);
}

static int read_gemma3(struct assay_config *config, json_t *json, struct assay_error *err)
{
    struct assay_shape *shape = &config->shape;
    shape->period = assay_config_count(json, "sliding_window_pattern", shape->period);
    if (read_gemma(config, json, err) != 0 || assay_read_llama(config, json, err) != 0 ||
        assay_config_period(config, json, err) != 0 || assay_shape_settle(shape, err) != 0)
        return -1;
    return assay_config_expect(json, "query_pre_attn_scalar",
                               1 / (shape->scales.attention * shape->scales.attention), err);
}

/* Transformers saves the full layers' sizes under those layers' numbers, or as global settings. */
static void read_uneven_layers(struct assay_shape *shape, const json_t *json)
{
    const json_t *kinds = json_object_get(json, "layer_types"),
                 *full = json_object_iter_value(
                     json_object_iter(json_object_get(json, "per_layer_config")));
    const bool grouped = assay_json_flag(json, "attention_k_eq_v", false);
    for (size_t layer = 0; layer < assay_min(shape->layers, ASSAY_MAX_LAYERS); layer++)
        shape->local[layer] =
            layer + 1 < shape->layers &&
            (json_is_array(kinds) ? !assay_is_full_layer(kinds, layer) : (layer + 1) % 6 != 0);
    shape->sliding.head_size = shape->sliding.rope.dims = shape->head_size;
    shape->sliding.kv_heads = shape->kv_heads;
    shape->head_size = json_object_get(json, "per_layer_config")
                           ? assay_config_count(full, "head_dim", shape->head_size)
                           : assay_config_count(json, "global_head_dim", 512);
    shape->kv_heads = assay_config_count(
        full, "num_key_value_heads",
        grouped ? assay_config_count(json, "num_global_key_value_heads", shape->kv_heads)
                : shape->kv_heads);
    shape->borrowers = assay_config_count(json, "num_kv_shared_layers", 0);
    shape->borrower_ffn_width =
        shape->ffn_width * (assay_json_flag(json, "use_double_wide_mlp", false) ? 2 : 1);
}

/* Proportional RoPE turns only the first pairs. GGUF stops the others by dividing their frequency.
 */
static int read_gemma4(struct assay_config *config, json_t *json, struct assay_error *err)
{
    struct assay_shape *shape = &config->shape;
    if (read_gemma(config, json, err) != 0)
        return -1;
    json_t *rope = json_object_get(json, "rope_parameters");
    double turned = 1;
    if (strcasecmp(assay_json_text(rope, "rope_type", ""), "proportional") == 0) {
        turned = assay_config_real(rope, "partial_rotary_factor", 1);
        json_object_del(rope, "partial_rotary_factor");
        json_object_del(rope, "rope_type");
    }
    if (assay_read_llama(config, json, err) != 0)
        return -1;
    if (config->has_rope_divisors || shape->rope.scaling)
        return assay_config_refuse(rope, "rope_type", err);
    read_uneven_layers(shape, json);
    shape->rope.dims = shape->head_size;
    config->has_rope_divisors = true;
    for (size_t j = 0; j < ASSAY_COUNT(config->rope_divisors); j++)
        config->rope_divisors[j] =
            (double)j < floor(turned * (double)shape->head_size / 2) ? 1 : 1e30f;
    shape->input_width = assay_config_count(json, "hidden_size_per_layer_input", 0);
    shape->experts_used = assay_config_count(json, "top_k_experts", 0);
    if (!assay_json_flag(json, "enable_moe_block", false))
        shape->experts = shape->experts_used = shape->mixture.width = 0;
    return assay_config_expect(rope, "factor", 1, err);
}

const struct assay_dialect assay_gemma3_dialect = {
    .model_type = "gemma3_text",
    .class_name = "Gemma3ForCausalLM",
    .wrapper_type = "gemma3",
    .wrapper_class = "Gemma3ForConditionalGeneration",
    .family = &assay_gemma3,
    .names = {gemma_names, assay_common_names},
    .gains_less_one = true,
    .defaults = "{\"vocab_size\":262208, \"hidden_size\":2304, \"intermediate_size\":9216, "
                "\"num_hidden_layers\":26, \"num_attention_heads\":8, "
                "\"num_key_value_heads\":4, \"head_dim\":256, "
                "\"max_position_embeddings\":131072, \"rope_theta\":1000000.0, "
                "\"query_pre_attn_scalar\":256, \"sliding_window\":4096, "
                "\"tie_word_embeddings\":true}",
    .read = read_gemma3,
};

const struct assay_dialect assay_gemma4_dialect = {
    .model_type = "gemma4_text",
    .class_name = "Gemma4ForCausalLM",
    .wrapper_type = "gemma4",
    .wrapper_class = "Gemma4ForConditionalGeneration",
    .family = &assay_gemma4,
    .names = {gemma4_names, gemma_names, assay_common_names},
    .defaults = "{\"vocab_size\":262144, \"num_attention_heads\":8, \"num_key_value_heads\":4, "
                "\"head_dim\":256, \"max_position_embeddings\":131072, \"sliding_window\":512, "
                "\"hidden_size_per_layer_input\":256, \"tie_word_embeddings\":true, "
                "\"rope_parameters\":{\"rope_type\":\"proportional\", "
                "\"partial_rotary_factor\":0.25, \"rope_theta\":1000000.0}}",
    .read = read_gemma4,
};
