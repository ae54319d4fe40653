/* SCORE, backward. A block owns a row. */
#include "base/random.h"
#include "kernels/cuda/common.cuh"

namespace
{

constexpr int THREADS = 1024;

/* Every thread must construct it. */
struct softmax {
    const float *logits;
    float top = -INFINITY, total = 0;

    __device__ __forceinline__ softmax(const rows &of) : logits(of.row<float>(blockIdx.x))
    {
        for (int i = threadIdx.x; i < of.cols; i += THREADS)
            top = fmaxf(top, logits[i]);
        top = block_reduce(top, larger());
        for (int i = threadIdx.x; i < of.cols; i += THREADS)
            total += expf(logits[i] - top);
        total = block_reduce(total, add());
    }

    __device__ __forceinline__ float operator[](int i) const
    {
        return expf(logits[i] - top) / total;
    }
};

__global__ void __launch_bounds__(THREADS) kld_kernel(rows d_in, rows in, rows base, float scale)
{
    const softmax p(in), base_p(base);
    for (int i = threadIdx.x; i < in.cols; i += THREADS)
        d_in.row<float>(blockIdx.x)[i] += scale * (p[i] - base_p[i]);
}

/* r - p sum(r), where r is sqrt(p) with the random signs that the CPU gives it. */
__global__ void __launch_bounds__(THREADS)
    fisher_kernel(rows d_in, rows in, const int32_t *seeds, float scale)
{
    const softmax p(in);
    const uint64_t stream = assay_random_stream(0, (uint64_t)seeds[blockIdx.x]);
    const auto root = [&](int i) {
        uint64_t state = stream + (uint64_t)i * ASSAY_RANDOM_STEP;
        return (assay_random(&state) & 1 ? 1.0f : -1.0f) * sqrtf(p[i]);
    };
    float sum = 0;
    for (int i = threadIdx.x; i < in.cols; i += THREADS)
        sum += root(i);
    sum = block_reduce(sum, add());
    for (int i = threadIdx.x; i < in.cols; i += THREADS)
        d_in.row<float>(blockIdx.x)[i] += scale * (root(i) - p[i] * sum);
}

void score_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    const char *name = "score_backward";
    const unsigned blocks = (unsigned)op->in.rows;
    if (op->base_logits.data)
        launch(backend, name, kld_kernel, blocks, THREADS, 0, d->in, op->in, op->base_logits,
               d->scale);
    else
        launch(backend, name, fisher_kernel, blocks, THREADS, 0, d->in, op->in, op->indices,
               d->scale);
}

} // namespace

void assay_add_score_backward_cuda(assay_backend *backend, const assay_type *)
{
    backend->backward[ASSAY_OP_SCORE] = {score_backward, nullptr};
}
