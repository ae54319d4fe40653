/* ROUTE and EXPERTS on the CPU. An expert's product sums as MATMUL does, so a token's bits do not
 * depend on which other tokens share its experts. */
#include <math.h>
#include <string.h>

#include "base/elementary.h"
#include "base/memory.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/panels.h"

enum {
    TASK_COLS = 192,
    BAND = 96 * ASSAY_TILE_ROWS, /* picks that share one decoding of the weights */
    TOKENS_PER_TASK = 128,
};

static void route_token(const struct assay_routing *routing, const float *logits, size_t token)
{
    int32_t *expert = routing->expert + token * routing->used;
    float *weight = routing->weight + token * routing->used, sum = 0, poison = 0;
    bool taken[ASSAY_MAX_EXPERTS] = {false};
    for (size_t e = 0; e < routing->experts; e++)
        poison += 0 * logits[e]; /* NaN if any is not finite */
    for (size_t k = 0; k < routing->used; k++) {
        size_t best = 0;
        while (taken[best])
            best++;
        for (size_t e = best; e < routing->experts; e++)
            best = !taken[e] && logits[e] > logits[best] ? e : best;
        taken[best] = true;
        expert[k] = (int32_t)best;
        sum += weight[k] = (float)assay_exp(logits[best] - logits[expert[0]]);
    }
    for (size_t k = 0; k < routing->used; k++)
        weight[k] = weight[k] / sum + poison;
}

static int route_tokens(void *context, size_t index, void *scratch, struct assay_error *err)
{
    (void)scratch;
    (void)err;
    const struct assay_op *op = ((const struct assay_cpu_job *)context)->op;
    for (size_t t = index * TOKENS_PER_TASK;
         t < assay_min((index + 1) * TOKENS_PER_TASK, op->in.rows); t++)
        route_token(&op->routing, assay_view_row(&op->in, t), t);
    return 0;
}

void assay_route_cpu(struct assay_backend *backend, const struct assay_op *op)
{
    assay_cpu_spread(backend, op, route_tokens, assay_ceil_div(op->in.rows, TOKENS_PER_TASK), 0, 0);
    if (!backend->failed)
        assay_group_picks(&op->routing);
}

void assay_group_picks(const struct assay_routing *routing)
{
    int32_t next[ASSAY_MAX_EXPERTS + 1] = {0};
    for (size_t pick = 0; pick < routing->picks; pick++)
        next[routing->expert[pick] + 1]++;
    for (size_t e = 0; e < routing->experts; e++)
        next[e + 1] += next[e];
    memcpy(routing->starts, next, (routing->experts + 1) * sizeof *next);
    for (size_t pick = 0; pick < routing->picks; pick++)
        routing->order[next[routing->expert[pick]]++] = (int32_t)pick;
}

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
    struct assay_view weight = assay_view_rows(op->weight, expert * op->out.cols + col,
                                               assay_min(TASK_COLS, op->out.cols - col));
    size_t end = (size_t)op->routing.starts[expert + 1];
    for (size_t at = (size_t)op->routing.starts[expert]; at < end; at += BAND)
        multiply_picks(job, scratch, weight, col, op->routing.order + at,
                       assay_min(BAND, end - at));
    return 0;
}

void assay_experts_cpu(struct assay_backend *backend, const struct assay_op *op)
{
    assay_cpu_spread(backend, op, multiply_expert,
                     op->routing.experts * assay_ceil_div(op->out.cols, TASK_COLS), 0,
                     sizeof(struct workspace));
}
