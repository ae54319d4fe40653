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
    struct assay_hparams hparams;
} presets[] = {
    {"tiny",
     &assay_llama,
     "llama-bpe",
     false,
     {.n_layers = 2,
      .hidden_dim = 256,
      .ffn_dim = 512,
      .n_heads = 4,
      .n_kv_heads = 2,
      .head_dim = 0,
      .vocab_size = 1024,
      .n_ctx_train = 2048,
      .rope.base = 1e4}},
    {"gpt2",
     &assay_gpt2,
     "gpt-2",
     true,
     {.n_layers = 12,
      .hidden_dim = 768,
      .ffn_dim = 3072,
      .n_heads = 12,
      .n_kv_heads = 12,
      .head_dim = 0,
      .vocab_size = 50257,
      .n_ctx_train = 1024,
      .rope.base = 1e4}},
    {"smollm2-135m",
     &assay_llama,
     "smollm",
     true,
     {.n_layers = 30,
      .hidden_dim = 576,
      .ffn_dim = 1536,
      .n_heads = 9,
      .n_kv_heads = 3,
      .head_dim = 0,
      .vocab_size = 49152,
      .n_ctx_train = 8192,
      .rope.base = 1e5}},
    {"qwen2.5-0.5b",
     &assay_qwen2,
     "qwen2",
     true,
     {.n_layers = 24,
      .hidden_dim = 896,
      .ffn_dim = 4864,
      .n_heads = 14,
      .n_kv_heads = 2,
      .head_dim = 0,
      .vocab_size = 151936,
      .n_ctx_train = 32768,
      .rope.base = 1e6}},
    {"qwen3-0.6b",
     &assay_qwen3,
     "qwen2",
     true,
     {.n_layers = 28,
      .hidden_dim = 1024,
      .ffn_dim = 3072,
      .n_heads = 16,
      .n_kv_heads = 8,
      .head_dim = 128,
      .vocab_size = 151936,
      .n_ctx_train = 40960,
      .rope.base = 1e6}},
    {"granite-1b-a400m",
     &assay_granitemoe,
     "gpt-2",
     true,
     {.n_layers = 24,
      .hidden_dim = 1024,
      .ffn_dim = 512,
      .n_heads = 16,
      .n_kv_heads = 8,
      .head_dim = 0,
      .vocab_size = 49155,
      .n_ctx_train = 131072,
      .rope.base = 1.5e6,
      .n_experts = 32,
      .n_experts_used = 8}},
    {"llama3-8b",
     &assay_llama,
     "llama-bpe",
     false,
     {.n_layers = 32,
      .hidden_dim = 4096,
      .ffn_dim = 14336,
      .n_heads = 32,
      .n_kv_heads = 8,
      .head_dim = 0,
      .vocab_size = 128256,
      .n_ctx_train = 8192,
      .rope.base = 5e5}},
    {"olmoe-1b-7b",
     &assay_olmoe,
     "olmo",
     false,
     {.n_layers = 16,
      .hidden_dim = 2048,
      .ffn_dim = 1024,
      .n_heads = 16,
      .n_kv_heads = 16,
      .head_dim = 0,
      .vocab_size = 50304,
      .n_ctx_train = 4096,
      .rope.base = 1e4,
      .n_experts = 64,
      .n_experts_used = 8}},
    {"qwen3-30b-a3b",
     &assay_qwen3moe,
     "qwen2",
     false,
     {.n_layers = 48,
      .hidden_dim = 2048,
      .ffn_dim = 6144,
      .n_heads = 32,
      .n_kv_heads = 4,
      .head_dim = 128,
      .vocab_size = 151936,
      .n_ctx_train = 40960,
      .rope.base = 1e6,
      .n_experts = 128,
      .n_experts_used = 8,
      .moe.width = 768}},
    {"gemma3-1b",
     &assay_gemma3,
     "llama-bpe",
     true,
     {.n_layers = 26,
      .hidden_dim = 1152,
      .ffn_dim = 6912,
      .n_heads = 4,
      .n_kv_heads = 1,
      .head_dim = 256,
      .vocab_size = 262144,
      .n_ctx_train = 32768,
      .rope.base = 1e6,
      .period = 6,
      .sliding = {.window = 512, .rope.base = 1e4}}},
    {"gemma4-e2b",
     &assay_gemma4,
     "llama-bpe",
     true,
     {.n_layers = 35,
      .hidden_dim = 1536,
      .ffn_dim = 6144,
      .n_heads = 8,
      .n_kv_heads = 1,
      .head_dim = 512,
      .vocab_size = 262144,
      .n_ctx_train = 131072,
      .rope.base = 1e6,
      .period = 5,
      .sliding = {512, 1, 256, {.base = 1e4}},
      .logit_cap = 30,
      .n_kv_shared_layers = 20,
      .kv_shared_ffn_dim = 12288,
      .layer_input_dim = 256}},
    {"gemma4-26b-a4b",
     &assay_gemma4,
     "llama-bpe",
     true,
     {.n_layers = 30,
      .hidden_dim = 2816,
      .ffn_dim = 2112,
      .n_heads = 16,
      .n_kv_heads = 2,
      .head_dim = 512,
      .vocab_size = 262144,
      .n_ctx_train = 262144,
      .rope.base = 1e6,
      .period = 6,
      .sliding = {1024, 8, 256, {.base = 1e4}},
      .logit_cap = 30,
      .n_experts = 128,
      .n_experts_used = 8,
      .moe.width = 704}},
    {"gpt-oss-20b",
     &assay_gpt_oss,
     "gpt-4o",
     false,
     {.n_layers = 24,
      .hidden_dim = 2880,
      .ffn_dim = 2880,
      .n_heads = 64,
      .n_kv_heads = 8,
      .head_dim = 64,
      .vocab_size = 201088,
      .n_ctx_train = 131072,
      .rope.base = 1.5e5,
      .period = 2,
      .sliding.window = 128,
      .n_experts = 32,
      .n_experts_used = 4,
      .moe.width = 2880}},
    {"deepseek-v2-lite",
     &assay_deepseek2,
     "deepseek-llm",
     false,
     {.n_layers = 27,
      .hidden_dim = 2048,
      .ffn_dim = 10944,
      .n_heads = 16,
      .n_kv_heads = 16,
      .head_dim = 192,
      .vocab_size = 102400,
      .n_ctx_train = 163840,
      .rope.base = 1e4,
      .rope.dims = 64,
      .mla = {.rank = 512, .value_size = 128},
      .n_experts = 64,
      .n_experts_used = 6,
      .moe = {1408, 2816, 1, {.unnormalized = true}, 1}}},
    {"qwen3.5-35b-a3b",
     &assay_qwen35moe,
     "qwen35",
     false,
     {.n_layers = 40,
      .hidden_dim = 2048,
      .ffn_dim = 512,
      .n_heads = 16,
      .n_kv_heads = 2,
      .head_dim = 256,
      .vocab_size = 248320,
      .n_ctx_train = 262144,
      .rope.base = 1e7,
      .rope.dims = 64,
      .period = 4,
      .delta = {4, 128, 16, 32},
      .n_experts = 256,
      .n_experts_used = 8,
      .moe = {.width = 512, .shared_width = 512}}},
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
                                          .hparams = p->hparams,
                                          .tied = p->tied,
                                          .scheme = p->scheme};
    blueprint->hparams.family = p->family;
    return 0;
}

