/* The hparams of random models: presets, and what a family needs beyond the sizes that all have. */
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/suggest.h"
#include "engine/mixer.h"
#include "models/synth/synth.h"

/* The members are those of the hparams. A head_dim of 0 means hidden_dim / n_heads. */
struct preset {
    const char *name, *family, *scheme;
    size_t n_layers, hidden_dim, ffn_dim, n_heads, n_kv_heads, head_dim, vocab_size, n_ctx_train;
    double rope_base;
    bool tied;
    size_t rope_dims, n_experts, n_experts_used;
    struct assay_moe moe;
    size_t full_attention_period;
    struct assay_swa swa;
    struct assay_mla_hparams mla;
    struct assay_delta_net delta;
    struct assay_mamba mamba;
    size_t short_conv_kernel;
    struct assay_indexer_hparams indexer;
    struct assay_hyper_connections hc;
    size_t ngram_rows;
    /* For a family whose files list their layers. It has a letter for each, and starts again if
     * there are more: F and S for full and sliding attention, R for a recurrent layer, and N for
     * one that is only a feed-forward network. */
    const char *pattern;
    double logit_cap;
    size_t n_kv_shared_layers, kv_shared_ffn_dim, layer_input_dim;
};

/* The sizes are those of the published models. The numbers after the three names are: layers,
 * hidden size, feed-forward size, heads, KV heads, head_dim, vocabulary, context and RoPE base. */
