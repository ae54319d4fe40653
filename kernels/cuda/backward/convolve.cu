/* CONVOLVE, backward. An item is one value of a span, and blockIdx.y counts the spans. */
#include "kernels/cuda/items.cuh"
#include "kernels/slopes.h"

namespace
{

/* The gradient of each sum before its activation. */
__global__ void sums_kernel(item_grid grid, float *d_sums, const assay_op op, rows d_out)
{
    const item at(grid);
    const assay_span span = op.sequences.spans[blockIdx.y];
    if (!at.exists || at.row >= (size_t)span.rows)
        return;
    const size_t row = span.first_row + at.row, taps = op.weight.cols, step = assay_dilation(&op);
    const float *weights = assay_floats_at(&op.weight, at.col);
    float sum = op.bias.data ? assay_floats_at(&op.bias, 0)[at.col] : 0;
    for (size_t back = 0; back < taps && back * step <= at.row; back++)
        sum += weights[taps - 1 - back] * assay_floats_at(&op.in, row - back * step)[at.col];
    d_sums[row * d_out.cols + at.col] =
        d_out.row<float>(row)[at.col] * assay_activation_slope(op.activation, 0, sum, 0);
}

__global__ void inputs_kernel(item_grid grid, rows d_in, const assay_op op, const float *d_sums)
{
    const item at(grid);
    const assay_span span = op.sequences.spans[blockIdx.y];
    if (!at.exists || at.row >= (size_t)span.rows)
        return;
    const size_t row = span.first_row + at.row, taps = op.weight.cols, step = assay_dilation(&op);
    const float *weights = assay_floats_at(&op.weight, at.col);
    float sum = 0;
    for (size_t on = 0; on < taps && at.row + on * step < (size_t)span.rows; on++)
        sum += weights[taps - 1 - on] * d_sums[(row + on * step) * d_in.cols + at.col];
    d_in.row<float>(row)[at.col] += sum;
}

size_t sums_bytes(const assay_op *op)
{
    return op->out.rows * op->out.cols * sizeof(float);
}

void convolve_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    const char *name = "convolve_backward";
    const item_grid grid = item_grid(op->sequences.most_rows, op->out.cols).for_each_span(op);
    float *d_sums = (float *)d->workspace;
    launch_items(backend, name, sums_kernel, grid, d_sums, *op, d->out);
    launch_items(backend, name, inputs_kernel, grid, d->in, *op, d_sums);
}

} // namespace

void assay_add_convolve_backward_cuda(assay_backend *backend, const assay_type *)
{
    backend->backward[ASSAY_OP_CONVOLVE] = {convolve_backward, sums_bytes, nullptr};
}
