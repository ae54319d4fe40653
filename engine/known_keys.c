/* The names are llama.cpp's, and what is harmless follows from how it runs each family. */
#include "engine/known_keys.h"

#include <math.h>
#include <string.h>

/* Keys outside the architecture's are for people, tools and the tokenizer, but for these. */
static const char *const changing_prefixes[] = {"prism.", "adapter.", "xielu."};

/* Whether it is that number as a float holds it, or a list of nothing else. */
static bool holds(const struct assay_key *key, double value)
{
    if (key->type == ASSAY_VALUE_STRING)
        return false;
    for (size_t i = 0; i < key->count; i++)
        if (!(fabs(assay_key_number(key, i) - value) <= 1e-6 * fabs(value)))
            return false;
    return true;
}

static bool always(const struct assay_key *key, const struct assay_hparams *hparams)
{
    (void)key;
    (void)hparams;
    return true;
}

static bool if_zero(const struct assay_key *key, const struct assay_hparams *hparams)
{
    (void)hparams;
    return holds(key, 0);
}

static bool if_one(const struct assay_key *key, const struct assay_hparams *hparams)
{
    (void)hparams;
    return holds(key, 1);
}

static bool if_zero_or_one(const struct assay_key *key, const struct assay_hparams *hparams)
{
    return if_zero(key, hparams) || if_one(key, hparams);
}

static bool if_width(const struct assay_key *key, const struct assay_hparams *hparams)
{
    return holds(key, 0) || holds(key, (double)hparams->hidden_dim);
}

static bool if_embedding_scale(const struct assay_key *key, const struct assay_hparams *hparams)
{
    return holds(key, 0) || holds(key, hparams->scales.embedding);
}

static bool if_attention_scale(const struct assay_key *key, const struct assay_hparams *hparams)
{
    return holds(key, 0) || holds(key, hparams->scales.attention);
}

static bool if_normalized_so(const struct assay_key *key, const struct assay_hparams *hparams)
{
    return !hparams->n_experts || holds(key, !hparams->moe.gating.unnormalized);
}

static bool if_sliding_head_size(const struct assay_key *key, const struct assay_hparams *hparams)
{
    return !hparams->sliding.window || holds(key, (double)hparams->sliding.head_dim);
}

static bool if_sliding_rope_dims(const struct assay_key *key, const struct assay_hparams *hparams)
{
    return !hparams->sliding.window || holds(key, (double)hparams->sliding.rope.dims);
}

static bool if_sliding_rope_base(const struct assay_key *key, const struct assay_hparams *hparams)
{
    return !hparams->sliding.window || holds(key, hparams->sliding.rope.base);
}

static bool if_delta_width(const struct assay_key *key, const struct assay_hparams *hparams)
{
    return holds(key, (double)assay_hparams_dim(hparams, ASSAY_DELTA_WIDTH, 0));
}

/* Granite takes `false` to switch RoPE off. */
static bool if_rope_stays_on(const struct assay_key *key, const struct assay_hparams *hparams)
{
    return !assay_has_trait(hparams, ASSAY_MULTIPLIERS) || holds(key, 1);
}

/* Qwen3.5's pairs take turns among three positions, which in text are the same, for as long as each
 * section lasts. A pair that is left over gets a fourth position, which is 0. */
static bool if_every_pair_turns(const struct assay_key *key, const struct assay_hparams *hparams)
{
    if (!assay_has_trait(hparams, ASSAY_DELTA_NET))
        return true;
    if (key->type == ASSAY_VALUE_STRING || key->count != 4)
        return false;
    double total = 0;
    for (size_t i = 0; i < key->count; i++)
        total += assay_key_number(key, i);
    for (size_t pair = 0; pair < hparams->rope.dims / 2 && (double)pair < total; pair++)
        if (!((double)pair < 3 * assay_key_number(key, pair % 3)))
            return false;
    return total > 0;
}

#define AT(member) offsetof(struct assay_hparams, member)

