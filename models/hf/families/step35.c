/* Step 3.5 and 3.7. The published configs have names of their own for most settings, and
 * Transformers saves its usual ones. Both are read. */
#include <math.h>
#include <string.h>

#include "models/hf/families/layers.h"
#include "models/hf/families/llama.h"
#include "models/hf/mtp.h"

static const struct assay_name_rule step_names[] = {
    {"self_attn.g_proj", ASSAY_ATTN_GATE, NULL},
    {"moe.gate", ASSAY_FFN_ROUTER, NULL},
    {"moe.router_bias", ASSAY_ROUTER_BIAS, NULL},
    {"mlp.gate.e_score_correction_bias", ASSAY_ROUTER_BIAS, NULL},
    {"moe.gate_proj", ASSAY_FFN_GATE_EXPERTS, NULL},
    {"moe.up_proj", ASSAY_FFN_UP_EXPERTS, NULL},
    {"moe.down_proj", ASSAY_FFN_DOWN_EXPERTS, NULL},
    {"share_expert.gate_proj", ASSAY_SHARED_GATE, NULL},
    {"share_expert.up_proj", ASSAY_SHARED_UP, NULL},
    {"share_expert.down_proj", ASSAY_SHARED_DOWN, NULL},
    {"transformer.shared_head.norm", ASSAY_MTP_OUTPUT_NORM, NULL},
    {"transformer.shared_head.output", ASSAY_MTP_OUTPUT, NULL},
    {0},
};

/* Gives settings the names that Llama's reader knows. A later row wins over an earlier one. */
static int rename_settings(json_t *json, struct assay_error *err)
{
    static const char *const names[][2] = {
        {"num_attention_groups", "num_key_value_heads"},
        {"n_routed_experts", "num_local_experts"},
        {"moe_num_experts", "num_local_experts"},
        {"moe_top_k", "num_experts_per_tok"},
        {"share_expert_dim", "shared_expert_intermediate_size"},
        {"share_expert_dims", "shared_expert_intermediate_size"},
    };
    for (size_t i = 0; i < ASSAY_COUNT(names); i++) {
        json_t *value = assay_json_member(json, names[i][0]);
        if (value && json_object_set(json, names[i][1], value) != 0)
            return assay_fail_machine(err, "out of memory");
    }
    return 0;
}

/* The number that the setting `name` gives all the layers of a type. It may be one for all. */
static int number_for(double *out, struct assay_config *config, const json_t *json,
                      const char *name, enum assay_layer_type type, struct assay_error *err)
{
    const struct assay_hparams *hparams = &config->hparams;
    const json_t *list = assay_json_member(json, name);
    if (!json_is_array(list)) {
        *out = assay_config_real(config, json, name, *out);
        return 0;
    }
    bool found = false;
    for (size_t i = 0; i < assay_layers_held(hparams); i++) {
        const json_t *entry = json_array_get(list, i);
        if (hparams->layers[i].type != type || (!entry && i >= hparams->n_layers))
            continue;
        if (!json_is_number(entry) || (found && json_number_value(entry) != *out))
            return assay_config_refuse(json, name, err);
        *out = json_number_value(entry);
        found = true;
    }
    return 0;
}

/* Makes rope_parameters by kind of layer from the published lists, as Transformers does. */
static int gather_rope(struct assay_config *config, json_t *json, struct assay_error *err)
{
    static const char *const kinds[] = {
        [ASSAY_FULL_ATTENTION] = "full_attention", [ASSAY_SLIDING_ATTENTION] = "sliding_attention"};
    const json_t *scaled = assay_config_list(config, json, "yarn_only_types");
    if (scaled && json_object_size(assay_config_object(config, json, "rope_scaling")) &&
        (json_array_size(scaled) != 1 || !assay_is_full_layer(scaled, 0)))
        return assay_config_refuse(json, "yarn_only_types", err);
    json_t *by_type = json_object();
    if (json_object_set_new(json, "rope_parameters", by_type) != 0)
        return assay_fail_machine(err, "out of memory");
    for (enum assay_layer_type type = 0; type < ASSAY_COUNT(kinds); type++) {
        double base = 10000, share = 1;
        if (number_for(&base, config, json, "rope_theta", type, err) != 0 ||
            number_for(&share, config, json, "partial_rotary_factors", type, err) != 0)
            return -1;
        json_t *own = json_pack("{sfsf}", "rope_theta", base, "partial_rotary_factor", share);
        if (json_object_set_new(by_type, kinds[type], own) != 0)
            return assay_fail_machine(err, "out of memory");
    }
    return 0;
}

static int split_rope(struct assay_config *config, json_t *json, struct assay_error *err)
{
    double *sliding_base = &config->hparams.swa.rope.base;
    if (json_array_size(assay_config_list(config, json, "use_rope_layers")))
        return assay_config_refuse(json, "use_rope_layers", err);
    if (json_object_get(json_object_get(json, "rope_parameters"), "sliding_attention"))
        json_object_del(json, "rope_scaling"); /* which Transformers then ignores */
    else if (gather_rope(config, json, err) != 0)
        return -1;
    json_object_del(json, "rope_theta");
    *sliding_base = 10000;
    const json_t *by_type = json_object_get(json, "rope_parameters");
    if (assay_config_expect(json_object_get(by_type, "sliding_attention"), "partial_rotary_factor",
                            1, err) != 0)
        return -1;
    return assay_split_rope_settings(config, json, sliding_base, err);
}

