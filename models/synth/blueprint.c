/* The shapes of random models: presets, and what a family needs beyond the sizes that all have. */
#include <math.h>
#include <strings.h>

#include "base/suggest.h"
#include "models/synth/synth.h"

/* The sizes are those of the published models. */
static const struct preset {
    const char *name;
    const struct assay_family *family;
    const char *scheme;
    bool tied;
    struct assay_shape shape;
} presets[] = {
    {"tiny",
     &assay_llama,
     "llama-bpe",
     false,
     {.layers = 2,
      .width = 256,
      .ffn_width = 512,
      .heads = 4,
      .kv_heads = 2,
      .head_size = 0,
      .vocabulary = 1024,
      .context = 2048,
      .rope.base = 1e4}},
    {"gpt2",
     &assay_gpt2,
     "gpt-2",
     true,
     {.layers = 12,
      .width = 768,
      .ffn_width = 3072,
      .heads = 12,
      .kv_heads = 12,
      .head_size = 0,
      .vocabulary = 50257,
      .context = 1024,
      .rope.base = 1e4}},
    {"smollm2-135m",
     &assay_llama,
     "smollm",
     true,
     {.layers = 30,
      .width = 576,
      .ffn_width = 1536,
      .heads = 9,
      .kv_heads = 3,
      .head_size = 0,
      .vocabulary = 49152,
      .context = 8192,
      .rope.base = 1e5}},
    {"qwen2.5-0.5b",
     &assay_qwen2,
     "qwen2",
     true,
     {.layers = 24,
      .width = 896,
      .ffn_width = 4864,
      .heads = 14,
      .kv_heads = 2,
      .head_size = 0,
      .vocabulary = 151936,
      .context = 32768,
      .rope.base = 1e6}},
    {"qwen3-0.6b",
     &assay_qwen3,
     "qwen2",
     true,
     {.layers = 28,
      .width = 1024,
      .ffn_width = 3072,
      .heads = 16,
      .kv_heads = 8,
      .head_size = 128,
      .vocabulary = 151936,
      .context = 40960,
      .rope.base = 1e6}},
    {"granite-1b-a400m",
     &assay_granitemoe,
     "gpt-2",
     true,
     {.layers = 24,
      .width = 1024,
      .ffn_width = 512,
      .heads = 16,
      .kv_heads = 8,
      .head_size = 0,
      .vocabulary = 49155,
      .context = 131072,
      .rope.base = 1.5e6,
      .experts = 32,
      .experts_used = 8}},
    {"llama3-8b",
     &assay_llama,
     "llama-bpe",
     false,
     {.layers = 32,
      .width = 4096,
      .ffn_width = 14336,
      .heads = 32,
      .kv_heads = 8,
      .head_size = 0,
      .vocabulary = 128256,
      .context = 8192,
      .rope.base = 5e5}},
    {"olmoe-1b-7b",
     &assay_olmoe,
     "olmo",
     false,
     {.layers = 16,
      .width = 2048,
      .ffn_width = 1024,
      .heads = 16,
      .kv_heads = 16,
      .head_size = 0,
      .vocabulary = 50304,
      .context = 4096,
      .rope.base = 1e4,
      .experts = 64,
      .experts_used = 8}},
    {"qwen3-30b-a3b",
     &assay_qwen3moe,
     "qwen2",
     false,
     {.layers = 48,
      .width = 2048,
      .ffn_width = 6144,
      .heads = 32,
      .kv_heads = 4,
      .head_size = 128,
      .vocabulary = 151936,
      .context = 40960,
      .rope.base = 1e6,
      .experts = 128,
      .experts_used = 8,
      .mixture.width = 768}},
    {"gemma3-1b",
     &assay_gemma3,
     "llama-bpe",
     true,
     {.layers = 26,
      .width = 1152,
      .ffn_width = 6912,
      .heads = 4,
      .kv_heads = 1,
      .head_size = 256,
      .vocabulary = 262144,
      .context = 32768,
      .rope.base = 1e6,
      .period = 6,
      .sliding = {.window = 512, .rope.base = 1e4}}},
    {"gemma4-e2b",
     &assay_gemma4,
     "llama-bpe",
     true,
     {.layers = 35,
      .width = 1536,
      .ffn_width = 6144,
      .heads = 8,
      .kv_heads = 1,
      .head_size = 512,
      .vocabulary = 262144,
      .context = 131072,
      .rope.base = 1e6,
      .period = 5,
      .sliding = {512, 1, 256, {.base = 1e4}},
      .logit_cap = 30,
      .borrowers = 20,
      .borrower_ffn_width = 12288,
      .input_width = 256}},
    {"gemma4-26b-a4b",
     &assay_gemma4,
     "llama-bpe",
     true,
     {.layers = 30,
      .width = 2816,
      .ffn_width = 2112,
      .heads = 16,
      .kv_heads = 2,
      .head_size = 512,
      .vocabulary = 262144,
      .context = 262144,
      .rope.base = 1e6,
      .period = 6,
      .sliding = {1024, 8, 256, {.base = 1e4}},
      .logit_cap = 30,
      .experts = 128,
      .experts_used = 8,
      .mixture.width = 704}},
    {"gpt-oss-20b",
     &assay_gpt_oss,
     "gpt-4o",
     false,
     {.layers = 24,
      .width = 2880,
      .ffn_width = 2880,
      .heads = 64,
      .kv_heads = 8,
      .head_size = 64,
      .vocabulary = 201088,
      .context = 131072,
      .rope.base = 1.5e5,
      .period = 2,
      .sliding.window = 128,
      .experts = 32,
      .experts_used = 4,
      .mixture.width = 2880}},
    {"deepseek-v2-lite",
     &assay_deepseek2,
     "deepseek-llm",
     false,
     {.layers = 27,
      .width = 2048,
      .ffn_width = 10944,
      .heads = 16,
      .kv_heads = 16,
      .head_size = 192,
      .vocabulary = 102400,
      .context = 163840,
      .rope.base = 1e4,
      .rope.dims = 64,
      .latent = {.rank = 512, .value_size = 128},
      .experts = 64,
      .experts_used = 6,
      .mixture = {1408, 2816, 1, {.unnormalized = true}, 1}}},
    {"qwen3.5-35b-a3b",
     &assay_qwen35moe,
     "qwen35",
     false,
     {.layers = 40,
      .width = 2048,
      .ffn_width = 512,
      .heads = 16,
      .kv_heads = 2,
      .head_size = 256,
      .vocabulary = 248320,
      .context = 262144,
      .rope.base = 1e7,
      .rope.dims = 64,
      .period = 4,
      .delta = {4, 128, 16, 32},
      .experts = 256,
      .experts_used = 8,
      .mixture = {.width = 512, .shared_width = 512}}},
};

