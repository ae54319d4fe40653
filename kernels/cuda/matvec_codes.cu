/* MATMUL and EXPERTS for a few rows, on tensor cores, for the formats in which each weight of a
 * sub-block is scale * code - offset. Turning codes into floats would take longer than fetching
 * them.
 *
 * A byte under zeros is the subnormal half code * 2^-24, so codes are multiplied as they are. The
 * right-hand matrix has the inputs of eight sub-blocks, a column each, and of each sub-block's
 * matmul only its own column is kept. Scales and offsets are then applied in fp32, so no weight is
 * rounded.
 *
 * A block owns 16 outputs, and copies their rows to shared memory some stages ahead; the first,
 * while earlier kernels still run. Each warp takes one tile of 256 columns from each stage. Every
 * token has its own matmuls, so its bits do not depend on the tokens beside it. */
#include "kernels/cuda/matvec.cuh"
#include "kernels/cuda/tensor_cores.cuh"

namespace
{

constexpr int WARPS = 8, THREADS = WARPS * WARP, OUTPUTS = 16, TILE = 256;

/* Of two sub-blocks. */
struct levels {
    float scale[2], offset[2];
};

/* A reader takes a `tile` at a multiple of 2 bytes, which has sub-blocks of SUB_BLOCK weights.
 *   codes(t, n, w)     those of sub-block n's values 4w to 4w + 3, as spread() gives them
 *   levels_of(t, pair) the meaning of the codes of sub-blocks 2 pair and 2 pair + 1 */
template <typename Format> struct reader;

/* Bytes 0 and 2, and bytes 1 and 3, as pairs of halves. */
__device__ __forceinline__ uint2 spread(uint32_t bytes)
{
    return {bytes & 0x00ff00ff, __byte_perm(bytes, 0, 0x4341)};
}

/* The same for their low nibbles, or for 16 times their high ones. */
__device__ __forceinline__ uint2 spread_nibbles(uint32_t bytes, int high)
{
    return {bytes & 0x000f000f << 4 * high, bytes >> 8 & 0x000f000f << 4 * high};
}

__device__ __forceinline__ uint32_t word_of(const void *bytes, int w)
{
    return __byte_perm(((const uint16_t *)bytes)[2 * w], ((const uint16_t *)bytes)[2 * w + 1],
                       0x5410);
}

__device__ __forceinline__ levels centred(float first, float second, float centre)
{
    return {{first, second}, {centre * first, centre * second}};
}

template <> struct reader<q4_0_format> {
    using tile = assay_block_q4_0[8];
    static constexpr int SUB_BLOCK = 16;

    static __device__ uint2 codes(const tile &t, int sub_block, int w)
    {
        return spread_nibbles(word_of(t[sub_block / 2].qs, w), sub_block % 2);
    }

    static __device__ levels levels_of(const tile &t, unsigned pair)
    {
        const float d = assay_from_f16(t[pair].d);
        return {{d, d / 16}, {8 * d, 8 * d}};
    }
};

template <> struct reader<q8_0_format> {
    using tile = assay_block_q8_0[8];
    static constexpr int SUB_BLOCK = 32;

    static __device__ uint2 codes(const tile &t, int sub_block, int w)
    {
        return spread(word_of(t[sub_block].qs, w) ^ 0x80808080);
    }

    static __device__ levels levels_of(const tile &t, unsigned pair)
    {
        return centred(assay_from_f16(t[2 * pair].d), assay_from_f16(t[2 * pair + 1].d), 128);
    }
};

/* The blocks of Q4_K and Q5_K start at multiples of 16 bytes. See struct assay_k_scales. */
__device__ __forceinline__ levels k_levels(const assay_k_scales &scales, unsigned pair)
{
    const uint4 head = *(const uint4 *)&scales;
    const uint32_t a = (pair < 2 ? head.y & 0x3f3f3f3f
                                 : (head.w & 0x0f0f0f0f) | (head.y >> 2 & 0x30303030)) >>
                       16 * (pair % 2),
                   b = (pair < 2 ? head.z & 0x3f3f3f3f
                                 : (head.w >> 4 & 0x0f0f0f0f) | (head.z >> 2 & 0x30303030)) >>
                       16 * (pair % 2);
    const float2 d = __half22float2(*(const __half2 *)&head.x);
    return {{d.x * (uint8_t)a, d.x * (uint8_t)(a >> 8)},
            {d.y * (uint8_t)b, d.y * (uint8_t)(b >> 8)}};
}

__device__ __forceinline__ uint32_t k_word(const uint8_t *bytes, int w)
{
    return ((const uint32_t *)__builtin_assume_aligned(bytes, 16))[w];
}

template <> struct reader<q4_k_format> {
    using tile = assay_block_q4_k;
    static constexpr int SUB_BLOCK = 32;

    static __device__ uint2 codes(const tile &t, int sub_block, int w)
    {
        return spread_nibbles(k_word(t.qs + sub_block / 2 * SUB_BLOCK, w), sub_block % 2);
    }

    static __device__ levels levels_of(const tile &t, unsigned pair)
    {
        levels both = k_levels(t.scales, pair);
        both.scale[1] /= 16;
        return both;
    }
};

template <> struct reader<q5_k_format> {
    using tile = assay_block_q5_k;
    static constexpr int SUB_BLOCK = 32;

    static __device__ uint2 codes(const tile &t, int sub_block, int w)
    {
        const uint32_t high = k_word(t.qh, w);
        return spread(
            (k_word(t.qs + sub_block / 2 * SUB_BLOCK, w) >> 4 * (sub_block % 2) & 0x0f0f0f0f) |
            (__funnelshift_r(high, high, sub_block + 28) & 0x10101010));
    }

    static __device__ levels levels_of(const tile &t, unsigned pair)
    {
        return k_levels(t.scales, pair);
    }
};

template <> struct reader<q6_k_format> {
    using tile = assay_block_q6_k;
    static constexpr int SUB_BLOCK = 16;

    static __device__ uint2 codes(const tile &t, int sub_block, int w)
    {
        const uint32_t low = word_of(t.ql + 64 * (sub_block / 8) + SUB_BLOCK * (sub_block % 4), w),
                       high = word_of(t.qh + 32 * (sub_block / 8) + SUB_BLOCK * (sub_block % 2), w);
        return spread((low >> 4 * (sub_block / 4 % 2) & 0x0f0f0f0f) |
                      (__funnelshift_r(high, high, 2 * (sub_block / 2 % 4) + 28) & 0x30303030));
    }

    static __device__ levels levels_of(const tile &t, unsigned pair)
    {
        return centred(assay_q6_k_scale(&t, 2 * pair), assay_q6_k_scale(&t, 2 * pair + 1), 32);
    }
};

template <int TOKENS> using warp_sums = float[WARPS][TOKENS][OUTPUTS];

/* A row of a stage is copied in aligned groups of 16 bytes, so it may start late in the first. Its
 * length puts the rows that a warp reads together in different banks. */
template <typename Reader> struct stages {
    static constexpr int WORDS =
        Reader::SUB_BLOCK / 16; /* of codes, that a lane has of each sub-block */
    static constexpr int BYTES = WARPS * sizeof(typename Reader::tile), COPIERS = THREADS / OUTPUTS;
    static constexpr int GROUPS = (BYTES / 16 + WORDS) / (2 * WORDS) * (2 * WORDS) + WORDS;
    using stage = uint4[OUTPUTS][GROUPS];

    /* As many as the shared memory of that generation's cards holds, up to 4. */
    static constexpr __host__ __device__ int count_for(int generation)
    {
        const int fitting = (generation < 8 ? 59 : 94) * 1024 / sizeof(stage);
        return fitting < 4 ? fitting : 4;
    }
    static constexpr int COUNT = count_for(CODE_GENERATION);

    /* Starts to fetch this thread's groups of a row. `left` bytes of the row remain at `from`. */
    static __device__ __forceinline__ void fetch(uint4 *to, const uint4 *from, int left)
    {
        const int whole = min(left >> 4, BYTES / 16 + 1 - (int)(threadIdx.x % COPIERS));
#pragma unroll
        for (int g = 0; g <= BYTES / 16; g += COPIERS)
            if (g < whole)
                copy_async(to + g, from + g);
        if (left % 16 > 0 && whole % COPIERS == 0 &&
            whole + (int)(threadIdx.x % COPIERS) <= BYTES / 16)
            copy_async_part(to + whole, from + whole, left % 16);
    }
};

/* A lane's inputs in a tile: in each eight sub-blocks, its share of number lane / 4. */
template <typename Reader> struct inputs {
    static constexpr int WORDS = stages<Reader>::WORDS;
    uint2 x[2 / WORDS][WORDS];

    __device__ __forceinline__ void load(const char *row, int first, int cols)
    {
#pragma unroll
        for (int n = 0; n < 2; n++) {
            const int col =
                first + n / WORDS * TILE / 2 + 4 * (threadIdx.x % WARP * WORDS + n % WORDS);
            x[n / WORDS][n % WORDS] = col < cols ? ((const uint2 *)row)[col / 4] : uint2{};
        }
    }
};

/* Adds two rows' tiles, of which `cols` columns exist, to this lane's share of their sums. */
template <typename Reader, int TOKENS>
__device__ __forceinline__ void take_tile(float (&sums)[TOKENS][2],
                                          const typename Reader::tile *const (&tiles)[2],
                                          const inputs<Reader> (&in)[TOKENS], int tokens, int cols)
{
    constexpr int WORDS = stages<Reader>::WORDS;
    constexpr uint32_t ONES = 0x3c003c00;
    const unsigned j = threadIdx.x % 4;
#pragma unroll
    for (int eight = 0; eight < 2 / WORDS; eight++) {
        const int pair = 4 * eight + j;
        const levels meaning[2] = {Reader::levels_of(*tiles[0], pair),
                                   Reader::levels_of(*tiles[1], pair)};
#pragma unroll
        for (int t = 0; t < TOKENS && t < tokens; t++) {
            uint2 x[WORDS];
            float dots[4] = {}, totals[4] = {};
#pragma unroll
            for (int w = 0; w < WORDS; w++) {
                const uint2 own = in[t].x[eight][w];
                x[w] = {__byte_perm(own.x, own.y, 0x5410), __byte_perm(own.x, own.y, 0x7632)};
                multiply(totals, {ONES, ONES, ONES, ONES}, x[w].x, x[w].y);
            }
#pragma unroll
            for (int sub_block = 0; sub_block < 8; sub_block++) {
                float all[4] = {};
#pragma unroll
                for (int w = 0; w < WORDS; w++) {
                    const uint2 upper =
                                    Reader::codes(*tiles[0], 8 * eight + sub_block, WORDS * j + w),
                                lower =
                                    Reader::codes(*tiles[1], 8 * eight + sub_block, WORDS * j + w);
                    multiply(all, {upper.x, lower.x, upper.y, lower.y}, x[w].x, x[w].y);
                }
                for (int i = sub_block % 2; i < 4; i += 2)
                    dots[i] = fmaf(j == sub_block / 2 ? 0x1p24f : 0, all[i], dots[i]);
            }
#pragma unroll
            for (int i = 0; i < 4; i++)
                if ((2 * pair + i % 2) * Reader::SUB_BLOCK < cols)
                    sums[t][i / 2] += fmaf(meaning[i / 2].scale[i % 2], dots[i],
                                           -meaning[i / 2].offset[i % 2] * totals[i]);
        }
    }
}

/* Matmuls of one input. */
struct matvec_jobs {
    matvec_job of[ASSAY_MOST_SIBLINGS];
    unsigned first_blocks[ASSAY_MOST_SIBLINGS]; /* UINT_MAX if there is no such job */
};

/* The grid is (outputs of all jobs, picks of experts). Rows past the edge repeat the last, and are
 * not stored.
 */
template <typename Reader, int TOKENS>
__global__ void __launch_bounds__(THREADS, TOKENS == 1 ? 4 : 2)
    matvec_codes_kernel(const __grid_constant__ matvec_jobs jobs)
{
    static_assert(ASSAY_MOST_SIBLINGS == 3);
    const int number = (blockIdx.x >= jobs.first_blocks[1]) + (blockIdx.x >= jobs.first_blocks[2]);
    const matvec_job &job = jobs.of[number];
    const unsigned first_output = (blockIdx.x - jobs.first_blocks[number]) * OUTPUTS;
    using ring = stages<Reader>;
    extern __shared__ uint4 shared[];
    __shared__ warp_sums<TOKENS> parts;
    typename ring::stage *slots = (typename ring::stage *)shared;
    const unsigned warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, first_token = blockIdx.y;
    const unsigned count = (job.in.cols + WARPS * TILE - 1u) / (WARPS * TILE);
    const int tokens = TOKENS == 1 ? 1 : job.tokens, row_bytes = (int)job.weight.stride;

    if (job.experts)
        await_inputs();
    const char *matrix = job.weight.row<char>(job.first_weight_row(first_token));
    const auto row = [&](unsigned o) {
        return matrix + (size_t)min(first_output + o, job.out.cols - 1u) * (unsigned)row_bytes;
    };
    const auto lateness = [&](unsigned o) { return (int)((uintptr_t)row(o) % 16); };
    const unsigned copied = threadIdx.x / ring::COPIERS, group = threadIdx.x % ring::COPIERS;
    const uint4 *source = (const uint4 *)(row(copied) - lateness(copied)) + group;
    const int left = row_bytes + lateness(copied) - 16 * group;
    const auto fetch = [&](unsigned s) {
        if (s < count)
            ring::fetch(&slots[s % ring::COUNT][copied][group], source + s * (ring::BYTES / 16),
                        left - s * ring::BYTES);
        commit_copies();
    };
#pragma unroll 1
    for (int s = 0; s < ring::COUNT; s++)
        fetch(s);
    const char *firsts[2], *input = job.input(first_token);
    for (unsigned h = 0; h < 2; h++)
        firsts[h] = (char *)slots[0][lane / 4 + 8 * h] + lateness(lane / 4 + 8 * h) +
                    warp * sizeof(typename Reader::tile);
    await_inputs();

    inputs<Reader> in[TOKENS];
    const auto load = [&](unsigned s) {
#pragma unroll
        for (int t = 0; t < TOKENS; t++)
            in[t].load(input + t * job.in.stride, (s * WARPS + warp) * TILE,
                       t < tokens ? job.in.cols : 0);
    };
    load(0);
    const matvec_result result(job, first_output + threadIdx.x % OUTPUTS,
                               first_token + threadIdx.x / OUTPUTS, threadIdx.x < OUTPUTS * TOKENS);
    float sums[TOKENS][2] = {};
#pragma unroll 1
    for (unsigned s = 0; s < count; s++) {
        await_own_groups<ring::COUNT - 1>();
        __syncthreads();
        const typename Reader::tile *tiles[2];
        for (int h = 0; h < 2; h++)
            tiles[h] = (const typename Reader::tile *)(firsts[h] + s % ring::COUNT * sizeof *slots);
        if (const int cols = job.in.cols - (s * WARPS + warp) * TILE; cols > 0)
            take_tile<Reader>(sums, tiles, in, tokens, cols);
        load(s + 1);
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

bool have_one_input(const assay_op *a, const assay_op *b)
{
    return a->in.data == b->in.data && a->in.cols == b->in.cols && a->out.rows == b->out.rows;
}

template <typename Reader> void launch_codes(assay_backend *backend, const assay_op *op)
{
    using ring = stages<Reader>;
    const assay_siblings siblings = assay_take_siblings(backend, op, have_one_input);
    matvec_jobs jobs = {};
    unsigned blocks = 0;
    for (size_t i = 0; i < ASSAY_MOST_SIBLINGS; i++) {
        jobs.first_blocks[i] = i < siblings.count ? blocks : UINT_MAX;
        if (i < siblings.count) {
            jobs.of[i] = siblings.ops[i];
            blocks += blocks_for(jobs.of[i].out.cols, OUTPUTS);
        }
    }
    const matvec_job &job = jobs.of[0];
    const bool alone = job.experts || job.tokens == 1;
    const size_t slots = assay_min(blocks_for(op->in.cols, WARPS * TILE),
                                   ring::count_for(((assay_cuda *)backend)->generation));
    static_assert(ring::count_for(7) > 0 && ring::count_for(7) * sizeof(typename ring::stage) +
                                                    sizeof(warp_sums<ASSAY_VECTOR_ROWS>) <=
                                                ASSAY_TURING_SHARED_BYTES);
    launch_in_step(backend, op, 1,
                   alone ? matvec_codes_kernel<Reader, 1>
                         : matvec_codes_kernel<Reader, ASSAY_VECTOR_ROWS>,
                   dim3(blocks, alone ? job.tokens : 1), THREADS,
                   dynamic_shared::portable<ring::COUNT * sizeof(typename ring::stage),
                                            sizeof(warp_sums<ASSAY_VECTOR_ROWS>)>(
                       slots * sizeof(typename ring::stage)),
                   jobs);
}

} // namespace

void assay_add_matvec_codes_cuda(assay_backend *backend, const assay_type *types)
{
    each_format([=](assay_type_id id, auto format) {
        if constexpr (has_even_codes<decltype(format)>)
            add_matvec(backend, launch_codes<reader<decltype(format)>>, &types[id]);
    });
}
