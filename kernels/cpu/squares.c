/* SQUARES on the CPU. A task owns some columns of one row of sums, and adds to them in order. */
#include "base/memory.h"
#include "kernels/cpu/internal.h"

enum {
    TASK_COLS = 128
};

static int add_squares(void *context, size_t index, void *scratch, struct assay_error *err)
{
    (void)scratch;
    (void)err;
    const struct assay_op *op = ((const struct assay_cpu_job *)context)->op;
    const struct assay_routing *routing = &op->routing;
    size_t across = assay_ceil_div(op->in.cols, TASK_COLS), expert = index / across;
    size_t col = index % across * TASK_COLS, end_col = assay_min(col + TASK_COLS, op->in.cols);
    size_t first = routing->experts ? (size_t)routing->starts[expert] : 0;
    size_t end = routing->experts ? (size_t)routing->starts[expert + 1] : op->in.rows;
    double *sums = assay_view_row(&op->out, expert);
    for (size_t at = first; at < end; at++) {
        size_t row =
            routing->experts ? (size_t)routing->order[at] / (routing->picks / op->in.rows) : at;
        const float *x = assay_view_row(&op->in, row);
        for (size_t i = col; i < end_col; i++)
            sums[i] += (double)x[i] * x[i];
    }
    if (col == 0)
        sums[op->in.cols] += (double)(end - first);
    return 0;
}

void assay_squares_cpu(struct assay_backend *backend, const struct assay_op *op)
{
    assay_cpu_spread(backend, op, add_squares,
                     op->out.rows * assay_ceil_div(op->in.cols, TASK_COLS), 0, 0);
}
