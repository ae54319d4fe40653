#include "eval/selftest/cases.h"

#include <math.h>
#include <stdarg.h>

#include "kernels/switches.h"

/* With rows of 1024 values, this one starts past element 2^31. */
#define FAR_ROW (((size_t)1 << 21) + 5)

static const enum assay_type_id cache_types[] = {ASSAY_F16, ASSAY_BF16, ASSAY_F32, ASSAY_Q8_0};
static const enum assay_type_id coarse_types[] = {
    ASSAY_Q4_0, ASSAY_Q4_1, ASSAY_Q5_0, ASSAY_Q5_1, ASSAY_IQ4_NL, ASSAY_TURBO3, ASSAY_TURBO4};
static const size_t head_sizes[][2] = {{64, 64},   {80, 80},   {96, 96},  {128, 128},
                                       {192, 128}, {256, 256}, {512, 512}};
/* Tokens, experts, experts used. */
static const size_t crowds[][3] = {{1, 2, 1}, {37, 5, 3}, {150, 3, 2}, {65, 70, 8}, {9, 512, 40}};

struct listing {
    struct assay_buffer *cases;
    struct assay_backend *backend;
    unsigned off; /* for the cases now being listed */
};

static float there[1];

static struct assay_view matrix(enum assay_type_id type, size_t rows, size_t cols)
{
    struct assay_view view = assay_view_of(&assay_types[type], rows, cols);
    view.data = there;
    return view;
}

static struct assay_view matrix_if(bool wanted, size_t rows, size_t cols)
{
    return wanted ? matrix(ASSAY_F32, rows, cols) : (struct assay_view){0};
}

static struct assay_view stored(enum assay_type_id type, size_t rows, size_t cols)
{
    struct assay_view view =
        matrix(type, rows, assay_round_up(cols, assay_types[type].block_weights));
    view.stride = assay_row_bytes(view.type, view.cols);
    view.stored = true;
    return view;
}

static struct assay_view decoded(const struct listing *list, size_t rows, size_t cols)
{
    const struct assay_type *type = assay_matrix_type(list->backend, list->off);
    return matrix(type ? type->id : ASSAY_F32, rows, cols);
}

static struct assay_view operand(const struct listing *list, size_t rows, size_t cols, bool guarded)
{
    struct assay_view view = matrix(assay_operand_type(list->backend, list->off)->id, rows, cols);
    view.operand = true;
    view.row_scale = guarded && view.type->id == ASSAY_F16 ? there : NULL;
    return view;
}

static struct assay_routing routing_for(const size_t *crowd)
{
    return (struct assay_routing){crowd[1], crowd[2],         crowd[0] * crowd[2], (int32_t *)there,
                                  there,    (int32_t *)there, (int32_t *)there};
}

/* With switches off, only a case that they change is kept. */
ASSAY_PRINTF(3, 4)
static void add(struct listing *list, struct assay_case test, const char *format, ...)
{
    struct assay_op *op = &test.op;
    const struct assay_kernel_entry *usual = assay_pick_kernel(list->backend, op);
    op->off = list->off;
    op->layer = -1;
    const struct assay_kernel_entry *kernel = assay_pick_kernel(list->backend, op);
    bool retyped = list->off & ASSAY_TENSOR_CORES && list->backend->operand_type->id != ASSAY_F32 &&
                   (op->in.operand || op->out.operand || op->kind == ASSAY_OP_DECODE);
    if (!kernel || (list->off && kernel == usual && !retyped))
        return;
    char details[64], off[96];
    va_list args;
    va_start(args, format);
    vsnprintf(details, sizeof details, format, args);
    va_end(args);
    snprintf(test.name, sizeof test.name, "%s/%s%s%.12s", kernel->name, details,
             list->off ? ",no-" : "", assay_switches_text(off, list->off));
    assay_buffer_append(list->cases, &test, sizeof test);
}

