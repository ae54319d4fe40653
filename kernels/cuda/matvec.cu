/* MATMUL and EXPERTS for a few rows, straight from the stored blocks: each weight is read once, and
 * no decoded copy exists.
 *
 * A block owns 4 outputs. Its threads share the inputs in *units* of 32, each two runs of 16, and
 * take 1 or 4 tokens past them. Which thread has which unit depends on the width alone, so a
 * token's bits do not depend on the tokens beside it. */
#include "kernels/cuda/formats.cuh"

namespace
{

constexpr int MOST_WARPS = 4, OUTPUTS = 4, RUN = 16;
constexpr unsigned AHEAD = 1024; /* blocks: about as many as a large card runs at once */

struct matvec_job {
    rows out, in, weight;
    const float *row_scale, *bias;
    const int32_t *experts; /* of each row of `out`; NULL for MATMUL */
    int tokens, rows_per_input;
    float scale;
    bool accumulate;
};

/* Weight i of a run is scale * codes[i] - offset. */
struct run {
    float codes[RUN];
    float scale, offset;
};

/* Any format, through its decoder. */
template <typename Format> struct reader {
    static constexpr bool SCALED = false, OFFSET = false;

    static __device__ int column(int unit, int half)
    {
        return 32 * unit + RUN * half;
    }

    static __device__ __forceinline__ run read(const char *row, unsigned unit, int half)
    {
        alignas(16) run r;
        Format::read(*(float(*)[8])r.codes, row, 4 * unit + 2 * half, 32);
        Format::read(*(float(*)[8])(r.codes + 8), row, 4 * unit + 2 * half + 1, 32);
        return r;
    }
};

/* The commonest formats are read in whole words, and a byte becomes a float by being put among the
 * bits of a constant, since conversions are slow. With this one, a byte under 128 gives 128 + byte.
 */
__device__ __forceinline__ void spread_small(float *codes, uint32_t bytes)
{
#pragma unroll
    for (int j = 0; j < 4; j++)
        codes[j] = __uint_as_float(__byte_perm(bytes, 0x43000000, 0x7044 + (j << 8)));
}

/* 16 bytes from an address that is a multiple of 2. */
__device__ __forceinline__ void load_words(uint32_t (&words)[4], const void *from)
{
    const uint32_t *aligned = (const uint32_t *)((uintptr_t)from & ~(uintptr_t)3);
    const int shift = (uintptr_t)from & 2 ? 16 : 0;
    uint32_t raw[5] = {__ldg(aligned), __ldg(aligned + 1), __ldg(aligned + 2), __ldg(aligned + 3),
                       __ldg((const uint16_t *)from + 7)};
#pragma unroll
    for (int j = 0; j < 4; j++)
        words[j] = __funnelshift_r(raw[j], raw[j + 1], shift);
}

template <> struct reader<q8_0_format> {
    static constexpr bool SCALED = true, OFFSET = false;

    static __device__ int column(int unit, int half)
    {
        return 32 * unit + RUN * half;
    }

    static __device__ __forceinline__ run read(const char *row, unsigned unit, int half)
    {
        const assay_block_q8_0 *block = (const assay_block_q8_0 *)row + unit;
        uint32_t words[4];
        load_words(words, block->qs + RUN * half);
        run r;
#pragma unroll
        for (int i = 0; i < RUN; i++)
            r.codes[i] = __uint_as_float(
                             __byte_perm(words[i / 4] ^ 0x80808080, 0x4b000000, 0x7440 + i % 4)) -
                         (0x1p23f + 128);
        r.scale = assay_from_f16(__ldg(&block->d));
        return r;
    }
};

/* A unit is 16 bytes of codes: their low nibbles, and their high ones 32 columns on. */
template <> struct reader<q4_k_format> {
    static constexpr bool SCALED = true, OFFSET = true;

    static __device__ int column(int unit, int half)
    {
        return 64 * (unit / 2) + RUN * (unit % 2) + 32 * half;
    }

    static __device__ __forceinline__ run read(const char *row, unsigned unit, int half)
    {
        const uint4 *block = (const uint4 *)((const assay_block_q4_k *)row + unit / 8);
        const uint4 head = __ldg(block), qs = __ldg(block + 1 + unit % 8);
        const uint32_t words[4] = {qs.x, qs.y, qs.z, qs.w};
        run r;
#pragma unroll
        for (int j = 0; j < 4; j++)
            spread_small(r.codes + 4 * j, words[j] >> 4 * half & 0x0f0f0f0f);
        /* The multipliers of runs 0 to 3 or 4 to 7, a byte each: see struct assay_k_scales. */
        const bool late = unit & 4;
        uint32_t a =
            late ? (head.w & 0x0f0f0f0f) | (head.y >> 2 & 0x30303030) : head.y & 0x3f3f3f3f;
        uint32_t b =
            late ? (head.w >> 4 & 0x0f0f0f0f) | (head.z >> 2 & 0x30303030) : head.z & 0x3f3f3f3f;
        const int shift = 8 * ((unit & 2) + half);
        r.scale = assay_from_f16((uint16_t)head.x) * (float)(a >> shift & 0xff);
        r.offset = fmaf(128, r.scale,
                        assay_from_f16((uint16_t)(head.x >> 16)) * (float)(b >> shift & 0xff));
        return r;
    }
};

/* A unit is 16 bytes of low bits: their low nibbles, and their high ones 64 columns on. */
template <> struct reader<q6_k_format> {
    static constexpr bool SCALED = true, OFFSET = true;

    static __device__ int column(int unit, int half)
    {
        return 128 * (unit / 4) + RUN * (unit % 4) + 64 * half;
    }

    static __device__ __forceinline__ run read(const char *row, unsigned unit, int half)
    {
        const assay_block_q6_k *block = (const assay_block_q6_k *)row + unit / 8;
        uint32_t low[4], high[4];
        load_words(low, block->ql + RUN * (unit % 8));
        load_words(high, block->qh + 32 * (unit / 4 % 2) + RUN * (unit % 2));
        run r;
#pragma unroll
        for (int j = 0; j < 4; j++)
            spread_small(r.codes + 4 * j,
                         (low[j] >> 4 * half & 0x0f0f0f0f) |
                             (high[j] >> ((unit & 2) + 4 * half) << 4 & 0x30303030));
        r.scale = assay_from_f16(__ldg(&block->d)) *
                  (float)__ldg(&block->sc[column(unit % 8, half) / RUN]);
        r.offset = (128 + 32) * r.scale;
        return r;
    }
};

template <typename Reader, int TOKENS>
__device__ __forceinline__ void take_run(float (&sums)[OUTPUTS][TOKENS],
                                         const char *const (&weights)[OUTPUTS],
                                         const char *const (&inputs)[TOKENS], int unit, int half)
{
    float x[TOKENS][RUN], total[TOKENS] = {};
#pragma unroll
    for (int t = 0; t < TOKENS; t++) {
        for (int g = 0; g < 2; g++)
            load_group(*(float(*)[8])(x[t] + 8 * g), inputs[t], ASSAY_F16,
                       Reader::column(unit, half) / 8 + g);
        for (int i = 0; Reader::OFFSET && i < RUN; i++)
            total[t] += x[t][i];
    }
#pragma unroll
    for (int o = 0; o < OUTPUTS; o++) {
        const run r = Reader::read(weights[o], unit, half);
#pragma unroll
        for (int t = 0; t < TOKENS; t++) {
            float dot = 0;
#pragma unroll
            for (int i = 0; i < RUN; i++)
                dot = fmaf(r.codes[i], x[t][i], dot);
            dot = Reader::SCALED ? r.scale * dot : dot;
            sums[o][t] += Reader::OFFSET ? fmaf(-r.offset, total[t], dot) : dot;
        }
    }
}

/* Asks for the rows of block number `block` to be brought into the L2 cache. */
__device__ __forceinline__ void prefetch_rows(const matvec_job &job, unsigned block)
{
    const size_t end = min((block + 1) * OUTPUTS, (unsigned)job.out.cols) * job.weight.stride;
    for (size_t at = block * OUTPUTS * job.weight.stride + 128 * threadIdx.x; at < end;
         at += 128 * blockDim.x)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(job.weight.data + at));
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

