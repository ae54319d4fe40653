#include "engine/hparams.h"

#include <math.h>

#include "base/limits.h"

enum {
    MAX_WIDTH = 1 << 20,
    MAX_HEADS = 1024,
};

struct assay_layer assay_layer_of(const struct assay_shape *shape, size_t layer)
{
    const size_t owners = shape->layers - shape->borrowers;
    const bool local = shape->local[layer],
               recurs = local && assay_has_trait(shape, ASSAY_DELTA_NET), slides = local && !recurs,
               borrows = layer >= owners;
    return (struct assay_layer){.slides = slides,
                                .recurs = recurs,
                                .kv_heads = slides ? shape->sliding.kv_heads : shape->kv_heads,
                                .head_size = slides ? shape->sliding.head_size : shape->head_size,
                                .ffn_width = borrows ? shape->borrower_ffn_width : shape->ffn_width,
                                .owner = borrows ? owners - 1 - slides : layer,
                                .lends = shape->borrowers && !borrows && layer + 2 >= owners};
}

size_t assay_shape_dim(const struct assay_shape *shape, enum assay_dim dim, size_t layer)
{
    const struct assay_layer own = assay_layer_of(shape, layer);
    const struct assay_latent *latent = &shape->latent;
    const struct assay_delta_net *delta = &shape->delta;
    const size_t queries = shape->heads * own.head_size, keys = own.kv_heads * own.head_size,
                 gates = assay_has_trait(shape, ASSAY_GATED_ATTENTION) ? queries : 0,
                 unturned = own.head_size - shape->rope.dims,
                 value_size = latent->rank ? latent->value_size : own.head_size;
    const size_t sizes[ASSAY_DIM_LIMIT] = {
        [ASSAY_ONE] = 1,
        [ASSAY_WIDTH] = shape->width,
        [ASSAY_FFN_WIDTH] = own.ffn_width,
        [ASSAY_HEADS] = shape->heads,
        [ASSAY_QUERY_WIDTH] = queries + gates,
        [ASSAY_KEY_WIDTH] = keys,
        [ASSAY_QKV_WIDTH] = queries + gates + 2 * keys,
        [ASSAY_QUERY_NORM_WIDTH] =
            assay_has_trait(shape, ASSAY_WHOLE_QK_NORM) ? queries : own.head_size,
        [ASSAY_KEY_NORM_WIDTH] = assay_has_trait(shape, ASSAY_WHOLE_QK_NORM) ? keys : own.head_size,
        [ASSAY_ATTENDED_WIDTH] = shape->heads * value_size,
        [ASSAY_VOCABULARY] = shape->vocabulary,
        [ASSAY_CONTEXT] = shape->context,
        [ASSAY_EXPERTS] = shape->experts,
        [ASSAY_EXPERT_WIDTH] = shape->mixture.width,
        [ASSAY_TWO_EXPERT_WIDTHS] = 2 * shape->mixture.width,
        [ASSAY_SHARED_WIDTH] = shape->mixture.shared_width,
        [ASSAY_INPUT_WIDTH] = shape->input_width,
        [ASSAY_ALL_INPUTS_WIDTH] = shape->layers * shape->input_width,
        [ASSAY_QUERY_RANK] = latent->query_rank,
        [ASSAY_KV_RANK] = latent->rank,
        [ASSAY_LATENT_WIDTH] = latent->rank + shape->rope.dims,
        [ASSAY_UNTURNED_SIZE] = unturned,
        [ASSAY_VALUE_SIZE] = value_size,
        [ASSAY_EXPANDED_WIDTH] = shape->heads * (unturned + value_size),
        [ASSAY_DELTA_SIZE] = delta->size,
        [ASSAY_DELTA_HEADS] = delta->value_heads,
        [ASSAY_TWICE_DELTA_HEADS] = 2 * delta->value_heads,
        [ASSAY_DELTA_WIDTH] = delta->value_heads * delta->size,
        [ASSAY_DELTA_QKV_WIDTH] = (2 * delta->key_heads + delta->value_heads) * delta->size,
        [ASSAY_DELTA_QKV_GATE_WIDTH] = 2 * (delta->key_heads + delta->value_heads) * delta->size,
        [ASSAY_TAPS] = delta->taps,
    };
    return sizes[dim];
}

