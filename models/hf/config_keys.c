#include "models/hf/config_keys.h"

#include "models/hf/settings.h"

/* clang-format off */
const struct assay_config_key assay_common_config_keys[] = {
    {"num_hidden_layers", ASSAY_WHOLE, .member = ASSAY_HPARAM(n_layers)},
    {"hidden_size", ASSAY_WHOLE, .member = ASSAY_HPARAM(hidden_dim)},
    {"intermediate_size", ASSAY_WHOLE, .member = ASSAY_HPARAM(ffn_dim)},
    {"num_attention_heads", ASSAY_WHOLE, .member = ASSAY_HPARAM(n_heads)},
    {"vocab_size", ASSAY_WHOLE, .member = ASSAY_HPARAM(vocab_size)},
    {"max_position_embeddings", ASSAY_WHOLE, ASSAY_HPARAM(n_ctx_train), .otherwise = 2048},
    {"rms_norm_eps", ASSAY_REAL, ASSAY_HPARAM(epsilon), .otherwise = 1e-6},

    {"embedding_multiplier", ASSAY_REAL, ASSAY_HPARAM(scales.embedding), 1, ASSAY_MULTIPLIERS},
    {"residual_multiplier", ASSAY_REAL, ASSAY_HPARAM(scales.residual), 1, ASSAY_MULTIPLIERS},
    {"attention_multiplier", ASSAY_REAL, ASSAY_HPARAM(scales.attention), 1, ASSAY_MULTIPLIERS},
    {"logits_scaling", ASSAY_REAL, ASSAY_HPARAM(scales.logit_divisor), 1, ASSAY_MULTIPLIERS},
    {"sliding_window", ASSAY_WHOLE, ASSAY_HPARAM(swa.window), 0, ASSAY_WINDOW},
    {"final_logit_softcapping", ASSAY_REAL, ASSAY_HPARAM(logit_cap), 0, ASSAY_SOFT_CAPPED},
    {"attn_logit_softcapping", ASSAY_REAL, ASSAY_HPARAM(score_cap), 0, ASSAY_CAPPED_SCORES},
    {"output_multiplier", ASSAY_REAL, ASSAY_HPARAM(logit_multiplier), 0, ASSAY_LOGIT_MULTIPLIER},
    {"layernorm_num_groups", ASSAY_WHOLE, ASSAY_HPARAM(norm_groups), 1, ASSAY_GROUP_NORM},
    {"mova_num_experts", ASSAY_WHOLE, ASSAY_HPARAM(n_value_experts), 0, ASSAY_VALUE_EXPERTS},
    {"mova_num_experts_per_tok", ASSAY_WHOLE, ASSAY_HPARAM(n_value_experts_used), 0,
     ASSAY_VALUE_EXPERTS},
    {"num_kv_shared_layers", ASSAY_WHOLE, ASSAY_HPARAM(n_kv_shared_layers), 0, ASSAY_UNEVEN_LAYERS},
    {"hidden_size_per_layer_input", ASSAY_WHOLE, ASSAY_HPARAM(layer_input_dim), 0,
     ASSAY_LAYER_INPUTS},
    {"shared_expert_intermediate_size", ASSAY_WHOLE, ASSAY_HPARAM(moe.shared_dim), 0,
     ASSAY_OWN_SHARED_DIM},
    {"first_k_dense_replace", ASSAY_WHOLE, ASSAY_HPARAM(moe.dense_layers), 0, ASSAY_STATED_GATING},
    {"routed_scaling_factor", ASSAY_REAL, ASSAY_HPARAM(moe.scale), 1, ASSAY_STATED_GATING},
    {0},
};
/* clang-format on */

void assay_read_config_keys(struct assay_config *config, const json_t *json,
                            const struct assay_config_key *table)
{
    for (const struct assay_config_key *key = table; key->name; key++) {
        void *member = (char *)&config->hparams + key->member;
        if (key->trait && !assay_has_trait(&config->hparams, key->trait))
            continue;
        if (key->form == ASSAY_REAL)
            *(double *)member = assay_config_real(config, json, key->name, key->otherwise);
        else
            *(size_t *)member = assay_config_count(config, json, key->name, (size_t)key->otherwise);
    }
}
