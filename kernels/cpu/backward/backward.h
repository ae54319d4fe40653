/* The CPU's backward kernels, which share this header. Their sums have a fixed order, so a
 * gradient's bits do not depend on the threads or the instruction set. */
#ifndef ASSAY_KERNELS_CPU_BACKWARD_BACKWARD_H
#define ASSAY_KERNELS_CPU_BACKWARD_BACKWARD_H

#include "kernels/cpu/internal.h"

/* For the back end's `backward`. */
extern const struct assay_backward_entry assay_backward_cpu[ASSAY_OP_LIMIT];

assay_backward_kernel assay_rows_backward_cpu, assay_matmul_backward_cpu,
    assay_experts_backward_cpu, assay_attention_backward_cpu, assay_convolve_backward_cpu,
    assay_delta_backward_cpu, assay_scan_backward_cpu;

/* The context that assay_backward_spread gives each task. */
struct assay_backward_job {
    const struct assay_cpu *cpu;
    const struct assay_op *op, *d;
};

/* Runs `count` tasks on all threads, remembering a failure. */
static inline void assay_backward_spread(struct assay_backend *backend, const struct assay_op *op,
                                         const struct assay_op *d, assay_task *task, size_t count,
                                         size_t scratch_bytes)
{
    struct assay_backward_job job = {(const struct assay_cpu *)backend, op, d};
    if (!backend->failed)
        backend->failed = assay_parallel(task, &job, count, scratch_bytes, &backend->failure) != 0;
}

/* NULL if the view is absent. */
static inline float *assay_float_row(const struct assay_view *view, size_t row)
{
    return view->data ? assay_view_row(view, row) : NULL;
}

/* Rows of floats with no gaps between them. */
static inline struct assay_view assay_dense_view(float *data, size_t rows, size_t cols)
{
    return (struct assay_view){.data = data,
                               .type = &assay_types[ASSAY_F32],
                               .rows = rows,
                               .cols = cols,
                               .stride = cols * sizeof *data};
}

static inline double assay_dot(const float *a, const float *b, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

/* y += scale * x, unless `y` is NULL. */
static inline void assay_add_scaled(float *y, float scale, const float *x, size_t count)
{
    for (size_t i = 0; y && i < count; i++)
        y[i] += scale * x[i];
}

#endif
