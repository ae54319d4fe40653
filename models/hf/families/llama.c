/* Llama, and the families that differ from it only in small ways. */
#include "models/hf/mappings.h"

const struct assay_name_rule assay_common_names[] = {
    {"embed_tokens", ASSAY_TOKEN_EMBD, NULL},
    {"input_layernorm", ASSAY_ATTN_NORM, NULL},
    {"self_attn.q_proj", ASSAY_ATTN_Q, NULL},
    {"self_attn.k_proj", ASSAY_ATTN_K, NULL},
    {"self_attn.v_proj", ASSAY_ATTN_V, NULL},
    {"self_attn.q_norm", ASSAY_ATTN_Q_NORM, NULL},
    {"self_attn.k_norm", ASSAY_ATTN_K_NORM, NULL},
    {"self_attn.o_proj", ASSAY_ATTN_OUTPUT, NULL},
    {"post_attention_layernorm", ASSAY_FFN_NORM, NULL},
    {"mlp.gate_proj", ASSAY_FFN_GATE, NULL},
    {"mlp.up_proj", ASSAY_FFN_UP, NULL},
    {"mlp.down_proj", ASSAY_FFN_DOWN, NULL},
    {"norm", ASSAY_OUTPUT_NORM, NULL},
    {"lm_head", ASSAY_OUTPUT, NULL},
    {0},
};

/* In a fused stack, each expert has the rows of its gate and then those of its up. */
static size_t gate_row(const struct assay_hparams *hparams, size_t row)
{
    return row + row / hparams->moe.width * hparams->moe.width;
}

static size_t up_row(const struct assay_hparams *hparams, size_t row)
{
    return gate_row(hparams, row) + hparams->moe.width;
}

static const struct assay_transform gates = {.row = gate_row, .halved = true},
                                    ups = {.row = up_row, .halved = true};

const struct assay_name_rule assay_expert_names[] = {
    {"mlp.gate", ASSAY_FFN_ROUTER, NULL},
    {"mlp.experts.gate_up_proj", ASSAY_FFN_GATE_EXPERTS, &gates},
    {"mlp.experts.gate_up_proj", ASSAY_FFN_UP_EXPERTS, &ups},
    {"mlp.experts.down_proj", ASSAY_FFN_DOWN_EXPERTS, NULL},
    {"mlp.experts.#.gate_proj", ASSAY_FFN_GATE_EXPERTS, NULL},
    {"mlp.experts.#.up_proj", ASSAY_FFN_UP_EXPERTS, NULL},
    {"mlp.experts.#.down_proj", ASSAY_FFN_DOWN_EXPERTS, NULL},
    {0},
};

/* Mixtral's and Granite's: as published, as Transformers 5 holds them, and one to an expert. */
static const struct assay_name_rule sparse_names[] = {
    {"block_sparse_moe.gate", ASSAY_FFN_ROUTER, NULL},
    {"block_sparse_moe.router", ASSAY_FFN_ROUTER, NULL},
    {"block_sparse_moe.router.layer", ASSAY_FFN_ROUTER, NULL},
    {"block_sparse_moe.input_linear", ASSAY_FFN_GATE_EXPERTS, &gates},
    {"block_sparse_moe.input_linear", ASSAY_FFN_UP_EXPERTS, &ups},
    {"block_sparse_moe.output_linear", ASSAY_FFN_DOWN_EXPERTS, NULL},
    {"block_sparse_moe.experts.gate_up_proj", ASSAY_FFN_GATE_EXPERTS, &gates},
    {"block_sparse_moe.experts.gate_up_proj", ASSAY_FFN_UP_EXPERTS, &ups},
    {"block_sparse_moe.experts.down_proj", ASSAY_FFN_DOWN_EXPERTS, NULL},
    {"block_sparse_moe.experts.#.gate_proj", ASSAY_FFN_GATE_EXPERTS, NULL},
    {"block_sparse_moe.experts.#.up_proj", ASSAY_FFN_UP_EXPERTS, NULL},
    {"block_sparse_moe.experts.#.down_proj", ASSAY_FFN_DOWN_EXPERTS, NULL},
    {"block_sparse_moe.experts.#.w1", ASSAY_FFN_GATE_EXPERTS, NULL},
    {"block_sparse_moe.experts.#.w3", ASSAY_FFN_UP_EXPERTS, NULL},
    {"block_sparse_moe.experts.#.w2", ASSAY_FFN_DOWN_EXPERTS, NULL},
    {0},
};

/* Transformers pairs the halves of a head for RoPE; GGUF's llama pairs neighbours. */
static size_t paired_row(const struct assay_hparams *hparams, size_t row)
{
    const size_t size = hparams->head_dim;
    return row / size * size + row % size / 2 + row % 2 * (size / 2);
}

static const struct assay_transform interleaved = {.row = paired_row};

static const struct assay_name_rule llama_names[] = {
    {"self_attn.q_proj", ASSAY_ATTN_Q, &interleaved},
    {"self_attn.k_proj", ASSAY_ATTN_K, &interleaved},
    {0},
};