    /* What the last step needs is asked for now, so that the block does not end by waiting. */
    const int output = first_output + threadIdx.x % OUTPUTS,
              token = first_token + threadIdx.x / OUTPUTS;
    const bool stores =
        threadIdx.x < OUTPUTS * TOKENS && output < job.out.cols && token < job.tokens;
    const float guard = stores && job.row_scale ? job.row_scale[token / job.rows_per_input] : 1;
    const float bias = stores && job.bias ? job.bias[output] : 0;
    const float before = stores && job.accumulate ? job.out.row<float>(token)[output] : 0;

    const size_t first_row = job.experts ? (size_t)job.experts[first_token] * job.out.cols : 0;
    const char *weights[OUTPUTS], *inputs[TOKENS];
    for (int o = 0; o < OUTPUTS; o++)
        weights[o] = job.weight.row<char>(first_row + min(first_output + o, job.out.cols - 1));
    for (int t = 0; t < TOKENS; t++)
        inputs[t] = job.in.row<char>(min(first_token + t, job.tokens - 1) / job.rows_per_input);

    float sums[OUTPUTS][TOKENS] = {};
#pragma unroll 1
    for (int unit = threadIdx.x; 32 * unit < job.in.cols; unit += blockDim.x) {
        take_run<reader<Format>>(sums, weights, inputs, unit, 0);
        take_run<reader<Format>>(sums, weights, inputs, unit, 1);
    }
#pragma unroll
    for (int i = 0; i < OUTPUTS * TOKENS; i++) {
        float part = warp_reduce(sums[i % OUTPUTS][i / OUTPUTS], add());
        if (threadIdx.x % WARP == 0)
            parts[threadIdx.x / WARP][i] = part;
    }
    __syncthreads();
    if (!stores)
        return;
    float sum = 0;
    for (unsigned warp = 0; warp < blockDim.x / WARP; warp++)
        sum += parts[warp][threadIdx.x];
    job.out.row<float>(token)[output] = before + job.scale * (sum * guard + bias);
}

