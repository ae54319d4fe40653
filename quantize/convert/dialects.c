#include "quantize/convert/dialects.h"

#include <string.h>

#include "base/progress.h"

static const struct assay_name_rule gpt2_names[] = {
    {"wte", ASSAY_TOKEN_EMBD, ASSAY_AS_IS},
    {"wpe", ASSAY_POSITION_EMBD, ASSAY_AS_IS},
    {"ln_1", ASSAY_ATTN_NORM, ASSAY_AS_IS},
    {"attn.c_attn", ASSAY_ATTN_QKV, ASSAY_TRANSPOSED},
    {"attn.c_proj", ASSAY_ATTN_OUTPUT, ASSAY_TRANSPOSED},
    {"ln_2", ASSAY_FFN_NORM, ASSAY_AS_IS},
    {"mlp.c_fc", ASSAY_FFN_UP, ASSAY_TRANSPOSED},
    {"mlp.c_proj", ASSAY_FFN_DOWN, ASSAY_TRANSPOSED},
    {"ln_f", ASSAY_OUTPUT_NORM, ASSAY_AS_IS},
    {"lm_head", ASSAY_OUTPUT, ASSAY_AS_IS},
    {0},
};

static int read_gpt2(struct assay_config *config, const json_t *json, struct assay_error *err)
{
    static const char *const tanh_gelus[] = {"gelu_new", "gelu_pytorch_tanh", "gelu_fast", NULL};
    struct assay_shape *shape = &config->shape;
    shape->layers = assay_config_count(json, "n_layer", 12);
    shape->width = assay_config_count(json, "n_embd", 768);
    shape->ffn_width = assay_config_count(json, "n_inner", 4 * shape->width);
    shape->heads = shape->kv_heads = assay_config_count(json, "n_head", 12);
    shape->head_size = shape->width / assay_max(shape->heads, 1);
    shape->vocabulary = assay_config_count(json, "vocab_size", 50257);
    shape->context = assay_config_count(json, "n_positions", 1024);
    shape->epsilon = assay_config_real(json, "layer_norm_epsilon", 1e-5);
    config->tied = assay_config_real(json, "tie_word_embeddings", true) != 0;
    if (!assay_listed(assay_json_text(json, "activation_function", "gelu_new"), tanh_gelus))
        return assay_config_refuse(json, "activation_function", err);
    if (assay_config_expect(json, "scale_attn_weights", true, err) != 0)
        return -1;
    return assay_config_expect(json, "scale_attn_by_inverse_layer_idx", false, err);
}

static const struct assay_name_rule common_names[] = {
    {"embed_tokens", ASSAY_TOKEN_EMBD, ASSAY_AS_IS},
    {"input_layernorm", ASSAY_ATTN_NORM, ASSAY_AS_IS},
    {"self_attn.q_proj", ASSAY_ATTN_Q, ASSAY_AS_IS},
    {"self_attn.k_proj", ASSAY_ATTN_K, ASSAY_AS_IS},
    {"self_attn.v_proj", ASSAY_ATTN_V, ASSAY_AS_IS},
    {"self_attn.q_norm", ASSAY_ATTN_Q_NORM, ASSAY_AS_IS},
    {"self_attn.k_norm", ASSAY_ATTN_K_NORM, ASSAY_AS_IS},
    {"self_attn.o_proj", ASSAY_ATTN_OUTPUT, ASSAY_AS_IS},
    {"post_attention_layernorm", ASSAY_FFN_NORM, ASSAY_AS_IS},
    {"mlp.gate_proj", ASSAY_FFN_GATE, ASSAY_AS_IS},
    {"mlp.up_proj", ASSAY_FFN_UP, ASSAY_AS_IS},
    {"mlp.down_proj", ASSAY_FFN_DOWN, ASSAY_AS_IS},
    {"norm", ASSAY_OUTPUT_NORM, ASSAY_AS_IS},
    {"lm_head", ASSAY_OUTPUT, ASSAY_AS_IS},
    {0},
};

/* Transformers pairs the halves of a head for RoPE; GGUF's llama pairs neighbours. */
static const struct assay_name_rule llama_names[] = {
    {"self_attn.q_proj", ASSAY_ATTN_Q, ASSAY_INTERLEAVED},
    {"self_attn.k_proj", ASSAY_ATTN_K, ASSAY_INTERLEAVED},
    {0},
};

static int read_llama(struct assay_config *config, const json_t *json, struct assay_error *err)
{
    static const char *const silus[] = {"silu", "swish", NULL};
    struct assay_shape *shape = &config->shape;
    shape->layers = assay_config_count(json, "num_hidden_layers", 0);
    shape->width = assay_config_count(json, "hidden_size", 0);
    shape->ffn_width = assay_config_count(json, "intermediate_size", 0);
    shape->heads = assay_config_count(json, "num_attention_heads", 0);
    shape->kv_heads = assay_config_count(json, "num_key_value_heads", shape->heads);
    shape->head_size =
        assay_config_count(json, "head_dim", shape->width / assay_max(shape->heads, 1));
    shape->vocabulary = assay_config_count(json, "vocab_size", 0);
    shape->context = assay_config_count(json, "max_position_embeddings", 2048);
    shape->epsilon = assay_config_real(json, "rms_norm_eps", 1e-6);
    config->tied = assay_config_real(json, "tie_word_embeddings", false) != 0;
    if (!assay_listed(assay_json_text(json, "hidden_act", "silu"), silus))
        return assay_config_refuse(json, "hidden_act", err);
    if (assay_config_expect(json, "use_sliding_window", false, err) != 0)
        return -1;
    return assay_config_rope(config, json, err);
}

