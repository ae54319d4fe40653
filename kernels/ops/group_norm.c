/* GROUP_NORM: an RMS norm of each part of a row, straight into a matmul input. */
#include "kernels/audit/bounds.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"

static bool validate(const struct assay_op *op, struct assay_range window)
{
    (void)window;
    const size_t groups = op->weight.rows, size = op->weight.cols;
    return is_matmul_input(&op->out) && is_f32(&op->in, op->out.rows, op->out.cols) &&
           is_f32(&op->weight, groups, size) && groups <= ASSAY_MAX_NORM_GROUPS && size % 4 == 0 &&
           op->out.cols == groups * size;
}

static void list_cases(struct assay_listing *list)
{
    static const size_t shapes[][3] = {{1, 2, 4},   {70, 4, 2048}, {9, 3, 268}, {3, 8, 512},
                                       {3, 32, 12}, {9, 1, 4100}}; /* rows, groups, size */
    for (size_t n = 0; n < 2 * ASSAY_COUNT(shapes); n++) {
        const size_t rows = shapes[n / 2][0], groups = shapes[n / 2][1], size = shapes[n / 2][2];
        const bool huge = n % 2;
        const struct assay_op op = {.kind = ASSAY_OP_GROUP_NORM,
                                    .out = matmul_input(list, rows, groups * size, true),
                                    .in = matrix(ASSAY_F32, rows, groups * size),
                                    .weight = matrix(ASSAY_F32, groups, size),
                                    .epsilon = 1e-6f};
        assay_add_case(list, (struct assay_case){.op = op, .huge_weight = huge}, "%zux%zux%zu%s",
                       rows, groups, size, huge ? ",huge" : "");
    }
}

/* clang-format off */
const struct assay_op_info assay_group_norm_info = {
    .name = "group_norm",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_WRITTEN, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(OUT_GUARD, out.row_scale, ASSAY_WRITTEN | ASSAY_OPTIONAL, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(WEIGHT, weight, ASSAY_READ, ASSAY_ALL_ROWS),
        ASSAY_PLACES_OPERAND,
    },
    .validate = validate,
    .bound = assay_elementwise_bound,
    .list_cases = list_cases,
};
/* clang-format on */