template <typename Format> void launch_matvec(assay_backend *backend, const assay_op *op)
{
    const bool routed = op->kind == ASSAY_OP_EXPERTS, alone = routed || op->out.rows == 1;
    matvec_job job = {op->out,
                      op->in,
                      op->weight,
                      op->in.row_scale,
                      (const float *)op->bias.data,
                      routed ? op->routing.expert : nullptr,
                      (int)op->out.rows,
                      (int)(op->out.rows / op->in.rows),
                      routed ? 1 : op->scale,
                      op->accumulate};
    dim3 grid(blocks_for(op->out.cols, OUTPUTS), blocks_for(op->out.rows, alone ? 1 : 4));
    unsigned warps = min(blocks_for(op->in.cols, 32 * WARP), MOST_WARPS);
    launch_in_step(backend, op, 1, alone ? matvec_kernel<Format, 1> : matvec_kernel<Format, 4>,
                   grid, warps * WARP, job);
}

bool is_few_rows(const assay_op *op)
{
    size_t tokens =
        op->kind == ASSAY_OP_EXPERTS ? op->routing.picks / op->routing.used : op->out.rows;
    return op->weight.stored && op->in.type->id == ASSAY_F16 && op->in.cols % 32 == 0 &&
           tokens <= ASSAY_VECTOR_ROWS;
}

} // namespace

void assay_add_matvec_cuda(assay_backend *backend, const assay_type *types)
{
    each_format([=](assay_type_id id, auto format) {
        assay_kernel *launcher = launch_matvec<decltype(format)>;
        add_kernel(backend, "matvec", ASSAY_OP_MATMUL, launcher, is_few_rows, ASSAY_MATVEC,
                   &types[id]);
        add_kernel(backend, "experts_matvec", ASSAY_OP_EXPERTS, launcher, is_few_rows, ASSAY_MATVEC,
                   &types[id]);
    });
}