int assay_blueprint_preset(struct assay_blueprint *blueprint, const char *name,
                           struct assay_error *err)
{
    struct assay_buffer known = {0};
    const struct preset *p = presets, *end = presets + ASSAY_COUNT(presets);
    struct assay_suggestion near = {.word = assay_string_of(name)};
    for (; p < end && strcasecmp(p->name, name) != 0; p++) {
        assay_buffer_printf(&known, " %s", p->name);
        assay_suggest(&near, p->name);
    }
    if (p == end)
        assay_fail(err, "unknown shape '%s'; %sthese are known:%s", name, near.text,
                   known.data ? known.data : "");
    assay_buffer_free(&known);
    if (p == end)
        return -1;
    *blueprint = (struct assay_blueprint){.name = p->name,
                                          .native = p->family,
                                          .shape = p->shape,
                                          .tied = p->tied,
                                          .scheme = p->scheme};
    blueprint->shape.family = p->family;
    return 0;
}

/* A little of everything that the family can have, so that a small model tries it all. */
static void add_organs(struct assay_shape *shape)
{
    const size_t size = shape->head_size;
    if (assay_has_trait(shape, ASSAY_WINDOW) || assay_has_trait(shape, ASSAY_DELTA_NET))
        shape->period = 2;
    if (assay_has_trait(shape, ASSAY_WINDOW)) {
        shape->sliding.window = 45;
        shape->sliding.rope.base = 1e3;
    }
    shape->logit_cap = assay_has_trait(shape, ASSAY_SOFT_CAPPED) ? 30 : 0;
    shape->input_width = assay_has_trait(shape, ASSAY_LAYER_INPUTS) ? 32 : 0;
    if (assay_has_trait(shape, ASSAY_UNEVEN_LAYERS)) {
        shape->sliding.head_size = size;
        shape->sliding.kv_heads = shape->kv_heads;
        shape->head_size = assay_min(2 * size, ASSAY_MAX_HEAD);
        shape->kv_heads = 1;
        shape->borrowers = shape->layers >= 4 && shape->layers % 2 == 0 ? 2 : 0;
        shape->borrower_ffn_width = 2 * shape->ffn_width;
    }
    shape->mixture.width = shape->experts ? shape->ffn_width : 0;
    if (assay_has_trait(shape, ASSAY_OWN_SHARED_WIDTH) ||
        assay_has_trait(shape, ASSAY_STATED_GATING))
        shape->mixture.shared_width = shape->ffn_width;
    if (assay_has_trait(shape, ASSAY_STATED_GATING)) {
        shape->mixture.dense_layers = shape->layers > 1;
        shape->mixture.gating = (struct assay_gating){ASSAY_BY_SIGMOID, false, 4, 2};
        if (!assay_gating_fits(&shape->mixture.gating, shape->experts, shape->experts_used))
            shape->mixture.gating.groups = 0;
    }
    if (assay_has_trait(shape, ASSAY_LATENT_ATTENTION)) {
        shape->latent = (struct assay_latent){shape->width / 2, assay_min(2 * size, ASSAY_MAX_HEAD),
                                              size, false};
        shape->rope.dims = assay_min(size, ASSAY_MAX_KEY - ASSAY_MAX_HEAD);
        shape->head_size += shape->rope.dims;
        shape->kv_heads = shape->heads;
    }
    if (assay_has_trait(shape, ASSAY_DELTA_NET)) {
        shape->delta = (struct assay_delta_net){4, assay_min(size, ASSAY_MAX_DELTA_HEAD),
                                                shape->kv_heads, shape->heads};
        shape->rope.dims = size / 4;
    }
}

