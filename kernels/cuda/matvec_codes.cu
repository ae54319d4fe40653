/* MATMUL and EXPERTS for a few rows, on tensor cores, for the formats in which each weight of a run
 * of 16 is scale * code - offset. Turning codes into floats would take longer than fetching them.
 *
 * A byte under zeros is the subnormal half code * 2^-24, so codes are multiplied as they are. Eight
 * runs make one result of 16 outputs by 8 columns, with each run's inputs in a column of their own.
 * Scales and offsets are then applied in fp32, so no weight is rounded.
 *
 * A block owns 16 outputs, and copies their rows to shared memory a stage ahead; the first stages,
 * while earlier kernels still run. Each warp takes one tile of 256 columns from each stage. Every
 * token has its own products, so its bits do not depend on the tokens beside it. */
#include "kernels/cuda/matvec.cuh"
#include "kernels/cuda/tensor_cores.cuh"

namespace
{

constexpr int WARPS = 8, OUTPUTS = 16, TILE = 256, RUN = 16;

struct levels {
    float scale, offset;
};

/* From a tile at a multiple of 2 bytes: codes(tile, run, j) has those of the run's values 4j to
 * 4j + 3, a byte each, and levels_of(tile, run) their meaning. */
template <typename Format> struct reader;

__device__ __forceinline__ uint32_t word_of(const void *bytes, int j)
{
    return ((const uint16_t *)bytes)[2 * j] | (uint32_t)((const uint16_t *)bytes)[2 * j + 1] << 16;
}

template <> struct reader<q4_0_format> {
    using tile = assay_block_q4_0[8];

    static __device__ uint32_t codes(const tile &t, int run, int j)
    {
        return word_of(t[run / 2].qs, j) >> 4 * (run % 2) & 0x0f0f0f0f;
    }

    static __device__ levels levels_of(const tile &t, unsigned run)
    {
        return {assay_from_f16(t[run / 2].d), 8 * assay_from_f16(t[run / 2].d)};
    }
};

template <> struct reader<q8_0_format> {
    using tile = assay_block_q8_0[8];

    static __device__ uint32_t codes(const tile &t, int run, int j)
    {
        return word_of(t[run / 2].qs + RUN * (run % 2), j) ^ 0x80808080;
    }

    static __device__ levels levels_of(const tile &t, unsigned run)
    {
        return {assay_from_f16(t[run / 2].d), 128 * assay_from_f16(t[run / 2].d)};
    }
};

/* The blocks of Q4_K and Q5_K start at multiples of 16 bytes. */
template <typename Block> struct k_reader {
    using tile = Block;

    static __device__ uint32_t codes(const tile &t, int run, int j)
    {
        return ((const uint32_t *)t.qs)[8 * (run / 4) + 4 * (run % 2) + j] >> 4 * (run / 2 % 2) &
               0x0f0f0f0f;
    }

    static __device__ levels levels_of(const tile &t, unsigned run)
    {
        return {assay_k_scale(&t.scales, run / 2, 0), assay_k_scale(&t.scales, run / 2, 1)};
    }
};

template <> struct reader<q4_k_format> : k_reader<assay_block_q4_k> {
};

template <> struct reader<q5_k_format> : k_reader<assay_block_q5_k> {
    static __device__ uint32_t codes(const tile &t, int run, int j)
    {
        return k_reader::codes(t, run, j) |
               (((const uint32_t *)t.qh)[4 * (run % 2) + j] >> run / 2 << 4 & 0x10101010);
    }
};

template <> struct reader<q6_k_format> {
    using tile = assay_block_q6_k;

    static __device__ uint32_t codes(const tile &t, int run, int j)
    {
        const uint32_t low = word_of(t.ql + 64 * (run / 8) + RUN * (run % 4), j),
                       high = word_of(t.qh + 32 * (run / 8) + RUN * (run % 2), j);
        return (low >> 4 * (run / 4 % 2) & 0x0f0f0f0f) |
               (__funnelshift_r(high, high, 2 * (run / 2 % 4) + 28) & 0x30303030);
    }

    static __device__ levels levels_of(const tile &t, unsigned run)
    {
        return {assay_q6_k_scale(&t, run), 32 * assay_q6_k_scale(&t, run)};
    }
};

/* A row of a stage is copied in aligned groups of 16 bytes, so it may start late in the first. An
 * odd number of groups puts eight rows in different banks. */
template <typename Reader> struct stages {
    static constexpr int BYTES = WARPS * sizeof(typename Reader::tile),
                         GROUPS = (BYTES / 16 + 1) | 1;
    using stage = uint4[OUTPUTS][GROUPS];
    static constexpr int COUNT = 96 * 1024 / sizeof(stage) < 4 ? 96 * 1024 / sizeof(stage) : 4;

    /* Starts to fetch stage `s` of the row at `from`, and nothing past that row's end. */
    static __device__ __forceinline__ void fetch(uint4 *to, const char *from, int row_bytes, int s)
    {
        const int late = (uintptr_t)from % 16, end = late + min(BYTES, row_bytes - s * BYTES);
#pragma unroll
        for (int n = 0; n < (GROUPS + WARP - 1) / WARP; n++)
            if (const int g = n * WARP + threadIdx.x % WARP; 16 * g < end)
                copy_async_part(to + g, from - late + s * BYTES + 16 * g, min(16, end - 16 * g));
    }
};

/* Adds runs `first` to `first` + 7 of two rows' tiles to this lane's share of their sums. It has
 * runs 2j and 2j + 1 of those, and x[t] is its four inputs of run lane / 4. */
template <typename Reader, int TOKENS>
__device__ __forceinline__ void take_runs(float (&sums)[TOKENS][2],
                                          const typename Reader::tile *const (&tiles)[2],
                                          const uint2 (&x)[TOKENS], int tokens, int first, int runs)
{
    const unsigned j = threadIdx.x % 4, column = threadIdx.x % WARP / 4;
    uint32_t codes[8][4];
    levels meaning[4];
#pragma unroll
    for (int n = 0; n < 16; n++) {
        const uint32_t bytes = Reader::codes(*tiles[n % 2], first + n / 2, j);
        codes[n / 2][n % 2] = __byte_perm(bytes, 0, 0x4140);
        codes[n / 2][n % 2 + 2] = __byte_perm(bytes, 0, 0x4342);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
        meaning[i] = Reader::levels_of(*tiles[i / 2], first + 2 * j + i % 2);
        meaning[i] = first + 2 * (int)j < runs ? meaning[i] : levels{};
    }
#pragma unroll
    for (int t = 0; t < TOKENS && t < tokens; t++) {
        constexpr uint32_t ONES = 0x3c003c00;
        float dots[4] = {}, totals[4] = {};
        multiply(totals, {ONES, ONES, ONES, ONES}, x[t].x, x[t].y);
#pragma unroll
        for (unsigned run = 0; run < 8; run++)
            multiply(dots, codes[run], column == run ? x[t].x : 0, column == run ? x[t].y : 0);
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums[t][i / 2] +=
                fmaf(meaning[i].scale, dots[i] * 0x1p24f, -meaning[i].offset * totals[i]);
    }
}

/* The grid is (outputs, picks of experts). Rows past the edge repeat the last, and are not stored.
 */
template <typename Reader, int TOKENS>
__global__ void __launch_bounds__(WARPS *WARP, TOKENS == 1 ? 4 : 2)
    matvec_codes_kernel(matvec_job job)
{
    using ring = stages<Reader>;
    extern __shared__ uint4 shared[];
    __shared__ float parts[WARPS][TOKENS][OUTPUTS];
    typename ring::stage *slots = (typename ring::stage *)shared;
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, first_token = blockIdx.y;
    const int count = (job.in.cols + WARPS * TILE - 1) / (WARPS * TILE),
              tokens = TOKENS == 1 ? 1 : job.tokens;

    if (job.experts)
        await_inputs();
    const size_t first_row = job.first_weight_row(first_token);
    const auto row = [&](int o) {
        return job.weight.row<char>(first_row +
                                    min((int)blockIdx.x * OUTPUTS + o, job.out.cols - 1));
    };
    const auto fetch = [&](int s) {
        for (int o = warp; s < count && o < OUTPUTS; o += WARPS)
            ring::fetch(slots[s % ring::COUNT][o], row(o), (int)job.weight.stride, s);
        asm volatile("cp.async.commit_group;" ::: "memory");
    };
#pragma unroll 1
    for (int s = 0; s < ring::COUNT; s++)
        fetch(s);
    const int late[2] = {(int)((uintptr_t)row(lane / 4) % 16),
                         (int)((uintptr_t)row(lane / 4 + 8) % 16)};
    const char *inputs = job.input(first_token);
    await_inputs();

    const matvec_result result(job, blockIdx.x * OUTPUTS + threadIdx.x % OUTPUTS,
                               first_token + threadIdx.x / OUTPUTS, threadIdx.x < OUTPUTS * TOKENS);
    const auto load = [&](uint2(&x)[2][TOKENS], int s) {
#pragma unroll
        for (int n = 0; n < 2 * TOKENS; n++) {
            const int col = (s * WARPS + warp) * TILE + n % 2 * 8 * RUN + 4 * lane;
            x[n % 2][n / 2] = n / 2 < tokens && col < job.in.cols
                                  ? *(const uint2 *)(inputs + n / 2 * job.in.stride + 2 * col)
                                  : uint2{};
        }
    };
    float sums[TOKENS][2] = {};
    uint2 x[2][TOKENS];
    load(x, 0);
#pragma unroll 1
    for (int s = 0; s < count; s++) {
        asm volatile("cp.async.wait_group %0;" ::"n"(ring::COUNT - 1) : "memory");
        __syncthreads();
        const typename Reader::tile *tiles[2];
        for (int h = 0; h < 2; h++)
            tiles[h] =
                (const typename Reader::tile *)((char *)slots[s % ring::COUNT][lane / 4 + 8 * h] +
                                                late[h]) +
                warp;
        if (const int runs = (job.in.cols - (s * WARPS + warp) * TILE) / RUN; runs > 0) {
            take_runs<Reader>(sums, tiles, x[0], tokens, 0, runs);
            take_runs<Reader>(sums, tiles, x[1], tokens, 8, runs);
        }
        load(x, s + 1);
        if (s + ring::COUNT < count)
            __syncthreads();
        fetch(s + ring::COUNT);
    }

#pragma unroll
    for (int n = 0; n < 2 * TOKENS; n++) {
        const float part = warp_reduce(sums[n / 2][n % 2], add(), 4);
        if (lane % 4 == 0)
            parts[warp][n / 2][lane / 4 + 8 * (n % 2)] = part;
    }
    __syncthreads();
    if (!result.target)
        return;
    float sum = 0;
    for (int w = 0; w < WARPS; w++)
        sum += parts[w][threadIdx.x / OUTPUTS][threadIdx.x % OUTPUTS];
    result.store(job, sum);
}

template <typename Reader> void launch_codes(assay_backend *backend, const assay_op *op)
{
    using ring = stages<Reader>;
    const matvec_job job(op);
    const bool alone = job.experts || job.tokens == 1;
    const size_t slots = assay_min(blocks_for(op->in.cols, WARPS * TILE), ring::COUNT);
    launch_in_step(backend, op, 1,
                   alone ? matvec_codes_kernel<Reader, 1>
                         : matvec_codes_kernel<Reader, ASSAY_VECTOR_ROWS>,
                   dim3(blocks_for(op->out.cols, OUTPUTS), alone ? job.tokens : 1), WARPS * WARP,
                   slots * sizeof(typename ring::stage), job);
}

} // namespace

void assay_add_matvec_codes_cuda(assay_backend *backend, const assay_type *types)
{
    each_format([=](assay_type_id id, auto format) {
        if constexpr (has_even_codes<decltype(format)>)
            add_matvec(backend, launch_codes<reader<decltype(format)>>, &types[id]);
    });
}
