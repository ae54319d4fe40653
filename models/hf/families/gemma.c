/* Gemma 3 and 4. */
#include <math.h>
#include <string.h>

#include "models/hf/mappings.h"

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
    struct assay_hparams *hparams = &config->hparams;
    json_t *by_kind = assay_config_object(config, json, "rope_parameters"),
           *full = assay_config_object(config, by_kind, "full_attention");
    const json_t *sliding = assay_config_object(config, by_kind, "sliding_attention"),
                 *sees = assay_json_member(json, "use_bidirectional_attention");
    hparams->sliding.window = assay_config_count(config, json, "sliding_window", 0);
    hparams->sliding.rope.base =
        assay_config_real(config, sliding, "rope_theta",
                          assay_config_real(config, json, "rope_local_base_freq", 1e4));
    hparams->logit_cap = assay_config_real(config, json, "final_logit_softcapping", 0);
    if (json_object_size(by_kind) && !full && !sliding)
        return assay_fail(err, "rope_parameters must be given by kind of layer in this family");
    if (strcasecmp(assay_config_rope_kind(config, sliding), "default") != 0)
        return assay_config_refuse(by_kind, "sliding_attention", err);
    if (strcasecmp(assay_json_bytes(sees).data, "vision") != 0 &&
        assay_config_expect(json, "use_bidirectional_attention", false, err) != 0)
        return -1;
    if (assay_config_expect(sliding, "partial_rotary_factor", 1, err) != 0 ||
        assay_config_expect(json, "attn_logit_softcapping", 0, err) != 0)
        return -1;
    if (!full) {
        json_object_del(json, "rope_parameters");
        return 0;
    }
    /* Here rope_scaling adds to the newer settings. */
    json_object_update(full, assay_config_object(config, json, "rope_scaling"));
    json_object_del(json, "rope_scaling");
    json_object_set(json, "rope_parameters", full);
    return 0;
}

/* GGUF fixes the scale of the scores, so any other goes into the queries. */
static int read_gemma3(struct assay_config *config, json_t *json, struct assay_error *err)
{
    struct assay_hparams *hparams = &config->hparams;
    hparams->period = assay_config_count(config, json, "sliding_window_pattern", hparams->period);
    if (read_gemma(config, json, err) != 0 || assay_read_llama(config, json, err) != 0 ||
        assay_config_period(config, json, err) != 0 || assay_hparams_settle(hparams, err) != 0)
        return -1;
    if (hparams->period == 1) /* llama.cpp aborts on a window that no layer has */
        hparams->sliding.window = 0;
    if (config->wrapped) /* Transformers' wrapper has a head of its own, without the cap */
        hparams->logit_cap = 0;
    const double scalar = assay_config_real(config, json, "query_pre_attn_scalar", 0);
    if (scalar < 1)
        return assay_config_refuse(json, "query_pre_attn_scalar", err);
    config->query_gain = 1 / (sqrt(scalar) * hparams->scales.attention);
    return 0;
}

/* Only the sizes that read_uneven_layers takes may differ by layer. The tensors vouch for those. */
static int check_per_layer(struct assay_config *config, const json_t *json, struct assay_error *err)
{
    static const char *const sizes[] = {"head_dim", "num_key_value_heads", NULL};
    json_t *layers = assay_config_object(config, json, "per_layer_config"), *own, *value;
    const char *layer, *name;
    json_object_foreach (layers, layer, own)
        json_object_foreach (own, name, value)
            if (!assay_listed(name, sizes))
                return assay_fail(err, "per_layer_config sets %s, which is not supported", name);
    return 0;
}

/* Transformers saves the full layers' sizes under those layers' numbers, or as global settings. */
static void read_uneven_layers(struct assay_config *config, const json_t *json)
{
    struct assay_hparams *hparams = &config->hparams;
    const json_t *kinds = json_object_get(json, "layer_types"),
                 *full = json_object_iter_value(
                     json_object_iter(json_object_get(json, "per_layer_config")));
    config->keys_are_values = assay_config_flag(config, json, "attention_k_eq_v", false);
    for (size_t layer = 0; layer < assay_min(hparams->n_layers, ASSAY_MAX_LAYERS); layer++)
        hparams->local[layer] =
            layer + 1 < hparams->n_layers &&
            (json_is_array(kinds) ? !assay_is_full_layer(kinds, layer) : (layer + 1) % 6 != 0);
    hparams->sliding.head_dim = hparams->sliding.rope.dims = hparams->head_dim;
    hparams->sliding.n_kv_heads = hparams->n_kv_heads;
    hparams->head_dim = json_object_get(json, "per_layer_config")
                            ? assay_config_count(config, full, "head_dim", hparams->head_dim)
                            : assay_config_count(config, json, "global_head_dim", 512);
    hparams->n_kv_heads = assay_config_count(
        config, full, "num_key_value_heads",
        config->keys_are_values
            ? assay_config_count(config, json, "num_global_key_value_heads", hparams->n_kv_heads)
            : hparams->n_kv_heads);
    hparams->n_kv_shared_layers = assay_config_count(config, json, "num_kv_shared_layers", 0);
    hparams->kv_shared_ffn_dim =
        hparams->ffn_dim * (assay_config_flag(config, json, "use_double_wide_mlp", false) ? 2 : 1);
}

