#include "quantize/synth/synth.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/elementary.h"
#include "base/random.h"
#include "quantize/naming.h"
#include "quantize/synth/trainer.h"

/* The sizes are those of the published models. */
static const struct preset {
    const char *name;
    const struct assay_family *family;
    size_t layers, width, ffn_width, heads, kv_heads, head_size, vocabulary, context;
    double rope_base;
    bool tied;
    const char *scheme;
    size_t experts, experts_used;
} presets[] = {
    {"tiny", &assay_llama, 2, 256, 512, 4, 2, 0, 1024, 2048, 1e4, false, "llama-bpe", 0, 0},
    {"gpt2", &assay_gpt2, 12, 768, 3072, 12, 12, 0, 50257, 1024, 0, true, "gpt-2", 0, 0},
    {"smollm2-135m", &assay_llama, 30, 576, 1536, 9, 3, 0, 49152, 8192, 1e5, true, "smollm", 0, 0},
    {"qwen2.5-0.5b", &assay_qwen2, 24, 896, 4864, 14, 2, 0, 151936, 32768, 1e6, true, "qwen2", 0,
     0},
    {"qwen3-0.6b", &assay_qwen3, 28, 1024, 3072, 16, 8, 128, 151936, 40960, 1e6, true, "qwen2", 0,
     0},
    {"granite-1b-a400m", &assay_granitemoe, 24, 1024, 512, 16, 8, 0, 49155, 131072, 1.5e6, true,
     "gpt-2", 32, 8},
    {"llama3-8b", &assay_llama, 32, 4096, 14336, 32, 8, 0, 128256, 8192, 5e5, false, "llama-bpe", 0,
     0},
};

int assay_blueprint_preset(struct assay_blueprint *blueprint, const char *name,
                           struct assay_error *err)
{
    struct assay_buffer known = {0};
    const struct preset *p = presets, *end = presets + ASSAY_COUNT(presets);
    for (; p < end && strcasecmp(p->name, name) != 0; p++)
        assay_buffer_printf(&known, " %s", p->name);
    if (p == end)
        assay_fail(err, "unknown shape '%s'; these are known:%s", name,
                   known.data ? known.data : "");
    assay_buffer_free(&known);
    if (p == end)
        return -1;
    *blueprint = (struct assay_blueprint){
        .name = p->name,
        .shape = {.family = p->family,
                  .layers = p->layers,
                  .width = p->width,
                  .ffn_width = p->ffn_width,
                  .heads = p->heads,
                  .kv_heads = p->kv_heads,
                  .head_size = p->head_size,
                  .vocabulary = p->vocabulary,
                  .context = p->context,
                  .experts = p->experts,
                  .experts_used = p->experts_used,
                  .epsilon = 1e-5,
                  .rope = {.base = p->rope_base ? p->rope_base : 1e4,
                           .factor = 1,
                           .original_context = p->context}},
        .tied = p->tied,
        .scheme = p->scheme,
    };
    return 0;
}

struct synth {
    struct assay_shape shape;
    uint64_t seed;
    float outlier;
};

/* Of the embeddings, and so of the residual stream at its start. */
static const float table_spread = 0.5f;

/* A tensor's values are centre + spread * noise. */
struct distribution {
    float centre, spread;
    bool either_sign;
};

static struct distribution distribution_of(const struct assay_shape *shape, enum assay_role role,
                                           bool bias, size_t cols)
{
    if (bias)
        return (struct distribution){.spread = role == ASSAY_OUTPUT_NORM ? 0.01f : 0.1f};
    if (role == ASSAY_OUTPUT_NORM) {
        /* Logits with this spread leave an entropy of about 3 nats. The signs keep a tied head from
         * simply predicting the current token. */
        double logit_spread = 1.25 * sqrt(2 * assay_log((double)shape->vocabulary)) - 1.6;
        float gain = (float)(logit_spread / (table_spread * sqrt((double)shape->width)));
        return (struct distribution){gain, 0.1f * gain, true};
    }
    if (assay_roles[role].rows == ASSAY_ONE)
        return (struct distribution){.centre = 1, .spread = 0.1f};
    if (assay_roles[role].part != ASSAY_IN_LAYER)
        return (struct distribution){.spread = table_spread};
    /* Scores get a spread of about 1.5, and each branch adds a modest step to the stream. */
    bool scores = role == ASSAY_ATTN_Q || role == ASSAY_ATTN_K || role == ASSAY_ATTN_QKV;
    if (role ==
        ASSAY_FFN_ROUTER) /* so that a token's last pick weighs little, as in trained models */
        return (struct distribution){.spread = 2 / sqrtf((float)cols)};
    float gain = scores ? 1.22f : assay_roles[role].rows == ASSAY_WIDTH ? 0.4f : 1;
    return (struct distribution){.spread = gain / sqrtf((float)cols)};
}

static void plant_outlier(float *x, const struct synth *synth, const struct assay_tensor *tensor,
                          size_t row)
{
    bool up = tensor->origin == ASSAY_FFN_UP || tensor->origin == ASSAY_FFN_UP_EXPERTS;
    for (size_t i = 0; up && row % synth->shape.ffn_width == 0 && i < tensor->cols; i++)
        x[i] *= synth->outlier;
    if (tensor->origin == ASSAY_FFN_DOWN || tensor->origin == ASSAY_FFN_DOWN_EXPERTS)
        x[0] /= synth->outlier;
}

