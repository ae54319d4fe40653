/* EXPERTS on the CPU. An expert's matmul sums as MATMUL does, so a token's bits do not
 * depend on which other tokens share its experts. */
#include <string.h>

#include "base/memory.h"
#include "kernels/cpu/panels.h"

enum {
    TASK_COLS = 192,
    BAND = 96 * ASSAY_TILE_ROWS, /* picks that share one decoding of the weights */
};

struct workspace {
    float panels[TASK_COLS * ASSAY_DEPTH];
    float in[BAND][ASSAY_DEPTH], out[BAND][TASK_COLS];
};

/* Gathers the rows of `count` picks, multiplies them by `weight`, and scatters the results. */
static void multiply_picks(const struct assay_cpu_job *job, struct workspace *work,
                           struct assay_view weight, size_t col, const int32_t *picks, size_t count)
{
    const struct assay_op *op = job->op;
    size_t picks_per_row = op->routing.picks / op->in.rows;
    struct assay_view in = {.data = work->in, .rows = count, .stride = sizeof *work->in};
    struct assay_view out = {
        .data = work->out, .rows = count, .cols = weight.rows, .stride = sizeof *work->out};
    memset(work->out, 0, count * sizeof *work->out);
    for (size_t k = 0; k < op->in.cols; k += ASSAY_DEPTH) {
        in.cols = assay_min(ASSAY_DEPTH, op->in.cols - k);
        for (size_t i = 0; i < count; i++)
            memcpy(work->in[i],
                   (const float *)assay_view_row(&op->in, (size_t)picks[i] / picks_per_row) + k,
                   in.cols * sizeof(float));
        assay_pack_transposed(job->cpu, work->panels, assay_view_cols(weight, k, in.cols));
        assay_multiply(job->cpu, out, in, work->panels, in.cols, 1);
    }
    for (size_t i = 0; i < count; i++)
        memcpy((float *)assay_view_row(&op->out, (size_t)picks[i]) + col, work->out[i],
               out.cols * sizeof(float));
}

/* A task owns some columns of one expert. */
static int multiply_expert(void *context, size_t index, void *scratch, struct assay_error *err)
{
    (void)err;
    const struct assay_cpu_job *job = context;
    const struct assay_op *op = job->op;
    size_t across = assay_ceil_div(op->out.cols, TASK_COLS), expert = index / across,
           col = index % across * TASK_COLS;
    struct assay_view weight = assay_view_rows(op->weight, expert * job->rows_per_task + col,
                                               assay_min(TASK_COLS, op->out.cols - col));
    size_t end = (size_t)op->routing.starts[expert + 1];
    for (size_t at = (size_t)op->routing.starts[expert]; at < end; at += BAND)
        multiply_picks(job, scratch, weight, col, op->routing.order + at,
                       assay_min(BAND, end - at));
    return 0;
}

void assay_experts_apart_cpu(struct assay_backend *backend, const struct assay_op *op, size_t pitch)
{
    assay_cpu_spread(backend, op, multiply_expert,
                     op->routing.experts * assay_ceil_div(op->out.cols, TASK_COLS), pitch,
                     sizeof(struct workspace));
}

void assay_experts_cpu(struct assay_backend *backend, const struct assay_op *op)
{
    assay_experts_apart_cpu(backend, op, op->out.cols);
}
