/* How a block writes one row of a matmul input, in quads of four values. */
#ifndef ASSAY_KERNELS_CUDA_MATMUL_INPUTS_CUH
#define ASSAY_KERNELS_CUDA_MATMUL_INPUTS_CUH

#include "kernels/cuda/common.cuh"
#include "kernels/guard.h"

constexpr int BATCH = 4; /* quads that a thread loads together */

/* A short row gets a small block, so that a multiprocessor has more rows to load at once. */
static inline unsigned threads_for_row(size_t cols, unsigned most)
{
    return min(WARP * blocks_for(cols, 4 * BATCH * WARP), most);
}

struct matmul_input {
    rows out;
    float *row_scale;
    bool accumulate;
    ASSAY_PLANT(assay_fault fault;)

    matmul_input(const assay_op *op)
        : out(op->out), row_scale(op->out.row_scale), accumulate(op->accumulate)
    {
        ASSAY_PLANT(fault = assay_fault_in(op);)
    }
};

/* Values 4q to 4q + 3 of a 16-byte aligned row. Zeros stand for those past its end, unless the row
 * is known to be WHOLE quads. */
template <bool WHOLE> __device__ __forceinline__ float4 load_quad(const float *x, int q, int cols)
{
    if (WHOLE || 4 * q + 4 <= cols)
        return ((const float4 *)x)[q];
    x += 4 * q;
    cols -= 4 * q;
    return {x[0], cols > 1 ? x[1] : 0, cols > 2 ? x[2] : 0, 0};
}

template <typename F> __device__ __forceinline__ float4 each(float4 a, float4 b, F f)
{
    return {f(a.x, b.x), f(a.y, b.y), f(a.z, b.z), f(a.w, b.w)};
}

/* Calls use(q, make(q)) for this thread's quads of a row, in order. It makes N before it uses
 * one, so that their loads wait together. */
template <int N = BATCH, typename Make, typename Use>
__device__ __forceinline__ void each_quad(int cols, Make make, Use use)
{
    const int last = (cols - 1) / 4, step = blockDim.x;
    for (int first = threadIdx.x; first <= last; first += N * step) {
        float4 made[N];
#pragma unroll
        for (int n = 0; n < N; n++)
            made[n] = make(min(first + n * step, last));
#pragma unroll
        for (int n = 0; n < N; n++) /* or a load would sink into the branch that uses it */
            asm volatile("" : "+f"(made[n].x));
#pragma unroll
        for (int n = 0; n < N; n++)
            if (first + n * step <= last)
                use(first + n * step, made[n]);
    }
}

/* Writes row blockIdx.x of `out`, whose values `quad(q)` gives. Nearly every row fits fp16 and is
 * written once; one that turns out not to is computed again, scaled down. */
template <int N = BATCH, typename F> __device__ void write_matmul_input(matmul_input to, F quad)
{
    rows &out = to.out;
    float *row_scale = to.row_scale, inverse = 1;
    ASSAY_PLANT(out.cols -=
                to.fault.kind == ASSAY_FAULT_TAIL && out.cols > 256 ? out.cols % 256 : 0;)
    if (out.type == ASSAY_F32) {
        const auto store = [&](int q, float4 y) { out.row<float4>(blockIdx.x)[q] = y; };
        if (to.accumulate)
            each_quad<N>(
                out.cols,
                [&](int q) {
                    return each(load_quad<false>(out.row<float>(blockIdx.x), q, out.cols), quad(q),
                                add());
                },
                store);
        else
            each_quad<N>(out.cols, quad, store);
        return;
    }
    for (int pass = 0; pass < 2; pass++) {
        uint32_t peak = 0;
        each_quad<N>(out.cols, quad, [&](int q, float4 y) {
            float most = assay_peak(assay_peak(y.x, y.y), assay_peak(y.z, y.w));
            peak = max(peak, assay_bits_of(most));
            out.row<uint2>(blockIdx.x)[q] = {pack_pair(y.x * inverse, y.y * inverse),
                                             pack_pair(y.z * inverse, y.w * inverse)};
        });
        if (pass == 1 || !row_scale)
            return;
        float scale = assay_guard_scale(assay_float_of(block_reduce(peak, larger())));
        ASSAY_PLANT(scale = to.fault.kind == ASSAY_FAULT_OVERFLOW ? 1 : scale;)
        if (threadIdx.x == 0)
            row_scale[blockIdx.x] = scale;
        if (scale == 1)
            return;
        inverse = 1 / scale;
    }
}

#endif
