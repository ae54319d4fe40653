/* A shape as GGUF keys, with llama.cpp's names and defaults. */
#include <math.h>
#include <string.h>

#include "engine/known_keys.h"
#include "engine/tokenizer/vocabulary.h"
#include "gguf/source.h"

static const char *const scaling_names[] = {
    [ASSAY_UNSCALED] = "none", [ASSAY_LINEAR] = "linear", [ASSAY_YARN] = "yarn"};

static const char *epsilon_key(const struct assay_shape *shape)
{
    return assay_has_trait(shape, ASSAY_LAYER_NORM) ? "attention.layer_norm_epsilon"
                                                    : "attention.layer_norm_rms_epsilon";
}

static const struct assay_key *find(const struct assay_keys *keys, const char *suffix)
{
    char name[128];
    return assay_keys_find(keys, assay_model_key(name, keys, suffix));
}

static double number(const struct assay_keys *keys, const char *suffix, double otherwise)
{
    char name[128];
    return assay_keys_number(keys, assay_model_key(name, keys, suffix), otherwise);
}

/* For a key that the family reads, and whose form has therefore been checked. */
static size_t count(const struct assay_keys *keys, const char *suffix, size_t otherwise)
{
    return (size_t)number(keys, suffix, (double)otherwise);
}

/* llama.cpp takes 0 for none. */
static double multiplier(const struct assay_keys *keys, const char *suffix, double otherwise)
{
    double value = number(keys, suffix, 0);
    return value != 0 ? value : otherwise;
}

static int read_rope(struct assay_shape *shape, const struct assay_keys *keys,
                     struct assay_error *err)
{
    char name[128];
    const char *kind =
        assay_keys_text(keys, assay_model_key(name, keys, "rope.scaling.type"), "linear");
    size_t scaling = 0;
    while (scaling < ASSAY_COUNT(scaling_names) && strcmp(kind, scaling_names[scaling]) != 0)
        scaling++;
    if (scaling == ASSAY_COUNT(scaling_names))
        return assay_fail(err, "RoPE scaling of the kind '%s' is not supported", kind);
    double factor = number(keys, "rope.scaling.factor", number(keys, "rope.scale_linear", 0));
    bool scaled = scaling != ASSAY_UNSCALED && factor != 0;
    shape->rope = (struct assay_rope){
        .dims = count(keys, "rope.dimension_count", shape->head_size),
        .base = number(keys, "rope.freq_base", 10000),
        .scaling = scaled ? (enum assay_rope_scaling)scaling : ASSAY_UNSCALED,
        .factor = scaled ? factor : 1,
        .original_context = count(keys, "rope.scaling.original_context_length", shape->context),
    };
    if (assay_has_trait(shape, ASSAY_LATENT_ATTENTION) && shape->rope.scaling == ASSAY_YARN) {
        shape->rope.log_multiplier = number(keys, "rope.scaling.yarn_log_multiplier", 0);
        if (shape->rope.log_multiplier == 0)
            return assay_fail(
                err,
                "YaRN without rope.scaling.yarn_log_multiplier is not supported in this family");
    }
    return 0;
}

/* The same as `count` for a key that may have a number for each layer. */
static size_t count_in(const struct assay_keys *keys, const char *suffix, size_t layer,
                       size_t otherwise)
{
    const struct assay_key *key = find(keys, suffix);
    if (!key || !key->is_array)
        return count(keys, suffix, otherwise);
    return layer < key->count ? (size_t)assay_key_number(key, layer) : 0;
}

static const char pattern_key[] = "attention.sliding_window_pattern",
                  recurrent_key[] = "attention.recurrent_layers",
                  kv_heads_key[] = "attention.head_count_kv", ffn_key[] = "feed_forward_length";

/* Which layers are local: a list says, or else a period. */
static void read_kinds(struct assay_shape *shape, const struct assay_keys *keys)
{
    const struct assay_key *pattern = find(keys, pattern_key);
    const char *list = NULL;
    if (assay_has_trait(shape, ASSAY_DELTA_NET) && find(keys, recurrent_key))
        list = recurrent_key;
    else if (assay_has_trait(shape, ASSAY_WINDOW) && pattern && pattern->is_array)
        list = pattern_key;
    else if (assay_has_trait(shape, ASSAY_WINDOW))
        shape->period = count(keys, pattern_key, shape->period);
    if (list)
        shape->period = 0;
    /* With a period of 0, they all are. */
    for (size_t layer = 0; layer < assay_min(shape->layers, ASSAY_MAX_LAYERS); layer++)
        shape->local[layer] = !list || count_in(keys, list, layer, 0);
}