/* clang-format off */
static const struct preset presets[] = {
    {"tiny", "llama", "llama-bpe", 2, 256, 512, 4, 2, 0, 1024, 2048, 1e4, .tied = false},
    {"gpt2", "gpt2", "gpt-2", 12, 768, 3072, 12, 12, 0, 50257, 1024, 1e4, .tied = true},
    {"smollm2-135m", "llama", "smollm", 30, 576, 1536, 9, 3, 0, 49152, 8192, 1e5, .tied = true},
    {"qwen2.5-0.5b", "qwen2", "qwen2", 24, 896, 4864, 14, 2, 0, 151936, 32768, 1e6, .tied = true},
    {"qwen3-0.6b", "qwen3", "qwen2", 28, 1024, 3072, 16, 8, 128, 151936, 40960, 1e6, .tied = true},
    {"granite-1b-a400m", "granitemoe", "gpt-2", 24, 1024, 512, 16, 8, 0, 49155, 131072, 1.5e6,
     .tied = true, .n_experts = 32, .n_experts_used = 8},
    {"llama3-8b", "llama", "llama-bpe", 32, 4096, 14336, 32, 8, 0, 128256, 8192, 5e5,
     .tied = false},
    {"olmoe-1b-7b", "olmoe", "olmo", 16, 2048, 1024, 16, 16, 0, 50304, 4096, 1e4,
     .n_experts = 64, .n_experts_used = 8},
    {"qwen3-30b-a3b", "qwen3moe", "qwen2", 48, 2048, 6144, 32, 4, 128, 151936, 40960, 1e6,
     .n_experts = 128, .n_experts_used = 8, .moe.expert_dim = 768},
    {"gemma3-1b", "gemma3", "llama-bpe", 26, 1152, 6912, 4, 1, 256, 262144, 32768, 1e6,
     .tied = true, .full_attention_period = 6, .swa = {.window = 512, .rope.base = 1e4}},
    {"gemma4-e2b", "gemma4", "llama-bpe", 35, 1536, 6144, 8, 1, 512, 262144, 131072, 1e6,
     .tied = true, .full_attention_period = 5, .logit_cap = 30,
     .swa = {.window = 512, .n_kv_heads = 1, .head_dim = 256, .rope.base = 1e4},
     .n_kv_shared_layers = 20, .kv_shared_ffn_dim = 12288, .layer_input_dim = 256},
    {"gemma4-26b-a4b", "gemma4", "llama-bpe", 30, 2816, 2112, 16, 2, 512, 262144, 262144, 1e6,
     .tied = true, .full_attention_period = 6, .logit_cap = 30,
     .swa = {.window = 1024, .n_kv_heads = 8, .head_dim = 256, .rope.base = 1e4},
     .n_experts = 128, .n_experts_used = 8, .moe.expert_dim = 704},
    {"gpt-oss-20b", "gpt-oss", "gpt-4o", 24, 2880, 2880, 64, 8, 64, 201088, 131072, 1.5e5,
     .full_attention_period = 2, .swa.window = 128,
     .n_experts = 32, .n_experts_used = 4, .moe.expert_dim = 2880},
    {"deepseek-v2-lite", "deepseek2", "deepseek-llm", 27, 2048, 10944, 16, 16, 192, 102400, 163840,
     1e4, .rope_dims = 64, .mla = {.rank = 512, .value_dim = 128},
     .n_experts = 64, .n_experts_used = 6,
     .moe = {.expert_dim = 1408, .shared_dim = 2816, .dense_layers = 1,
             .gating.unnormalized = true}},
    {"deepseek-v3", "deepseek2", "deepseek-v3", 61, 7168, 18432, 128, 128, 192, 129280, 163840, 1e4,
     .rope_dims = 64, .mla = {.query_rank = 1536, .rank = 512, .value_dim = 128},
     .n_experts = 256, .n_experts_used = 8,
     .moe = {.expert_dim = 2048, .shared_dim = 2048, .dense_layers = 3,
             .gating = {.share = ASSAY_BY_SIGMOID, .groups = 8, .groups_used = 4}}},
    {"glm-5", "glm-dsa", "glm4", 78, 6144, 12288, 64, 64, 256, 154880, 202752, 1e6,
     .rope_dims = 64, .mla = {.query_rank = 2048, .rank = 512, .value_dim = 256},
     .n_experts = 256, .n_experts_used = 8,
     .moe = {.expert_dim = 2048, .shared_dim = 2048, .dense_layers = 3,
             .gating.share = ASSAY_BY_SIGMOID},
     .indexer = {.n_heads = 32, .head_dim = 128, .top_k = 2048}},
    {"qwen3.5-35b-a3b", "qwen35moe", "qwen35", 40, 2048, 512, 16, 2, 256, 248320, 262144, 1e7,
     .rope_dims = 64, .full_attention_period = 4,
     .delta = {.conv_kernel = 4, .head_dim = 128, .key_heads = 16, .value_heads = 32},
     .n_experts = 256, .n_experts_used = 8, .moe = {.expert_dim = 512, .shared_dim = 512}},
    {"qwen3-next-80b-a3b", "qwen3next", "qwen2", 48, 2048, 5120, 16, 2, 256, 151936, 262144, 1e7,
     .rope_dims = 64, .full_attention_period = 4,
     .delta = {.conv_kernel = 4, .head_dim = 128, .key_heads = 16, .value_heads = 32},
     .n_experts = 512, .n_experts_used = 10, .moe = {.expert_dim = 512, .shared_dim = 512}},
    /* Its n-gram table is a hundredth of the published size. */
    {"qwen4-35b-a3b", "qwen4exp", "qwen35", 40, 2048, 512, 16, 2, 256, 248320, 262144, 1e7,
     .rope_dims = 64, .full_attention_period = 4,
     .delta = {.conv_kernel = 4, .head_dim = 128, .key_heads = 16, .value_heads = 32},
     .n_experts = 256, .n_experts_used = 8, .moe = {.expert_dim = 512, .shared_dim = 512},
     .indexer = {.n_heads = 4, .head_dim = 256, .top_k = 2048, .block = 4},
     .hc = {.streams = 4, .rank = 320}, .ngram_rows = 1600000},
    {"lfm2-1.2b", "lfm2", "lfm2", 16, 2048, 8192, 32, 8, 0, 65536, 128000, 1e6, .tied = true,
     .short_conv_kernel = 3, .pattern = "RRFRRFRRFRFRFRFR"},
    {"nemotron-3-nano", "nemotron_h_moe", "pixtral", 52, 2688, 1856, 32, 2, 128, 131072, 262144, 1e4,
     .mamba = {.conv_kernel = 4, .inner_dim = 4096, .heads = 64, .groups = 8, .state_size = 128},
     .n_experts = 128, .n_experts_used = 6,
     .moe = {.expert_dim = 1856, .shared_dim = 3712, .gating.share = ASSAY_BY_SIGMOID},
     .pattern = "RNRNRFNRNRNRFNRNRNRFNRNRNRFNRNRNRFNRNRNRNRFNRNRNRNRN"},
    {"kimi-linear-48b-a3b", "kimi-linear", "kimi-k2", 27, 2304, 9216, 32, 32, 192, 163840, 1048576,
     1e4, .rope_dims = 64, .mla = {.rank = 512, .value_dim = 128},
     .delta = {.conv_kernel = 4, .head_dim = 128}, .n_experts = 256, .n_experts_used = 8,
     .moe = {.expert_dim = 1024, .shared_dim = 1024, .dense_layers = 1,
             .gating.share = ASSAY_BY_SIGMOID},
     .pattern = "RRRFRRRFRRRFRRRFRRRFRRRFRRF"},
};
/* clang-format on */

