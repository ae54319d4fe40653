/* What the two kernels for DELTA share. In both, the grid is (value heads, spans). */
#ifndef ASSAY_KERNELS_CUDA_DELTA_CUH
#define ASSAY_KERNELS_CUDA_DELTA_CUH

#include "kernels/cuda/sequences.cuh"
#include "kernels/exponential.h"

/* Its functions give the operands of the block's own head. */
struct delta_job {
    rows out, in, alpha, beta, a;
    const float *dt_bias;
    sequences batch;
    int size, key_heads, group;
    float scale, epsilon; /* the second is added to a squared length */
    ASSAY_PLANT(assay_fault fault;)

    delta_job(const assay_op *op)
        : out(op->out), in(op->in), alpha(op->delta.alpha), beta(op->delta.beta), a(op->delta.a),
          dt_bias((const float *)op->delta.dt_bias.data), batch(op), size((int)op->head_dim),
          key_heads((int)assay_delta_key_heads(op)), group((int)assay_delta_group(op)),
          scale(op->scale), epsilon(assay_decays_by_channel(op) ? op->epsilon : 1e-6f)
    {
        ASSAY_PLANT(fault = assay_fault_in(op);)
    }

    __device__ __forceinline__ const float *query_or_key(size_t row, bool is_key) const
    {
        return in.row<float>(row) + (is_key * key_heads + blockIdx.x / group % key_heads) * size;
    }

    __device__ __forceinline__ const float *values(size_t row) const
    {
        return in.row<float>(row) + (2 * key_heads + blockIdx.x) * size;
    }

    __device__ __forceinline__ float *results(size_t row) const
    {
        return out.row<float>(row) + blockIdx.x * size;
    }

    /* From one column of `alpha`. */
    __device__ __forceinline__ float decay_of(size_t row, int col, float own_a) const
    {
        const float step = alpha.row<float>(row)[col] + dt_bias[col];
        return expf(own_a * (step > 40 ? step : log1pf(expf(step))));
    }

    __device__ __forceinline__ float decay(size_t row) const
    {
        return decay_of(row, blockIdx.x, a.row<float>(0)[blockIdx.x]);
    }

    __device__ __forceinline__ float channel_decay(size_t row, int channel) const
    {
        return decay_of(row, blockIdx.x * size + channel, *a.row<float>(blockIdx.x));
    }

    __device__ __forceinline__ float rate(size_t row) const
    {
        return assay_sigmoid(beta.row<float>(row)[blockIdx.x]);
    }

    /* A row for each dimension of the keys; NULL if no state is kept. */
    __device__ __forceinline__ float *matrix(const assay_span &span) const
    {
        float *state = batch.state_of(span);
        return state ? state + (size_t)blockIdx.x * size * size : nullptr;
    }
};

static inline dim3 delta_grid(const assay_op *op)
{
    return dim3((unsigned)(op->out.cols / op->head_dim), (unsigned)op->sequences.span_count);
}

#endif
