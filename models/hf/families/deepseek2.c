/* DeepSeek V2 and V3. */
#include <string.h>

#include "models/hf/mappings.h"

/* Each head of kv_b_proj has the rows that make its keys, and then those for its values. */
static size_t all_of_kv_up(const struct assay_hparams *hparams)
{
    return assay_hparams_dim(hparams, ASSAY_EXPANDED_WIDTH, 0) * hparams->mla.rank;
}

static size_t value_row(const struct assay_hparams *hparams, size_t row)
{
    return row +
           (row / hparams->mla.value_size + 1) * assay_hparams_dim(hparams, ASSAY_NOPE_DIMS, 0);
}

static const struct assay_transform keys = {.transposed = true, .stored_values = all_of_kv_up},
                                    values = {.row = value_row, .stored_values = all_of_kv_up};

static const struct assay_name_rule deepseek_names[] = {
    {"self_attn.q_a_proj", ASSAY_LATENT_Q, NULL},
    {"self_attn.q_a_layernorm", ASSAY_LATENT_Q_NORM, NULL},
    {"self_attn.q_b_proj", ASSAY_LATENT_Q_UP, NULL},
    {"self_attn.kv_a_proj_with_mqa", ASSAY_LATENT_KV, NULL},
    {"self_attn.kv_a_layernorm", ASSAY_LATENT_KV_NORM, NULL},
    {"self_attn.kv_b_proj", ASSAY_LATENT_K_UP, &keys},
    {"self_attn.kv_b_proj", ASSAY_LATENT_V_UP, &values},
    {"mlp.shared_experts.gate_proj", ASSAY_SHARED_GATE, NULL},
    {"mlp.shared_experts.up_proj", ASSAY_SHARED_UP, NULL},
    {"mlp.shared_experts.down_proj", ASSAY_SHARED_DOWN, NULL},
    {0},
};

static const struct assay_name_rule v3_names[] = {
    {"mlp.gate.e_score_correction_bias", ASSAY_ROUTER_BIAS, NULL},
    {0},
};

static int read_attention(struct assay_config *config, json_t *json, struct assay_error *err)
{
    struct assay_hparams *hparams = &config->hparams;
    json_t *rope = assay_config_rope_settings(config, json);
    const double strength = assay_config_real(config, rope, "mscale_all_dim", 0);
    json_object_del(rope, "mscale_all_dim");
    if (assay_config_expect(rope, "attention_factor", 1, err) != 0)
        return -1;
    json_object_del(rope, "attention_factor");
    if (assay_read_llama(config, json, err) != 0 ||
        assay_config_expect_on(json, "rope_interleave", err) != 0)
        return -1;
    if (strength != 0 && hparams->rope.scaling != ASSAY_YARN &&
        strcasecmp(assay_config_rope_kind(config, rope), "default") != 0)
        return assay_fail(err, "mscale_all_dim is not supported without YaRN");
    if (hparams->epsilon != 1e-6)
        assay_config_caveat(config,
                            "GGUF gives the norms of the latent attention rms_norm_eps, and not "
                            "1e-6, so results differ a little from Transformers'.");
    if (hparams->rope.scaling == ASSAY_YARN &&
        (strength == 0 || assay_config_real(config, rope, "mscale", 0) != strength))
        return assay_fail(err, "YaRN is not supported in this family unless mscale and "
                               "mscale_all_dim are set, and equal");
    hparams->rope.log_multiplier = hparams->rope.scaling == ASSAY_YARN ? 0.1 * strength : 0;
    hparams->rope.dims = assay_config_count(config, json, "qk_rope_head_dim", 64);
    hparams->head_dim =
        assay_config_count(config, json, "qk_nope_head_dim", 128) + hparams->rope.dims;
    hparams->n_kv_heads = hparams->n_heads;
    hparams->mla = (struct assay_mla_hparams){
        .query_rank = assay_config_count(config, json, "q_lora_rank", 0),
        .rank = assay_config_count(config, json, "kv_lora_rank", 512),
        .value_size = assay_config_count(config, json, "v_head_dim", 128)};
    /* llama.cpp knows the Lite models by their depth, and gives them no such rank. */
    return hparams->mla.query_rank && (hparams->n_layers == 26 || hparams->n_layers == 27)
               ? assay_config_refuse(json, "q_lora_rank", err)
               : 0;
}