static const struct preset *find_preset(const char *name, struct assay_error *err)
{
    for (size_t i = 0; i < ASSAY_COUNT(presets); i++)
        if (strcasecmp(presets[i].name, name) == 0)
            return &presets[i];
    struct assay_buffer known = {0};
    struct assay_suggestion near = {.word = assay_string_of(name)};
    for (size_t i = 0; i < ASSAY_COUNT(presets); i++) {
        assay_buffer_printf(&known, " %s", presets[i].name);
        assay_suggest(&near, presets[i].name);
    }
    assay_fail(err, "unknown shape '%s'; %sthese are known:%s", name, near.text,
               known.data ? known.data : "");
    assay_buffer_free(&known);
    return NULL;
}

int assay_blueprint_preset(struct assay_blueprint *blueprint, const char *name,
                           struct assay_error *err)
{
    const struct preset *preset = find_preset(name, err);
    if (!preset)
        return -1;
    const struct assay_family *family = assay_family_by_name(preset->family, err);
    if (!family)
        return -1;
    *blueprint = (struct assay_blueprint){
        .name = preset->name,
        .native = family,
        .tied = preset->tied,
        .pattern = preset->pattern,
        .scheme = preset->scheme,
        .hparams = {.family = family,
                    .n_layers = preset->n_layers,
                    .hidden_dim = preset->hidden_dim,
                    .ffn_dim = preset->ffn_dim,
                    .n_heads = preset->n_heads,
                    .n_kv_heads = preset->n_kv_heads,
                    .head_dim = preset->head_dim,
                    .vocab_size = preset->vocab_size,
                    .n_ctx_train = preset->n_ctx_train,
                    .n_experts = preset->n_experts,
                    .n_experts_used = preset->n_experts_used,
                    .moe = preset->moe,
                    .full_attention_period = preset->full_attention_period,
                    .swa = preset->swa,
                    .mla = preset->mla,
                    .delta = preset->delta,
                    .mamba = preset->mamba,
                    .short_conv_kernel = preset->short_conv_kernel,
                    .indexer = preset->indexer,
                    .hc = preset->hc,
                    .ngram.rows = preset->ngram_rows,
                    .logit_cap = preset->logit_cap,
                    .n_kv_shared_layers = preset->n_kv_shared_layers,
                    .kv_shared_ffn_dim = preset->kv_shared_ffn_dim,
                    .layer_input_dim = preset->layer_input_dim,
                    .rope = {.dims = preset->rope_dims, .base = preset->rope_base}},
    };
    return 0;
}

/* One layer of each type that the family has; NULL if its files do not list them. */
static const char *made_up_pattern(const struct assay_family *family)
{
    if (!(family->traits & ASSAY_ZERO_KV_HEADS))
        return NULL;
    if (family->traits & ASSAY_ONE_SUBLAYER)
        return "RFN";
    return family->traits & ASSAY_WINDOW ? "RSF" : "RF";
}

void assay_blueprint_set_family(struct assay_blueprint *blueprint,
                                const struct assay_family *family)
{
    const char *pattern = made_up_pattern(family);
    blueprint->hparams.family = family;
    if (pattern)
        blueprint->hparams.n_layers = assay_max(blueprint->hparams.n_layers, strlen(pattern));
}

static void follow_pattern(struct assay_hparams *hparams, const char *pattern)
{
    static const char letters[] = {[ASSAY_FULL_ATTENTION] = 'F',
                                   [ASSAY_SLIDING_ATTENTION] = 'S',
                                   [ASSAY_RECURRENT] = 'R',
                                   [ASSAY_FFN_ONLY] = 'N',
                                   0};
    hparams->full_attention_period = 0;
    for (size_t i = 0; i < assay_min(hparams->n_layers, ASSAY_MAX_LAYERS); i++)
        hparams->layers[i].type =
            (enum assay_layer_type)(strchr(letters, pattern[i % strlen(pattern)]) - letters);
}

