#include "quantize/gptq/rounding.h"

#include "quantize/offload.h"

static int add_up(double *losses, struct assay_pool_thread *thread, const struct assay_rows *rows,
                  struct assay_matrix results, struct assay_error *err)
{
    const size_t count = rows->w.rows;
    float *each = assay_alloc(results.rows, sizeof *each, err);
    int status = -1;
    if (!each || assay_matrix_fetch(each, thread, results, err) != 0)
        goto done;
    if (each[count] != 0) {
        assay_refuse_weight(rows->tensor, err);
        goto done;
    }
    memset(losses, 0, rows->type_count * sizeof *losses);
    for (size_t r = 0; r < count; r++)
        losses[r * rows->type_count / count] += rows->factor->unit * each[r];
    status = 0;
done:
    free(each);
    return status;
}

int assay_round_rows(double *losses, struct assay_pool_thread *thread,
                     const struct assay_rows *rows, struct assay_error *err)
{
    const struct assay_matrix w = rows->w;
    const struct assay_matrix results =
        assay_zeros_in(&thread->results, thread, w.rows + 1, 1, err);
    const struct assay_factor *factor = rows->factor;
    struct assay_panel_job job = {
        .types = rows->types,
        .type_count = rows->type_count,
        .moved = assay_matrix_in(&thread->spare, thread, w.rows, ASSAY_PANEL, err),
        .losses = results.data};
    for (size_t i = 0; i < rows->type_count; i++) {
        assay_thread_prepare(thread, rows->types[i]);
        job.out_stride = assay_max(job.out_stride, assay_row_bytes(rows->types[i], w.cols));
    }
    if (!results.data || !job.moved.data ||
        assay_area_reserve(&thread->blocks, thread->backend, w.rows * job.out_stride, err) != 0)
        return -1;
    job.out = thread->blocks.data;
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
    return add_up(losses, thread, rows, results, err);
}