static int read_deepseek(struct assay_config *config, json_t *json, struct assay_error *err)
{
    struct assay_hparams *hparams = &config->hparams;
    struct assay_moe *mixture = &hparams->moe;
    const bool v3 = config->mapping == &assay_deepseek_v3_mapping;
    const char *method = assay_config_text(config, json, "topk_method", "greedy"),
               *scoring = v3 ? "sigmoid" : "softmax";
    const bool grouped = v3 || strcasecmp(method, "group_limited_greedy") == 0;
    if (!grouped && strcasecmp(method, "greedy") != 0)
        return assay_config_refuse(json, "topk_method", err);
    if (read_attention(config, json, err) != 0 ||
        assay_config_expect(json, "moe_layer_freq", 1, err) != 0)
        return -1;
    if (strcasecmp(assay_config_text(config, json, "scoring_func", scoring), scoring) != 0)
        return assay_config_refuse(json, "scoring_func", err);
    if (!hparams->n_experts)
        hparams->n_experts = assay_config_count(config, json, "n_routed_experts", 0);
    config->n_nextn_layers =
        assay_config_count(config, json, "num_nextn_predict_layers",
                           assay_config_count(config, json, "num_mtp_layers", 0));
    mixture->shared_width =
        mixture->width * assay_config_count(config, json, "n_shared_experts", 0);
    mixture->dense_layers = assay_config_count(config, json, "first_k_dense_replace", 0);
    mixture->scale = assay_config_real(config, json, "routed_scaling_factor", 1);
    mixture->gating = (struct assay_gating){
        .share = v3 ? ASSAY_BY_SIGMOID : ASSAY_BY_SOFTMAX,
        .unnormalized = !assay_config_flag(config, json, "norm_topk_prob", false),
        .groups = grouped ? assay_config_count(config, json, "n_group", 0) : 0,
        .groups_used = assay_config_count(config, json, "topk_group", 0)};
    if (!v3 && mixture->gating.groups > 1)
        assay_config_caveat(config,
                            "GGUF ranks a group of experts by its two best, not its best alone, "
                            "so results differ from Transformers'.");
    return v3 ? 0 : assay_config_expect(json, "norm_topk_prob", false, err);
}

const struct assay_hf_mapping assay_deepseek_v2_mapping = {
    .model_type = "deepseek_v2",
    .class_name = "DeepseekV2ForCausalLM",
    .family = &assay_deepseek2,
    .names = {deepseek_names, assay_expert_names, assay_common_names},
    .defaults = "{\"vocab_size\":102400, \"hidden_size\":4096, \"intermediate_size\":11008, "
                "\"num_hidden_layers\":32, \"num_attention_heads\":32, "
                "\"max_position_embeddings\":2048, \"q_lora_rank\":1536, "
                "\"moe_intermediate_size\":1407, \"n_routed_experts\":64, \"n_shared_experts\":2}",
    .read = read_deepseek,
};

const struct assay_hf_mapping assay_deepseek_v3_mapping = {
    .model_type = "deepseek_v3",
    .class_name = "DeepseekV3ForCausalLM",
    .family = &assay_deepseek2,
    .names = {v3_names, deepseek_names, assay_expert_names, assay_common_names},
    .defaults = "{\"vocab_size\":129280, \"hidden_size\":7168, \"intermediate_size\":18432, "
                "\"num_hidden_layers\":61, \"num_attention_heads\":128, "
                "\"max_position_embeddings\":4096, \"q_lora_rank\":1536, "
                "\"moe_intermediate_size\":2048, \"n_routed_experts\":256, "
                "\"n_shared_experts\":1, \"num_experts_per_tok\":8, \"n_group\":8, "
                "\"topk_group\":4, \"first_k_dense_replace\":3, \"routed_scaling_factor\":2.5, "
                "\"norm_topk_prob\":true, \"num_mtp_layers\":1}",
    .read = read_deepseek,
};
