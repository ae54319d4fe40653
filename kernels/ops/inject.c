/* INJECT: one row, gated into each residual stream. */
#include "kernels/audit/bounds.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"

static bool validate(const struct assay_op *op, struct assay_range window)
{
    (void)window;
    const size_t rows = op->out.rows;
    return is_f32(&op->in, rows, op->in.cols) && is_f32(&op->factor, rows, op->factor.cols) &&
           is_f32(&op->out, rows, op->factor.cols * op->in.cols);
}

static void list_cases(struct assay_listing *list)
{
    static const size_t shapes[][3] = {
        {1, 2, 8}, {70, 4, 2048}, {9, 3, 264}, {3, 2, 131}}; /* rows, parts, size */
    for (size_t n = 0; n < 2 * ASSAY_COUNT(shapes); n++) {
        const size_t rows = shapes[n / 2][0], parts = shapes[n / 2][1], size = shapes[n / 2][2];
        const bool rooted = n % 2;
        const struct assay_op op = {.kind = ASSAY_OP_INJECT,
                                    .out = matrix(ASSAY_F32, rows, parts * size),
                                    .in = matrix(ASSAY_F32, rows, size),
                                    .factor = matrix(ASSAY_F32, rows, parts),
                                    .scale = rooted ? 1 : 2,
                                    .accumulate = !rooted,
                                    .signed_root = rooted};
        assay_add_case(list, (struct assay_case){.op = op}, "%zux%zux%zu%s", rows, parts, size,
                       rooted ? ",root" : "");
    }
}

/* clang-format off */
const struct assay_op_info assay_inject_info = {
    .name = "inject",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_WRITTEN | ASSAY_ACCUMULATED, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN_2, factor, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_PLACES_OPERAND,
    },
    .validate = validate,
    .bound = assay_elementwise_bound,
    .list_cases = list_cases,
};
/* clang-format on */
