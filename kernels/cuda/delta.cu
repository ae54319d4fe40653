/* CONVOLVE and DELTA, the two steps of a gated delta net that carry a state along a sequence.
 *
 * In DELTA a block owns one head of one span, and a thread keeps one column of its matrix in
 * registers. Columns never meet, so threads share only the queries and keys. All is fp32. */
#include "kernels/cuda/common.cuh"
#include "kernels/exponential.h"

namespace
{

constexpr int THREADS = ASSAY_MAX_DELTA_HEAD, BAND = 32, CHUNK = 16;

struct sequences {
    const assay_span *spans;
    rows state;
    int context;

    sequences(const assay_op *op)
        : spans(op->sequences.spans), state(op->state), context((int)op->sequences.context)
    {
    }

    /* NULL if none is kept. */
    __device__ __forceinline__ float *state_of(const assay_span &span) const
    {
        return state.data ? state.row<float>(span.cache_row / context) : nullptr;
    }
};

/* The grid is (columns, bands of rows, spans). The first band is the only one that reaches back
 * into the state, and so it is the one to replace it. */
__global__ void __launch_bounds__(THREADS)
    convolve_kernel(rows out, rows in, rows weight, sequences batch)
{
    constexpr int MOST = ASSAY_MAX_TAPS;
    const assay_span span = batch.spans[blockIdx.z];
    const int c = blockIdx.x * THREADS + threadIdx.x, first = blockIdx.y * BAND,
              unused = MOST - weight.cols;
    if (c >= in.cols || first >= span.rows)
        return;
    float *state = batch.state_of(span);
    const auto input = [&](int t) {
        return t >= 0          ? in.row<float>(span.first_row + t)[c]
               : span.position ? state[(size_t)(weight.cols - 1 + t) * in.cols + c]
                               : 0;
    };
    float taps[MOST], seen[MOST], kept[MOST];
#pragma unroll
    for (int j = 0; j < MOST; j++) {
        taps[j] = j >= unused ? weight.row<float>(c)[j - unused] : 0;
        seen[j] = j > unused ? input(first - MOST + j) : 0;
        kept[j] = j > unused && state && first == 0 ? input(span.rows - MOST + j) : 0;
    }
#pragma unroll
    for (int j = 0; j < MOST; j++)
        if (j > unused && state && first == 0)
            state[(size_t)(j - unused - 1) * in.cols + c] = kept[j];
#pragma unroll 8
    for (int t = first; t < min(first + BAND, span.rows); t++) {
        float sum = 0;
#pragma unroll
        for (int j = 0; j < MOST; j++) {
            seen[j] = j + 1 < MOST ? seen[j + 1] : __ldg(in.row<float>(span.first_row + t) + c);
            sum += j >= unused ? taps[j] * seen[j] : 0;
        }
        out.row<float>(span.first_row + t)[c] = sum * assay_sigmoid(sum);
    }
}

struct delta_job {
    rows out, in, steps, rates;
    const float *decays, *bias;
    sequences batch;
    int size;
    float scale;
    ASSAY_PLANT(assay_fault fault;)
};

/* Up to TOKENS tokens of one head, with zeros past its size. Rows are padded by 16 bytes, so that
 * different tokens fall in different banks. */
template <int SIZE, int TOKENS> struct alignas(16) tokens {
    float queries[TOKENS][SIZE + 4], keys[TOKENS][SIZE + 4];
    float values[TOKENS][THREADS]; /* a thread touches only its own column */
    float decay[TOKENS], rate[TOKENS];

    /* A warp takes every fourth query and key. */
    __device__ __forceinline__ void load(const delta_job &job, size_t first_row, int count)
    {
        const int head = blockIdx.x, key_cols = (job.in.cols - job.out.cols) / 2,
                  lane = threadIdx.x % WARP;
        __syncthreads();
        for (int item = threadIdx.x / WARP; item < 2 * count; item += THREADS / WARP) {
            const int t = item / 2, is_key = item % 2;
            const float *x =
                job.in.row<float>(first_row + t) + is_key * key_cols + head * job.size % key_cols;
            const float4 v = 4 * lane < job.size ? __ldg((const float4 *)x + lane) : float4{};
            const float squares = warp_reduce(v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w, add()),
                        factor = (is_key ? 1 : job.scale) / sqrtf(squares + 1e-6f);
            if (4 * lane < SIZE)
                ((float4 *)(is_key ? keys : queries)[t])[lane] = {v.x * factor, v.y * factor,
                                                                  v.z * factor, v.w * factor};
        }
#pragma unroll
        for (int t = 0; t < TOKENS; t++)
            values[t][threadIdx.x] = t < count && (int)threadIdx.x < job.size
                                         ? __ldg(job.in.row<float>(first_row + t) + 2 * key_cols +
                                                 head * job.size + threadIdx.x)
                                         : 0;
        if (const int t = threadIdx.x; t < count) {
            const float step = job.steps.row<float>(first_row + t)[head] + job.bias[head];
            decay[t] = expf(job.decays[head] * (step > 40 ? step : log1pf(expf(step))));
            rate[t] = assay_sigmoid(job.rates.row<float>(first_row + t)[head]);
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
        : kept(job.batch.state_of(span)), live((int)threadIdx.x < job.size)
    {
        kept =
            kept && live ? kept + (size_t)blockIdx.x * job.size * job.size + threadIdx.x : nullptr;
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

    __device__ __forceinline__ void shrink(float factor)
    {
#pragma unroll
        for (int i = 0; i < SIZE; i++)
            x[i] *= factor;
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

    __device__ __forceinline__ void put(const delta_job &job, size_t row, float value) const
    {
        if (live)
            job.out.row<float>(row)[blockIdx.x * job.size + threadIdx.x] = value;
    }
};

/* The rule as it is written. The grid is (heads, spans). */
template <int SIZE> __global__ void __launch_bounds__(THREADS) recurrent_kernel(delta_job job)
{
    __shared__ tokens<SIZE, 1> token;
    const assay_span span = job.batch.spans[blockIdx.y];
    column<SIZE> state(job, span);
    for (size_t row = span.first_row; row < (size_t)span.first_row + span.rows; row++) {
        token.load(job, row, 1);
        state.shrink(token.decay[0]);
        state.add_times(token.keys[0], token.rate[0] * (token.values[0][threadIdx.x] -
                                                        state.times(token.keys[0])));
        state.put(job, row, state.times(token.queries[0]));
    }
    state.keep(job);
}

/* What the tokens of a chunk are to each other, whatever the state. With d(i, j) the product of the
 * decays after token j up to token i: */
struct relations {
    float keys[CHUNK][CHUNK + 1], queries[CHUNK][CHUNK + 1]; /* d(i, j) k_i k_j, and q_i k_j */
    float from_start[CHUNK], to_end[CHUNK];                  /* d(i, -1), and d(last, i) */

    template <int SIZE>
    __device__ __forceinline__ void find(const tokens<SIZE, CHUNK> &chunk, int count)
    {
        for (int pair = threadIdx.x; pair < count * CHUNK; pair += THREADS) {
            const int i = pair / CHUNK, j = pair % CHUNK;
            if (j > i)
                continue;
            float with_key = 0, with_query = 0, decay = 1;
#pragma unroll 4
            for (int n = 0; n < SIZE; n += 4) {
                const float4 k = *(const float4 *)&chunk.keys[j][n],
                             a = *(const float4 *)&chunk.keys[i][n],
                             q = *(const float4 *)&chunk.queries[i][n];
                with_key += fmaf(k.x, a.x, k.y * a.y) + fmaf(k.z, a.z, k.w * a.w);
                with_query += fmaf(k.x, q.x, k.y * q.y) + fmaf(k.z, q.z, k.w * q.w);
            }
            for (int t = j + 1; t <= i; t++)
                decay *= chunk.decay[t];
            keys[i][j] = decay * with_key;
            queries[i][j] = decay * with_query;
            if (j == 0)
                from_start[i] = decay * chunk.decay[0];
            if (i == count - 1)
                to_end[j] = decay;
        }
        __syncthreads();
    }
};

/* The chunked form (Yang and others, 2024). Every token of a chunk meets the state as it was at the
 * chunk's start. Their changes u solve a triangular system, and the state then takes them all. */
template <int SIZE> __global__ void __launch_bounds__(THREADS) chunked_kernel(delta_job job)
{
    __shared__ tokens<SIZE, CHUNK> chunk;
    __shared__ relations among;
    const assay_span span = job.batch.spans[blockIdx.y];
    column<SIZE> state(job, span);
    for (int first = 0; first < span.rows; first += CHUNK) {
        const int count = min(CHUNK, span.rows - first);
        chunk.load(job, (size_t)span.first_row + first, count);
        among.find(chunk, count);
        const auto change = [&](int t) -> float & { return chunk.values[t][threadIdx.x]; };
#pragma unroll 1
        for (int i = 0; i < count; i++) {
            float known = among.from_start[i] * state.times(chunk.keys[i]),
                  result = among.from_start[i] * state.times(chunk.queries[i]);
            for (int j = 0; j < i; j++) {
                known = fmaf(among.keys[i][j], change(j), known);
                result = fmaf(among.queries[i][j], change(j), result);
            }
            change(i) = chunk.rate[i] * (change(i) - known);
            state.put(job, (size_t)span.first_row + first + i,
                      fmaf(among.queries[i][i], change(i), result));
        }
        ASSAY_PLANT(if (job.fault.kind != ASSAY_FAULT_STATE))
        state.shrink(among.from_start[count - 1]);
#pragma unroll 1
        for (int j = 0; j < count; j++)
            state.add_times(chunk.keys[j], among.to_end[j] * change(j));
    }
    state.keep(job);
}

void launch_convolve(assay_backend *backend, const assay_op *op)
{
    launch(backend, "convolve", convolve_kernel,
           dim3(blocks_for(op->in.cols, THREADS), blocks_for(op->sequences.most_rows, BAND),
                (unsigned)op->sequences.span_count),
           THREADS, 0, op->out, op->in, op->weight, sequences(op));
}

template <void kernel(delta_job)> void launch_delta(assay_backend *backend, const assay_op *op)
{
    const int size = (int)op->head_dim;
    const delta_job job = {
        op->out,
        op->in,
        op->delta.alpha,
        op->delta.beta,
        (const float *)op->delta.a.data,
        (const float *)op->delta.dt_bias.data,
        op,
        size,
        op->scale,
        ASSAY_PLANT(assay_fault_in(op))
    };
    launch(backend, op->kernel->name, kernel,
           dim3((unsigned)op->out.cols / size, (unsigned)op->sequences.span_count), THREADS, 0,
           job);
}

template <int SIZE>
void add_delta(assay_backend *backend, const char *chunked, const char *recurrent)
{
    add_kernel(
        backend, chunked, ASSAY_OP_DELTA, launch_delta<chunked_kernel<SIZE>>,
        [](const assay_op *op) {
            return op->head_dim <= SIZE && op->sequences.most_rows > ASSAY_VECTOR_ROWS;
        },
        ASSAY_CHUNKED);
    add_kernel(backend, recurrent, ASSAY_OP_DELTA, launch_delta<recurrent_kernel<SIZE>>,
               [](const assay_op *op) { return op->head_dim <= SIZE; });
}

} // namespace

void assay_add_delta_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "convolve", ASSAY_OP_CONVOLVE, launch_convolve);
    add_delta<64>(backend, "delta_chunked_d64", "delta_recurrent_d64");
    add_delta<128>(backend, "delta_chunked_d128", "delta_recurrent_d128");
}
