/* MATMUL: activations times a matrix of weights. */
#include <math.h>

#include "kernels/audit/bounds.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"

static bool validate(const struct assay_op *op, struct assay_range window)
{
    (void)window;
    return matmul_fits(op, 1) && op->in.rows == op->out.rows;
}

static double bound(const struct assay_bounds *bounds, size_t row, size_t col)
{
    (void)col;
    return assay_matmul_bound(bounds, row, fabsf(bounds->reference->op.scale));
}

static void list_stored_types(struct assay_listing *list)
{
    static const size_t widths[] = {13, 288, 2880, 10496};
    for (enum assay_type_id type = 0; type < ASSAY_TYPE_LIMIT; type++) {
        if (!assay_types[type].decode)
            continue;
        for (size_t n = 0; n < 2 * ASSAY_COUNT(widths); n++) {
            const size_t rows = n % 2 ? 1 : 2 + n, outputs = n < 4 ? 67 : 13;
            struct assay_op op = {.kind = ASSAY_OP_MATMUL,
                                  .out = matrix(ASSAY_F32, rows, outputs),
                                  .weight = stored(type, outputs, widths[n / 2]),
                                  .bias = matrix_if(n % 3 == 0, 1, outputs),
                                  .scale = n % 3 ? 1 : 0.25f,
                                  .accumulate = n % 4 > 1};
            op.in = matmul_input(list, rows, op.weight.cols, true);
            assay_add_case(list, (struct assay_case){.op = op}, "%s,%zux%zux%zu",
                           op.weight.type->name, rows, outputs, op.in.cols);
        }
    }
}

static void list_decoded(struct assay_listing *list)
{
    static const size_t sizes[][3] = {{1, 1, 8},       {5, 17, 13},    {9, 65, 288},
                                      {97, 193, 257},  {127, 31, 96},  {129, 200, 64},
                                      {13, 201, 2880}, {3, 1025, 576}, {70, 4, 8192},
                                      {17, 1, 1032},   {1, 8, 2056},   {33, 5, 1024}};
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

static void list_cases(struct assay_listing *list)
{
    list_stored_types(list);
    list_decoded(list);
}

/* An error in BF16 is judged against the largest result. A lone result gets terms of one sign,
 * since it could cancel to less than its rounding. */
static void adjust_case(float *values, size_t row, const struct assay_op *op,
                        enum assay_operand_id id)
{
    (void)row;
    if (!op->bf16 || op->out.rows * op->out.cols > 1)
        return;
    for (size_t i = 0; i < assay_op_view(op, id)->cols; i++)
        values[i] = fabsf(values[i]);
}

/* clang-format off */
const struct assay_op_info assay_matmul_info = {
    .name = "matmul",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_WRITTEN | ASSAY_ACCUMULATED, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN_GUARD, in.row_scale, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(WEIGHT, weight, ASSAY_READ, ASSAY_WEIGHT_ROWS),
        ASSAY_OPERAND(BIAS, bias, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_ALL_ROWS),
        ASSAY_PLACES_OPERAND,
    },
    .matmuls = 1,
    .takes_bf16 = true,
    .validate = validate,
    .prepare_bounds = assay_prepare_matmul_bounds,
    .bound = bound,
    .list_cases = list_cases,
    .adjust_case = adjust_case,
};
/* clang-format on */