/* Each size is taken from the last layer of its kind; the tensors' shapes vouch for the others. */
static void read_layers(struct assay_shape *shape, const struct assay_keys *keys)
{
    read_kinds(shape, keys);
    shape->kv_heads = shape->sliding.kv_heads = count_in(keys, kv_heads_key, 0, shape->heads);
    shape->ffn_width = count_in(keys, ffn_key, 0, 0);
    shape->borrower_ffn_width = count_in(keys, ffn_key, shape->layers - 1, 0);
    const bool listed = assay_has_trait(shape, ASSAY_WINDOW) && !shape->period;
    for (size_t layer = 0; listed && layer < assay_min(shape->layers, ASSAY_MAX_LAYERS); layer++)
        *(shape->local[layer] ? &shape->sliding.kv_heads : &shape->kv_heads) =
            count_in(keys, kv_heads_key, layer, shape->heads);
}

static int read_gating(struct assay_shape *shape, const struct assay_keys *keys,
                       struct assay_error *err)
{
    struct assay_mixture *mixture = &shape->mixture;
    size_t function = count(keys, "expert_gating_func", 0);
    /* Early files of GLM-4.7-Flash lack the key, and llama.cpp knows them by these sizes. */
    if (!function && (shape->layers == 47 || shape->layers == 48) && shape->vocabulary == 154880)
        function = 2;
    if (function > 2)
        return assay_fail(err, "expert_gating_func %zu is not supported", function);
    mixture->gating.share = function == 2 ? ASSAY_BY_SIGMOID : ASSAY_BY_SOFTMAX;
    mixture->gating.unnormalized = number(keys, "expert_weights_norm", false) == 0;
    mixture->scale = multiplier(keys, "expert_weights_scale", 1);
    mixture->shared_width = count(keys, "expert_shared_count", 0) * mixture->width;
    return 0;
}

static int read_heads(struct assay_shape *shape, const struct assay_keys *keys,
                      struct assay_error *err)
{
    shape->head_size =
        count(keys, "attention.key_length", shape->width / assay_max(shape->heads, 1));
    const size_t value_size = count(keys, "attention.value_length", shape->head_size);
    if (assay_has_trait(shape, ASSAY_UNEVEN_LAYERS))
        shape->sliding.rope.dims =
            count(keys, "rope.dimension_count_swa", shape->sliding.head_size);
    if (!assay_has_trait(shape, ASSAY_LATENT_ATTENTION))
        return value_size == shape->head_size
                   ? 0
                   : assay_fail(err, "keys and values of different sizes are not supported");
    shape->latent.expanded = !count(keys, "attention.key_length_mla", 0);
    shape->head_size = count(keys, "attention.key_length_mla", shape->head_size);
    shape->latent.value_size = count(keys, "attention.value_length_mla", value_size);
    shape->kv_heads = shape->heads;
    return 0;
}

static void read_members(struct assay_shape *shape, const struct assay_keys *keys)
{
    for (const struct assay_known_key *key = assay_known_keys; key->name; key++) {
        void *member = (char *)shape + key->member;
        if (!key->member || !assay_reads_key(shape->family, key))
            continue;
        if (key->form == ASSAY_REAL)
            *(double *)member = number(keys, key->name, *(double *)member);
        else
            *(size_t *)member = count(keys, key->name, *(size_t *)member);
    }
}

