/* The function of engine/step.h that decodes a matrix for one use. */
#include "engine/step.h"

enum {
    PIECES = 64 /* that a streamed stack arrives in, so that its stored form takes little memory */
};

static void decode_in_pieces(struct assay_step *step, const struct assay_op *whole,
                             const struct assay_tensor *stack)
{
    struct assay_stored_rows rows = {.tensor = stack, .count = assay_ceil_div(stack->rows, PIECES)};
    struct assay_op op = *whole;
    op.in = assay_step_place(step, &step->piece, assay_stored_view(NULL, &rows));
    for (; rows.first < stack->rows && assay_step_queues(step); rows.first += rows.count) {
        op.in.rows = rows.count = assay_min(rows.count, stack->rows - rows.first);
        op.out = assay_view_rows(whole->out, rows.first, rows.count);
        step->failed = assay_weights_fetch(step->weights, step->backend, op.in.data, &rows,
                                           &step->failure) != 0;
        assay_step_run(step, op);
    }
}

struct assay_view assay_step_decoded(struct assay_step *step, enum assay_role role, size_t which)
{
    struct assay_op op = {.kind = ASSAY_OP_DECODE,
                          .name = assay_roles[role].name,
                          .in = step->weights->weights[role]};
    if (!op.in.stored)
        return op.in;
    const struct assay_type *type = assay_matrix_type(step->backend, step->off);
    op.out =
        assay_step_place(step, &step->decoded[which], assay_view_of(type, op.in.rows, op.in.cols));
    if (assay_is_streamed(step->weights, role))
        decode_in_pieces(step, &op, step->weights->stage->weights[role]);
    else
        assay_step_run(step, op);
    return op.out;
}