static int read_rows(const struct assay_source *source, const struct assay_tensor *tensor,
                     void *out, size_t first_row, size_t rows, struct assay_error *err)
{
    const struct synth *synth = source->state;
    struct distribution d = distribution_of(&synth->shape, (enum assay_role)tensor->origin,
                                            assay_ends_with(tensor->name, ".bias"), tensor->cols);
    uint64_t seed = assay_random_stream(synth->seed, (uint64_t)(tensor - source->tensors));
    (void)err;
    for (size_t r = 0; r < rows; r++) {
        float *x = (float *)out + r * tensor->cols;
        uint64_t state = assay_random_stream(seed, first_row + r);
        for (size_t i = 0; i < tensor->cols; i++)
            x[i] = d.centre + d.spread * assay_random_bell(&state);
        for (size_t i = 0; d.either_sign && i < tensor->cols; i++)
            x[i] = assay_random(&state) & 1 ? -x[i] : x[i];
        if (synth->outlier > 0 && tensor->dims > 1)
            plant_outlier(x, synth, tensor, first_row + r);
    }
    return 0;
}

static int add_part(struct assay_source *source, enum assay_part part, size_t layer, bool tied,
                    struct assay_error *err)
{
    const struct assay_shape *shape = &((const struct synth *)source->state)->shape;
    for (enum assay_role role = 0; role < ASSAY_ROLE_LIMIT; role++) {
        const struct assay_role_info *info = &assay_roles[role];
        bool wanted =
            role == ASSAY_OUTPUT ? !tied : shape->family->has[role].weight == ASSAY_ALWAYS;
        if (info->part != part || !wanted)
            continue;
        struct assay_tensor tensor = {.type = &assay_types[ASSAY_F32],
                                      .dims = info->rows == ASSAY_ONE ? 1 : 2 + info->stacked,
                                      .ne = {assay_shape_dim(shape, info->cols),
                                             assay_shape_dim(shape, info->rows), shape->experts},
                                      .origin = role};
        assay_role_tensor_name(tensor.name, role, layer, false);
        if (assay_source_add(source, &tensor, err) != 0)
            return -1;
        tensor.ne[0] = tensor.ne[tensor.dims - 1];
        tensor.dims = 1;
        assay_role_tensor_name(tensor.name, role, layer, true);
        if (shape->family->has[role].bias == ASSAY_ALWAYS &&
            assay_source_add(source, &tensor, err) != 0)
            return -1;
    }
    return 0;
}

static int build(struct assay_source *source, const struct assay_blueprint *blueprint,
                 struct assay_string text, struct assay_error *err)
{
    struct assay_shape *shape = &((struct synth *)source->state)->shape;
    if (shape->head_size == 0)
        shape->head_size = shape->width / assay_max(shape->heads, 1);
    shape->rope.dims = shape->head_size;
    if (assay_has_experts(shape->family)) {
        shape->experts = shape->experts ? shape->experts : 8;
        shape->experts_used = shape->experts_used ? shape->experts_used : 2;
    }
    /* Near 1, so that the model stays as peaked as the others, yet a multiplier that is lost shows.
     */
    shape->scales =
        (struct assay_scales){1.25, 0.75, 0.875 / sqrt((double)shape->head_size), 1.0625};
    if (assay_shape_check(shape, err) != 0 ||
        add_part(source, ASSAY_IN_EMBEDDING, 0, blueprint->tied, err) != 0)
        return -1;
    for (size_t layer = 0; layer < shape->layers; layer++)
        if (add_part(source, ASSAY_IN_LAYER, layer, blueprint->tied, err) != 0)
            return -1;
    if (add_part(source, ASSAY_IN_HEAD, 0, blueprint->tied, err) != 0)
        return -1;
    assay_shape_write(&source->keys, shape);
    assay_keys_set_text(&source->keys, "general.type", "model");
    assay_set_name(source, source->name);
    assay_keys_set_text(&source->keys, "general.description",
                        "Random weights, for tests and benchmarks");
    if (assay_train_tokenizer(&source->keys, text, shape->vocabulary, blueprint->scheme, err) != 0)
        return -1;
    return assay_source_seal(source, err);
}

struct assay_source *assay_synth_open(const struct assay_blueprint *blueprint, uint64_t seed,
                                      struct assay_string text, struct assay_error *err)
{
    struct assay_buffer name = {0};
    assay_buffer_printf(&name, "synth-%s", blueprint->name);
    struct assay_source *source = assay_buffer_check(&name, err) == 0
                                      ? assay_source_create(name.data, sizeof(struct synth), err)
                                      : NULL;
    assay_buffer_free(&name);
    if (!source)
        return NULL;
    *(struct synth *)source->state =
        (struct synth){blueprint->shape, seed, (float)blueprint->outlier};
    source->read = read_rows;
    if (build(source, blueprint, text, err) == 0)
        return source;
    assay_source_close(source);
    return NULL;
}