static bool has_organ(const struct assay_shape *shape, enum assay_organ organ, size_t layer)
{
    const struct assay_latent *latent = &shape->latent;
    const bool attends = !assay_layer_of(shape, layer).recurs,
               routed = shape->experts && layer >= shape->mixture.dense_layers;
    const bool organs[ASSAY_ORGAN_LIMIT] = {
        [ASSAY_OF_EMBEDDING] = true,
        [ASSAY_OF_ALL_INPUTS] = shape->input_width,
        [ASSAY_OF_LAYER] = true,
        [ASSAY_OF_ATTENTION] = attends,
        [ASSAY_OF_QUERIES] = attends && !latent->query_rank,
        [ASSAY_OF_KEYS] = attends && !latent->rank,
        [ASSAY_OF_LATENT] = latent->rank,
        [ASSAY_OF_LATENT_QUERIES] = latent->query_rank,
        [ASSAY_OF_ABSORBED] = latent->rank && !latent->expanded,
        [ASSAY_OF_EXPANDED] = latent->expanded,
        [ASSAY_OF_DELTA_NET] = !attends,
        [ASSAY_OF_DENSE] = !routed || assay_has_trait(shape, ASSAY_DENSE_BESIDE_EXPERTS),
        [ASSAY_OF_EXPERTS] = routed,
        [ASSAY_OF_SHARED_EXPERT] = routed && shape->mixture.shared_width,
        [ASSAY_OF_INPUT] = shape->input_width,
        [ASSAY_OF_HEAD] = true,
    };
    return organs[organ];
}

enum assay_presence assay_presence_of(const struct assay_shape *shape, enum assay_role role,
                                      size_t layer)
{
    const struct assay_role_info *info = &assay_roles[role];
    if (!has_organ(shape, info->organ, layer))
        return ASSAY_NEVER;
    if (info->organ == ASSAY_OF_KEYS && assay_layer_of(shape, layer).owner != layer)
        return ASSAY_IDLE;
    if (shape->family->has[role].weight != ASSAY_AS_USUAL)
        return shape->family->has[role].weight;
    return info->rare ? ASSAY_NEVER : role == ASSAY_OUTPUT ? ASSAY_MAYBE : ASSAY_ALWAYS;
}

void assay_shape_begin(struct assay_shape *shape, const struct assay_family *family)
{
    *shape = (struct assay_shape){.family = family,
                                  .period = family->period,
                                  .mixture = {.gating = family->gating, .scale = 1}};
}

static void derive(struct assay_shape *shape)
{
    const bool has_locals = shape->sliding.window || assay_has_trait(shape, ASSAY_DELTA_NET);
    for (size_t layer = 0; layer < ASSAY_MAX_LAYERS; layer++)
        shape->local[layer] =
            has_locals && (shape->period ? (layer + 1) % shape->period != 0 : shape->local[layer]);
    if (!assay_has_trait(shape, ASSAY_UNEVEN_LAYERS)) {
        shape->sliding.kv_heads = shape->kv_heads;
        shape->sliding.head_size = shape->head_size;
        shape->sliding.rope.dims = shape->rope.dims;
    }
    shape->sliding.rope =
        !assay_has_trait(shape, ASSAY_OWN_SLIDING_ROPE)
            ? shape->rope
            : (struct assay_rope){
                  shape->sliding.rope.dims, shape->sliding.rope.base, ASSAY_UNSCALED, 1, 1, 0};
    if (!shape->borrowers)
        shape->borrower_ffn_width = shape->ffn_width;
    if (!assay_has_trait(shape, ASSAY_OWN_EXPERT_WIDTH))
        shape->mixture.width = shape->ffn_width;
    if (shape->mixture.gating.groups <= 1)
        shape->mixture.gating.groups = shape->mixture.gating.groups_used = 0;
    if (!assay_has_trait(shape, ASSAY_MULTIPLIERS))
        shape->scales = (struct assay_scales){1, 1, 1 / sqrt((double)shape->head_size), 1};
    if (shape->family->settle)
        shape->family->settle(shape);
}