static int read_heads(struct assay_config *config, const json_t *json, struct assay_error *err)
{
    static const char name[] = "num_attention_heads";
    struct assay_hparams *hparams = &config->hparams;
    const json_t *other = assay_config_object(config, json, "attention_other_setting");
    json_t *per_layer = assay_config_object(config, json, "per_layer_config"), *own;
    const size_t heads = assay_config_count(config, json, "num_sliding_attention_heads",
                                            assay_config_count(config, other, name, 0));
    for (size_t i = 0; i < assay_layers_held(hparams); i++)
        if (hparams->layers[i].type == ASSAY_SLIDING_ATTENTION) {
            hparams->layers[i].n_heads = heads;
            hparams->layers[i].n_kv_heads =
                assay_config_count(config, other, "num_attention_groups", 0);
        }
    /* Transformers saves those heads there again. The tensors vouch for their number. */
    const char *layer;
    json_object_foreach (per_layer, layer, own)
        if (json_object_size(own) > (json_object_get(own, name) != NULL))
            return assay_config_refuse(json, "per_layer_config", err);
    return assay_config_expect(other, "head_dim", (double)hparams->head_dim, err);
}

static bool has_experts(const json_t *setting, size_t layer)
{
    if (!json_is_string(setting))
        return assay_lists_layer(setting, layer);
    for (const char *at = json_string_value(setting); at; at = strchr(at, ',')) {
        char *end;
        at += *at == ',';
        if (strtoul(at, &end, 10) == layer && end > at)
            return true;
    }
    return false;
}

static int read_dense_layers(struct assay_config *config, const json_t *json,
                             struct assay_error *err)
{
    struct assay_hparams *hparams = &config->hparams;
    const json_t *sparse = assay_json_member(json, "moe_layers_enum");
    size_t dense = sparse ? 0 : 3;
    for (size_t i = hparams->n_layers; i < assay_layers_held(hparams); i++)
        hparams->layers[i].dense = !has_experts(sparse, i);
    if (assay_json_member(json, "mlp_layer_types"))
        return assay_read_mlp_layer_types(config, json, 0, err);
    if (!sparse && assay_json_member(json, "moe_layer_freq"))
        return assay_config_refuse(json, "moe_layer_freq", err);
    for (size_t i = 0; sparse && i < assay_min(hparams->n_layers, ASSAY_MAX_LAYERS); i++)
        if (!has_experts(sparse, i) && dense++ != i)
            return assay_config_refuse(json, "moe_layers_enum", err);
    hparams->moe.dense_layers = dense;
    return 0;
}

static int read_limits(struct assay_config *config, const json_t *json, bool of_experts,
                       struct assay_error *err)
{
    const char *name = of_experts ? "swiglu_limits" : "swiglu_limits_shared";
    const json_t *list;
    if (assay_config_layer_list(&list, config, json, name, err) != 0)
        return -1;
    for (size_t i = 0; list && i < assay_layers_held(&config->hparams); i++) {
        struct assay_layer *layer = &config->hparams.layers[i];
        const json_t *entry = json_array_get(list, i);
        const double limit = json_number_value(entry);
        if (!(!entry || json_is_null(entry) || json_is_number(entry)) ||
            (limit != 0 && !(limit > 1e-5 && limit < 1e30)))
            return assay_config_refuse(json, name, err);
        if (of_experts)
            layer->expert_limit = limit;
        else
            layer->dense_limit = limit;
    }
    return 0;
}

/* GGUF fixes the scale of the scores, so any other goes into the queries. */
static int read_attention(struct assay_config *config, const json_t *json, struct assay_error *err)
{
    struct assay_hparams *hparams = &config->hparams;
    const double size = (double)hparams->head_dim,
                 scalar = assay_config_real(config, json, "query_pre_attn_scalar", size);
    if (scalar < 1)
        return assay_config_refuse(json, "query_pre_attn_scalar", err);
    config->query_gain = sqrt(size / scalar);
    hparams->swa.rope.dims = hparams->head_dim;
    if (2 * hparams->rope.dims != hparams->head_dim)
        return assay_fail(err, "in this family, the partial_rotary_factor of the layers with full "
                               "attention must be 0.5");
    if (assay_require_window(config, json, err) != 0)
        return -1;
    return read_heads(config, json, err);
}

static int read_step(struct assay_config *config, json_t *json, struct assay_error *err)
{
    config->hparams.n_layers = assay_config_count(config, json, "num_hidden_layers", 0);
    assay_read_mtp_layers(config, json); /* the lists of settings go on through those */
    if (rename_settings(json, err) != 0 || assay_list_layer_types(config, json, err) != 0 ||
        split_rope(config, json, err) != 0 || assay_read_llama(config, json, err) != 0 ||
        read_attention(config, json, err) != 0)
        return -1;
    if (!config->hparams.moe.shared_dim) /* llama.cpp always runs one */
        return assay_config_refuse(json, "share_expert_dim", err);
    if (assay_config_expect_text(config, json, "moe_router_activation", "sigmoid", err) != 0 ||
        assay_read_expert_scale(config, json, "moe_router_scaling_factor", err) != 0 ||
        read_limits(config, json, true, err) != 0 || read_limits(config, json, false, err) != 0)
        return -1;
    return read_dense_layers(config, json, err);
}

const struct assay_hf_mapping assay_step35_mappings[] = {
    {"step3p5",
     {step_names, assay_shared_expert_names, assay_expert_names, assay_common_names},
     read_step,
     .gains_less_one = true,
     .mtp = true},
    {0},
};