/* A little of everything that the family can have, so that a small model tries it all. */
static void add_organs(struct assay_hparams *hparams)
{
    const size_t size = hparams->head_dim;
    if (assay_has_trait(hparams, ASSAY_WINDOW) || assay_has_trait(hparams, ASSAY_DELTA_NET))
        hparams->period = 2;
    if (assay_has_trait(hparams, ASSAY_WINDOW)) {
        hparams->sliding.window = 45;
        hparams->sliding.rope.base = 1e3;
    }
    hparams->logit_cap = assay_has_trait(hparams, ASSAY_SOFT_CAPPED) ? 30 : 0;
    hparams->layer_input_dim = assay_has_trait(hparams, ASSAY_LAYER_INPUTS) ? 32 : 0;
    if (assay_has_trait(hparams, ASSAY_UNEVEN_LAYERS)) {
        hparams->sliding.head_dim = size;
        hparams->sliding.n_kv_heads = hparams->n_kv_heads;
        hparams->head_dim = assay_min(2 * size, ASSAY_MAX_HEAD);
        hparams->n_kv_heads = 1;
        hparams->n_kv_shared_layers = hparams->n_layers >= 4 && hparams->n_layers % 2 == 0 ? 2 : 0;
        hparams->kv_shared_ffn_dim = 2 * hparams->ffn_dim;
    }
    hparams->moe.width = hparams->n_experts ? hparams->ffn_dim : 0;
    if (assay_has_trait(hparams, ASSAY_OWN_SHARED_WIDTH) ||
        assay_has_trait(hparams, ASSAY_STATED_GATING))
        hparams->moe.shared_width = hparams->ffn_dim;
    if (assay_has_trait(hparams, ASSAY_STATED_GATING)) {
        hparams->moe.dense_layers = hparams->n_layers > 1;
        hparams->moe.gating =
            (struct assay_gating){.share = ASSAY_BY_SIGMOID, .groups = 4, .groups_used = 2};
        if (!assay_gating_fits(&hparams->moe.gating, hparams->n_experts, hparams->n_experts_used))
            hparams->moe.gating.groups = 0;
    }
    if (assay_has_trait(hparams, ASSAY_MLA)) {
        hparams->mla = (struct assay_mla_hparams){hparams->hidden_dim / 2,
                                                  assay_min(2 * size, ASSAY_MAX_HEAD), size, false};
        hparams->rope.dims = assay_min(size, ASSAY_MAX_KEY - ASSAY_MAX_HEAD);
        hparams->head_dim += hparams->rope.dims;
        hparams->n_kv_heads = hparams->n_heads;
    }
    if (assay_has_trait(hparams, ASSAY_DELTA_NET)) {
        hparams->delta = (struct assay_delta_net){4, assay_min(size, ASSAY_MAX_DELTA_HEAD),
                                                  hparams->n_kv_heads, hparams->n_heads};
        hparams->rope.dims = size / 4;
    }
}

