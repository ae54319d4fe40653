/* MIX: the residual streams, gated into one row. */
#include <math.h>

#include "kernels/audit/bounds.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"

static bool validate(const struct assay_op *op, struct assay_range window)
{
    (void)window;
    return is_matmul_input(&op->in) && is_matmul_input(&op->out) && op->out.type == op->in.type &&
           op->in.rows == op->out.rows && is_f32(&op->factor, op->in.rows, op->in.cols) &&
           op->out.cols % 4 == 0 && op->in.cols % op->out.cols == 0;
}

/* The streams may cancel, so their mean is judged by the most that it could be. */
static double bound(const struct assay_bounds *bounds, size_t row, size_t col)
{
    (void)col;
    const struct assay_op *op = &bounds->reference->op;
    return ASSAY_FP32_SLACK * assay_row_length(&op->in, row) *
           sqrt((double)op->out.cols / (double)op->in.cols);
}

static void list_cases(struct assay_listing *list)
{
    static const size_t shapes[][3] = {
        {1, 2, 8}, {70, 4, 2048}, {9, 3, 268}, {3, 5, 4100}}; /* rows, parts, size */
    for (size_t n = 0; n < 2 * ASSAY_COUNT(shapes); n++) {
        const size_t rows = shapes[n / 2][0], parts = shapes[n / 2][1], size = shapes[n / 2][2];
        const bool huge = n % 2;
        const struct assay_op op = {.kind = ASSAY_OP_MIX,
                                    .out = matmul_input(list, rows, size, true),
                                    .in = matmul_input(list, rows, parts * size, huge),
                                    .factor = matrix(ASSAY_F32, rows, parts * size)};
        assay_add_case(list, (struct assay_case){.op = op}, "%zux%zux%zu%s", rows, parts, size,
                       huge ? ",huge" : "");
    }
}

/* clang-format off */
const struct assay_op_info assay_mix_info = {
    .name = "mix",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_WRITTEN, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(OUT_GUARD, out.row_scale, ASSAY_WRITTEN | ASSAY_OPTIONAL, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN_GUARD, in.row_scale, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN_2, factor, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_PLACES_OPERAND,
    },
    .validate = validate,
    .bound = bound,
    .list_cases = list_cases,
};
/* clang-format on */