/* GGUF's llama has no sliding window, so the model is only the same within one. */
static int read_mistral(struct assay_config *config, const json_t *json, struct assay_error *err)
{
    size_t window = assay_config_count(json, "sliding_window", 0);
    if (read_llama(config, json, err) != 0)
        return -1;
    if (window && window < config->shape.context)
        assay_note("GGUF has no sliding window for this family: beyond %zu tokens, results differ "
                   "from Transformers'",
                   window);
    return 0;
}

/* As published; as Transformers 5 holds them; and one tensor to an expert. */
static const struct assay_name_rule granitemoe_names[] = {
    {"block_sparse_moe.router.layer", ASSAY_FFN_ROUTER, ASSAY_AS_IS},
    {"block_sparse_moe.input_linear", ASSAY_FFN_GATE_EXPERTS, ASSAY_GATE_THEN_UP},
    {"block_sparse_moe.output_linear", ASSAY_FFN_DOWN_EXPERTS, ASSAY_AS_IS},
    {"block_sparse_moe.router", ASSAY_FFN_ROUTER, ASSAY_AS_IS},
    {"block_sparse_moe.experts.gate_up_proj", ASSAY_FFN_GATE_EXPERTS, ASSAY_GATE_THEN_UP},
    {"block_sparse_moe.experts.down_proj", ASSAY_FFN_DOWN_EXPERTS, ASSAY_AS_IS},
    {"block_sparse_moe.experts.#.gate_proj", ASSAY_FFN_GATE_EXPERTS, ASSAY_AS_IS},
    {"block_sparse_moe.experts.#.up_proj", ASSAY_FFN_UP_EXPERTS, ASSAY_AS_IS},
    {"block_sparse_moe.experts.#.down_proj", ASSAY_FFN_DOWN_EXPERTS, ASSAY_AS_IS},
    {"block_sparse_moe.experts.#.w1", ASSAY_FFN_GATE_EXPERTS, ASSAY_AS_IS},
    {"block_sparse_moe.experts.#.w3", ASSAY_FFN_UP_EXPERTS, ASSAY_AS_IS},
    {"block_sparse_moe.experts.#.w2", ASSAY_FFN_DOWN_EXPERTS, ASSAY_AS_IS},
    {0},
};

static int read_granitemoe(struct assay_config *config, const json_t *json, struct assay_error *err)
{
    config->shape.experts = assay_config_count(json, "num_local_experts", 8);
    config->shape.experts_used = assay_config_count(json, "num_experts_per_tok", 2);
    config->shape.scales = (struct assay_scales){
        .embedding = assay_config_real(json, "embedding_multiplier", 1),
        .residual = assay_config_real(json, "residual_multiplier", 1),
        .attention = assay_config_real(json, "attention_multiplier", 1),
        .logit_divisor = assay_config_real(json, "logits_scaling", 1),
    };
    return read_llama(config, json, err);
}

static const struct assay_dialect dialects[] = {
    {"gpt2", "GPT2LMHeadModel", &assay_gpt2, "transformer.", "h.", {gpt2_names}, read_gpt2},
    {"llama",
     "LlamaForCausalLM",
     &assay_llama,
     "model.",
     "layers.",
     {llama_names, common_names},
     read_llama},
    {"mistral",
     "MistralForCausalLM",
     &assay_llama,
     "model.",
     "layers.",
     {llama_names, common_names},
     read_mistral},
    {"qwen2", "Qwen2ForCausalLM", &assay_qwen2, "model.", "layers.", {common_names}, read_llama},
    {"qwen3", "Qwen3ForCausalLM", &assay_qwen3, "model.", "layers.", {common_names}, read_llama},
    {"granitemoe",
     "GraniteMoeForCausalLM",
     &assay_granitemoe,
     "model.",
     "layers.",
     {granitemoe_names, llama_names, common_names},
     read_granitemoe},
};

const struct assay_dialect *assay_dialect_of(const json_t *json, struct assay_error *err)
{
    const char *type = assay_json_text(json, "model_type", NULL);
    const char *class_name =
        json_string_value(json_array_get(json_object_get(json, "architectures"), 0));
    struct assay_buffer known = {0};
    const struct assay_dialect *found = NULL;
    for (const struct assay_dialect *d = dialects; d < dialects + ASSAY_COUNT(dialects); d++) {
        /* Another language model's class may compute otherwise under the same model_type. */
        bool causal = class_name && (assay_ends_with(class_name, "CausalLM") ||
                                     assay_ends_with(class_name, "LMHeadModel"));
        bool by_class = class_name && strcasecmp(class_name, d->class_name) == 0;
        bool by_type = type && strcmp(type, d->model_type) == 0;
        if (by_class ? by_type || !type : by_type && !causal)
            found = d;
        assay_buffer_printf(&known, "%s%s", known.size ? ", " : "", d->model_type);
    }
    if (!found)
        assay_fail(err, "the family '%s' (%s) is not supported; these are: %s",
                   type ? type : "unnamed", class_name ? class_name : "no class given",
                   known.data ? known.data : "");
    assay_buffer_free(&known);
    return found;
}
