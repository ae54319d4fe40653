/* The self-test's cases for heads, attention and the delta net. */
#include <math.h>

#include "eval/selftest/listing.h"

static const size_t head_sizes[][2] = {{64, 64},   {80, 80},   {96, 96},  {128, 128},
                                       {192, 128}, {256, 256}, {512, 512}};

static void list_heads(struct listing *list)
{
    for (size_t n = 0; n < 12 * ASSAY_COUNT(head_sizes); n++) {
        size_t size = head_sizes[n / 12][0], form = n / 4 % 3, widest = size & (~size + 1);
        const struct assay_type *type = &assay_types[cache_types[n % 4]];
        struct assay_op op = {.kind = ASSAY_OP_HEADS,
                              .out = matrix(type->id, form ? 40 : 5, 3 * size),
                              .in = matrix(ASSAY_F32, 5, 3 * size),
                              .weight = matrix_if((n + form) % 2, 1, size),
                              .indices = (int32_t *)there,
                              .slots = form ? (int32_t *)there : NULL,
                              .epsilon = 1e-5f,
                              .heads = {.size = size,
                                        matrix_if(form < 2, 9, form ? size / 2 : size),
                                        n % 3 == 0,
                                        form == 1 ? 0
                                        : form    ? assay_min(widest, 64)
                                                  : widest,
                                        false}};
        if (size % type->block_weights == 0)
            assay_add_case(list, (struct assay_case){.op = op}, "%s,d=%zu,form=%zu", type->name,
                           size, form);
    }
}

/* Without a norm, as the engine has them. */
static void list_coarse_heads(struct listing *list)
{
    for (size_t n = 0; n < ASSAY_COUNT(coarse_types) * ASSAY_COUNT(head_sizes); n++) {
        const struct assay_type *type = &assay_types[coarse_types[n % ASSAY_COUNT(coarse_types)]];
        size_t size = head_sizes[n / ASSAY_COUNT(coarse_types)][0];
        struct assay_op op = {.kind = ASSAY_OP_HEADS,
                              .out = matrix(type->id, 40, 3 * size),
                              .in = matrix(ASSAY_F32, 5, 3 * size),
                              .indices = (int32_t *)there,
                              .slots = (int32_t *)there,
                              .heads = {.size = size,
                                        matrix_if(n % 2, 9, size),
                                        n % 3 == 0,
                                        size & (~size + 1),
                                        type->id >= ASSAY_TYPE_LIMIT}};
        if (size % type->block_weights == 0)
            assay_add_case(list, (struct assay_case){.op = op}, "%s,d=%zu", type->name, size);
    }
}

static const struct layout {
    const char *name;
    struct assay_span spans[ASSAY_CASE_SPANS];
} layouts[] = {
    /* The caches have gaps between them, which must not be read. */
    {"prefill", {{0, 65, 0, 0}, {65, 1, 128, 68}, {66, 18, 46, 200}}},
    {"offset", {{0, 3, 62, 0}, {3, 9, 0, 68}, {12, 2, 31, 80}}},
    {"decode", {{0, 1, 0, 0}, {1, 1, 255, 4}, {2, 1, 64, 263}}},
    {"long-decode", {{0, 1, 256, 0}, {1, 1, 6, 260}, {2, 1, 530, 270}}},
};

/* Several tiles of queries and of keys, and more work than a card has multiprocessors. */
static const struct layout long_prefill = {
    "long-prefill", {{0, 259, 0, 0}, {259, 128, 70, 262}, {387, 5, 380, 470}}};

/* Sets the case's spans and their settings. Returns the number of rows of a cache that holds them.
 */
static size_t place_spans(struct assay_case *test, size_t *rows, const struct layout *layout)
{
    struct assay_attention_settings *settings = &test->op.attention;
    size_t cached = 0;
    settings->spans = (struct assay_span *)there;
    settings->span_count = ASSAY_CASE_SPANS;
    *rows = 0;
    for (size_t i = 0; i < ASSAY_CASE_SPANS; i++) {
        struct assay_span *span = &test->spans[i];
        *span = layout->spans[i];
        span->cache_row += (int32_t)test->first_row;
        *rows += (size_t)span->rows;
        cached = (size_t)span->cache_row + (size_t)span->position + (size_t)span->rows;
        settings->most_rows = assay_max(settings->most_rows, (size_t)span->rows);
        settings->most_keys = assay_max(settings->most_keys, cached - (size_t)span->cache_row);
    }
    return cached;
}

struct oddities {
    size_t first_row, tail, window;
    bool sinks;
};

