/* HEADS: norm, RoPE, Hadamard rotation and rounding, in one pass over memory.
 *
 * A thread holds 8 neighbouring values of a head. A head takes a power-of-two group of lanes, some
 * of them idle if its size is not one, so that values move between threads by shuffles alone; past
 * 256 values, a thread holds two such groups. The file is compiled without fused multiply-adds:
 * given the same input and no norm, it rounds exactly as the CPU does. */
#include "kernels/cuda/caches.cuh"
#include "kernels/signs.h"

namespace
{

constexpr int THREADS = 256, HEADS_EACH = 4;

struct heads_job {
    rows out, in, angles;
    size_t row_count;
    const int32_t *positions, *slots;
    const float *gain;
    float epsilon;
    int size, lanes, hadamard, nope_dims;
    bool adjacent, signs, normed;
};

template <int N> __device__ float head_factor(const float (&x)[N][8], const heads_job &job)
{
    float squares = 0;
    for (int j = 0; j < 8 * N; j++)
        squares += x[j / 8][j % 8] * x[j / 8][j % 8];
    return 1 / sqrtf(warp_reduce(squares, add(), job.lanes) / job.size + job.epsilon);
}

/* The 8 values of a head that `at` lists, normed. They are read again from memory, where they are
 * still in the cache. */
__device__ __forceinline__ void load_partners(float (&y)[8], const heads_job &job,
                                              const float *head, const int (&at)[8], bool whole,
                                              float factor)
{
    alignas(16) float gain[8];
    if (whole) {
        load_group(y, (const char *)head, ASSAY_F32, at[0] / 8);
        if (job.gain)
            load_group(gain, (const char *)job.gain, ASSAY_F32, at[0] / 8);
    } else {
        for (int j = 0; j < 8; j++) {
            y[j] = head[at[j]];
            gain[j] = job.gain ? job.gain[at[j]] : 1;
        }
    }
    for (int j = 0; job.normed && j < 8; j++)
        y[j] = y[j] * factor * (job.gain ? gain[j] : 1);
}

/* One value of a pair, after RoPE. `angle` is a cosine and a sine. */
__device__ __forceinline__ float turned(float x, float partner, float2 angle, bool is_second)
{
    return is_second ? partner * angle.y + x * angle.x : x * angle.x - partner * angle.y;
}

/* `first` is the index of x[0] among the head's RoPE dimensions. The other half of a pair is in the
 * same thread if pairs are adjacent. */
__device__ __forceinline__ void rope_pairs(float (&x)[8], const heads_job &job, size_t r, int head,
                                           int first, float factor)
{
    const float2 *angles = job.angles.row<float2>(job.positions[r]);
    const int pairs = job.angles.cols / 2;
    if (first < 0 || first >= 2 * pairs)
        return;
    const bool whole = !job.adjacent && pairs % 8 == 0; /* the 8 lie in one half */
    alignas(16) float partners[8];
    alignas(16) float2 own[8];
    int at[8];
    for (int j = 0; j < 8; j++) {
        const int i = min(first + j, 2 * pairs - 1);
        at[j] = job.nope_dims + (i >= pairs ? i - pairs : i + pairs);
        partners[j] = x[j ^ 1];
        if (!whole)
            own[j] = angles[job.adjacent ? i / 2 : i >= pairs ? i - pairs : i];
    }
    for (int j = 0; whole && j < 8; j += 2)
        *(float4 *)&own[j] = *(const float4 *)&angles[(first >= pairs ? first - pairs : first) + j];
    if (!job.adjacent)
        load_partners(partners, job, job.in.row<float>(r) + head * job.size, at, whole, factor);
    for (int j = 0; j < 8; j++) {
        const bool second = job.adjacent ? j % 2 : first + j >= pairs;
        if (first + j < 2 * pairs)
            x[j] = turned(x[j], partners[j], own[j], second);
    }
}

__device__ void butterfly(float &low, float &high)
{
    float a = low, b = high;
    low = a + b;
    high = a - b;
}

template <int N> __device__ void hadamard(float (&groups)[N][8], int n)
{
#pragma unroll
    for (float(&x)[8] : groups) {
#pragma unroll
        for (int half = 1; half < 8; half *= 2)
#pragma unroll
            for (int j = 0; j < 8; j++)
                if (!(j & half))
                    butterfly(x[j], x[j + half]);
        for (int step = 1; step < min(n / 8, WARP); step *= 2)
            for (int j = 0; j < 8; j++) {
                float other = __shfl_xor_sync(ALL_LANES, x[j], step);
                x[j] = threadIdx.x & step ? other - x[j] : x[j] + other;
            }
    }
    for (int j = 0; N > 1 && n > 8 * WARP && j < 8; j++)
        butterfly(groups[0][j], groups[N - 1][j]);
    float factor = 1 / sqrtf((float)n);
    for (int j = 0; j < 8 * N; j++)
        groups[j / 8][j % 8] *= factor;
}

/* The whole warp calls it; only threads that are `live` write. */
__device__ void store_group(char *row, assay_type_id type, int g, const float (&x)[8], bool live)
{
    if (type == ASSAY_Q8_0) {
        float peak = 0;
        for (int j = 0; j < 8; j++)
            peak = assay_peak(peak, x[j]);
        float scale =
            assay_q8_0_scale(assay_float_of(warp_reduce(assay_bits_of(peak), larger(), 4)));
        assay_block_q8_0 *block = (assay_block_q8_0 *)row + g / 4;
        if (live && g % 4 == 0)
            block->d = assay_to_f16(scale);
        for (int j = 0; live && j < 8; j += 2)
            *(char2 *)&block->qs[8 * (g % 4) + j] = {assay_q8_0_code(x[j], scale),
                                                     assay_q8_0_code(x[j + 1], scale)};
    } else if (live && type == ASSAY_F32) {
        ((float4 *)row)[2 * g] = {x[0], x[1], x[2], x[3]};
        ((float4 *)row)[2 * g + 1] = {x[4], x[5], x[6], x[7]};
    } else if (live && type == ASSAY_F16) {
        ((uint4 *)row)[g] = pack_halves(x);
    } else if (live) {
        alignas(16) uint16_t halves[8];
        for (int j = 0; j < 8; j++)
            halves[j] = assay_to_bf16(x[j]);
        ((uint4 *)row)[g] = *(uint4 *)halves;
    }
}

/* The same for the types of under 8 bits. One thread rounds a whole block, as the CPU does. */
__device__ void store_coarse_group(char *row, assay_type_id type, int g, const float (&x)[8],
                                   bool live)
{
    __shared__ float staged[THREADS * 8];
    __syncwarp();
    for (int j = 0; j < 8; j++)
        staged[8 * threadIdx.x + j] = x[j];
    __syncwarp();
    if_coarse(type, [&](int groups, size_t bytes, auto, auto round_block) {
        if (live && g % groups == 0)
            round_block(row + g / groups * bytes, staged + 8 * threadIdx.x);
    });
}

template <int N>
__device__ void flip_signs(float (&x)[N][8], const int (&first)[N], const heads_job &job)
{
#pragma unroll
    for (int j = 0; j < 8 * N; j++)
        x[j / 8][j % 8] *= assay_sign((first[j / 8] + j % 8) & (job.hadamard - 1));
}

template <int N, bool COARSE> __device__ __forceinline__ void run_job(const heads_job &job)
{
    await_inputs();
    unsigned item = blockIdx.x * (THREADS / job.lanes) + threadIdx.x / job.lanes;
    unsigned heads = job.in.cols / job.size;
    size_t r = item / heads;
    int head = item % heads, first[N];
    bool live[N];

    alignas(16) float x[N][8] = {};
#pragma unroll
    for (int n = 0; n < N; n++) {
        first[n] = 8 * (threadIdx.x % job.lanes + n * WARP);
        live[n] = r < job.row_count && first[n] < job.size;
        if (live[n])
            load_group(x[n], job.in.row<char>(r), job.in.type, (head * job.size + first[n]) / 8);
    }
    float factor = job.normed ? head_factor(x, job) : 1;
#pragma unroll
    for (int n = 0; n < N; n++) {
        alignas(16) float gain[8];
        if (live[n] && job.gain)
            load_group(gain, (const char *)job.gain, ASSAY_F32, first[n] / 8);
        for (int j = 0; live[n] && job.normed && j < 8; j++)
            x[n][j] = x[n][j] * factor * (job.gain ? gain[j] : 1);
        if (live[n] && job.angles.data)
            rope_pairs(x[n], job, r, head, first[n] - job.nope_dims, factor);
    }
    if (job.signs)
        flip_signs(x, first, job);
    if (job.hadamard)
        hadamard(x, job.hadamard);
    if (job.signs)
        flip_signs(x, first, job);
    char *row = job.out.row<char>(job.slots && live[0] ? job.slots[r] : r);
#pragma unroll
    for (int n = 0; n < N; n++)
        (COARSE ? store_coarse_group
                : store_group)(row, job.out.type, (head * job.size + first[n]) / 8, x[n], live[n]);
}

template <int N, bool COARSE> __global__ void __launch_bounds__(THREADS) heads_kernel(heads_job job)
{
    run_job<N, COARSE>(job);
}

struct heads_jobs {
    heads_job of[ASSAY_MOST_SIBLINGS];
};

/* The grid is (heads of all rows, jobs). On many rows it would be up to twice as slow. */
template <int N, bool COARSE>
__global__ void __launch_bounds__(THREADS) siblings_kernel(const __grid_constant__ heads_jobs jobs)
{
    run_job<N, COARSE>(jobs.of[blockIdx.y]);
}

/* For the usual heads of many rows, with the same bits. A thread takes its 8 values of several
 * heads, whose loads wait together and which share their gains and angles. */
__global__ void __launch_bounds__(THREADS) batched_kernel(heads_job job)
{
    const unsigned item = blockIdx.x * (THREADS / job.lanes) + threadIdx.x / job.lanes,
                   heads = job.in.cols / job.size, batches = (heads + HEADS_EACH - 1) / HEADS_EACH;
    const size_t r = min((size_t)(item / batches), job.row_count - 1);
    const unsigned first = item % batches * HEADS_EACH, g = threadIdx.x % job.lanes,
                   half = job.lanes / 2;
    alignas(16) float x[HEADS_EACH][1][8], gain[8];
#pragma unroll
    for (int h = 0; h < HEADS_EACH; h++)
        load_group(x[h][0], job.in.row<char>(r), ASSAY_F32,
                   min(first + h, heads - 1) * job.lanes + g);
    if (job.gain)
        load_group(gain, (const char *)job.gain, ASSAY_F32, g);
    float2 angles[8];
#pragma unroll
    for (int j = 0; job.angles.data && j < 8; j++)
        angles[j] = job.angles.row<float2>(
            job.positions[r])[job.adjacent ? 4 * g + j / 2 : 8 * (g % half) + j];
    uint4 *out = job.out.row<uint4>(job.slots ? job.slots[r] : r);
#pragma unroll
    for (int h = 0; h < HEADS_EACH; h++) {
        float(&own)[8] = x[h][0], y[8];
        const float factor = job.normed ? head_factor(x[h], job) : 1;
#pragma unroll
        for (int j = 0; j < 8; j++)
            y[j] = own[j] = job.normed ? own[j] * factor * (job.gain ? gain[j] : 1) : own[j];
#pragma unroll
        for (int j = 0; job.angles.data && j < 8; j++) {
            const float partner =
                job.adjacent ? own[j ^ 1] : __shfl_xor_sync(ALL_LANES, own[j], half);
            y[j] = turned(own[j], partner, angles[j], job.adjacent ? j % 2 : g >= half);
        }
        if (item / batches < job.row_count && first + h < heads)
            out[(first + h) * job.lanes + g] = pack_halves(y);
    }
}

template <int N> heads_job job_of(const assay_op *op)
{
    const assay_heads_settings *heads = &op->heads;
    int size = (int)heads->size, lanes = 1;
    while (8 * N * lanes < size)
        lanes *= 2;
    return {op->out,
            op->in,
            heads->angles,
            op->in.rows,
            op->indices,
            op->slots,
            (const float *)op->weight.data,
            op->epsilon,
            size,
            lanes,
            (int)heads->hadamard,
            (int)heads->nope_dims,
            heads->adjacent,
            heads->signs,
            heads->normed || op->weight.data};
}

template <int N, bool COARSE> void launch_heads(assay_backend *backend, const assay_op *op)
{
    const assay_siblings siblings = assay_take_siblings(
        backend, op, [](const assay_op *a, const assay_op *b) { return a->in.rows == b->in.rows; });
    heads_jobs jobs = {};
    unsigned blocks = 0;
    for (size_t i = 0; i < siblings.count; i++) {
        const heads_job &job = jobs.of[i] = job_of<N>(siblings.ops[i]);
        blocks =
            max(blocks, blocks_for(job.row_count * (job.in.cols / job.size), THREADS / job.lanes));
    }
    if (siblings.count == 1)
        launch_in_step(backend, op, op->in.rows, heads_kernel<N, COARSE>, blocks, THREADS, 0,
                       jobs.of[0]);
    else
        launch_in_step(backend, op, op->in.rows, siblings_kernel<N, COARSE>,
                       dim3(blocks, (unsigned)siblings.count), THREADS, 0, jobs);
}

template <int N, bool COARSE> void add_heads(assay_backend *backend, const char *name)
{
    add_kernel(backend, name, ASSAY_OP_HEADS, launch_heads<N, COARSE>, [](const assay_op *op) {
        return op->heads.size <= 8 * N * WARP && assay_is_coarse(op->out.type) == COARSE;
    });
}

void launch_batched(assay_backend *backend, const assay_op *op)
{
    const heads_job job = job_of<1>(op);
    const size_t batches = job.row_count * blocks_for(op->in.cols / op->heads.size, HEADS_EACH);
    launch(backend, op->kernel->name, batched_kernel, blocks_for(batches, THREADS / job.lanes),
           THREADS, 0, job);
}

bool fits_batched(const assay_op *op)
{
    const assay_heads_settings *heads = &op->heads;
    return op->in.rows > ASSAY_VECTOR_ROWS && op->in.type->id == ASSAY_F32 &&
           op->out.type->id == ASSAY_F16 &&
           (heads->size == 64 || heads->size == 128 || heads->size == 256) && !heads->hadamard &&
           !heads->signs && (!heads->angles.data || heads->angles.cols == heads->size);
}

} // namespace

void assay_add_heads_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "heads_batched", ASSAY_OP_HEADS, launch_batched, fits_batched);
    add_heads<1, false>(backend, "heads");
    add_heads<2, false>(backend, "heads_wide");
    add_heads<1, true>(backend, "heads_coarse");
    add_heads<2, true>(backend, "heads_coarse_wide");
}
