/* SCORE: a row of logits, or two, down to one struct assay_score. One block owns a row, and reads
 * it twice: for its largest value, then for the sums. Those are in double, because a KLD of 1e-6 is
 * the difference of two of them. */
#include "kernels/cuda/common.cuh"

namespace
{

constexpr int THREADS = 1024;

struct top {
    float value;
    int index;
};

__device__ top find_top(const float *x, int count)
{
    top own = {-INFINITY, count};
#pragma unroll 8
    for (int i = threadIdx.x; i < count; i += THREADS)
        if (float value = x[i]; value > own.value)
            own = {value, i};
    float value = block_reduce(own.value, larger());
    return {value, -block_reduce(own.value == value ? -own.index : -count, larger())};
}

template <bool PAIRED>
__global__ void __launch_bounds__(THREADS)
    score_kernel(rows out, rows in, rows other, const int32_t *targets)
{
    const float *logits = in.row<float>(blockIdx.x);
    const float *base = PAIRED ? other.row<float>(blockIdx.x) : logits;
    const top best = find_top(logits, in.cols);
    const top base_best = PAIRED ? find_top(base, in.cols) : best;

    double exp_x = 0, exp_y = 0, gap = 0;
#pragma unroll 4
    for (int i = threadIdx.x; i < in.cols; i += THREADS) {
        float x = logits[i] - best.value, y = PAIRED ? base[i] - base_best.value : x;
        float weight = expf(y);
        exp_y += weight;
        gap += weight * (y - x); /* not finite if a logit is not */
        if (PAIRED)
            exp_x += expf(x);
    }
    exp_y = block_reduce(exp_y, add());
    exp_x = PAIRED ? block_reduce(exp_x, add()) : exp_y;
    gap = block_reduce(gap, add());
    if (threadIdx.x != 0)
        return;

    double kld = gap / exp_y + log(exp_x / exp_y);
    int target = targets[blockIdx.x];
    assay_score score = {(float)(log(exp_x) - (logits[target] - best.value)),
                         (float)(log(exp_y) - (base[target] - base_best.value)),
                         kld > 0 ? (float)kld : 0, best.index == base_best.index};
    *out.row<assay_score>(blockIdx.x) = isfinite(kld) ? score : assay_score{NAN, NAN, NAN, 0};
}

void launch_score(assay_backend *backend, const assay_op *op)
{
    launch(backend, "score", op->base_logits.data ? score_kernel<true> : score_kernel<false>,
           (unsigned)op->out.rows, THREADS, 0, op->out, op->in, op->base_logits, op->indices);
}

} // namespace

void assay_add_score_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "score", ASSAY_OP_SCORE, launch_score);
}