static void add_attention(struct listing *list, const struct layout *layout, const size_t *size,
                          size_t key_heads, size_t ratio, enum assay_type_id keys,
                          enum assay_type_id values, struct oddities odd)
{
    struct assay_case test = {
        .op = {.kind = ASSAY_OP_ATTENTION,
               .sinks = matrix_if(odd.sinks, 1, key_heads * ratio),
               .scale = 2 / sqrtf((float)size[0]),
               .attention = {.head_dim = size[0], .tail = odd.tail, .window = odd.window}},
        .first_row = odd.first_row};
    struct assay_op *op = &test.op;
    size_t rows, cached = place_spans(&test, &rows, layout);
    op->out = matmul_input(list, rows, key_heads * ratio * size[1], false);
    op->in = matmul_input(list, rows, key_heads * ratio * size[0], false);
    op->other = matrix(keys, cached, key_heads * size[0]);
    op->third = matrix(values, cached, key_heads * size[1]);
    if (odd.tail) {
        op->weight = matrix(ASSAY_F16, cached, op->other.cols);
        op->bias = matrix(ASSAY_F16, cached, op->third.cols);
    }
    char window[32] = "";
    if (odd.window)
        snprintf(window, sizeof window, ",window=%zu", odd.window);
    if (size[0] % op->other.type->block_weights == 0 &&
        size[1] % op->third.type->block_weights == 0)
        assay_add_case(list, test, "%s,%s/%s,d=%zu/%zu,ratio=%zu%s%s%s%s", layout->name,
                       op->other.type->name, op->third.type->name, size[0], size[1], ratio,
                       odd.first_row ? ",far" : "", odd.tail ? ",tail" : "", window,
                       odd.sinks ? ",sinks" : "");
}

static void list_attention(struct listing *list)
{
    static const size_t ratios[] = {1, 2, 3, 4, 5, 6, 7, 8, 16};
    const struct oddities plain = {0}, far = {.first_row = FAR_ROW};
    for (size_t s = 0; s < ASSAY_COUNT(head_sizes); s++)
        for (const struct layout *layout = layouts; layout < layouts + ASSAY_COUNT(layouts);
             layout++) {
            for (size_t t = 0; t <= ASSAY_COUNT(cache_types); t++) /* the last is a mixed one */
                add_attention(list, layout, head_sizes[s], 1, 2, cache_types[t % 4],
                              t < 4 ? cache_types[t] : ASSAY_Q8_0, plain);
            for (size_t r = 0; r < ASSAY_COUNT(ratios) && layout != layouts; r++)
                add_attention(list, layout, head_sizes[s], 2, ratios[r], ASSAY_F16, ASSAY_F16,
                              plain);
            size_t n = s + 2 * (size_t)(layout - layouts), kinds = ASSAY_COUNT(coarse_types);
            add_attention(list, layout, head_sizes[s], 2, 1, coarse_types[n % kinds],
                          coarse_types[(n + 3) % kinds], plain);
            add_attention(list, layout, head_sizes[s], 1, 2, ASSAY_Q4_0, ASSAY_Q8_0,
                          (struct oddities){.tail = (size_t[]){1, 7, 64, 70, 300}[n % 5]});
        }
    for (const struct layout *layout = layouts + 1; layout < layouts + ASSAY_COUNT(layouts);
         layout++)
        add_attention(list, layout, (size_t[]){128, 128}, 8, 1, ASSAY_F16, ASSAY_F16, far);
    const size_t common[] = {128, 128};
    add_attention(list, &long_prefill, common, 8, 4, ASSAY_F16, ASSAY_F16, far);
    add_attention(list, &long_prefill, common, 1, 3, ASSAY_F16, ASSAY_F16, plain);
    add_attention(list, &long_prefill, common, 9, 1, ASSAY_Q8_0, ASSAY_Q8_0, plain);
    add_attention(list, &long_prefill, common, 1, 2, ASSAY_F16, ASSAY_TURBO4, plain);
    add_attention(list, &long_prefill, common, 2, 1, ASSAY_Q5_1, ASSAY_BF16, plain);
}