/* clang-format off */
const struct assay_known_key assay_known_keys[] = {
    /* Read in every family. */
    {"block_count", ASSAY_EVERY_FAMILY, .form = ASSAY_WHOLE},
    {"nextn_predict_layers", ASSAY_EVERY_FAMILY, .form = ASSAY_WHOLE},
    {"context_length", ASSAY_EVERY_FAMILY, .form = ASSAY_WHOLE},
    {"embedding_length", ASSAY_EVERY_FAMILY, .form = ASSAY_WHOLE},
    {"feed_forward_length", ASSAY_EVERY_FAMILY, .form = ASSAY_WHOLE_BY_LAYER},
    {"vocab_size", ASSAY_EVERY_FAMILY, .form = ASSAY_WHOLE},
    {"expert_count", ASSAY_EVERY_FAMILY, .form = ASSAY_WHOLE},
    {"expert_used_count", ASSAY_EVERY_FAMILY, .form = ASSAY_WHOLE},
    {"attention.head_count", ASSAY_EVERY_FAMILY, .form = ASSAY_WHOLE},
    {"attention.head_count_kv", ASSAY_EVERY_FAMILY, .form = ASSAY_WHOLE_BY_LAYER},
    {"attention.key_length", ASSAY_EVERY_FAMILY, .form = ASSAY_WHOLE},
    {"attention.value_length", ASSAY_EVERY_FAMILY, .form = ASSAY_WHOLE},
    {"attention.layer_norm_epsilon", ASSAY_EVERY_FAMILY, .form = ASSAY_REAL},
    {"attention.layer_norm_rms_epsilon", ASSAY_EVERY_FAMILY, .form = ASSAY_REAL},
    {"rope.dimension_count", ASSAY_EVERY_FAMILY, .form = ASSAY_WHOLE},
    {"rope.freq_base", ASSAY_EVERY_FAMILY, .form = ASSAY_REAL},
    {"rope.scale_linear", ASSAY_EVERY_FAMILY, .form = ASSAY_REAL},
    {"rope.scaling.type", ASSAY_EVERY_FAMILY, .form = ASSAY_TEXT},
    {"rope.scaling.factor", ASSAY_EVERY_FAMILY, .form = ASSAY_REAL},
    {"rope.scaling.original_context_length", ASSAY_EVERY_FAMILY, .form = ASSAY_WHOLE},

    /* Read with a trait, into one member. Where a size is passed over, the tensors vouch for it. */
    {"expert_feed_forward_length", ASSAY_OWN_EXPERT_WIDTH, ASSAY_WHOLE, always,
     .member = AT(moe.width), .optional = true},
    {"expert_shared_feed_forward_length", ASSAY_OWN_SHARED_WIDTH, ASSAY_WHOLE, always,
     .member = AT(moe.shared_width), .optional = true},
    {"leading_dense_block_count", ASSAY_STATED_GATING, ASSAY_WHOLE, if_zero,
     .member = AT(moe.dense_layers)},
    {"expert_group_count", ASSAY_STATED_GATING, ASSAY_WHOLE, if_zero_or_one,
     .member = AT(moe.gating.groups), .optional = true},
    {"expert_group_used_count", ASSAY_STATED_GATING, ASSAY_WHOLE, if_zero_or_one,
     .member = AT(moe.gating.groups_used), .optional = true},
    {"attention.sliding_window", ASSAY_WINDOW, ASSAY_WHOLE, if_zero,
     .member = AT(sliding.window), .optional = true},
    {"rope.freq_base_swa", ASSAY_OWN_SLIDING_ROPE, ASSAY_REAL, if_sliding_rope_base,
     .member = AT(sliding.rope.base)},
    {"attention.key_length_swa", ASSAY_UNEVEN_LAYERS, ASSAY_WHOLE, if_sliding_head_size,
     .member = AT(sliding.head_dim)},
    {"attention.shared_kv_layers", ASSAY_UNEVEN_LAYERS, ASSAY_WHOLE, if_zero,
     .member = AT(n_kv_shared_layers)},
    {"embedding_length_per_layer_input", ASSAY_LAYER_INPUTS, ASSAY_WHOLE, if_zero,
     .member = AT(layer_input_dim)},
    {"final_logit_softcapping", ASSAY_SOFT_CAPPED, ASSAY_REAL, if_zero,
     .member = AT(logit_cap)},
    {"attention.q_lora_rank", ASSAY_MLA, ASSAY_WHOLE, if_zero,
     .member = AT(mla.query_rank)},
    {"attention.kv_lora_rank", ASSAY_MLA, ASSAY_WHOLE, if_zero,
     .member = AT(mla.rank)},
    {"full_attention_interval", ASSAY_DELTA_NET, ASSAY_WHOLE, if_zero_or_one,
     .member = AT(period), .optional = true},
    {"ssm.conv_kernel", ASSAY_DELTA_NET, ASSAY_WHOLE, if_zero,
     .member = AT(delta.taps)},
    {"ssm.state_size", ASSAY_DELTA_NET, ASSAY_WHOLE, if_zero,
     .member = AT(delta.size)},
    {"ssm.group_count", ASSAY_DELTA_NET, ASSAY_WHOLE, if_zero,
     .member = AT(delta.key_heads)},
    {"ssm.time_step_rank", ASSAY_DELTA_NET, ASSAY_WHOLE, if_zero,
     .member = AT(delta.value_heads)},

    /* Read with a trait, by code of their own. */
    {"embedding_scale", ASSAY_MULTIPLIERS, ASSAY_REAL, .is_harmless = if_embedding_scale},
    {"residual_scale", ASSAY_MULTIPLIERS, ASSAY_REAL, .is_harmless = if_zero_or_one},
    {"logit_scale", ASSAY_MULTIPLIERS, ASSAY_REAL, .is_harmless = if_zero_or_one},
    {"attention.scale", ASSAY_MULTIPLIERS, ASSAY_REAL, .is_harmless = if_attention_scale},
    {"expert_gating_func", ASSAY_STATED_GATING, ASSAY_WHOLE, .is_harmless = if_zero_or_one},
    {"expert_weights_norm", ASSAY_STATED_GATING, ASSAY_WHOLE, .is_harmless = if_normalized_so},
    {"expert_weights_scale", ASSAY_STATED_GATING, ASSAY_REAL, .is_harmless = if_zero_or_one},
    {"expert_shared_count", ASSAY_STATED_GATING, ASSAY_WHOLE, .is_harmless = always},
    {"attention.sliding_window_pattern", ASSAY_WINDOW, ASSAY_WHOLE_BY_LAYER, .is_harmless = always},
    {"rope.dimension_count_swa", ASSAY_UNEVEN_LAYERS, ASSAY_WHOLE,
     .is_harmless = if_sliding_rope_dims},
    {"attention.key_length_mla", ASSAY_MLA, ASSAY_WHOLE, .is_harmless = if_zero},
    {"attention.value_length_mla", ASSAY_MLA, ASSAY_WHOLE, .is_harmless = if_zero},
    {"rope.scaling.yarn_log_multiplier", ASSAY_MLA, ASSAY_REAL, .is_harmless = always},
    {"attention.recurrent_layers", ASSAY_DELTA_NET, ASSAY_WHOLE_BY_LAYER, .is_harmless = if_zero},

    /* Not implemented. */
    {"attention.causal", .is_harmless = if_one},
    {"attention.clamp_kqv", .is_harmless = if_zero},
    {"attention.max_alibi_bias", .is_harmless = if_zero},
    {"attention.rope_pattern", .is_harmless = if_one},
    {"attention.temperature_scale", .is_harmless = if_zero},
    {"attention.value_length_swa", .is_harmless = if_sliding_head_size},
    {"attn_logit_softcapping", .is_harmless = if_zero},
    {"embedding_length_out", .is_harmless = if_width},
    {"pooling_type", .is_harmless = if_zero},
    {"rope.dimension_sections", .is_harmless = if_every_pair_turns},
    {"rope.scaling.alpha", .is_harmless = if_zero},
    {"rope.scaling.attn_factor", .is_harmless = if_one},
    {"rope.scaling.finetuned", .is_harmless = if_rope_stays_on},
    {"ssm.inner_size", .is_harmless = if_delta_width},

    /* llama.cpp's converter writes these, but llama.cpp runs YaRN with its own constants. */
    {"rope.scaling.yarn_attn_factor", .is_harmless = always},
    {"rope.scaling.yarn_beta_fast", .is_harmless = always},
    {"rope.scaling.yarn_beta_slow", .is_harmless = always},
    {"rope.scaling.yarn_ext_factor", .is_harmless = always},
    {"rope.scaling.yarn_truncate", .is_harmless = always},

    /* These bear on images, on what a server makes of the logits, or on nothing. */
    {"attention.temperature_length", .is_harmless = always},
    {"classifier_free_guidance", .is_harmless = always},
    {"decision.", .is_harmless = always},
    {"deepstack_mapping", .is_harmless = always},
    {"mm.", .is_harmless = always},
    {"n_deepstack_layers", .is_harmless = always},
    {"rope.section_order", .is_harmless = always},
    {"tensor_data_layout", .is_harmless = always},
    {"use_parallel_residual", .is_harmless = always}, /* only GPT-NeoX reads it */
    {"vision.", .is_harmless = always},
    {0},
};
/* clang-format on */

