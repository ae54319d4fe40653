#include <stdarg.h>

#include "eval/selftest/listing.h"
#include "kernels/switches.h"

void assay_add_case(struct listing *list, struct assay_case test, const char *format, ...)
{
    struct assay_op *op = &test.op;
    const struct assay_kernel_entry *usual = assay_pick_kernel(list->backend, op);
    op->off = list->off;
    op->layer = -1;
    const struct assay_kernel_entry *kernel = assay_pick_kernel(list->backend, op);
    bool retyped = list->off & ASSAY_TENSOR_CORES &&
                   list->backend->matmul_input_type->id != ASSAY_F32 &&
                   (op->in.matmul_input || op->out.matmul_input || op->kind == ASSAY_OP_DECODE);
    if (!kernel || (list->off && kernel == usual && !retyped))
        return;
    char details[72], off[96];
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
        assay_add_case(list, (struct assay_case){.op = op}, "%s,cols=%zu", name, op.in.cols);
        op.kind = ASSAY_OP_GATHER;
        op.out = matrix(ASSAY_F32, 5, op.in.cols);
        op.indices = (int32_t *)there;
        op.scale = 3;
        op.accumulate = n;
        assay_add_case(list, (struct assay_case){.op = op}, "%s,cols=%zu", name, op.in.cols);
    }
    for (size_t n = 0; n < 8; n++) {
        size_t rows = n % 2 ? 1 : 2 + n, outputs = n < 4 ? 67 : 13;
        struct assay_op op = {.kind = ASSAY_OP_MATMUL,
                              .out = matrix(ASSAY_F32, rows, outputs),
                              .weight = stored(type, outputs, widths[n / 2]),
                              .bias = matrix_if(n % 3 == 0, 1, outputs),
                              .scale = n % 3 ? 1 : 0.25f,
                              .accumulate = n % 4 > 1};
        op.in = matmul_input(list, rows, op.weight.cols, true);
        assay_add_case(list, (struct assay_case){.op = op}, "%s,%zux%zux%zu", name, rows, outputs,
                       op.in.cols);
    }
    for (size_t tokens = 1; tokens < 9; tokens += 7) {
        struct assay_op op = {.kind = ASSAY_OP_EXPERTS,
                              .out = matrix(ASSAY_F32, 2 * tokens, 24),
                              .weight = stored(type, 5 * (size_t)24, 288),
                              .routing = routing_for((size_t[]){tokens, 5, 2})};
        op.in = matmul_input(list, tokens == 1 ? 2 : tokens, op.weight.cols, true);
        assay_add_case(list, (struct assay_case){.op = op}, "%s,tokens=%zu", name, tokens);
    }
}

static void list_operands(struct listing *list)
{
    static const size_t widths[] = {5, 64, 288, 577, 1023, 1025, 2880, 4099};
    for (size_t n = 0; n < 3 * ASSAY_COUNT(widths); n++) {
        size_t cols = widths[n / 3], rows = n % 2 ? 9 : 3;
        struct assay_case test = {.huge = n % 4 == 3};
        test.op = (struct assay_op){.kind = ASSAY_OP_NORM,
                                    .out = matmul_input(list, rows, cols, true),
                                    .in = matrix(ASSAY_F32, rows, cols),
                                    .weight = matrix(ASSAY_F32, 1, cols),
                                    .bias = matrix_if(n % 3 == 2, 1, cols),
                                    .centre = n % 3 > 0,
                                    .epsilon = 1e-5f};
        assay_add_case(list, test, "%zux%zu,form=%zu%s", rows, cols, n % 3,
                       test.huge ? ",huge" : "");
        test.op = (struct assay_op){.kind = ASSAY_OP_ACTIVATE,
                                    .out = test.op.out,
                                    .in = test.op.in,
                                    .other = matrix_if(n % 5 > 0, rows, cols),
                                    .activation = n % 3};
        assay_add_case(list, test, "%zux%zu,form=%zu%s", rows, cols, n % 3,
                       test.huge ? ",huge" : "");
    }
}

/* Those whose result is F32, and the rarer activations. */
static void list_shapings(struct listing *list)
{
    static const size_t widths[] = {5, 288, 1025, 4099};
    for (size_t n = 0; n < 3 * ASSAY_COUNT(widths); n++) {
        const size_t cols = widths[n / 3], rows = n % 2 ? 9 : 3;
        const struct assay_view floats = matrix(ASSAY_F32, rows, cols);
        const enum assay_activation activation = ASSAY_SIGMOID + n % 3;
        struct assay_op op = {
            .kind = ASSAY_OP_ACTIVATE,
            .out = activation == ASSAY_SOFT_CAP ? floats : matmul_input(list, rows, cols, true),
            .in = floats,
            .other = matrix_if(activation != ASSAY_SOFT_CAP, rows, cols),
            .scale = n % 2 ? 30 : 3,
            .activation = activation};
        assay_add_case(list, (struct assay_case){.op = op}, "%zux%zu,form=%d", rows, cols,
                       (int)activation);
        op = (struct assay_op){.kind = ASSAY_OP_NORM,
                               .out = floats,
                               .in = floats,
                               .weight = matrix(ASSAY_F32, 1, cols),
                               .epsilon = 1e-6f,
                               .accumulate = n % 3};
        if (n % 3 < 2)
            assay_add_case(list, (struct assay_case){.op = op}, "%zux%zu,%s", rows, cols,
                           n % 3 ? "added" : "wide");
    }
}