/* The sizes that every family has. */
static void copy_plain_sizes(struct assay_hparams *hparams, const struct assay_hparams *from)
{
    *hparams = (struct assay_hparams){.family = from->family,
                                      .n_layers = from->n_layers,
                                      .hidden_dim = from->hidden_dim,
                                      .ffn_dim = from->ffn_dim,
                                      .n_heads = from->n_heads,
                                      .n_kv_heads = from->n_kv_heads,
                                      .head_dim = from->head_dim,
                                      .vocab_size = from->vocab_size,
                                      .n_ctx_train = from->n_ctx_train,
                                      .n_experts = from->n_experts,
                                      .n_experts_used = from->n_experts_used,
                                      .rope.base = from->rope.base};
}

static void make_up_experts(struct assay_hparams *hparams)
{
    struct assay_moe *moe = &hparams->moe;
    if (!hparams->n_experts)
        return;
    moe->expert_dim = hparams->ffn_dim;
    if (assay_has_trait(hparams, ASSAY_VALUE_EXPERTS)) {
        hparams->n_value_experts = assay_max(hparams->n_experts / 2, 2);
        hparams->n_value_experts_used = 2;
    }
    if (assay_has_trait(hparams, ASSAY_OWN_SHARED_DIM | ASSAY_STATED_GATING))
        moe->shared_dim = hparams->ffn_dim;
    if (assay_has_trait(hparams, ASSAY_LATENT_EXPERTS))
        moe->latent_dim = assay_round_up(hparams->hidden_dim / 2, 8);
    if (assay_has_trait(hparams, ASSAY_STATED_GATING | ASSAY_LEADING_DENSE))
        moe->dense_layers = hparams->n_layers > 1;
    if (!assay_has_trait(hparams, ASSAY_STATED_GATING))
        return;
    moe->gating = (struct assay_gating){.share = ASSAY_BY_SIGMOID, .groups = 4, .groups_used = 2};
    if (!assay_gating_fits(&moe->gating, hparams->n_experts, hparams->n_experts_used))
        moe->gating.groups = 0;
}

static void make_up_layers(struct assay_hparams *hparams)
{
    for (size_t i = 0; i < assay_min(hparams->n_layers, ASSAY_MAX_LAYERS); i++) {
        struct assay_layer *layer = &hparams->layers[i];
        layer->nope = assay_has_trait(hparams, ASSAY_LISTED_NOPE) && i % 2;
        if (assay_has_trait(hparams, ASSAY_HEADS_BY_LAYER) && i % 2)
            layer->n_heads = hparams->n_heads + hparams->n_kv_heads;
        if (assay_has_trait(hparams, ASSAY_CLAMPED_SWIGLU) && i % 2) {
            layer->expert_limit = 1.5;
            layer->dense_limit = 2;
        }
    }
}

/* The first layer reads it. Its heads have equal shares of the rows. */
static void make_up_ngram_table(struct assay_hparams *hparams)
{
    struct assay_ngram_hparams *ngram = &hparams->ngram;
    *ngram = (struct assay_ngram_hparams){
        .size = 3,
        .heads_per_size = hparams->hidden_dim % 2048 ? 1 : 8,
        .conv_kernel = 4,
        .rows = ngram->rows,
        .multipliers = {23703573157769, 20109073645365, 8052911324071}};
    const size_t heads = assay_ngram_heads(ngram), share = ngram->rows / heads;
    ngram->head_dim = hparams->hidden_dim / heads;
    for (size_t head = 0; head < heads; head++) {
        ngram->offsets[head] = head * share;
        ngram->row_counts[head] = share - head;
    }
}