static void list_type(struct listing *list, enum assay_type_id type)
{
    static const size_t widths[] = {13, 288, 2880, 10496};
    const char *name = assay_types[type].name;
    for (size_t n = 0; n < 2; n++) {
        struct assay_op op = {.kind = ASSAY_OP_DECODE, .in = stored(type, 67, n ? 776 : 13)};
        op.out = decoded(list, 67, op.in.cols);
        add(list, (struct assay_case){.op = op}, "%s,cols=%zu", name, op.in.cols);
        op.kind = ASSAY_OP_GATHER;
        op.out = matrix(ASSAY_F32, 5, op.in.cols);
        op.indices = (int32_t *)there;
        op.scale = 3;
        op.accumulate = n;
        add(list, (struct assay_case){.op = op}, "%s,cols=%zu", name, op.in.cols);
    }
    for (size_t n = 0; n < 8; n++) {
        size_t rows = n % 2 ? 1 : 2 + n, outputs = n < 4 ? 67 : 13;
        struct assay_op op = {.kind = ASSAY_OP_MATMUL,
                              .out = matrix(ASSAY_F32, rows, outputs),
                              .weight = stored(type, outputs, widths[n / 2]),
                              .bias = matrix_if(n % 3 == 0, 1, outputs),
                              .scale = n % 3 ? 1 : 0.25f,
                              .accumulate = n % 4 > 1};
        op.in = operand(list, rows, op.weight.cols, true);
        add(list, (struct assay_case){.op = op}, "%s,%zux%zux%zu", name, rows, outputs, op.in.cols);
    }
    for (size_t tokens = 1; tokens < 9; tokens += 7) {
        struct assay_op op = {.kind = ASSAY_OP_EXPERTS,
                              .out = matrix(ASSAY_F32, 2 * tokens, 24),
                              .weight = stored(type, 5 * (size_t)24, 288),
                              .routing = routing_for((size_t[]){tokens, 5, 2})};
        op.in = operand(list, tokens == 1 ? 2 : tokens, op.weight.cols, true);
        add(list, (struct assay_case){.op = op}, "%s,tokens=%zu", name, tokens);
    }
}

static void list_operands(struct listing *list)
{
    static const size_t widths[] = {5, 64, 288, 577, 1023, 1025, 2880, 4099};
    for (size_t n = 0; n < 3 * ASSAY_COUNT(widths); n++) {
        size_t cols = widths[n / 3], rows = n % 2 ? 9 : 3;
        struct assay_case test = {.huge = n % 4 == 3};
        test.op = (struct assay_op){.kind = ASSAY_OP_NORM,
                                    .out = operand(list, rows, cols, true),
                                    .in = matrix(ASSAY_F32, rows, cols),
                                    .weight = matrix(ASSAY_F32, 1, cols),
                                    .bias = matrix_if(n % 3 == 2, 1, cols),
                                    .centre = n % 3 > 0,
                                    .epsilon = 1e-5f};
        add(list, test, "%zux%zu,form=%zu%s", rows, cols, n % 3, test.huge ? ",huge" : "");
        test.op = (struct assay_op){.kind = ASSAY_OP_ACTIVATE,
                                    .out = test.op.out,
                                    .in = test.op.in,
                                    .other = matrix_if(n % 5 > 0, rows, cols),
                                    .activation = n % 3};
        add(list, test, "%zux%zu,form=%zu%s", rows, cols, n % 3, test.huge ? ",huge" : "");
    }
}

static void list_roundings(struct listing *list)
{
    static const enum assay_rounding roundings[] = {ASSAY_TO_F16, ASSAY_TO_BF16, ASSAY_IN_32S,
                                                    ASSAY_IN_64S, ASSAY_IN_256S};
    for (size_t n = 0; n < 2 * ASSAY_COUNT(roundings); n++) {
        size_t cols = assay_round_up(n % 2 ? 1283 : 13, n < 4 ? 1 : roundings[n / 2]);
        struct assay_op op = {.kind = ASSAY_OP_ROUND,
                              .in = operand(list, 5, cols, n % 2),
                              .rounding = roundings[n / 2]};
        op.out = op.in;
        add(list, (struct assay_case){.op = op}, "form=%zu,cols=%zu", n / 2, cols);
    }
}