bool assay_reads_key(const struct assay_family *family, const struct assay_known_key *known)
{
    return known->read_by == ASSAY_EVERY_FAMILY || (family->traits & (unsigned)known->read_by);
}

/* What follows the architecture in a key's name, or NULL if the key is not under it. */
static const char *suffix_of(const struct assay_key *key, const struct assay_family *family)
{
    const size_t size = strlen(family->name);
    return assay_starts_with(key->name, family->name) && key->name[size] == '.'
               ? key->name + size + 1
               : NULL;
}

static const struct assay_known_key *look_up(const char *suffix)
{
    for (const struct assay_known_key *known = assay_known_keys; known->name; known++)
        if (strcmp(suffix, known->name) == 0 ||
            (assay_ends_with(known->name, ".") && assay_starts_with(suffix, known->name)))
            return known;
    return NULL;
}

static bool has_form(const struct assay_key *key, enum assay_key_form form)
{
    if ((key->type == ASSAY_VALUE_STRING) != (form == ASSAY_TEXT) ||
        (key->is_array && form != ASSAY_WHOLE_BY_LAYER))
        return false;
    if (form == ASSAY_TEXT || form == ASSAY_REAL)
        return true;
    for (size_t i = 0; i < key->count; i++) {
        const double value = assay_key_number(key, i);
        if (!(value >= 0 && value <= UINT32_MAX && value == floor(value)))
            return false;
    }
    return true;
}