static int check_sizes(const struct assay_shape *shape, struct assay_error *err)
{
    const bool latent = assay_has_trait(shape, ASSAY_LATENT_ATTENTION),
               delta = assay_has_trait(shape, ASSAY_DELTA_NET),
               dense = has_organ(shape, ASSAY_OF_DENSE, 0);
    const struct {
        const char *name;
        bool used;
        size_t value, most, step;
    } sizes[] = {
        {"number of layers", true, shape->layers, ASSAY_MAX_LAYERS, 1},
        {"width", true, shape->width, MAX_WIDTH, shape->experts ? 8 : 1},
        {"feed-forward width", dense, shape->ffn_width, MAX_WIDTH, 1},
        {"last layers' feed-forward width", dense, shape->borrower_ffn_width, MAX_WIDTH, 1},
        {"experts' width", shape->experts, shape->mixture.width, MAX_WIDTH, 8},
        {"shared expert's width", shape->mixture.shared_width, shape->mixture.shared_width,
         MAX_WIDTH, 1},
        {"number of heads", true, shape->heads, latent ? ASSAY_MAX_EXPERTS : MAX_HEADS, 1},
        {"number of KV heads", true, shape->kv_heads, shape->heads, 1},
        {"head size", true, shape->head_size, ASSAY_MAX_HEAD, 8},
        {"sliding layers' number of KV heads", true, shape->sliding.kv_heads, shape->heads, 1},
        {"sliding layers' head size", true, shape->sliding.head_size, ASSAY_MAX_HEAD, 8},
        {"vocabulary size", true, shape->vocabulary, ASSAY_MAX_VOCABULARY, 1},
        {"context length", true, shape->context, INT32_MAX, 1},
        {"width of a layer's input", shape->input_width, shape->input_width, ASSAY_MAX_HEAD, 8},
        {"rank of the queries", shape->latent.query_rank, shape->latent.query_rank, MAX_WIDTH, 1},
        {"rank of the keys and values", latent, shape->latent.rank, ASSAY_MAX_HEAD, 8},
        {"size of a head's values", latent, shape->latent.value_size, shape->head_size, 8},
        {"part of a head that RoPE turns", latent, shape->rope.dims,
         assay_min(shape->head_size - 8, ASSAY_MAX_KEY - shape->latent.rank), 8},
        {"delta net's number of earlier tokens", delta, shape->delta.taps - 1, ASSAY_MAX_TAPS - 1,
         1},
        {"delta net's head size", delta, shape->delta.size, ASSAY_MAX_DELTA_HEAD, 8},
        {"delta net's number of key heads", delta, shape->delta.key_heads, MAX_HEADS, 1},
        {"delta net's number of value heads", delta, shape->delta.value_heads, MAX_HEADS,
         shape->delta.key_heads},
    };
    for (size_t i = 0; i < ASSAY_COUNT(sizes); i++) {
        if (sizes[i].used && (sizes[i].value < 1 || sizes[i].value > sizes[i].most))
            return assay_fail(err, "the %s is %zu, but must be from 1 to %zu", sizes[i].name,
                              sizes[i].value, sizes[i].most);
        if (sizes[i].used && sizes[i].value % sizes[i].step != 0)
            return assay_fail(err, "the %s is %zu, but must be a multiple of %zu", sizes[i].name,
                              sizes[i].value, sizes[i].step);
    }
    return 0;
}

static int check_layers(const struct assay_shape *shape, struct assay_error *err)
{
    const size_t owners = shape->layers - shape->borrowers;
    const size_t kv_heads =
        shape->heads % shape->kv_heads ? shape->kv_heads : shape->sliding.kv_heads;
    if (shape->heads % kv_heads != 0)
        return assay_fail(err, "%zu heads cannot share %zu KV heads evenly", shape->heads,
                          kv_heads);
    if (shape->borrowers && (shape->borrowers + 2 > shape->layers || shape->local[owners - 1] ||
                             !shape->local[owners - 2]))
        return assay_fail(err,
                          "the last %zu layers share keys and values, so a sliding layer and then "
                          "a full one must come just before them",
                          shape->borrowers);
    return 0;
}

static int check_experts(const struct assay_shape *shape, struct assay_error *err)
{
    const struct assay_gating *gating = &shape->mixture.gating;
    if (!shape->experts && shape->family->experts != ASSAY_ALWAYS)
        return 0;
    if (shape->family->experts == ASSAY_AS_USUAL)
        return assay_fail(err, "experts are not supported in the family %s", shape->family->name);
    if (shape->experts < 2 || shape->experts > ASSAY_MAX_EXPERTS || shape->experts_used < 1 ||
        shape->experts_used > shape->experts)
        return assay_fail(err, "cannot use %zu of %zu experts; there must be 2 to %d",
                          shape->experts_used, shape->experts, ASSAY_MAX_EXPERTS);
    if (!assay_gating_fits(gating, shape->experts, shape->experts_used))
        return assay_fail(err, "cannot pick %zu of %zu experts from %zu of %zu groups",
                          shape->experts_used, shape->experts, gating->groups_used, gating->groups);
    return 0;
}

static bool is_sound(const struct assay_rope *rope, size_t head_size)
{
    return rope->dims >= 2 && rope->dims <= head_size && rope->dims % 2 == 0 && rope->base > 1 &&
           rope->factor > 0 && isfinite(rope->base * rope->factor * rope->log_multiplier) &&
           rope->original_context >= 1;
}

static int check_numbers(const struct assay_shape *shape, struct assay_error *err)
{
    const struct assay_scales *s = &shape->scales;
    if (!(shape->epsilon >= 0 && shape->epsilon < 1))
        return assay_fail(err, "the norm's epsilon is missing or out of range");
    if (shape->family->rope != ASSAY_NO_ROPE &&
        (!is_sound(&shape->rope, shape->head_size) ||
         !is_sound(&shape->sliding.rope, shape->sliding.head_size)))
        return assay_fail(err, "the RoPE settings are out of range");
    if (!(s->attention > 0 && s->logit_divisor > 0 && shape->logit_cap >= 0 &&
          isfinite(s->embedding * s->residual * s->attention * s->logit_divisor * shape->logit_cap *
                   shape->mixture.scale)))
        return assay_fail(
            err, "a multiplier of the embedding, residual, attention, experts or logits is "
                 "missing or out of range");
    return 0;
}

int assay_shape_settle(struct assay_shape *shape, struct assay_error *err)
{
    derive(shape);
    return check_sizes(shape, err) != 0 || check_layers(shape, err) != 0 ||
                   check_numbers(shape, err) != 0
               ? -1
               : check_experts(shape, err);
}
