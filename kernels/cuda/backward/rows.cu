/* GATHER, ACTIVATE, HADAMARD, DOTS and INJECT, backward. */
#include "kernels/cuda/items.cuh"
#include "kernels/hadamard.h"
#include "kernels/slopes.h"
#include "kernels/streams.h"

namespace
{

/* Several rows may add to one of `d_in` if there are indices, so a thread then takes `run` rows of
 * its column in turn. */
__global__ void gather_kernel(item_grid grid, rows d_in, rows d_out, const int32_t *indices,
                              size_t run, float scale)
{
    const item at(grid);
    for (size_t row = at.row; at.exists && row < at.row + run; row++)
        d_in.row<float>(indices ? indices[row] : row)[at.col] +=
            scale * d_out.row<float>(row)[at.col];
}

void gather_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    const size_t run = op->indices ? op->out.rows : 1;
    launch_items(backend, "gather_backward", gather_kernel, {op->out.rows / run, op->out.cols},
                 d->in, d->out, op->indices, run, op->scale);
}

__device__ __forceinline__ float activated(assay_activation activation, float scale, float x)
{
    switch (activation) {
    case ASSAY_SILU:
        return x * assay_sigmoid(x);
    case ASSAY_GELU:
        return x * assay_sigmoid(x * (1.5957691216f + 0.0713548163f * x * x));
    case ASSAY_IDENTITY:
        break;
    case ASSAY_SIGMOID:
        return assay_sigmoid(x);
    case ASSAY_SOFT_CAP:
        return scale * tanhf(x / scale);
    case ASSAY_CLAMPED:
        return fminf(x, 7) * assay_sigmoid(1.702f * fminf(x, 7));
    case ASSAY_SOFTPLUS:
        return assay_softplus(scale * x) / scale;
    case ASSAY_CLAMPED_SILU:
        return fminf(x * assay_sigmoid(x), scale);
    }
    return x;
}

__global__ void activate_kernel(item_grid grid, const assay_op op, const assay_op d)
{
    const item at(grid);
    if (at.exists)
        assay_activate_backward_at(
            &op, &d, at.row, at.col,
            activated(op.activation, op.scale, assay_floats_at(&op.in, at.row)[at.col]));
}

void activate_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    launch_items(backend, "activate_backward", activate_kernel, {op->in.rows, op->in.cols}, *op,
                 *d);
}

__global__ void ungroup_kernel(item_grid grid, rows d_in, rows grouped, int tile, int head_dim)
{
    const item at(grid);
    if (at.exists)
        d_in.row<float>(at.row)[assay_regrouped_col(at.col, d_in.cols, tile, head_dim)] +=
            grouped.row<float>(at.row)[at.col];
}

size_t result_bytes(const assay_op *op)
{
    return op->out.rows * op->out.cols * sizeof(float);
}

/* The transform is its own transpose. */
void hadamard_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    assay_op back = *op;
    back.in = back.out = d->out;
    back.out.data = d->workspace;
    back.out.stride = op->out.cols * sizeof(float);
    back.weight = op->factor;
    back.factor = op->weight;
    back.head_dim = 0;
    assay_hadamard_cuda(backend, &back);
    launch_items(backend, "hadamard_backward", ungroup_kernel, {op->out.rows, op->out.cols}, d->in,
                 back.out, (int)op->heads.size, (int)op->head_dim);
}

__global__ void dots_kernel(item_grid grid, const assay_op op, const assay_op d)
{
    const item at(grid);
    if (!at.exists)
        return;
    const int size = (int)op.in.cols / (int)op.out.cols;
    const float dy = op.scale * assay_floats_at(&d.out, at.row)[at.col / size];
    assay_floats_at(&d.in, at.row)[at.col] += dy * assay_floats_at(&op.factor, at.row)[at.col];
    assay_floats_at(&d.factor, at.row)[at.col] += dy * assay_floats_at(&op.in, at.row)[at.col];
}

void dots_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    launch_items(backend, "dots_backward", dots_kernel, {op->in.rows, op->in.cols}, *op, *d);
}

/* A warp owns a row. */
__global__ void inject_kernel(item_grid grid, const assay_op op, const assay_op d)
{
    const item at(grid);
    const int size = (int)op.in.cols;
    for (size_t part = 0; at.exists && part < op.factor.cols; part++) {
        const float *dy = assay_floats_at(&d.out, at.row) + part * size,
                    weight = op.scale * assay_inject_gate(&op, at.row, part),
                    dot = shared_dot(dy, assay_floats_at(&op.in, at.row), size);
        for (int i = at.lane; i < size; i += WARP)
            assay_floats_at(&d.in, at.row)[i] += weight * dy[i];
        if (at.lane == 0)
            assay_floats_at(&d.factor, at.row)[part] +=
                op.scale * assay_inject_slope(&op, at.row, part) * dot;
    }
}

void inject_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    launch_items(backend, "inject_backward", inject_kernel, {op->out.rows, 1, WARP}, *op, *d);
}

} // namespace

void assay_add_rows_backward_cuda(assay_backend *backend, const assay_type *)
{
    backend->backward[ASSAY_OP_GATHER] = {gather_backward, nullptr};
    backend->backward[ASSAY_OP_ACTIVATE] = {activate_backward, nullptr};
    backend->backward[ASSAY_OP_HADAMARD] = {hadamard_backward, result_bytes};
    backend->backward[ASSAY_OP_DOTS] = {dots_backward, nullptr};
    backend->backward[ASSAY_OP_INJECT] = {inject_backward, nullptr};
}