static int read_keys(struct assay_shape *shape, const struct assay_keys *keys,
                     struct assay_error *err)
{
    const struct assay_key *tokens = assay_tokenizer_array(keys, "tokens", ASSAY_VALUE_STRING);
    const size_t blocks = count(keys, "block_count", 0);
    shape->spare_layers = assay_min(count(keys, "nextn_predict_layers", 0), blocks);
    shape->layers = blocks - shape->spare_layers;
    shape->width = count(keys, "embedding_length", 0);
    shape->heads = count(keys, "attention.head_count", 0);
    shape->vocabulary = tokens ? tokens->count : count(keys, "vocab_size", 0);
    shape->context = count(keys, "context_length", 0);
    shape->experts = count(keys, "expert_count", 0);
    shape->experts_used = count(keys, "expert_used_count", 0);
    shape->epsilon = number(keys, epsilon_key(shape), NAN);
    shape->sliding.rope.base = 10000;
    read_members(shape, keys);
    read_layers(shape, keys);
    if (read_heads(shape, keys, err) != 0 ||
        (assay_has_trait(shape, ASSAY_STATED_GATING) && read_gating(shape, keys, err) != 0))
        return -1;
    shape->scales = (struct assay_scales){
        multiplier(keys, "embedding_scale", 1), multiplier(keys, "residual_scale", 1),
        multiplier(keys, "attention.scale", 1 / sqrt((double)shape->head_size)),
        number(keys, "logit_scale", NAN)};
    return read_rope(shape, keys, err);
}

int assay_shape_read(struct assay_shape *shape, const struct assay_keys *keys,
                     struct assay_error *err)
{
    const struct assay_family *family =
        assay_family_by_name(assay_keys_text(keys, "general.architecture", ""), err);
    if (!family || assay_check_key_names(keys, family, err) != 0)
        return assay_fail_unrunnable(err);
    assay_shape_begin(shape, family);
    if (read_keys(shape, keys, err) != 0)
        return assay_fail_unrunnable(err);
    if (assay_shape_settle(shape, err) != 0)
        return -1;
    return assay_check_unread_keys(keys, shape, err) != 0 ? assay_fail_unrunnable(err) : 0;
}

static void write_count(struct assay_keys *keys, const char *suffix, size_t value)
{
    char name[128];
    assay_keys_set_u32(keys, assay_model_key(name, keys, suffix), value);
}

static void write_real(struct assay_keys *keys, const char *suffix, double value)
{
    char name[128];
    assay_keys_set_f32(keys, assay_model_key(name, keys, suffix), value);
}

static void write_rope(struct assay_keys *keys, const struct assay_rope *rope)
{
    char name[128];
    write_count(keys, "rope.dimension_count", rope->dims);
    write_real(keys, "rope.freq_base", rope->base);
    if (rope->scaling == ASSAY_UNSCALED)
        return;
    assay_keys_set_text(keys, assay_model_key(name, keys, "rope.scaling.type"),
                        scaling_names[rope->scaling]);
    write_real(keys, "rope.scaling.factor", rope->factor);
    if (rope->scaling == ASSAY_YARN)
        write_count(keys, "rope.scaling.original_context_length", rope->original_context);
    if (rope->log_multiplier != 0)
        write_real(keys, "rope.scaling.yarn_log_multiplier", rope->log_multiplier);
}

/* One number if all layers have the same. */
static void write_by_layer(struct assay_keys *keys, const char *suffix, const uint32_t *values,
                           size_t layers)
{
    char name[128];
    if (memcmp(values, values + 1, (layers - 1) * sizeof *values) == 0)
        write_count(keys, suffix, values[0]);
    else
        assay_keys_set_numbers(keys, assay_model_key(name, keys, suffix), ASSAY_VALUE_U32, values,
                               layers);
}

