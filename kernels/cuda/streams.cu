/* DOTS, INJECT and MIX. */
#include "kernels/cuda/items.cuh"
#include "kernels/cuda/matmul_inputs.cuh"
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

/* A warp owns one part of a row, and takes N values at a time. */
template <int N> __global__ void inject_kernel(item_grid grid, const assay_op op)
{
    const item at(grid);
    const int count = at.exists ? (int)op.in.cols / N : 0;
    const float weight = op.scale * assay_inject_gate(&op, at.row, at.col);
    const auto *x = (const floats_of<N> *)assay_floats_at(&op.in, at.row);
    auto *y = (floats_of<N> *)assay_floats_at(&op.out, at.row) + at.col * count;
    for (int first = at.lane; first < count; first += BATCH * WARP) {
        floats_of<N> terms[BATCH], sums[BATCH] = {};
#pragma unroll
        for (int n = 0; n < BATCH; n++) {
            const int i = first + n * WARP < count ? first + n * WARP : first;
            terms[n] = x[i];
            if (op.accumulate)
                sums[n] = y[i];
        }
#pragma unroll
        for (int n = 0; n < BATCH; n++) {
            for (int j = 0; j < N; j++)
                sums[n][j] += weight * terms[n][j];
            if (first + n * WARP < count)
                y[first + n * WARP] = sums[n];
        }
    }
}

void launch_inject(assay_backend *backend, const assay_op *op)
{
    launch_items(backend, "inject", op->in.cols % 4 ? inject_kernel<1> : inject_kernel<4>,
                 {op->out.rows, op->factor.cols, WARP}, *op);
}

constexpr int MIX_THREADS = 512;

/* A block owns a row. */
__global__ void __launch_bounds__(MIX_THREADS)
    mix_kernel(matmul_input to, rows in, const float *in_scale, rows gates)
{
    await_inputs();
    const int quads = to.out.cols / 4, streams = in.cols / to.out.cols;
    const float share = (in_scale ? in_scale[blockIdx.x] : 1) / streams;
    write_matmul_input<1>(to, [=](int q) {
        float4 sum = {};
#pragma unroll 4
        for (int s = 0; s < streams; s++) {
            const uint2 halves = in.row<uint2>(blockIdx.x)[s * quads + q];
            const float2 low = __half22float2(*(const __half2 *)&halves.x),
                         high = __half22float2(*(const __half2 *)&halves.y);
            const float4 gated =
                each({low.x, low.y, high.x, high.y}, gates.row<float4>(blockIdx.x)[s * quads + q],
                     [](float x, float g) { return __fdividef(x, 1 + __expf(-g)); });
            sum = each(sum, gated, [=](float total, float x) { return total + share * x; });
        }
        return sum;
    });
}

void launch_mix(assay_backend *backend, const assay_op *op)
{
    launch_in_step(backend, op, op->out.rows, mix_kernel, (unsigned)op->out.rows,
                   threads_for_row(op->in.cols, MIX_THREADS), 0, matmul_input(op), op->in,
                   (const float *)op->in.row_scale, op->factor);
}

} // namespace

void assay_add_streams_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "dots", ASSAY_OP_DOTS, launch_dots);
    add_kernel(backend, "inject", ASSAY_OP_INJECT, launch_inject);
    add_kernel(backend, "mix", ASSAY_OP_MIX, launch_mix, nullptr,
               ASSAY_FUSION | ASSAY_TENSOR_CORES);
}
