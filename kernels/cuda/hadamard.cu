/* HADAMARD. A block of threads owns a row, and transforms as much of it at a time as shared memory
 * holds. Nearly every row fits fp16; one that turns out not to is computed again, scaled down. */
#include "kernels/cuda/common.cuh"
#include "kernels/guard.h"
#include "kernels/hadamard.h"

namespace
{

constexpr int THREADS = 256;

/* Where value `i` lies in shared memory. Values 32 apart then fall in different banks. */
__host__ __device__ constexpr int padded(int i)
{
    return i + i / 32;
}

struct settings {
    const float *before, *after; /* the signs; either may be null */
    int block, tile, head_dim;
    bool adds; /* to an F32 result */
};

/* Takes the butterflies of `half`, of twice that, and so on, for N values at once. */
template <int N> __device__ __forceinline__ void butterflies(float *x, int count, int half)
{
    __syncthreads();
    for (int set = threadIdx.x; set < count / N; set += THREADS) {
        const int first = N * set - (N - 1) * (set & (half - 1));
        float held[N];
#pragma unroll
        for (int j = 0; j < N; j++)
            held[j] = x[padded(first + j * half)];
#pragma unroll
        for (int apart = 1; apart < N; apart *= 2)
#pragma unroll
            for (int j = 0; j < N; j++)
                if (!(j & apart)) {
                    const float a = held[j], b = held[j + apart];
                    held[j] = a + b;
                    held[j + apart] = a - b;
                }
#pragma unroll
        for (int j = 0; j < N; j++)
            x[padded(first + j * half)] = held[j];
    }
}

/* The unscaled transform of each `block` of the `count` values. Every thread must call it. */
__device__ void transform(float *x, int count, int block)
{
    int half = 1;
    for (; 32 * half <= block; half *= 32)
        butterflies<32>(x, count, half);
    for (; half < block; half *= 2)
        butterflies<2>(x, count, half);
    __syncthreads();
}

__global__ void __launch_bounds__(THREADS)
    hadamard_kernel(rows out, rows in, float *out_scale, const float *in_scale, settings with)
{
    __shared__ float x[padded(ASSAY_MAX_HADAMARD)];
    const size_t row = blockIdx.x;
    const float factor = (in_scale ? in_scale[row] : 1) / sqrtf((float)with.block);
    float inverse = 1;
    for (int pass = 0; pass < 2; pass++) {
        float peak = 0;
        for (int first = 0; first < in.cols; first += ASSAY_MAX_HADAMARD) {
            /* A thread loads the places that it stored from, so no barrier is needed between. */
            const int count = min(in.cols - first, (int)ASSAY_MAX_HADAMARD);
#pragma unroll 8
            for (int i = threadIdx.x; i < count; i += THREADS) {
                const int col = assay_regrouped_col(first + i, in.cols, with.tile, with.head_dim);
                const float value = in.type == ASSAY_F16 ? __half2float(in.row<__half>(row)[col])
                                                         : in.row<float>(row)[col];
                x[padded(i)] = with.before ? value * with.before[first + i] : value;
            }
            transform(x, count, with.block);
#pragma unroll 8
            for (int i = threadIdx.x; i < count; i += THREADS) {
                const float y = x[padded(i)] * factor * (with.after ? with.after[first + i] : 1);
                peak = assay_peak(peak, y);
                store_value(out, row, first + i,
                            with.adds ? out.row<float>(row)[first + i] + y : y * inverse);
            }
        }
        if (pass == 1 || !out_scale)
            return;
        const float scale =
            assay_guard_scale(assay_float_of(block_reduce(assay_bits_of(peak), larger())));
        if (threadIdx.x == 0)
            out_scale[row] = scale;
        if (scale == 1)
            return;
        inverse = 1 / scale;
    }
}

} // namespace

void assay_hadamard_cuda(assay_backend *backend, const assay_op *op)
{
    const settings with = {(const float *)op->weight.data,
                           (const float *)op->factor.data,
                           (int)op->heads.hadamard,
                           (int)op->heads.size,
                           (int)op->head_dim,
                           op->accumulate};
    launch(backend, "hadamard", hadamard_kernel, (unsigned)op->out.rows, THREADS, 0, op->out,
           op->in, op->out.row_scale, op->in.row_scale, with);
}

void assay_add_hadamard_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "hadamard", ASSAY_OP_HADAMARD, assay_hadamard_cuda);
}