/* Their number has two names. The HF mappings give their defaults under the second. */
static void read_experts(struct assay_config *config, const json_t *json)
{
    struct assay_hparams *hparams = &config->hparams;
    hparams->n_experts = assay_config_count(config, json, "num_local_experts",
                                            assay_config_count(config, json, "num_experts", 0));
    hparams->n_experts_used = assay_config_count(config, json, "num_experts_per_tok", 0);
    hparams->moe.width =
        assay_config_count(config, json, "moe_intermediate_size", hparams->ffn_dim);
}

int assay_read_llama(struct assay_config *config, json_t *json, struct assay_error *err)
{
    struct assay_hparams *hparams = &config->hparams;
    hparams->n_layers = assay_config_count(config, json, "num_hidden_layers", 0);
    hparams->hidden_dim = assay_config_count(config, json, "hidden_size", 0);
    hparams->ffn_dim = assay_config_count(config, json, "intermediate_size", 0);
    hparams->n_heads = assay_config_count(config, json, "num_attention_heads", 0);
    hparams->n_kv_heads = assay_config_count(config, json, "num_key_value_heads", hparams->n_heads);
    hparams->head_dim = assay_config_count(config, json, "head_dim",
                                           hparams->hidden_dim / assay_max(hparams->n_heads, 1));
    hparams->vocab_size = assay_config_count(config, json, "vocab_size", 0);
    hparams->n_ctx_train = assay_config_count(config, json, "max_position_embeddings", 2048);
    hparams->epsilon = assay_config_real(config, json, "rms_norm_eps", 1e-6);
    if (hparams->family->experts == ASSAY_ALWAYS || config->mapping == &assay_mixtral_mapping)
        read_experts(config, json);
    config->tied = assay_config_flag(config, json, "tie_word_embeddings", false);
    if (assay_config_activation(config, json, err) != 0 ||
        assay_config_expect(json, "clip_qkv", 0, err) != 0)
        return -1;
    return assay_config_rope(config, json, err);
}

static int read_llama_with_biases(struct assay_config *config, json_t *json,
                                  struct assay_error *err)
{
    config->attention_biases = assay_config_flag(config, json, "attention_bias", false);
    config->mlp_biases = assay_config_flag(config, json, "mlp_bias", false);
    return assay_read_llama(config, json, err);
}

/* The window, if it can hide anything in some layer; else 0. Without layer_types, the layers from
 * `first` on have it. */
static size_t window_in_use(struct assay_config *config, const json_t *json, const json_t *kinds,
                            size_t first)
{
    const size_t window = assay_config_count(config, json, "sliding_window", 0);
    bool slides = !kinds && first < config->hparams.n_layers;
    for (size_t layer = 0; layer < json_array_size(kinds); layer++)
        slides |= !assay_is_full_layer(kinds, layer);
    return slides && window < config->hparams.n_ctx_train ? window : 0;
}

/* GGUF's llama has no sliding window, so the model is only the same within one. */
static int read_mistral(struct assay_config *config, json_t *json, struct assay_error *err)
{
    if (assay_read_llama(config, json, err) != 0 ||
        assay_config_layer_kinds(config, json, err) != 0)
        return -1;
    const json_t *kinds = config->hparams.n_experts ? NULL : assay_json_member(json, "layer_types");
    const size_t window = window_in_use(config, json, kinds, 0);
    if (window)
        assay_config_caveat(config,
                            "GGUF has no sliding window for this family, so beyond %zu tokens "
                            "results differ from Transformers'.",
                            window);
    return 0;
}

static int read_qwen(struct assay_config *config, json_t *json, struct assay_error *err)
{
    if (assay_read_llama(config, json, err) != 0 ||
        assay_config_layer_kinds(config, json, err) != 0)
        return -1;
    if (!assay_config_flag(config, json, "use_sliding_window", false))
        return 0;
    const size_t window =
        config->hparams.n_experts
            ? window_in_use(config, json, NULL, 0)
            : window_in_use(config, json, assay_json_member(json, "layer_types"),
                            assay_config_count(config, json, "max_window_layers", 0));
    return window ? assay_config_refuse(json, "use_sliding_window", err) : 0;
}

static int read_granitemoe(struct assay_config *config, json_t *json, struct assay_error *err)
{
    config->hparams.scales = (struct assay_scales){
        .embedding = assay_config_real(config, json, "embedding_multiplier", 1),
        .residual = assay_config_real(config, json, "residual_multiplier", 1),
        .attention = assay_config_real(config, json, "attention_multiplier", 1),
        .logit_divisor = assay_config_real(config, json, "logits_scaling", 1),
    };
    return read_llama_with_biases(config, json, err);
}

/* GGUF's architecture fixes whether the picks' weights are made to add up to 1, and that every
 * layer has experts. */
static int read_mixture(struct assay_config *config, json_t *json, struct assay_error *err)
{
    if (json_array_size(assay_config_list(config, json, "mlp_only_layers")))
        return assay_config_refuse(json, "mlp_only_layers", err);
    if (assay_config_flag(config, json, "norm_topk_prob", false) ==
        config->hparams.moe.gating.unnormalized)
        return assay_config_refuse(json, "norm_topk_prob", err);
    if (assay_config_expect(json, "decoder_sparse_step", 1, err) != 0)
        return -1;
    return read_qwen(config, json, err);
}

