/* GATHER, ACTIVATE, HADAMARD, DOTS and INJECT, backward. */
#include "kernels/cuda/items.cuh"
#include "kernels/hadamard.h"
#include "kernels/slopes.h"
#include "kernels/streams.h"

namespace
{

constexpr int GATHER_SHARES = 64;

__global__ void copy_kernel(item_grid grid, rows d_in, rows d_out, float scale)
{
    const item at(grid);
    if (at.exists)
        d_in.row<float>(at.row)[at.col] += scale * d_out.row<float>(at.row)[at.col];
}

/* Several rows may add to one of `d_in`. A thread owns a column of every GATHER_SHARES-th row
 * there, and takes those that add to them in turn. */
__global__ void gather_kernel(item_grid grid, rows d_in, rows d_out,
                              const int32_t *__restrict__ indices, int count, float scale)
{
    const item at(grid);
    for (int row = 0; at.exists && row < count; row++)
        if ((size_t)indices[row] % GATHER_SHARES == at.row)
            d_in.row<float>(indices[row])[at.col] += scale * d_out.row<float>(row)[at.col];
}

void gather_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    const char *name = "gather_backward";
    if (op->indices)
        launch_items(backend, name, gather_kernel, {GATHER_SHARES, op->out.cols}, d->in, d->out,
                     op->indices, (int)op->out.rows, op->scale);
    else
        launch_items(backend, name, copy_kernel, {op->out.rows, op->out.cols}, d->in, d->out,
                     op->scale);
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

/* The same for the gate of most feed-forward networks, four values to a thread. */
__global__ void swiglu_kernel(item_grid grid, rows d_in, rows d_factor, rows in, rows factor,
                              rows d_out, bool adds_to_in, bool adds_to_factor)
{
    const item at(grid);
    if (!at.exists)
        return;
    const auto place = [&](const rows &of) { return of.row<floats_of<4>>(at.row) + at.col; };
    const floats_of<4> x = *place(in), f = *place(factor), dy = *place(d_out);
    floats_of<4> dx = {}, df = {};
    if (adds_to_in)
        dx = *place(d_in);
    if (adds_to_factor)
        df = *place(d_factor);
#pragma unroll
    for (int j = 0; j < 4; j++) {
        const float s = 1 / (1 + __expf(-x[j]));
        dx[j] += dy[j] * f[j] * (s + x[j] * s * (1 - s));
        df[j] += dy[j] * x[j] * s;
    }
    *place(d_in) = dx;
    if (d_factor.data)
        *place(d_factor) = df;
}

bool is_swiglu(const assay_op *op)
{
    return op->activation == ASSAY_SILU && op->factor.data && op->factor.data != op->in.data &&
           op->in.cols % 4 == 0;
}

void activate_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    const char *name = "activate_backward";
    const size_t cols = op->in.cols;
    if (is_swiglu(op))
        launch_items(backend, name, swiglu_kernel, {op->in.rows, cols / 4}, d->in, d->factor,
                     op->in, op->factor, d->out, !d->in.blank, d->factor.data && !d->factor.blank);
    else
        launch_items(backend, name, activate_kernel, {op->in.rows, cols}, *op, *d);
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
    return op->head_dim ? op->out.rows * op->out.cols * sizeof(float) : 0;
}

/* The transform is its own transpose. Regrouped heads pass through the workspace. */
void hadamard_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    assay_op back = *op;
    back.in = back.out = d->out;
    back.out.data = d->workspace;
    back.out.stride = op->out.cols * sizeof(float);
    back.weight = op->factor;
    back.factor = op->weight;
    back.head_dim = 0;
    back.accumulate = !op->head_dim;
    if (back.accumulate)
        back.out = d->in;
    assay_hadamard_cuda(backend, &back);
    if (!back.accumulate)
        launch_items(backend, "hadamard_backward", ungroup_kernel, {op->out.rows, op->out.cols},
                     d->in, back.out, (int)op->heads.size, (int)op->head_dim);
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
    backend->backward[ASSAY_OP_GATHER] = {gather_backward, nullptr, nullptr};
    backend->backward[ASSAY_OP_ACTIVATE] = {activate_backward, nullptr, is_swiglu};
    backend->backward[ASSAY_OP_HADAMARD] = {hadamard_backward, result_bytes, nullptr};
    backend->backward[ASSAY_OP_DOTS] = {dots_backward, nullptr, nullptr};
    backend->backward[ASSAY_OP_INJECT] = {inject_backward, nullptr, nullptr};
}
