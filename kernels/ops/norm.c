/* NORM: RMS norm and layer norm. */
#include "kernels/audit/bounds.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"

static bool validate(const struct assay_op *op, struct assay_range window)
{
    (void)window;
    const size_t rows = op->out.rows, cols = op->out.cols;
    return is_f32_or_f16(&op->out) && (!op->accumulate || op->out.type->id == ASSAY_F32) &&
           is_f32(&op->in, rows, cols) && is_f32(&op->weight, 1, cols) &&
           is_f32(&op->bias, 1, cols);
}

static void list_into_matmul_inputs(struct assay_listing *list)
{
    static const size_t widths[] = {5, 64, 288, 577, 1023, 1025, 2880, 4099};
    for (size_t n = 0; n < 3 * ASSAY_COUNT(widths); n++) {
        const size_t cols = widths[n / 3], rows = n % 2 ? 9 : 3;
        const bool huge = n % 4 == 3;
        const struct assay_op op = {.kind = ASSAY_OP_NORM,
                                    .out = matmul_input(list, rows, cols, true),
                                    .in = matrix(ASSAY_F32, rows, cols),
                                    .weight = matrix(ASSAY_F32, 1, cols),
                                    .bias = matrix_if(n % 3 == 2, 1, cols),
                                    .centre = n % 3 > 0,
                                    .epsilon = 1e-5f};
        assay_add_case(list, (struct assay_case){.op = op, .huge_weight = huge},
                       "%zux%zu,form=%zu%s", rows, cols, n % 3, huge ? ",huge" : "");
    }
}

static void list_into_f32(struct assay_listing *list)
{
    static const size_t widths[] = {5, 288, 1025, 4099};
    for (size_t n = 0; n < 2 * ASSAY_COUNT(widths); n++) {
        const bool added = n % 2;
        const size_t cols = widths[n / 2], rows = (n / 2 + added) % 2 ? 9 : 3;
        const struct assay_op op = {.kind = ASSAY_OP_NORM,
                                    .out = matrix(ASSAY_F32, rows, cols),
                                    .in = matrix(ASSAY_F32, rows, cols),
                                    .weight = matrix(ASSAY_F32, 1, cols),
                                    .epsilon = 1e-6f,
                                    .accumulate = added};
        assay_add_case(list, (struct assay_case){.op = op}, "%zux%zu,%s", rows, cols,
                       added ? "added" : "wide");
    }
}

static void list_cases(struct assay_listing *list)
{
    list_into_matmul_inputs(list);
    list_into_f32(list);
}

/* clang-format off */
const struct assay_op_info assay_norm_info = {
    .name = "norm",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_WRITTEN | ASSAY_ACCUMULATED, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(OUT_GUARD, out.row_scale, ASSAY_WRITTEN | ASSAY_OPTIONAL, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(WEIGHT, weight, ASSAY_READ, ASSAY_ALL_ROWS),
        ASSAY_OPERAND(BIAS, bias, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_ALL_ROWS),
        ASSAY_PLACES_OPERAND,
    },
    .validate = validate,
    .bound = assay_elementwise_bound,
    .list_cases = list_cases,
};
/* clang-format on */
