/* MATMUL and EXPERTS for a few rows, straight from the stored blocks: each weight is read once, and
 * no decoded copy exists. This kernel takes any format, through its decoder.
 *
 * A block owns 4 outputs. Its threads share the inputs in units of 32, and take 1 or 4 tokens past
 * them. Which thread has which unit depends on the width alone, so a token's bits do not depend on
 * the tokens beside it. */
#include "kernels/cuda/matvec.cuh"

namespace
{

constexpr int MOST_WARPS = 4, OUTPUTS = 4;
constexpr unsigned AHEAD = 1024; /* blocks: about as many as a large card runs at once */

template <typename Format, int TOKENS>
__device__ __forceinline__ void take_group(float (&sums)[OUTPUTS][TOKENS],
                                           const char *const (&weights)[OUTPUTS],
                                           const char *const (&inputs)[TOKENS], unsigned g)
{
    alignas(16) float x[TOKENS][8], w[8];
#pragma unroll
    for (int t = 0; t < TOKENS; t++)
        load_group(x[t], inputs[t], ASSAY_F16, g);
#pragma unroll
    for (int o = 0; o < OUTPUTS; o++) {
        Format::read(w, weights[o], g, 32);
#pragma unroll
        for (int t = 0; t < TOKENS; t++)
#pragma unroll
            for (int i = 0; i < 8; i++)
                sums[o][t] = fmaf(w[i], x[t][i], sums[o][t]);
    }
}

/* Asks for the rows of block number `block` to be brought into the L2 cache. */
__device__ __forceinline__ void prefetch_rows(const matvec_job &job, unsigned block)
{
    const size_t end = min((block + 1) * OUTPUTS, (unsigned)job.out.cols) * job.weight.stride;
    for (size_t at = block * OUTPUTS * job.weight.stride + 128 * threadIdx.x; at < end;
         at += 128 * blockDim.x)
        prefetch(job.weight.data + at);
}

/* The grid is (outputs, tokens). Rows past either edge repeat the last one, and are not stored. */
template <typename Format, int TOKENS>
__global__ void __launch_bounds__(MOST_WARPS *WARP) matvec_kernel(matvec_job job)
{
    __shared__ float parts[MOST_WARPS][OUTPUTS * TOKENS];
    const int first_output = blockIdx.x * OUTPUTS, first_token = blockIdx.y * TOKENS;
    if (!job.experts && blockIdx.y == 0) {
        if (blockIdx.x < AHEAD)
            prefetch_rows(job, blockIdx.x);
        prefetch_rows(job, blockIdx.x + AHEAD);
    }
    await_inputs();

    const matvec_result result(job, first_output + threadIdx.x % OUTPUTS,
                               first_token + threadIdx.x / OUTPUTS, threadIdx.x < OUTPUTS * TOKENS);
    const size_t first_row = job.first_weight_row(first_token);
    const char *weights[OUTPUTS], *inputs[TOKENS];
    for (int o = 0; o < OUTPUTS; o++)
        weights[o] = job.weight.row<char>(first_row + min(first_output + o, job.out.cols - 1));
    for (int t = 0; t < TOKENS; t++)
        inputs[t] = job.input(min(first_token + t, job.tokens - 1));

    float sums[OUTPUTS][TOKENS] = {};
#pragma unroll 1
    for (unsigned unit = threadIdx.x; 32 * unit < job.in.cols; unit += blockDim.x)
#pragma unroll
        for (unsigned g = 0; g < 4; g++)
            take_group<Format>(sums, weights, inputs, 4 * unit + g);
#pragma unroll
    for (int i = 0; i < OUTPUTS * TOKENS; i++) {
        float part = warp_reduce(sums[i % OUTPUTS][i / OUTPUTS], add());
        if (threadIdx.x % WARP == 0)
            parts[threadIdx.x / WARP][i] = part;
    }
    __syncthreads();
    if (!result.target)
        return;
    float sum = 0;
    for (unsigned warp = 0; warp < blockDim.x / WARP; warp++)
        sum += parts[warp][threadIdx.x];
    result.store(job, sum);
}

template <typename Format> void launch_matvec(assay_backend *backend, const assay_op *op)
{
    const matvec_job job(op);
    const bool alone = job.experts || job.tokens == 1;
    dim3 grid(blocks_for(op->out.cols, OUTPUTS), blocks_for(op->out.rows, alone ? 1 : 4));
    unsigned warps = min(blocks_for(op->in.cols, 32 * WARP), MOST_WARPS);
    launch_in_step(backend, op, 1, alone ? matvec_kernel<Format, 1> : matvec_kernel<Format, 4>,
                   grid, warps * WARP, 0, job);
}

} // namespace

void assay_add_matvec_cuda(assay_backend *backend, const assay_type *types)
{
    each_format([=](assay_type_id id, auto format) {
        if constexpr (!has_even_codes<decltype(format)>)
            add_matvec(backend, launch_matvec<decltype(format)>, &types[id]);
    });
}