int assay_blueprint_hparams(struct assay_hparams *hparams, const struct assay_blueprint *blueprint,
                            struct assay_error *err)
{
    const struct assay_hparams *asked = &blueprint->hparams;
    const struct assay_family *family = asked->family;
    const bool native = family == blueprint->native;
    *hparams = native ? *asked
                      : (struct assay_hparams){.family = family,
                                               .n_layers = asked->n_layers,
                                               .hidden_dim = asked->hidden_dim,
                                               .ffn_dim = asked->ffn_dim,
                                               .n_heads = asked->n_heads,
                                               .n_kv_heads = asked->n_kv_heads,
                                               .head_dim = asked->head_dim,
                                               .vocab_size = asked->vocab_size,
                                               .n_ctx_train = asked->n_ctx_train,
                                               .n_experts = asked->n_experts,
                                               .n_experts_used = asked->n_experts_used,
                                               .rope.base = asked->rope.base};
    if (hparams->head_dim == 0)
        hparams->head_dim = hparams->hidden_dim / assay_max(hparams->n_heads, 1);
    if (family->experts == ASSAY_ALWAYS || hparams->n_experts) {
        hparams->n_experts = hparams->n_experts ? hparams->n_experts : 8;
        hparams->n_experts_used = hparams->n_experts_used ? hparams->n_experts_used : 2;
    }
    if (!native)
        add_organs(hparams);
    if (!assay_has_trait(hparams, ASSAY_STATED_GATING))
        hparams->moe.gating = family->gating;
    hparams->moe.scale = 1;
    hparams->epsilon = 1e-5;
    hparams->rope = (struct assay_rope){hparams->rope.dims ? hparams->rope.dims : hparams->head_dim,
                                        hparams->rope.base,
                                        ASSAY_UNSCALED,
                                        1,
                                        hparams->n_ctx_train,
                                        0};
    hparams->sliding.rope.dims = hparams->sliding.head_dim;
    /* Near 1, so that the model stays as peaked as the others, yet a multiplier that is lost shows.
     */
    hparams->scales =
        (struct assay_scales){1.25, 0.75, 0.875 / sqrt((double)hparams->head_dim), 1.0625};
    return assay_hparams_settle(hparams, err);
}