static void list_products(struct listing *list)
{
    static const size_t sizes[][3] = {{1, 1, 8},       {5, 17, 13},   {9, 65, 288},
                                      {97, 193, 257},  {127, 31, 96}, {129, 200, 64},
                                      {13, 201, 2880}, {3, 1025, 576}};
    for (size_t n = 0; n < ASSAY_COUNT(sizes); n++) {
        size_t rows = sizes[n][0], outputs = sizes[n][1], inputs = sizes[n][2];
        struct assay_op op = {.kind = ASSAY_OP_MATMUL,
                              .out = matrix(ASSAY_F32, rows, outputs),
                              .in = operand(list, rows, inputs, true),
                              .weight = decoded(list, outputs, inputs),
                              .bias = matrix_if(n % 4 > 1, 1, outputs),
                              .scale = n % 3 ? 1 : 0.25f,
                              .accumulate = n % 2};
        add(list, (struct assay_case){.op = op}, "%zux%zux%zu", rows, outputs, inputs);
    }
}

/* Rows whose guard is 64 give results beyond fp16's range. The last two have more tiles than a card
 * has multiprocessors. */
static void list_gated(struct listing *list)
{
    static const size_t sizes[][3] = {{1, 8, 8},      {9, 136, 13},    {130, 264, 576},
                                      {13, 72, 2880}, {300, 8712, 72}, {2310, 904, 40}};
    for (size_t n = 0; n < 2 * ASSAY_COUNT(sizes); n++) {
        size_t rows = sizes[n / 2][0], outputs = sizes[n / 2][1], inputs = sizes[n / 2][2];
        struct assay_op op = {.kind = ASSAY_OP_GATED,
                              .out = operand(list, rows, outputs, true),
                              .in = operand(list, rows, inputs, n % 2),
                              .other = decoded(list, outputs, inputs),
                              .weight = decoded(list, outputs, inputs),
                              .activation = n % 3 ? ASSAY_SILU : ASSAY_GELU};
        add(list, (struct assay_case){.op = op}, "%zux%zux%zu%s", rows, outputs, inputs,
            n % 2 ? ",huge" : "");
    }
}

static void list_routed(struct listing *list)
{
    static const size_t sizes[][2] = {{8, 8}, {136, 288}, {200, 40}, {24, 544}, {16, 64}};
    for (size_t n = 0; n < 2 * ASSAY_COUNT(crowds); n++) {
        const size_t *crowd = crowds[n / 2];
        struct assay_routing routing = routing_for(crowd);
        size_t outputs = sizes[n / 2][0], inputs = sizes[n / 2][1];
        struct assay_view in = operand(list, n % 2 ? routing.picks : crowd[0], inputs, true);
        const struct assay_op ops[] = {
            {.kind = ASSAY_OP_EXPERTS,
             .out = matrix(ASSAY_F32, routing.picks, outputs),
             .in = in,
             .weight = decoded(list, routing.experts * outputs, inputs),
             .routing = routing},
            {.kind = ASSAY_OP_SQUARES,
             .out = matrix(ASSAY_F64, routing.experts, inputs + 1),
             .in = in,
             .routing = routing},
            {.kind = ASSAY_OP_ROUTE,
             .in = matrix(ASSAY_F32, crowd[0], crowd[1]),
             .routing = routing},
            {.kind = ASSAY_OP_COMBINE,
             .out = matrix(ASSAY_F32, crowd[0], inputs),
             .in = matrix(ASSAY_F32, routing.picks, inputs),
             .scale = 0.22f,
             .routing = routing},
        };
        for (size_t i = 0; i < (n % 2 ? 2 : ASSAY_COUNT(ops)); i++)
            add(list, (struct assay_case){.op = ops[i]}, "tokens=%zu,experts=%zu/%zu%s", crowd[0],
                crowd[2], crowd[1], n % 2 ? ",by-pick" : "");
    }
}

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
                              .heads = {size, matrix_if(form < 2, 9, form ? size / 2 : size),
                                        n % 3 == 0,
                                        form == 1 ? 0
                                        : form    ? assay_min(widest, 64)
                                                  : widest,
                                        false}};
        if (size % type->block_weights == 0)
            add(list, (struct assay_case){.op = op}, "%s,d=%zu,form=%zu", type->name, size, form);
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
                              .heads = {size, matrix_if(n % 2, 9, size), n % 3 == 0,
                                        size & (~size + 1), type->id >= ASSAY_TYPE_LIMIT}};
        if (size % type->block_weights == 0)
            add(list, (struct assay_case){.op = op}, "%s,d=%zu", type->name, size);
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