/* A norm without a gain, and RoPE on some values in the middle or at the end. */
static void list_partial_heads(struct listing *list)
{
    for (size_t n = 0; n < 2 * ASSAY_COUNT(head_sizes); n++) {
        const size_t size = head_sizes[n / 2][0], turned = n % 3 ? 48 : 24;
        const struct assay_op op = {.kind = ASSAY_OP_HEADS,
                                    .out = matrix(n % 4 ? ASSAY_F16 : ASSAY_F32, 5, 3 * size),
                                    .in = matrix(ASSAY_F32, 5, 3 * size),
                                    .indices = (int32_t *)there,
                                    .epsilon = 1e-6f,
                                    .heads = {.size = size,
                                              .angles = matrix(ASSAY_F32, 9, turned),
                                              .adjacent = n % 2,
                                              .normed = n % 3 < 2,
                                              .nope_dims = n % 2 ? size - turned : 8}};
        assay_add_case(list, (struct assay_case){.op = op}, "partial,d=%zu,form=%zu", size, n % 2);
    }
}

/* Windows end on either side of the edges of tiles and of splits. */
static void list_windows(struct listing *list)
{
    static const size_t windows[] = {1, 15, 16, 33, 64, 65, 256, 275, 276},
                        sizes[][2] = {{64, 64}, {128, 128}, {256, 256}, {512, 512}, {576, 512}};
    size_t n = 0;
    for (size_t s = 0; s < ASSAY_COUNT(sizes); s++)
        for (const struct layout *layout = layouts; layout < layouts + ASSAY_COUNT(layouts);
             layout++)
            for (size_t form = 0; form < 5; form++, n++) {
                const enum assay_type_id type = form < 3 ? ASSAY_F16 : ASSAY_Q8_0;
                add_attention(
                    list, layout, sizes[s], 1 + form % 2, 3, type, type,
                    (struct oddities){.tail = form == 4 ? 20 : 0,
                                      .window = form ? windows[n % ASSAY_COUNT(windows)] : 0,
                                      .sinks = n % 2 == 0});
            }
    for (size_t w = 3; w < ASSAY_COUNT(windows); w++)
        add_attention(list, &long_prefill, sizes[w % 3], 1, 2, ASSAY_F16, ASSAY_F16,
                      (struct oddities){.window = windows[w], .sinks = w % 2});
}

static void list_recurrences(struct listing *list)
{
    enum {
        CONTEXT = 1000
    };
    static const struct layout runs[] = {
        {"fresh", {{0, 33, 0, 0}, {33, 16, 0, 0}, {49, 2, 0, 0}}},
        {"carried", {{0, 2, 1, 3 * CONTEXT}, {2, 47, 9, 0}, {49, 17, 0, CONTEXT}}},
        {"decode", {{0, 1, 5, 3 * CONTEXT}, {1, 1, 0, 0}, {2, 1, 1, CONTEXT}}},
        {"long", {{0, 300, 7, 0}, {300, 9, 0, CONTEXT}, {309, 15, 3, 2 * CONTEXT}}},
    };
    /* A head's size, key heads, value heads, taps. */
    static const size_t nets[][4] = {
        {8, 1, 1, 2}, {40, 2, 6, 4}, {64, 3, 3, 8}, {72, 1, 2, 3}, {128, 2, 4, 4}};
    for (size_t n = 0; n < ASSAY_COUNT(runs) * ASSAY_COUNT(nets); n++) {
        const struct layout *run = &runs[n % ASSAY_COUNT(runs)];
        const size_t *net = nets[n / ASSAY_COUNT(runs)], size = net[0],
                     cols = (2 * net[1] + net[2]) * size;
        struct assay_case test = {.op = {.kind = ASSAY_OP_CONVOLVE, .attention.context = CONTEXT}};
        struct assay_op *op = &test.op;
        size_t rows;
        place_spans(&test, &rows, run);
        op->out = op->in = matrix(ASSAY_F32, rows, cols);
        op->weight = matrix(ASSAY_F32, cols, net[3]);
        op->state = matrix_if(run != runs, 4, (net[3] - 1) * cols);
        assay_add_case(list, test, "%s,cols=%zu,taps=%zu", run->name, cols, net[3]);
        op->kind = ASSAY_OP_DELTA;
        op->out = matrix(ASSAY_F32, rows, net[2] * size);
        op->other = op->third = matrix(ASSAY_F32, rows, net[2]);
        op->weight = op->bias = matrix(ASSAY_F32, 1, net[2]);
        op->state = matrix_if(run != runs, 4, net[2] * size * size);
        op->scale = 1 / sqrtf((float)size);
        op->attention.head_dim = size;
        assay_add_case(list, test, "%s,d=%zu,heads=%zu/%zu", run->name, size, net[1], net[2]);
    }
}

void assay_list_sequence_cases(struct listing *list)
{
    list_heads(list);
    list_coarse_heads(list);
    list_partial_heads(list);
    list_attention(list);
    list_windows(list);
    list_recurrences(list);
}
