/* Muse Glimmer. */
#include <math.h>

#include "models/hf/families/layers.h"
#include "models/hf/families/llama.h"

static float plus_one(float stored)
{
    return stored + 1;
}

/* The last norm's gains are stored as they are. */
static const struct assay_transform less_one = {.value = plus_one};

static const struct assay_name_rule muse_names[] = {
    {"input_layernorm", ASSAY_ATTN_NORM, &less_one},
    {"post_attention_layernorm", ASSAY_POST_ATTN_NORM, &less_one},
    {"pre_feedforward_layernorm", ASSAY_FFN_NORM, &less_one},
    {"post_feedforward_layernorm", ASSAY_POST_FFN_NORM, &less_one},
    {"self_attn.gate_proj", ASSAY_ATTN_GATE, NULL},
    {0},
};

/* Transformers counts the period from the last layer. */
static bool is_full_by_default(const struct assay_hparams *hparams, size_t layer)
{
    return (hparams->n_layers - 1 - layer) % 4 == 0;
}

/* In GGUF just the sliding layers have RoPE, all with one base. */
static int check_rope(struct assay_config *config, const json_t *json, struct assay_error *err)
{
    const struct assay_hparams *hparams = &config->hparams;
    const json_t *bases;
    if (hparams->rope.scaling != ASSAY_UNSCALED)
        return assay_fail(err, "RoPE scaling is not supported in this family");
    if (assay_config_layer_list(&bases, config, json, "layer_rope_theta", err) != 0)
        return -1;
    for (size_t i = 0; i < assay_layers_held(hparams); i++) {
        const double usual = is_full_by_default(hparams, i) ? 0 : hparams->rope.base,
                     base = bases ? json_number_value(json_array_get(bases, i)) : usual;
        if (base != (hparams->layers[i].type == ASSAY_FULL_ATTENTION ? 0 : hparams->rope.base))
            return assay_fail(err,
                              "layer_rope_theta must be rope_theta in the sliding layers and "
                              "0 in the others, but is %g in layer %zu",
                              base, i);
    }
    return 0;
}

static int read_muse_glimmer(struct assay_config *config, json_t *json, struct assay_error *err)
{
    struct assay_hparams *hparams = &config->hparams;
    const double epsilon = hparams->family->post_norm_epsilon;
    if (assay_read_llama(config, json, err) != 0 ||
        assay_config_activation(config, json, "hidden_activation", err) != 0)
        return -1;
    if (fabs(assay_config_real(config, json, "post_norm_eps", epsilon) / epsilon - 1) > 1e-6)
        return assay_config_refuse(json, "post_norm_eps", err);
    config->gainless_qk_norms = true;
    config->query_gain = assay_config_real(config, json, "qk_scale_factor", 1);
    for (size_t i = 0; i < assay_layers_held(hparams); i++)
        if (!is_full_by_default(hparams, i))
            hparams->layers[i].type = ASSAY_SLIDING_ATTENTION;
    if (assay_list_layer_types(config, json, err) != 0 ||
        assay_require_window(config, json, err) != 0)
        return -1;
    return check_rope(config, json, err);
}

const struct assay_hf_mapping assay_muse_glimmer_mappings[] = {
    {"muse_glimmer_text",
     {muse_names, assay_llama_names, assay_common_names},
     .read = read_muse_glimmer},
    {0},
};