/* A little of everything that the family can have, so that a small model tries it all. */
static void make_up_own_sizes(struct assay_hparams *hparams)
{
    const struct assay_family *family = hparams->family;
    make_up_experts(hparams);
    make_up_layers(hparams);
    hparams->gate_by_head = family->gate.width != ASSAY_GATE_BY_VALUE;
    if (assay_has_trait(hparams, ASSAY_WINDOW | ASSAY_HYBRID))
        hparams->full_attention_period = 2;
    if (assay_has_trait(hparams, ASSAY_WINDOW))
        hparams->swa = (struct assay_swa){.window = 45, .rope.base = 1e3};
    if (assay_has_trait(hparams, ASSAY_SOFT_CAPPED))
        hparams->logit_cap = 30;
    if (assay_has_trait(hparams, ASSAY_CAPPED_SCORES))
        hparams->score_cap = 4;
    if (assay_has_trait(hparams, ASSAY_LOGIT_MULTIPLIER))
        hparams->logit_multiplier = 0.9375;
    if (assay_has_trait(hparams, ASSAY_GROUP_NORM))
        hparams->norm_groups = hparams->hidden_dim % 16 ? 1 : 2;
    if (assay_has_trait(hparams, ASSAY_LAYER_INPUTS))
        hparams->layer_input_dim = 32;
    if (assay_has_trait(hparams, ASSAY_HYPER_CONNECTIONS))
        hparams->hc = (struct assay_hyper_connections){.streams = 4, .rank = 32};
    if (assay_has_trait(hparams, ASSAY_NGRAM_TABLE))
        hparams->ngram.rows = 1000;
    if (assay_has_trait(hparams, ASSAY_BLOCK_INDEXER))
        hparams->indexer = (struct assay_indexer_hparams){
            .n_heads = 8, .head_dim = assay_max(hparams->head_dim, 64), .top_k = 24, .block = 4};
    if (assay_has_trait(hparams, ASSAY_PARTIAL_ROPE))
        hparams->rope.dims =
            hparams->head_dim / (assay_has_trait(hparams, ASSAY_HALF_ROPE) ? 2 : 4);
    if (assay_has_trait(hparams, ASSAY_QUERY_TEMPERATURE))
        hparams->rope.temperature = 0.1;
    if (assay_has_trait(hparams, ASSAY_UNEVEN_LAYERS)) {
        hparams->swa.head_dim = hparams->head_dim;
        hparams->swa.n_kv_heads = hparams->n_kv_heads;
        hparams->head_dim = assay_min(2 * hparams->head_dim, ASSAY_MAX_HEAD);
        hparams->n_kv_heads = 1;
        hparams->n_kv_shared_layers = hparams->n_layers >= 4 && hparams->n_layers % 2 == 0 ? 2 : 0;
        hparams->kv_shared_ffn_dim = 2 * hparams->ffn_dim;
    }
    if (family->recurrent && family->recurrent->set_synth_sizes)
        family->recurrent->set_synth_sizes(hparams);
    if (family->mixer->set_synth_sizes)
        family->mixer->set_synth_sizes(hparams);
}

int assay_blueprint_hparams(struct assay_hparams *hparams, const struct assay_blueprint *blueprint,
                            struct assay_error *err)
{
    const struct assay_family *family = blueprint->hparams.family;
    const bool native = family == blueprint->native;
    if (native)
        *hparams = blueprint->hparams;
    else
        copy_plain_sizes(hparams, &blueprint->hparams);
    hparams->n_nextn_layers = blueprint->hparams.n_nextn_layers;
    if (!hparams->head_dim)
        hparams->head_dim = hparams->hidden_dim / assay_max(hparams->n_heads, 1);
    if (!hparams->n_experts && family->experts == ASSAY_ALWAYS)
        hparams->n_experts = 8;
    if (hparams->n_experts && !hparams->n_experts_used)
        hparams->n_experts_used = 2;
    if (!native)
        make_up_own_sizes(hparams);
    if (hparams->ngram.rows)
        make_up_ngram_table(hparams);
    const char *pattern = native ? blueprint->pattern : made_up_pattern(family);
    if (pattern)
        follow_pattern(hparams, pattern);
    if (!assay_has_trait(hparams, ASSAY_STATED_GATING))
        hparams->moe.gating = family->gating;
    hparams->moe.scale = 1;
    hparams->epsilon = 1e-5;
    if (!hparams->rope.dims)
        hparams->rope.dims = hparams->head_dim;
    hparams->rope.factor = 1;
    hparams->rope.original_context = hparams->rope.temperature != 0 ? 16 : hparams->n_ctx_train;
    hparams->swa.rope.dims = hparams->swa.head_dim ? hparams->swa.head_dim : hparams->head_dim;
    /* Near 1, so that the model stays as peaked as the others, yet a lost multiplier shows. */
    hparams->scales = (struct assay_scales){.embedding = 1.25,
                                            .residual = 0.75,
                                            .attention = 0.875 / sqrt((double)hparams->head_dim),
                                            .logit_divisor = 1.0625};
    return assay_hparams_complete(hparams, err);
}