const struct assay_hf_mapping assay_llama_mapping = {
    .model_type = "llama",
    .class_name = "LlamaForCausalLM",
    .family = &assay_llama,
    .names = {llama_names, assay_common_names},
    .defaults = "{\"vocab_size\":32000, \"hidden_size\":4096, \"intermediate_size\":11008, "
                "\"num_hidden_layers\":32, \"num_attention_heads\":32, "
                "\"max_position_embeddings\":2048}",
    .read = read_llama_with_biases,
};

const struct assay_hf_mapping assay_mistral_mapping = {
    .model_type = "mistral",
    .class_name = "MistralForCausalLM",
    .family = &assay_llama,
    .names = {llama_names, assay_common_names},
    .defaults = "{\"vocab_size\":32000, \"hidden_size\":4096, \"intermediate_size\":14336, "
                "\"num_hidden_layers\":32, \"num_attention_heads\":32, \"num_key_value_heads\":8, "
                "\"max_position_embeddings\":131072, \"sliding_window\":4096}",
    .read = read_mistral,
};

const struct assay_hf_mapping assay_mixtral_mapping = {
    .model_type = "mixtral",
    .class_name = "MixtralForCausalLM",
    .family = &assay_llama,
    .names = {sparse_names, assay_expert_names, llama_names, assay_common_names},
    .defaults = "{\"vocab_size\":32000, \"hidden_size\":4096, \"intermediate_size\":14336, "
                "\"num_hidden_layers\":32, \"num_attention_heads\":32, \"num_key_value_heads\":8, "
                "\"max_position_embeddings\":131072, \"num_experts\":8, "
                "\"num_experts_per_tok\":2, \"rope_theta\":1000000, \"rms_norm_eps\":1e-05}",
    .read = read_mistral,
};

const struct assay_hf_mapping assay_granitemoe_mapping = {
    .model_type = "granitemoe",
    .class_name = "GraniteMoeForCausalLM",
    .family = &assay_granitemoe,
    .names = {sparse_names, llama_names, assay_common_names},
    .defaults = "{\"vocab_size\":32000, \"hidden_size\":4096, \"intermediate_size\":11008, "
                "\"num_hidden_layers\":32, \"num_attention_heads\":32, "
                "\"max_position_embeddings\":2048, \"num_experts\":8, "
                "\"num_experts_per_tok\":2}",
    .read = read_granitemoe,
};

const struct assay_hf_mapping assay_qwen2_mapping = {
    .model_type = "qwen2",
    .class_name = "Qwen2ForCausalLM",
    .family = &assay_qwen2,
    .names = {assay_common_names},
    .defaults = "{\"vocab_size\":151936, \"hidden_size\":4096, \"intermediate_size\":22016, "
                "\"num_hidden_layers\":32, \"num_attention_heads\":32, "
                "\"num_key_value_heads\":32, \"max_position_embeddings\":32768, "
                "\"sliding_window\":4096, \"max_window_layers\":28}",
    .read = read_qwen,
};

const struct assay_hf_mapping assay_qwen3_mapping = {
    .model_type = "qwen3",
    .class_name = "Qwen3ForCausalLM",
    .family = &assay_qwen3,
    .names = {assay_common_names},
    .defaults = "{\"vocab_size\":151936, \"hidden_size\":4096, \"intermediate_size\":22016, "
                "\"num_hidden_layers\":32, \"num_attention_heads\":32, "
                "\"num_key_value_heads\":32, \"max_position_embeddings\":32768, \"head_dim\":128, "
                "\"sliding_window\":4096, \"max_window_layers\":28}",
    .read = read_qwen,
};

const struct assay_hf_mapping assay_qwen3moe_mapping = {
    .model_type = "qwen3_moe",
    .class_name = "Qwen3MoeForCausalLM",
    .family = &assay_qwen3moe,
    .names = {assay_expert_names, assay_common_names},
    .defaults = "{\"vocab_size\":151936, \"hidden_size\":2048, \"intermediate_size\":6144, "
                "\"num_hidden_layers\":24, \"num_attention_heads\":32, \"num_key_value_heads\":4, "
                "\"max_position_embeddings\":32768, \"sliding_window\":4096, "
                "\"moe_intermediate_size\":768, \"num_experts\":128, \"num_experts_per_tok\":8, "
                "\"norm_topk_prob\":false}",
    .read = read_mixture,
};

const struct assay_hf_mapping assay_olmoe_mapping = {
    .model_type = "olmoe",
    .class_name = "OlmoeForCausalLM",
    .family = &assay_olmoe,
    .names = {assay_expert_names, assay_common_names},
    .defaults = "{\"vocab_size\":50304, \"hidden_size\":2048, \"intermediate_size\":2048, "
                "\"num_hidden_layers\":16, \"num_attention_heads\":16, "
                "\"max_position_embeddings\":4096, \"num_experts\":64, \"num_experts_per_tok\":8, "
                "\"rms_norm_eps\":1e-05}",
    .read = read_mixture,
};
