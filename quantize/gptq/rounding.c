#include "quantize/gptq/rounding.h"

#include "quantize/offload.h"

/* Makes room for a job that takes `panels` at once. Its results are the losses, and then the flag.
 */
static int start_job(struct assay_panel_job *job, struct assay_pool_thread *thread,
                     const struct assay_rows *rows, size_t panels, struct assay_error *err)
{
    const size_t count = panels * rows->w.rows;
    *job = (struct assay_panel_job){
        .types = rows->types,
        .type_count = rows->type_count,
        .losses = assay_zeros_in(&thread->results, thread, count + 1, 1, err).data};
    for (size_t i = 0; i < rows->type_count; i++) {
        assay_thread_prepare(thread, rows->types[i]);
        job->out_stride = assay_max(job->out_stride, assay_row_bytes(rows->types[i], rows->w.cols));
    }
    if (!job->losses || assay_area_reserve(&thread->blocks, thread->backend,
                                           rows->w.rows * job->out_stride, err) != 0)
        return -1;
    job->unusable = job->losses + count;
    job->out = thread->blocks.data;
    return 0;
}

static int add_up(double *losses, struct assay_pool_thread *thread, const struct assay_rows *rows,
                  const struct assay_panel_job *job, struct assay_error *err)
{
    const size_t count = (size_t)(job->unusable - job->losses);
    float *each = assay_alloc(count + 1, sizeof *each, err);
    int status = -1;
    if (!each ||
        assay_matrix_fetch(each, thread, assay_matrix_at(job->losses, count + 1, 1), err) != 0)
        goto done;
    if (each[count] != 0) {
        assay_refuse_weight(rows->tensor, err);
        goto done;
    }
    memset(losses, 0, rows->type_count * sizeof *losses);
    for (size_t i = 0; i < count; i++)
        losses[i % rows->w.rows * rows->type_count / rows->w.rows] += rows->factor->unit * each[i];
    status = 0;
done:
    free(each);
    return status;
}

int assay_round_rows(double *losses, struct assay_pool_thread *thread,
                     const struct assay_rows *rows, struct assay_error *err)
{
    const struct assay_matrix w = rows->w;
    const struct assay_factor *factor = rows->factor;
    struct assay_panel_job job;
    if (start_job(&job, thread, rows, 1, err) != 0)
        return -1;
    job.moved = assay_matrix_in(&thread->spare, thread, w.rows, ASSAY_PANEL, err);
    if (!job.moved.data)
        return -1;
    for (; job.at < w.cols; job.at += ASSAY_PANEL) {
        const size_t at = job.at, n = job.moved.cols = assay_min(ASSAY_PANEL, w.cols - at);
        job.w = assay_matrix_part(w, 0, at, w.rows, n);
        job.weights = factor->weights + at;
        job.coefficients = assay_matrix_row(factor->coefficients, at);
        assay_matrix_copy(thread, job.moved, job.w);
        if (factor->parts.data)
            assay_gemm(thread, job.moved, 1, 1, assay_matrix_part(w, 0, 0, w.rows, at),
                       assay_matrix_part(factor->parts, 0, at, at, n));
        if (rows->shift.data)
            assay_matrix_add(thread, job.moved, 1, 1,
                             assay_matrix_part(rows->shift, 0, at, w.rows, n));
        thread->algebra->round_panel(thread->backend, &job);
    }
    return add_up(losses, thread, rows, &job, err);
}

int assay_estimate_losses(double *losses, struct assay_pool_thread *thread,
                          const struct assay_rows *rows, struct assay_error *err)
{
    struct assay_panel_job job;
    if (start_job(&job, thread, rows, assay_ceil_div(rows->w.cols, ASSAY_PANEL), err) != 0)
        return -1;
    job.w = job.moved = rows->w;
    job.weights = rows->factor->weights;
    job.coefficients = rows->factor->coefficients.data;
    thread->algebra->round_panel(thread->backend, &job);
    return add_up(losses, thread, rows, &job, err);
}
