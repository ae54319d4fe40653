/* DOTS and INJECT. */
#include "kernels/cuda/items.cuh"
#include "kernels/streams.h"

namespace
{

__global__ void dots_kernel(item_grid grid, rows out, rows in, rows factor, float scale)
{
    const item at(grid);
    const int size = in.cols / out.cols;
    const float sum = shared_dot(in.row<float>(at.row) + at.col * size,
                                 factor.row<float>(at.row) + at.col * size, size, grid.lanes);
    if (at.exists && at.lane == 0)
        out.row<float>(at.row)[at.col] = scale * sum;
}

void launch_dots(assay_backend *backend, const assay_op *op)
{
    const unsigned lanes = op->in.cols / op->out.cols > 256 ? WARP : 8;
    launch_items(backend, "dots", dots_kernel, {op->out.rows, op->out.cols, lanes}, op->out, op->in,
                 op->factor, op->scale);
}

/* A warp owns one part of a row. */
__global__ void inject_kernel(item_grid grid, const assay_op op)
{
    const item at(grid);
    const float weight = op.scale * assay_inject_gate(&op, at.row, at.col), *__restrict__ x =
                                                                                assay_floats_at(
                                                                                    &op.in, at.row);
    float *__restrict__ y = assay_floats_at(&op.out, at.row) + at.col * op.in.cols;
#pragma unroll 8
    for (int i = at.lane; at.exists && i < (int)op.in.cols; i += WARP)
        y[i] = (op.accumulate ? y[i] : 0) + weight * x[i];
}

void launch_inject(assay_backend *backend, const assay_op *op)
{
    launch_items(backend, "inject", inject_kernel, {op->out.rows, op->factor.cols, WARP}, *op);
}

} // namespace

void assay_add_streams_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "dots", ASSAY_OP_DOTS, launch_dots);
    add_kernel(backend, "inject", ASSAY_OP_INJECT, launch_inject);
}
