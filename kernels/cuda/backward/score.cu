/* SCORE, backward. A block owns a row. */
#include <float.h>

#include "base/random.h"
#include "kernels/cuda/common.cuh"

namespace
{

constexpr int THREADS = 1024, BATCH = 8;

/* Every thread must construct it. */
struct softmax {
    const float *logits;
    float top, inverse; /* of the sum of exponentials */

    /* One pass over the logits, a few at a time: a thread's sum shrinks as its largest grows. */
    __device__ __forceinline__ softmax(const rows &of) : logits(of.row<float>(blockIdx.x))
    {
        float own_top = -FLT_MAX, total = 0;
        for (int first = threadIdx.x; first < of.cols; first += BATCH * THREADS) {
            float x[BATCH], most = own_top;
#pragma unroll
            for (int n = 0; n < BATCH; n++) {
                x[n] = first + n * THREADS < of.cols ? logits[first + n * THREADS] : -INFINITY;
                most = fmaxf(most, x[n]);
            }
            total *= __expf(own_top - most);
            own_top = most;
#pragma unroll
            for (int n = 0; n < BATCH; n++)
                total += __expf(x[n] - most);
        }
        top = block_reduce(own_top, larger());
        inverse = 1 / block_reduce(total * __expf(own_top - top), add());
    }

    __device__ __forceinline__ float operator[](int i) const
    {
        return __expf(logits[i] - top) * inverse;
    }
};

__global__ void __launch_bounds__(THREADS) kld_kernel(rows d_in, rows in, rows base, float scale)
{
    const softmax p(in), base_p(base);
    float *__restrict__ dx = d_in.row<float>(blockIdx.x);
#pragma unroll 4
    for (int i = threadIdx.x; i < in.cols; i += THREADS)
        dx[i] += scale * (p[i] - base_p[i]);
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
    backend->backward[ASSAY_OP_SCORE] = {score_backward, nullptr, nullptr};
}
