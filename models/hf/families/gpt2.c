/* GPT-2, whose layers' matrices are stored transposed. */
#include "models/hf/mapping.h"
#include "models/hf/settings.h"

static const struct assay_transform transposed = {.transposed = true};

static const struct assay_name_rule gpt2_names[] = {
    {"wte", ASSAY_TOKEN_EMBD, NULL},
    {"wpe", ASSAY_POSITION_EMBD, NULL},
    {"ln_1", ASSAY_ATTN_NORM, NULL},
    {"attn.c_attn", ASSAY_ATTN_QKV, &transposed},
    {"attn.c_proj", ASSAY_ATTN_OUTPUT, &transposed},
    {"ln_2", ASSAY_FFN_NORM, NULL},
    {"mlp.c_fc", ASSAY_FFN_UP, &transposed},
    {"mlp.c_proj", ASSAY_FFN_DOWN, &transposed},
    {"ln_f", ASSAY_OUTPUT_NORM, NULL},
    {"lm_head", ASSAY_OUTPUT, NULL},
    {0},
};

/* Transformers also takes Llama's name for a size, and prefers it. */
static size_t size_of(struct assay_config *config, const json_t *json, const char *name,
                      const char *alias)
{
    return assay_config_count(config, json, alias, assay_config_count(config, json, name, 0));
}

static int read_gpt2(struct assay_config *config, json_t *json, struct assay_error *err)
{
    struct assay_hparams *hparams = &config->hparams;
    hparams->n_layers = size_of(config, json, "n_layer", "num_hidden_layers");
    hparams->hidden_dim = size_of(config, json, "n_embd", "hidden_size");
    hparams->ffn_dim = assay_config_count(config, json, "n_inner", 4 * hparams->hidden_dim);
    hparams->n_heads = hparams->n_kv_heads = size_of(config, json, "n_head", "num_attention_heads");
    hparams->head_dim = hparams->hidden_dim / assay_max(hparams->n_heads, 1);
    hparams->vocab_size = assay_config_count(config, json, "vocab_size", 0);
    hparams->n_ctx_train = size_of(config, json, "n_positions", "max_position_embeddings");
    hparams->epsilon = assay_config_real(config, json, "layer_norm_epsilon", 1e-5);
    config->tied = assay_config_flag(config, json, "tie_word_embeddings", true);
    if (assay_config_activation(config, json, "activation_function", err) != 0)
        return -1;
    return assay_config_expect_on(json, "scale_attn_weights", err);
}

const struct assay_hf_mapping assay_gpt2_mappings[] = {
    {"gpt2", {gpt2_names}, read_gpt2, .layers = "h."},
    {0},
};