int assay_blueprint_shape(struct assay_shape *shape, const struct assay_blueprint *blueprint,
                          struct assay_error *err)
{
    const struct assay_shape *asked = &blueprint->shape;
    const struct assay_family *family = asked->family;
    const bool native = family == blueprint->native;
    *shape = native ? *asked
                    : (struct assay_shape){.family = family,
                                           .layers = asked->layers,
                                           .width = asked->width,
                                           .ffn_width = asked->ffn_width,
                                           .heads = asked->heads,
                                           .kv_heads = asked->kv_heads,
                                           .head_size = asked->head_size,
                                           .vocabulary = asked->vocabulary,
                                           .context = asked->context,
                                           .experts = asked->experts,
                                           .experts_used = asked->experts_used,
                                           .rope.base = asked->rope.base};
    if (shape->head_size == 0)
        shape->head_size = shape->width / assay_max(shape->heads, 1);
    if (family->experts == ASSAY_ALWAYS || shape->experts) {
        shape->experts = shape->experts ? shape->experts : 8;
        shape->experts_used = shape->experts_used ? shape->experts_used : 2;
    }
    if (!native)
        add_organs(shape);
    if (!assay_has_trait(shape, ASSAY_STATED_GATING))
        shape->mixture.gating = family->gating;
    shape->mixture.scale = 1;
    shape->epsilon = 1e-5;
    shape->rope = (struct assay_rope){shape->rope.dims ? shape->rope.dims : shape->head_size,
                                      shape->rope.base,
                                      ASSAY_UNSCALED,
                                      1,
                                      shape->context,
                                      0};
    shape->sliding.rope.dims = shape->sliding.head_size;
    /* Near 1, so that the model stays as peaked as the others, yet a multiplier that is lost shows.
     */
    shape->scales =
        (struct assay_scales){1.25, 0.75, 0.875 / sqrt((double)shape->head_size), 1.0625};
    return assay_shape_settle(shape, err);
}