static const char gemma4_rope[] = "{\"full_attention\":{\"rope_type\":\"proportional\", "
                                  "\"partial_rotary_factor\":0.25, \"rope_theta\":1000000}}";

/* Proportional RoPE turns only the first pairs. GGUF stops the others by dividing their frequency.
 */
static int read_gemma4(struct assay_config *config, json_t *json, struct assay_error *err)
{
    struct assay_hparams *hparams = &config->hparams;
    if (!assay_json_member(json, "rope_parameters") &&
        json_object_set_new(json, "rope_parameters", json_loads(gemma4_rope, 0, NULL)) != 0)
        return assay_fail_machine(err, "out of memory");
    if (read_gemma(config, json, err) != 0 || check_per_layer(config, json, err) != 0 ||
        assay_config_layer_kinds(config, json, err) != 0)
        return -1;
    json_t *rope = json_object_get(json, "rope_parameters");
    double turned = 1;
    if (strcasecmp(assay_config_rope_kind(config, rope), "proportional") == 0) {
        turned = assay_config_real(config, rope, "partial_rotary_factor", 1);
        json_object_del(rope, "partial_rotary_factor");
        json_object_del(rope, "rope_type");
        json_object_del(rope, "type");
    }
    if (assay_read_llama(config, json, err) != 0)
        return -1;
    if (hparams->rope.scaling)
        return assay_config_refuse(rope, "rope_type", err);
    read_uneven_layers(config, json);
    hparams->rope.dims = hparams->head_dim;
    config->has_rope_divisors = true;
    for (size_t j = 0; j < ASSAY_COUNT(config->rope_divisors); j++)
        config->rope_divisors[j] =
            (double)j < floor(turned * (double)hparams->head_dim / 2) ? 1 : 1e30f;
    hparams->layer_input_dim = assay_config_count(config, json, "hidden_size_per_layer_input", 0);
    if (assay_config_flag(config, json, "enable_moe_block", false)) {
        hparams->n_experts = assay_config_count(config, json, "num_experts", 0);
        hparams->n_experts_used = assay_config_count(config, json, "top_k_experts", 0);
        hparams->moe.width =
            assay_config_count(config, json, "moe_intermediate_size",
                               assay_config_count(config, json, "expert_intermediate_size", 0));
    }
    return assay_config_expect(rope, "factor", 1, err);
}

/* The unified model has neither per-layer inputs nor experts, whatever its config says. */
static int read_gemma4_unified(struct assay_config *config, json_t *json, struct assay_error *err)
{
    json_object_del(json, "hidden_size_per_layer_input");
    json_object_del(json, "enable_moe_block");
    return read_gemma4(config, json, err);
}

const struct assay_hf_mapping assay_gemma3_mapping = {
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

const struct assay_hf_mapping assay_gemma4_mapping = {
    .model_type = "gemma4_text",
    .class_name = "Gemma4ForCausalLM",
    .wrapper_type = "gemma4",
    .wrapper_class = "Gemma4ForConditionalGeneration",
    .family = &assay_gemma4,
    .names = {gemma4_names, gemma_names, assay_common_names},
    .defaults = "{\"vocab_size\":262144, \"hidden_size\":2304, \"intermediate_size\":9216, "
                "\"num_hidden_layers\":30, \"num_attention_heads\":8, \"num_key_value_heads\":4, "
                "\"max_position_embeddings\":131072, \"head_dim\":256, \"sliding_window\":512, "
                "\"hidden_size_per_layer_input\":256, \"tie_word_embeddings\":true}",
    .read = read_gemma4,
};

const struct assay_hf_mapping assay_gemma4_unified_mapping = {
    .model_type = "gemma4_unified_text",
    .class_name = "Gemma4UnifiedForCausalLM",
    .wrapper_type = "gemma4_unified",
    .wrapper_class = "Gemma4UnifiedForConditionalGeneration",
    .family = &assay_gemma4,
    .names = {gemma4_names, gemma_names, assay_common_names},
    .defaults = "{\"vocab_size\":262144, \"hidden_size\":2304, \"intermediate_size\":9216, "
                "\"num_hidden_layers\":30, \"num_attention_heads\":8, \"num_key_value_heads\":4, "
                "\"max_position_embeddings\":262144, \"head_dim\":256, \"sliding_window\":1024, "
                "\"tie_word_embeddings\":true}",
    .read = read_gemma4_unified,
};
