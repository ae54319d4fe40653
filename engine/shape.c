#include "engine/shape.h"

#include <math.h>
#include <string.h>

#include "engine/tokenizer/vocabulary.h"
#include "gguf/source.h"

enum {
    MAX_LAYERS = 512,
    MAX_WIDTH = 1 << 20,
    MAX_VOCABULARY = 1 << 24,
};

static const char *const scaling_names[] = {
    [ASSAY_UNSCALED] = "none", [ASSAY_LINEAR] = "linear", [ASSAY_YARN] = "yarn"};

size_t assay_shape_dim(const struct assay_shape *shape, enum assay_dim dim)
{
    const size_t sizes[ASSAY_DIM_LIMIT] = {
        [ASSAY_ONE] = 1,
        [ASSAY_WIDTH] = shape->width,
        [ASSAY_FFN_WIDTH] = shape->ffn_width,
        [ASSAY_HEAD_SIZE] = shape->head_size,
        [ASSAY_QUERY_WIDTH] = shape->heads * shape->head_size,
        [ASSAY_KEY_WIDTH] = shape->kv_heads * shape->head_size,
        [ASSAY_QKV_WIDTH] = (shape->heads + 2 * shape->kv_heads) * shape->head_size,
        [ASSAY_VOCABULARY] = shape->vocabulary,
        [ASSAY_CONTEXT] = shape->context,
        [ASSAY_EXPERTS] = shape->experts,
    };
    return sizes[dim];
}

static int check_experts(const struct assay_shape *shape, struct assay_error *err)
{
    if (!assay_has_experts(shape->family))
        return shape->experts ? assay_fail(err, "experts are not supported in the family %s",
                                           shape->family->name)
                              : 0;
    if (shape->experts < 2 || shape->experts > ASSAY_MAX_EXPERTS || shape->experts_used < 1 ||
        shape->experts_used > shape->experts)
        return assay_fail(err, "cannot use %zu of %zu experts; there must be 2 to %d",
                          shape->experts_used, shape->experts, ASSAY_MAX_EXPERTS);
    if (shape->width % 8 != 0 || shape->ffn_width % 8 != 0)
        return assay_fail(err, "experts need widths that are multiples of 8");
    return 0;
}

int assay_shape_check(const struct assay_shape *shape, struct assay_error *err)
{
    const struct {
        const char *name;
        size_t value, most;
    } sizes[] = {
        {"number of layers", shape->layers, MAX_LAYERS},
        {"width", shape->width, MAX_WIDTH},
        {"feed-forward width", shape->ffn_width, MAX_WIDTH},
        {"number of heads", shape->heads, 1024},
        {"number of KV heads", shape->kv_heads, shape->heads},
        {"head size", shape->head_size, ASSAY_MAX_HEAD},
        {"vocabulary size", shape->vocabulary, MAX_VOCABULARY},
        {"context length", shape->context, INT32_MAX},
    };
    for (size_t i = 0; i < ASSAY_COUNT(sizes); i++)
        if (sizes[i].value < 1 || sizes[i].value > sizes[i].most)
            return assay_fail(err, "the %s is %zu, but must be from 1 to %zu", sizes[i].name,
                              sizes[i].value, sizes[i].most);
    if (shape->heads % shape->kv_heads != 0)
        return assay_fail(err, "%zu heads cannot share %zu KV heads evenly", shape->heads,
                          shape->kv_heads);
    if (shape->head_size % 8 != 0)
        return assay_fail(err, "the head size is %zu, but must be a multiple of 8",
                          shape->head_size);
    if (!(shape->epsilon >= 0 && shape->epsilon < 1))
        return assay_fail(err, "the norm's epsilon is missing or out of range");
    const struct assay_rope *rope = &shape->rope;
    if (shape->family->rope != ASSAY_NO_ROPE &&
        (rope->dims < 2 || rope->dims > shape->head_size || rope->dims % 2 != 0 ||
         !(rope->base > 1) || !(rope->factor > 0) || !isfinite(rope->base * rope->factor) ||
         rope->original_context < 1))
        return assay_fail(err, "the RoPE settings are out of range");
    const struct assay_scales *s = &shape->scales;
    if (shape->family->scaled &&
        !(s->attention > 0 && s->logit_divisor > 0 &&
          isfinite(s->embedding * s->residual * s->attention * s->logit_divisor)))
        return assay_fail(err, "a multiplier of the embedding, residual, attention or logits is "
                               "missing or out of range");
    return check_experts(shape, err);
}

static const char *epsilon_key(const struct assay_family *family)
{
    return family->layer_norm ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon";
}

