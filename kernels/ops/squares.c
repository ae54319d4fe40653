/* SQUARES: the sums of squared activations that an imatrix is made of. */
#include <math.h>

#include "kernels/audit/audit.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/reference.h"

static int compare(struct assay_audit *audit, const struct assay_reference *reference,
                   struct assay_error *err)
{
    (void)err;
    const struct assay_snapshot *snapshot = reference->snapshot;
    const struct assay_op *op = &reference->op;
    for (size_t r = 0; r < op->out.rows; r++) {
        const double *found = assay_written_row(snapshot, r),
                     *expected = assay_view_row(&op->out, r);
        for (size_t i = 0; i < op->out.cols; i++)
            assay_audit_number(audit, r, i, found[i], expected[i], 1e-6 * fabs(expected[i]));
    }
    return 0;
}

static void list_cases(struct assay_listing *list)
{
    for (size_t n = 0; n < 2 * ASSAY_COUNT(routing_sizes); n++) {
        const struct assay_routing routing = routing_for(routing_sizes[n / 2]);
        const size_t cols = expert_shapes[n / 2][1];
        const bool by_pick = n % 2;
        const struct assay_op op = {
            .kind = ASSAY_OP_SQUARES,
            .out = matrix(ASSAY_F64, routing.experts, cols + 1),
            .in = matmul_input(list, by_pick ? routing.picks : routing_sizes[n / 2].tokens, cols,
                               true),
            .routing = routing};
        add_routed_case(list, op, by_pick ? ",by-pick" : "");
    }
    for (int in_f16 = 0; in_f16 < 2; in_f16++) {
        const struct assay_op dense = {.kind = ASSAY_OP_SQUARES,
                                       .out = matrix(ASSAY_F64, 1, 132),
                                       .in = matmul_input(list, 77, 131, in_f16)};
        assay_add_case(list, (struct assay_case){.op = dense}, "77x131%s", in_f16 ? "" : ",F32");
    }
}

/* clang-format off */
const struct assay_op_info assay_squares_info = {
    .name = "squares",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_READ | ASSAY_WRITTEN | ASSAY_RAW, ASSAY_ALL_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_ALL_ROWS),
        ASSAY_OPERAND(IN_GUARD, in.row_scale, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_ALL_ROWS),
        ASSAY_ROUTING_OPERANDS(ASSAY_READ | ASSAY_OPTIONAL),
        ASSAY_PLACES_OPERAND,
    },
    .rows = assay_input_rows,
    .compare = compare,
    .list_cases = list_cases,
};
/* clang-format on */