static void add_attention(struct listing *list, const struct layout *layout, const size_t *size,
                          size_t key_heads, size_t ratio, enum assay_type_id keys,
                          enum assay_type_id values, size_t first_row, size_t tail)
{
    struct assay_case test = {.first_row = first_row};
    struct assay_attention_settings settings = {
        size[0], (struct assay_span *)there, ASSAY_CASE_SPANS, 0, 0, tail};
    size_t rows = 0, cached = 0;
    for (size_t i = 0; i < ASSAY_CASE_SPANS; i++) {
        struct assay_span *span = &test.spans[i];
        *span = layout->spans[i];
        span->cache_row += (int32_t)first_row;
        rows += (size_t)span->rows;
        cached = (size_t)span->cache_row + (size_t)span->position + (size_t)span->rows;
        settings.most_rows = assay_max(settings.most_rows, (size_t)span->rows);
        settings.most_keys = assay_max(settings.most_keys, cached - (size_t)span->cache_row);
    }
    test.op = (struct assay_op){.kind = ASSAY_OP_ATTENTION,
                                .out = operand(list, rows, key_heads * ratio * size[1], false),
                                .in = operand(list, rows, key_heads * ratio * size[0], false),
                                .other = matrix(keys, cached, key_heads * size[0]),
                                .third = matrix(values, cached, key_heads * size[1]),
                                .scale = 2 / sqrtf((float)size[0]),
                                .attention = settings};
    if (tail) {
        test.op.weight = matrix(ASSAY_F16, cached, test.op.other.cols);
        test.op.bias = matrix(ASSAY_F16, cached, test.op.third.cols);
    }
    if (size[0] % test.op.other.type->block_weights == 0 &&
        size[1] % test.op.third.type->block_weights == 0)
        add(list, test, "%s,%s/%s,d=%zu/%zu,ratio=%zu%s", layout->name, test.op.other.type->name,
            test.op.third.type->name, size[0], size[1], ratio,
            first_row ? ",far"
            : tail    ? ",tail"
                      : "");
}

static void list_attention(struct listing *list)
{
    static const size_t ratios[] = {1, 2, 3, 4, 5, 6, 7, 8, 16};
    for (size_t s = 0; s < ASSAY_COUNT(head_sizes); s++)
        for (const struct layout *layout = layouts; layout < layouts + ASSAY_COUNT(layouts);
             layout++) {
            for (size_t t = 0; t <= ASSAY_COUNT(cache_types); t++) /* the last is a mixed one */
                add_attention(list, layout, head_sizes[s], 1, 2, cache_types[t % 4],
                              t < 4 ? cache_types[t] : ASSAY_Q8_0, 0, 0);
            for (size_t r = 0; r < ASSAY_COUNT(ratios) && layout != layouts; r++)
                add_attention(list, layout, head_sizes[s], 2, ratios[r], ASSAY_F16, ASSAY_F16, 0,
                              0);
            size_t n = s + 2 * (size_t)(layout - layouts), kinds = ASSAY_COUNT(coarse_types);
            add_attention(list, layout, head_sizes[s], 2, 1, coarse_types[n % kinds],
                          coarse_types[(n + 3) % kinds], 0, 0);
            add_attention(list, layout, head_sizes[s], 1, 2, ASSAY_Q4_0, ASSAY_Q8_0, 0,
                          (size_t[]){1, 7, 64, 70, 300}[n % 5]);
        }
    for (const struct layout *layout = layouts + 1; layout < layouts + ASSAY_COUNT(layouts);
         layout++)
        add_attention(list, layout, (size_t[]){128, 128}, 8, 1, ASSAY_F16, ASSAY_F16, FAR_ROW, 0);
    const size_t common[] = {128, 128};
    add_attention(list, &long_prefill, common, 8, 4, ASSAY_F16, ASSAY_F16, FAR_ROW, 0);
    add_attention(list, &long_prefill, common, 1, 3, ASSAY_F16, ASSAY_F16, 0, 0);
    add_attention(list, &long_prefill, common, 9, 1, ASSAY_Q8_0, ASSAY_Q8_0, 0, 0);
    add_attention(list, &long_prefill, common, 1, 2, ASSAY_F16, ASSAY_TURBO4, 0, 0);
    add_attention(list, &long_prefill, common, 2, 1, ASSAY_Q5_1, ASSAY_BF16, 0, 0);
}

