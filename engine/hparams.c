#include "engine/hparams.h"

#include <math.h>

#include "base/limits.h"

enum {
    MAX_WIDTH = 1 << 20,
    MAX_HEADS = 1024,
};

struct assay_layer assay_layer_of(const struct assay_hparams *hparams, size_t layer)
{
    const size_t owners = hparams->n_layers - hparams->n_kv_shared_layers;
    const bool local = hparams->local[layer],
               recurs = local && assay_has_trait(hparams, ASSAY_DELTA_NET),
               slides = local && !recurs, borrows = layer >= owners;
    return (struct assay_layer){
        .slides = slides,
        .recurs = recurs,
        .n_kv_heads = slides ? hparams->sliding.n_kv_heads : hparams->n_kv_heads,
        .head_dim = slides ? hparams->sliding.head_dim : hparams->head_dim,
        .ffn_dim = borrows ? hparams->kv_shared_ffn_dim : hparams->ffn_dim,
        .owner = borrows ? owners - 1 - slides : layer,
        .shares_kv = hparams->n_kv_shared_layers && !borrows && layer + 2 >= owners};
}

size_t assay_hparams_dim(const struct assay_hparams *hparams, enum assay_dim dim, size_t layer)
{
    const struct assay_layer own = assay_layer_of(hparams, layer);
    const struct assay_mla_hparams *latent = &hparams->mla;
    const struct assay_delta_net *delta = &hparams->delta;
    const size_t queries = hparams->n_heads * own.head_dim, keys = own.n_kv_heads * own.head_dim,
                 gates = assay_has_trait(hparams, ASSAY_GATED_ATTENTION) ? queries : 0,
                 nope_dims = own.head_dim - hparams->rope.dims,
                 value_size = latent->rank ? latent->value_size : own.head_dim;
    const size_t sizes[ASSAY_DIM_LIMIT] = {
        [ASSAY_ONE] = 1,
        [ASSAY_WIDTH] = hparams->hidden_dim,
        [ASSAY_FFN_WIDTH] = own.ffn_dim,
        [ASSAY_HEADS] = hparams->n_heads,
        [ASSAY_QUERY_WIDTH] = queries + gates,
        [ASSAY_KEY_WIDTH] = keys,
        [ASSAY_QKV_WIDTH] = queries + gates + 2 * keys,
        [ASSAY_QUERY_NORM_WIDTH] =
            assay_has_trait(hparams, ASSAY_WHOLE_QK_NORM) ? queries : own.head_dim,
        [ASSAY_KEY_NORM_WIDTH] =
            assay_has_trait(hparams, ASSAY_WHOLE_QK_NORM) ? keys : own.head_dim,
        [ASSAY_ATTENDED_WIDTH] = hparams->n_heads * value_size,
        [ASSAY_VOCABULARY] = hparams->vocab_size,
        [ASSAY_CONTEXT] = hparams->n_ctx_train,
        [ASSAY_EXPERTS] = hparams->n_experts,
        [ASSAY_EXPERT_WIDTH] = hparams->moe.width,
        [ASSAY_TWO_EXPERT_WIDTHS] = 2 * hparams->moe.width,
        [ASSAY_SHARED_WIDTH] = hparams->moe.shared_width,
        [ASSAY_INPUT_WIDTH] = hparams->layer_input_dim,
        [ASSAY_ALL_INPUTS_WIDTH] = hparams->n_layers * hparams->layer_input_dim,
        [ASSAY_QUERY_RANK] = latent->query_rank,
        [ASSAY_KV_RANK] = latent->rank,
        [ASSAY_LATENT_WIDTH] = latent->rank + hparams->rope.dims,
        [ASSAY_NOPE_DIMS] = nope_dims,
        [ASSAY_VALUE_SIZE] = value_size,
        [ASSAY_EXPANDED_WIDTH] = hparams->n_heads * (nope_dims + value_size),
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

static bool has_sublayer(const struct assay_hparams *hparams, enum assay_sublayer sublayer,
                         size_t layer)
{
    const struct assay_mla_hparams *latent = &hparams->mla;
    const bool attends = !assay_layer_of(hparams, layer).recurs,
               routed = hparams->n_experts && layer >= hparams->moe.dense_layers;
    const bool organs[ASSAY_SUBLAYER_LIMIT] = {
        [ASSAY_OF_EMBEDDING] = true,
        [ASSAY_OF_ALL_INPUTS] = hparams->layer_input_dim,
        [ASSAY_OF_LAYER] = true,
        [ASSAY_OF_ATTENTION] = attends,
        [ASSAY_OF_QUERIES] = attends && !latent->query_rank,
        [ASSAY_OF_KEYS] = attends && !latent->rank,
        [ASSAY_OF_LATENT] = latent->rank,
        [ASSAY_OF_LATENT_QUERIES] = latent->query_rank,
        [ASSAY_OF_ABSORBED] = latent->rank && !latent->expanded,
        [ASSAY_OF_EXPANDED] = latent->expanded,
        [ASSAY_OF_DELTA_NET] = !attends,
        [ASSAY_OF_DENSE] = !routed || assay_has_trait(hparams, ASSAY_DENSE_BESIDE_EXPERTS),
        [ASSAY_OF_EXPERTS] = routed,
        [ASSAY_OF_SHARED_EXPERT] = routed && hparams->moe.shared_width,
        [ASSAY_OF_INPUT] = hparams->layer_input_dim,
        [ASSAY_OF_HEAD] = true,
    };
    return organs[sublayer];
}

enum assay_presence assay_presence_of(const struct assay_hparams *hparams, enum assay_role role,
                                      size_t layer)
{
    const struct assay_role_info *info = &assay_roles[role];
    if (!has_sublayer(hparams, info->sublayer, layer))
        return ASSAY_NEVER;
    if (info->sublayer == ASSAY_OF_KEYS && assay_layer_of(hparams, layer).owner != layer)
        return ASSAY_IDLE;
    if (hparams->family->has[role].weight != ASSAY_AS_USUAL)
        return hparams->family->has[role].weight;
    return info->rare ? ASSAY_NEVER : role == ASSAY_OUTPUT ? ASSAY_MAYBE : ASSAY_ALWAYS;
}

void assay_hparams_begin(struct assay_hparams *hparams, const struct assay_family *family)
{
    *hparams = (struct assay_hparams){
        .family = family, .period = family->period, .moe = {.gating = family->gating, .scale = 1}};
}

static void derive(struct assay_hparams *hparams)
{
    const bool has_locals = hparams->sliding.window || assay_has_trait(hparams, ASSAY_DELTA_NET);
    for (size_t layer = 0; layer < ASSAY_MAX_LAYERS; layer++)
        hparams->local[layer] = has_locals && (hparams->period ? (layer + 1) % hparams->period != 0
                                                               : hparams->local[layer]);
    if (!assay_has_trait(hparams, ASSAY_UNEVEN_LAYERS)) {
        hparams->sliding.n_kv_heads = hparams->n_kv_heads;
        hparams->sliding.head_dim = hparams->head_dim;
        hparams->sliding.rope.dims = hparams->rope.dims;
    }
    hparams->sliding.rope =
        !assay_has_trait(hparams, ASSAY_OWN_SLIDING_ROPE)
            ? hparams->rope
            : (struct assay_rope){
                  hparams->sliding.rope.dims, hparams->sliding.rope.base, ASSAY_UNSCALED, 1, 1, 0};
    if (!hparams->n_kv_shared_layers)
        hparams->kv_shared_ffn_dim = hparams->ffn_dim;
    if (!assay_has_trait(hparams, ASSAY_OWN_EXPERT_WIDTH))
        hparams->moe.width = hparams->ffn_dim;
    if (hparams->moe.gating.groups <= 1)
        hparams->moe.gating.groups = hparams->moe.gating.groups_used = 0;
    if (!assay_has_trait(hparams, ASSAY_MULTIPLIERS))
        hparams->scales = (struct assay_scales){1, 1, 1 / sqrt((double)hparams->head_dim), 1};
    if (hparams->family->settle)
        hparams->family->settle(hparams);
}

static int check_sizes(const struct assay_hparams *hparams, struct assay_error *err)
{
    const bool latent = assay_has_trait(hparams, ASSAY_MLA),
               delta = assay_has_trait(hparams, ASSAY_DELTA_NET),
               dense = has_sublayer(hparams, ASSAY_OF_DENSE, 0);
    const struct {
        const char *name;
        bool used;
        size_t value, most, step;
    } sizes[] = {
        {"number of layers", true, hparams->n_layers, ASSAY_MAX_LAYERS, 1},
        {"width", true, hparams->hidden_dim, MAX_WIDTH, hparams->n_experts ? 8 : 1},
        {"feed-forward width", dense, hparams->ffn_dim, MAX_WIDTH, 1},
        {"last layers' feed-forward width", dense, hparams->kv_shared_ffn_dim, MAX_WIDTH, 1},
        {"experts' width", hparams->n_experts, hparams->moe.width, MAX_WIDTH, 8},
        {"shared expert's width", hparams->moe.shared_width, hparams->moe.shared_width, MAX_WIDTH,
         1},
        {"number of heads", true, hparams->n_heads, latent ? ASSAY_MAX_EXPERTS : MAX_HEADS, 1},
        {"number of KV heads", true, hparams->n_kv_heads, hparams->n_heads, 1},
        {"head size", true, hparams->head_dim, ASSAY_MAX_HEAD, 8},
        {"sliding layers' number of KV heads", true, hparams->sliding.n_kv_heads, hparams->n_heads,
         1},
        {"sliding layers' head size", true, hparams->sliding.head_dim, ASSAY_MAX_HEAD, 8},
        {"vocabulary size", true, hparams->vocab_size, ASSAY_MAX_VOCABULARY, 1},
        {"context length", true, hparams->n_ctx_train, INT32_MAX, 1},
        {"width of a layer's input", hparams->layer_input_dim, hparams->layer_input_dim,
         ASSAY_MAX_HEAD, 8},
        {"rank of the queries", hparams->mla.query_rank, hparams->mla.query_rank, MAX_WIDTH, 1},
        {"rank of the keys and values", latent, hparams->mla.rank, ASSAY_MAX_HEAD, 8},
        {"size of a head's values", latent, hparams->mla.value_size, hparams->head_dim, 8},
        {"part of a head that RoPE turns", latent, hparams->rope.dims,
         assay_min(hparams->head_dim - 8, ASSAY_MAX_KEY - hparams->mla.rank), 8},
        {"delta net's number of earlier tokens", delta, hparams->delta.taps - 1, ASSAY_MAX_TAPS - 1,
         1},
        {"delta net's head size", delta, hparams->delta.size, ASSAY_MAX_DELTA_HEAD, 8},
        {"delta net's number of key heads", delta, hparams->delta.key_heads, MAX_HEADS, 1},
        {"delta net's number of value heads", delta, hparams->delta.value_heads, MAX_HEADS,
         hparams->delta.key_heads},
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

static int check_layers(const struct assay_hparams *hparams, struct assay_error *err)
{
    const size_t owners = hparams->n_layers - hparams->n_kv_shared_layers;
    const size_t n_kv_heads =
        hparams->n_heads % hparams->n_kv_heads ? hparams->n_kv_heads : hparams->sliding.n_kv_heads;
    if (hparams->n_heads % n_kv_heads != 0)
        return assay_fail(err, "%zu heads cannot share %zu KV heads evenly", hparams->n_heads,
                          n_kv_heads);
    if (hparams->n_kv_shared_layers && (hparams->n_kv_shared_layers + 2 > hparams->n_layers ||
                                        hparams->local[owners - 1] || !hparams->local[owners - 2]))
        return assay_fail(err,
                          "the last %zu layers share keys and values, so a sliding layer and then "
                          "a full one must come just before them",
                          hparams->n_kv_shared_layers);
    return 0;
}

static int check_experts(const struct assay_hparams *hparams, struct assay_error *err)
{
    const struct assay_gating *gating = &hparams->moe.gating;
    if (!hparams->n_experts && hparams->family->experts != ASSAY_ALWAYS)
        return 0;
    if (hparams->family->experts == ASSAY_AS_USUAL)
        return assay_fail(err, "experts are not supported in the family %s", hparams->family->name);
    if (hparams->n_experts < 2 || hparams->n_experts > ASSAY_MAX_EXPERTS ||
        hparams->n_experts_used < 1 || hparams->n_experts_used > hparams->n_experts)
        return assay_fail(err, "cannot use %zu of %zu experts; there must be 2 to %d",
                          hparams->n_experts_used, hparams->n_experts, ASSAY_MAX_EXPERTS);
    if (!assay_gating_fits(gating, hparams->n_experts, hparams->n_experts_used))
        return assay_fail(err, "cannot pick %zu of %zu experts from %zu of %zu groups",
                          hparams->n_experts_used, hparams->n_experts, gating->groups_used,
                          gating->groups);
    return 0;
}

static bool is_valid(const struct assay_rope *rope, size_t head_dim)
{
    return rope->dims >= 2 && rope->dims <= head_dim && rope->dims % 2 == 0 && rope->base > 1 &&
           rope->factor > 0 && isfinite(rope->base * rope->factor * rope->log_multiplier) &&
           rope->original_context >= 1;
}

static int check_numbers(const struct assay_hparams *hparams, struct assay_error *err)
{
    const struct assay_scales *s = &hparams->scales;
    if (!(hparams->epsilon >= 0 && hparams->epsilon < 1))
        return assay_fail(err, "the norm's epsilon is missing or out of range");
    if (hparams->family->rope != ASSAY_NO_ROPE &&
        (!is_valid(&hparams->rope, hparams->head_dim) ||
         !is_valid(&hparams->sliding.rope, hparams->sliding.head_dim)))
        return assay_fail(err, "the RoPE settings are out of range");
    if (!(s->attention > 0 && s->logit_divisor > 0 && hparams->logit_cap >= 0 &&
          isfinite(s->embedding * s->residual * s->attention * s->logit_divisor *
                   hparams->logit_cap * hparams->moe.scale)))
        return assay_fail(
            err, "a multiplier of the embedding, residual, attention, experts or logits is "
                 "missing or out of range");
    return 0;
}

int assay_hparams_settle(struct assay_hparams *hparams, struct assay_error *err)
{
    derive(hparams);
    return check_sizes(hparams, err) != 0 || check_layers(hparams, err) != 0 ||
                   check_numbers(hparams, err) != 0
               ? -1
               : check_experts(hparams, err);
}