static void list_roundings(struct listing *list)
{
    static const enum assay_rounding roundings[] = {ASSAY_TO_F16, ASSAY_TO_BF16, ASSAY_IN_32S,
                                                    ASSAY_IN_64S, ASSAY_IN_256S};
    for (size_t n = 0; n < 2 * ASSAY_COUNT(roundings); n++) {
        size_t cols = assay_round_up(n % 2 ? 1283 : 13, n < 4 ? 1 : roundings[n / 2]);
        struct assay_op op = {.kind = ASSAY_OP_ROUND,
                              .in = matmul_input(list, 5, cols, n % 2),
                              .rounding = roundings[n / 2]};
        op.out = op.in;
        assay_add_case(list, (struct assay_case){.op = op}, "form=%zu,cols=%zu", n / 2, cols);
    }
}

static void list_matmuls(struct listing *list)
{
    static const size_t sizes[][3] = {{1, 1, 8},       {5, 17, 13},   {9, 65, 288},
                                      {97, 193, 257},  {127, 31, 96}, {129, 200, 64},
                                      {13, 201, 2880}, {3, 1025, 576}};
    for (size_t n = 0; n < ASSAY_COUNT(sizes); n++) {
        size_t rows = sizes[n][0], outputs = sizes[n][1], inputs = sizes[n][2];
        struct assay_op op = {.kind = ASSAY_OP_MATMUL,
                              .out = matrix(ASSAY_F32, rows, outputs),
                              .in = matmul_input(list, rows, inputs, true),
                              .weight = decoded(list, outputs, inputs),
                              .bias = matrix_if(n % 4 > 1, 1, outputs),
                              .scale = n % 3 ? 1 : 0.25f,
                              .accumulate = n % 2};
        assay_add_case(list, (struct assay_case){.op = op}, "%zux%zux%zu", rows, outputs, inputs);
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
                              .out = matmul_input(list, rows, outputs, true),
                              .in = matmul_input(list, rows, inputs, n % 2),
                              .other = decoded(list, outputs, inputs),
                              .weight = decoded(list, outputs, inputs),
                              .activation = n % 3 ? ASSAY_SILU : ASSAY_GELU};
        assay_add_case(list, (struct assay_case){.op = op}, "%zux%zux%zu%s", rows, outputs, inputs,
                       n % 2 ? ",huge" : "");
    }
}

static void list_sums(struct listing *list)
{
    for (size_t n = 0, cols = 3; n < 10; cols = n++ % 2 ? 11 * cols + 4 : cols) {
        struct assay_op op = {.kind = ASSAY_OP_SCORE,
                              .out = matrix(ASSAY_F32, 3, 4),
                              .in = matrix(ASSAY_F32, 3, cols),
                              .other = matrix_if(n % 2, 3, cols),
                              .indices = (int32_t *)there};
        assay_add_case(list, (struct assay_case){.op = op}, "vocabulary=%zu%s", cols,
                       n % 2 ? ",paired" : "");
    }
    for (size_t n = 0; n < 8; n++) {
        struct assay_op op = {
            .kind = ASSAY_OP_DIGEST,
            .out = matrix(ASSAY_I64, 3, 2),
            .in = matrix(cache_types[n % 4], 12, n % 4 == 3 ? 96 : 13 + 700 * n),
            .slots = n % 3 == 1 ? (int32_t *)there : NULL,
            .origin = {n % 3 * 3, n % 3 ? (struct assay_place *)there : NULL, NULL}};
        op.in.row_scale = n == 4 ? there : NULL;
        assay_add_case(list, (struct assay_case){.op = op, .huge = n >= 4}, "%s,cols=%zu,form=%zu",
                       op.in.type->name, op.in.cols, n);
    }
    for (size_t n = 0; n < ASSAY_COUNT(coarse_types); n++)
        assay_add_case(list,
                       (struct assay_case){.op = {.kind = ASSAY_OP_DIGEST,
                                                  .out = matrix(ASSAY_I64, 1, 2),
                                                  .in = matrix(coarse_types[n], 4, 192)}},
                       "%s", assay_types[coarse_types[n]].name);
    assay_add_case(list,
                   (struct assay_case){.op = {.kind = ASSAY_OP_SQUARES,
                                              .out = matrix(ASSAY_F64, 1, 132),
                                              .in = matmul_input(list, 77, 131, true)}},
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
    assay_add_case(list, (struct assay_case){.op = op, .first_row = FAR_ROW}, "far");
    op = (struct assay_op){.kind = ASSAY_OP_HEADS,
                           .out = matrix(ASSAY_F16, FAR_ROW + 40, 1024),
                           .in = op.out,
                           .slots = (int32_t *)there,
                           .heads.size = 128};
    assay_add_case(list, (struct assay_case){.op = op, .first_row = FAR_ROW}, "far");
    op = (struct assay_op){.kind = ASSAY_OP_GATHER,
                           .out = matrix(ASSAY_F32, 7, 577),
                           .in = matrix(ASSAY_F32, 7, 577),
                           .scale = 1,
                           .accumulate = true};
    assay_add_case(list, (struct assay_case){.op = op}, "in-order");
}

int assay_list_cases(struct assay_buffer *cases, struct assay_backend *backend,
                     struct assay_error *err)
{
    static const unsigned switches[] = {
        0, ASSAY_SPLIT_KV, ASSAY_FLASH, ASSAY_FUSION, ASSAY_CHUNKED, ASSAY_TENSOR_CORES};
    for (size_t i = 0; i < ASSAY_COUNT(switches); i++) {
        struct listing list = {cases, backend, switches[i]};
        for (enum assay_type_id type = 0; type < ASSAY_TYPE_LIMIT; type++)
            if (assay_types[type].decode)
                list_type(&list, type);
        list_operands(&list);
        list_shapings(&list);
        list_roundings(&list);
        list_matmuls(&list);
        list_gated(&list);
        assay_list_expert_cases(&list);
        assay_list_sequence_cases(&list);
        list_sums(&list);
        list_rows(&list);
    }
    return assay_buffer_check(cases, err);
}