static void write_layers(struct assay_keys *keys, const struct assay_shape *shape)
{
    char name[128];
    const bool absorbed = shape->latent.rank && !shape->latent.expanded;
    uint32_t ffn_widths[ASSAY_MAX_LAYERS] = {0}, kv_heads[ASSAY_MAX_LAYERS] = {0};
    for (size_t layer = 0; layer < shape->layers; layer++) {
        ffn_widths[layer] = (uint32_t)assay_layer_of(shape, layer).ffn_width;
        kv_heads[layer] = absorbed ? 1 : (uint32_t)assay_layer_of(shape, layer).kv_heads;
    }
    write_by_layer(keys, ffn_key, ffn_widths, shape->layers);
    write_count(keys, "vocab_size", shape->vocabulary);
    write_count(keys, "attention.head_count", shape->heads);
    write_by_layer(keys, kv_heads_key, kv_heads, shape->layers);
    write_count(keys, "attention.key_length",
                absorbed ? assay_shape_dim(shape, ASSAY_LATENT_WIDTH, 0) : shape->head_size);
    write_count(keys, "attention.value_length",
                absorbed             ? shape->latent.rank
                : shape->latent.rank ? shape->latent.value_size
                                     : shape->head_size);
    if (absorbed) {
        write_count(keys, "attention.key_length_mla", shape->head_size);
        write_count(keys, "attention.value_length_mla", shape->latent.value_size);
    }
    if (assay_has_trait(shape, ASSAY_UNEVEN_LAYERS)) {
        write_count(keys, "attention.value_length_swa", shape->sliding.head_size);
        write_count(keys, "rope.dimension_count_swa", shape->sliding.rope.dims);
        assay_keys_set_numbers(keys, assay_model_key(name, keys, pattern_key), ASSAY_VALUE_BOOL,
                               shape->local, shape->layers);
    } else if (!shape->period && assay_has_trait(shape, ASSAY_WINDOW | ASSAY_DELTA_NET)) {
        const char *list = assay_has_trait(shape, ASSAY_WINDOW) ? pattern_key : recurrent_key;
        assay_keys_set_numbers(keys, assay_model_key(name, keys, list), ASSAY_VALUE_BOOL,
                               shape->local, shape->layers);
    } else if (assay_has_trait(shape, ASSAY_WINDOW)) {
        write_count(keys, pattern_key, shape->period);
    }
}

static void write_experts(struct assay_keys *keys, const struct assay_shape *shape)
{
    char name[128];
    const struct assay_mixture *mixture = &shape->mixture;
    write_count(keys, "expert_count", shape->experts);
    write_count(keys, "expert_used_count", shape->experts_used);
    if (!assay_has_trait(shape, ASSAY_STATED_GATING))
        return;
    write_count(keys, "expert_gating_func", mixture->gating.share == ASSAY_BY_SIGMOID ? 2 : 1);
    assay_keys_set_bool(keys, assay_model_key(name, keys, "expert_weights_norm"),
                        !mixture->gating.unnormalized);
    write_real(keys, "expert_weights_scale", mixture->scale);
    write_count(keys, "expert_shared_count", mixture->shared_width / mixture->width);
}

/* Text has one position where images have three, so any sections that take turns through all the
 * pairs do. These are 11, 11 and 10 for the published models, as their configs have them. */
static void write_delta_net(struct assay_keys *keys, const struct assay_shape *shape)
{
    char name[128];
    const int32_t pairs = (int32_t)shape->rope.dims / 2,
                  sections[] = {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0};
    assay_keys_set_numbers(keys, assay_model_key(name, keys, "rope.dimension_sections"),
                           ASSAY_VALUE_I32, sections, ASSAY_COUNT(sections));
    write_count(keys, "ssm.inner_size", assay_shape_dim(shape, ASSAY_DELTA_WIDTH, 0));
}

static void write_members(struct assay_keys *keys, const struct assay_shape *shape)
{
    for (const struct assay_known_key *key = assay_known_keys; key->name; key++) {
        const void *member = (const char *)shape + key->member;
        if (!key->member || !assay_reads_key(shape->family, key))
            continue;
        if (key->form == ASSAY_REAL)
            write_real(keys, key->name, *(const double *)member);
        else if (*(const size_t *)member || !key->optional)
            write_count(keys, key->name, *(const size_t *)member);
    }
}

void assay_shape_write(struct assay_keys *keys, const struct assay_shape *shape)
{
    assay_keys_set_text(keys, "general.architecture", shape->family->name);
    write_count(keys, "block_count", shape->layers);
    write_count(keys, "context_length", shape->context);
    write_count(keys, "embedding_length", shape->width);
    write_layers(keys, shape);
    write_real(keys, epsilon_key(shape), shape->epsilon);
    if (shape->family->rope != ASSAY_NO_ROPE)
        write_rope(keys, &shape->rope);
    if (shape->experts)
        write_experts(keys, shape);
    if (assay_has_trait(shape, ASSAY_DELTA_NET))
        write_delta_net(keys, shape);
    if (assay_has_trait(shape, ASSAY_MULTIPLIERS)) {
        write_real(keys, "embedding_scale", shape->scales.embedding);
        write_real(keys, "residual_scale", shape->scales.residual);
        write_real(keys, "attention.scale", shape->scales.attention);
        write_real(keys, "logit_scale", shape->scales.logit_divisor);
    }
    write_members(keys, shape);
}