static double number(const struct assay_keys *keys, const char *suffix, double otherwise)
{
    char name[128];
    return assay_keys_number(keys, assay_model_key(name, keys, suffix), otherwise);
}

/* 0, which assay_shape_check refuses, for anything but one whole number. */
static size_t count(const struct assay_keys *keys, const char *suffix, size_t otherwise)
{
    char name[128];
    if (!assay_keys_find(keys, assay_model_key(name, keys, suffix)))
        return otherwise;
    double value = number(keys, suffix, 0);
    return value >= 0 && value <= UINT32_MAX && value == floor(value) ? (size_t)value : 0;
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
    if (number(keys, "rope.scaling.attn_factor", 1) != 1)
        return assay_fail(err, "rope.scaling.attn_factor is not supported");
    double factor = number(keys, "rope.scaling.factor", number(keys, "rope.scale_linear", 0));
    bool scaled = scaling != ASSAY_UNSCALED && factor != 0;
    shape->rope = (struct assay_rope){
        .dims = count(keys, "rope.dimension_count", shape->head_size),
        .base = number(keys, "rope.freq_base", 10000),
        .scaling = scaled ? (enum assay_rope_scaling)scaling : ASSAY_UNSCALED,
        .factor = scaled ? factor : 1,
        .original_context = count(keys, "rope.scaling.original_context_length", shape->context),
    };
    return 0;
}

int assay_shape_read(struct assay_shape *shape, const struct assay_keys *keys,
                     struct assay_error *err)
{
    const struct assay_family *family =
        assay_family_by_name(assay_keys_text(keys, "general.architecture", ""), err);
    if (!family)
        return -1;
    const struct assay_key *tokens = assay_tokenizer_array(keys, "tokens", ASSAY_VALUE_STRING);
    *shape = (struct assay_shape){
        .family = family,
        .layers = count(keys, "block_count", 0),
        .width = count(keys, "embedding_length", 0),
        .ffn_width = count(keys, "feed_forward_length", 0),
        .heads = count(keys, "attention.head_count", 0),
        .vocabulary = tokens ? tokens->count : count(keys, "vocab_size", 0),
        .context = count(keys, "context_length", 0),
        .experts = count(keys, "expert_count", 0),
        .experts_used = count(keys, "expert_used_count", 0),
        .epsilon = number(keys, epsilon_key(family), NAN),
    };
    shape->kv_heads = count(keys, "attention.head_count_kv", shape->heads);
    shape->head_size =
        count(keys, "attention.key_length", shape->width / assay_max(shape->heads, 1));
    shape->scales = (struct assay_scales){
        multiplier(keys, "embedding_scale", 1), multiplier(keys, "residual_scale", 1),
        multiplier(keys, "attention.scale", 1 / sqrt((double)shape->head_size)),
        number(keys, "logit_scale", NAN)};
    if (family->scaled && number(keys, "rope.scaling.finetuned", true) == 0)
        return assay_fail(
            err, "rope.scaling.finetuned is false, which switches RoPE off; that is not supported");
    if (count(keys, "attention.value_length", shape->head_size) != shape->head_size)
        return assay_fail(err, "keys and values of different sizes are not supported");
    return read_rope(shape, keys, err) != 0 ? -1 : assay_shape_check(shape, err);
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
}

void assay_shape_write(struct assay_keys *keys, const struct assay_shape *shape)
{
    assay_keys_set_text(keys, "general.architecture", shape->family->name);
    write_count(keys, "block_count", shape->layers);
    write_count(keys, "context_length", shape->context);
    write_count(keys, "embedding_length", shape->width);
    write_count(keys, "feed_forward_length", shape->ffn_width);
    write_count(keys, "vocab_size", shape->vocabulary);
    write_count(keys, "attention.head_count", shape->heads);
    write_count(keys, "attention.head_count_kv", shape->kv_heads);
    write_count(keys, "attention.key_length", shape->head_size);
    write_count(keys, "attention.value_length", shape->head_size);
    write_real(keys, epsilon_key(shape->family), shape->epsilon);
    if (shape->family->rope != ASSAY_NO_ROPE)
        write_rope(keys, &shape->rope);
    if (shape->experts) {
        write_count(keys, "expert_count", shape->experts);
        write_count(keys, "expert_used_count", shape->experts_used);
    }
    if (shape->family->scaled) {
        write_real(keys, "embedding_scale", shape->scales.embedding);
        write_real(keys, "residual_scale", shape->scales.residual);
        write_real(keys, "attention.scale", shape->scales.attention);
        write_real(keys, "logit_scale", shape->scales.logit_divisor);
    }
}
