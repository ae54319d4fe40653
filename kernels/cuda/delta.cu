/* DELTA as its rule is written, a token at a time, in fp32.
 *
 * A block owns one head of one span, and a thread keeps one column of its matrix in registers.
 * Columns never meet, so threads share only the query, the key and the decays. */
#include "kernels/cuda/delta.cuh"

namespace
{

constexpr int THREADS = ASSAY_MAX_DELTA_HEAD;

/* One head of a token, with zeros past its size. */
template <int SIZE, bool BY_CHANNEL> struct alignas(16) token {
    float query[SIZE], key[SIZE], decays[BY_CHANNEL ? SIZE : 1], rate;

    /* The first warp takes the query, the second the key, and the third the two numbers. Each
     * thread takes the decay of one channel. */
    __device__ __forceinline__ void load(const delta_job &job, size_t row)
    {
        const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
        const bool has_channel = BY_CHANNEL && (int)threadIdx.x < job.size;
        const float own = has_channel ? job.channel_decay(row, threadIdx.x) : 0;
        __syncthreads();
        if (BY_CHANNEL && threadIdx.x < SIZE)
            decays[threadIdx.x] = own;
        if (warp < 2) {
            const bool is_key = warp == 1;
            const float4 *x = (const float4 *)job.query_or_key(row, is_key);
            const float4 v = 4 * lane < job.size ? __ldg(x + lane) : float4{};
            const float squares = warp_reduce(v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w, add()),
                        factor = (is_key ? 1 : job.scale) / sqrtf(squares + job.epsilon);
            if (4 * lane < SIZE)
                ((float4 *)(is_key ? key : query))[lane] = {v.x * factor, v.y * factor,
                                                            v.z * factor, v.w * factor};
        } else if (warp == 2 && lane == 0) {
            if (!BY_CHANNEL)
                decays[0] = job.decay(row);
            rate = job.rate(row);
        }
        __syncthreads();
    }
};

/* A thread's column of the matrix. */
template <int SIZE> struct column {
    float x[SIZE];
    float *kept;
    bool live;

    __device__ __forceinline__ column(const delta_job &job, const assay_span &span)
        : kept(job.matrix(span)), live((int)threadIdx.x < job.size)
    {
        kept = kept && live ? kept + threadIdx.x : nullptr;
#pragma unroll
        for (int i = 0; i < SIZE; i++)
            x[i] = kept && span.position && i < job.size ? kept[i * job.size] : 0;
    }

    __device__ __forceinline__ void keep(const delta_job &job)
    {
        ASSAY_PLANT(x[0] = job.fault.kind == ASSAY_FAULT_STATE ? 0 : x[0];)
#pragma unroll
        for (int i = 0; i < SIZE; i++)
            if (kept && i < job.size)
                kept[i * job.size] = x[i];
    }

    __device__ __forceinline__ float times(const float *row) const
    {
        float sums[4] = {};
#pragma unroll
        for (int i = 0; i < SIZE; i += 4) {
            const float4 v = *(const float4 *)(row + i);
            sums[0] = fmaf(v.x, x[i], sums[0]);
            sums[1] = fmaf(v.y, x[i + 1], sums[1]);
            sums[2] = fmaf(v.z, x[i + 2], sums[2]);
            sums[3] = fmaf(v.w, x[i + 3], sums[3]);
        }
        return (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }

    template <int COUNT> __device__ __forceinline__ void shrink(const float (&factors)[COUNT])
    {
#pragma unroll
        for (int i = 0; i < SIZE; i++)
            x[i] *= factors[i % COUNT];
    }

    __device__ __forceinline__ void add_times(const float *row, float factor)
    {
#pragma unroll
        for (int i = 0; i < SIZE; i += 4) {
            const float4 v = *(const float4 *)(row + i);
            x[i] = fmaf(v.x, factor, x[i]);
            x[i + 1] = fmaf(v.y, factor, x[i + 1]);
            x[i + 2] = fmaf(v.z, factor, x[i + 2]);
            x[i + 3] = fmaf(v.w, factor, x[i + 3]);
        }
    }
};

template <int SIZE, bool BY_CHANNEL>
__global__ void __launch_bounds__(THREADS) recurrent_kernel(delta_job job)
{
    __shared__ token<SIZE, BY_CHANNEL> next;
    const assay_span span = job.batch.spans[blockIdx.y];
    column<SIZE> state(job, span);
    for (size_t row = span.first_row; row < (size_t)span.first_row + span.rows; row++) {
        const float value = state.live ? __ldg(job.values(row) + threadIdx.x) : 0;
        next.load(job, row);
        state.shrink(next.decays);
        state.add_times(next.key, next.rate * (value - state.times(next.key)));
        if (state.live)
            job.results(row)[threadIdx.x] = state.times(next.query);
    }
    state.keep(job);
}

template <int SIZE, bool BY_CHANNEL> void add_recurrent(assay_backend *backend, const char *name)
{
    add_kernel(
        backend, name, ASSAY_OP_DELTA,
        [](assay_backend *on, const assay_op *op) {
            launch(on, op->kernel->name, recurrent_kernel<SIZE, BY_CHANNEL>, delta_grid(op),
                   THREADS, 0, delta_job(op));
        },
        [](const assay_op *op) {
            return op->head_dim <= SIZE && assay_decays_by_channel(op) == BY_CHANNEL;
        },
        BY_CHANNEL ? ASSAY_FUSION : 0);
}

} // namespace

void assay_add_delta_cuda(assay_backend *backend, const assay_type *)
{
    add_recurrent<64, false>(backend, "delta_recurrent_d64");
    add_recurrent<128, false>(backend, "delta_recurrent_d128");
    add_recurrent<128, true>(backend, "delta_by_channel_d128");
}