static bool is_unknown(const struct assay_key *key, const struct assay_family *family)
{
    const char *suffix = suffix_of(key, family);
    if (suffix)
        return !look_up(suffix);
    for (size_t i = 0; i < ASSAY_COUNT(changing_prefixes); i++)
        if (assay_starts_with(key->name, changing_prefixes[i]))
            return true;
    return false;
}

int assay_check_key_names(const struct assay_keys *keys, const struct assay_family *family,
                          struct assay_error *err)
{
    static const char *const forms[] = {[ASSAY_WHOLE] = "one whole number",
                                        [ASSAY_REAL] = "one number",
                                        [ASSAY_WHOLE_BY_LAYER] =
                                            "a whole number, or a list of them",
                                        [ASSAY_TEXT] = "one string"};
    for (size_t i = 0; i < keys->count; i++) {
        const struct assay_key *key = &keys->items[i];
        if (is_unknown(key, family))
            return assay_fail(err, "the key %.200s is not supported, and may change the model",
                              key->name);
        const char *suffix = suffix_of(key, family);
        const struct assay_known_key *known = suffix ? look_up(suffix) : NULL;
        if (known && assay_reads_key(family, known) && !has_form(key, known->form))
            return assay_fail(err, "the key %s must be %s", key->name, forms[known->form]);
    }
    return 0;
}

int assay_check_unread_keys(const struct assay_keys *keys, const struct assay_hparams *hparams,
                            struct assay_error *err)
{
    for (size_t i = 0; i < keys->count; i++) {
        const struct assay_key *key = &keys->items[i];
        const char *suffix = suffix_of(key, hparams->family);
        const struct assay_known_key *known = suffix ? look_up(suffix) : NULL;
        if (!known || assay_reads_key(hparams->family, known) || known->is_harmless(key, hparams))
            continue;
        if (key->is_array || key->type == ASSAY_VALUE_STRING)
            return assay_fail(err, "the key %s is not supported with this value", key->name);
        if (key->type == ASSAY_VALUE_BOOL)
            return assay_fail(err, "the key %s is not supported with the value %s", key->name,
                              holds(key, 0) ? "false" : "true");
        return assay_fail(err, "the key %s is not supported with the value %g", key->name,
                          assay_key_number(key, 0));
    }
    return 0;
}