static void list_sums(struct listing *list)
{
    for (size_t n = 0, cols = 3; n < 10; cols = n++ % 2 ? 11 * cols + 4 : cols) {
        struct assay_op op = {.kind = ASSAY_OP_SCORE,
                              .out = matrix(ASSAY_F32, 3, 4),
                              .in = matrix(ASSAY_F32, 3, cols),
                              .other = matrix_if(n % 2, 3, cols),
                              .indices = (int32_t *)there};
        add(list, (struct assay_case){.op = op}, "vocabulary=%zu%s", cols, n % 2 ? ",paired" : "");
    }
    for (size_t n = 0; n < 8; n++) {
        struct assay_op op = {
            .kind = ASSAY_OP_DIGEST,
            .out = matrix(ASSAY_I64, 3, 2),
            .in = matrix(cache_types[n % 4], 12, n % 4 == 3 ? 96 : 13 + 700 * n),
            .slots = n % 3 == 1 ? (int32_t *)there : NULL,
            .origin = {n % 3 * 3, n % 3 ? (struct assay_place *)there : NULL, NULL}};
        op.in.row_scale = n == 4 ? there : NULL;
        add(list, (struct assay_case){.op = op, .huge = n >= 4}, "%s,cols=%zu,form=%zu",
            op.in.type->name, op.in.cols, n);
    }
    for (size_t n = 0; n < ASSAY_COUNT(coarse_types); n++)
        add(list,
            (struct assay_case){.op = {.kind = ASSAY_OP_DIGEST,
                                       .out = matrix(ASSAY_I64, 1, 2),
                                       .in = matrix(coarse_types[n], 4, 192)}},
            "%s", assay_types[coarse_types[n]].name);
    add(list,
        (struct assay_case){.op = {.kind = ASSAY_OP_SQUARES,
                                   .out = matrix(ASSAY_F64, 1, 132),
                                   .in = operand(list, 77, 131, true)}},
        "77x131");
}

/* Tables and caches whose offsets do not fit 32 bits, and rows taken in order. */
static void list_rows(struct listing *list)
{
    struct assay_op op = {.kind = ASSAY_OP_GATHER,
                          .out = matrix(ASSAY_F32, 5, 1024),
                          .in = stored(ASSAY_F16, FAR_ROW + 40, 1024),
                          .indices = (int32_t *)there,
                          .scale = 1};
    add(list, (struct assay_case){.op = op, .first_row = FAR_ROW}, "far");
    op = (struct assay_op){.kind = ASSAY_OP_HEADS,
                           .out = matrix(ASSAY_F16, FAR_ROW + 40, 1024),
                           .in = op.out,
                           .slots = (int32_t *)there,
                           .heads.size = 128};
    add(list, (struct assay_case){.op = op, .first_row = FAR_ROW}, "far");
    op = (struct assay_op){.kind = ASSAY_OP_GATHER,
                           .out = matrix(ASSAY_F32, 7, 577),
                           .in = matrix(ASSAY_F32, 7, 577),
                           .scale = 1,
                           .accumulate = true};
    add(list, (struct assay_case){.op = op}, "in-order");
}

int assay_list_cases(struct assay_buffer *cases, struct assay_backend *backend,
                     struct assay_error *err)
{
    static const unsigned switches[] = {0, ASSAY_SPLIT_KV, ASSAY_FLASH, ASSAY_TENSOR_CORES};
    for (size_t i = 0; i < ASSAY_COUNT(switches); i++) {
        struct listing list = {cases, backend, switches[i]};
        for (enum assay_type_id type = 0; type < ASSAY_TYPE_LIMIT; type++)
            if (assay_types[type].decode)
                list_type(&list, type);
        list_operands(&list);
        list_roundings(&list);
        list_products(&list);
        list_gated(&list);
        list_routed(&list);
        list_heads(&list);
        list_coarse_heads(&list);
        list_attention(&list);
        list_sums(&list);
        list_rows(&list);
    }
    return assay_buffer_check(cases, err);
}
