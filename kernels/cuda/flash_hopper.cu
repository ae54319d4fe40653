/* Flash attention for heads of 128 on Hopper, with the division of labour of FlashAttention-3 (Shah
 * and others, 2024).
 *
 * A block stays on its multiprocessor and takes one piece of work after another: 128 queries of one
 * head of one sequence. One warpgroup fetches, and runs ahead into the next piece. Two others own
 * 64 queries each, so that one's softmax hides behind the other's matmuls. Tiles of keys start at
 * multiples of their size, so a query's bits do not depend on the queries beside it.
 *
 * A cache of another type than f16 is first converted, once for all the queries that read it. */
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/softmax.cuh"

namespace
{

constexpr int TILE = ASSAY_HOPPER_KEYS, THREADS = 3 * WARPGROUP;
[[maybe_unused]] constexpr int GROUPS = TILE / 8;
constexpr int QUERY_SLOTS = 2, CACHE_SLOTS = 4;
constexpr size_t SHARED_BYTES = (QUERY_SLOTS + CACHE_SLOTS) * sizeof(square) + 1024;

struct hopper_job : attention_job {
    int span_count, tiles; /* of queries, in the longest span */
    int converted_rows;    /* of each span, if the cache was converted; else 0 */
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* Squares that are filled and emptied in turn. Both sides count their turns alike. */
template <int SLOTS> struct ring {
    square *slots;
    gate *full, *empty;
    unsigned turn = 0;

    __device__ void prepare() const
    {
        for (int i = 0; i < SLOTS; i++) {
            full[i].prepare(WARPGROUP);
            empty[i].prepare(2 * WARPGROUP / WARP);
        }
    }

    /* Rows past `count` become zeros. */
    __device__ __forceinline__ void fill(const rows &from, size_t first, int count, int head)
    {
        const int slot = turn % SLOTS, g = threadIdx.x % GROUPS;
        const uint4 *source = from.row<uint4>(first) + head * GROUPS + g;
        if (turn >= SLOTS)
            empty[slot].await(turn / SLOTS - 1);
#pragma unroll
        for (int n = 0; n < TILE * GROUPS / WARPGROUP; n++) {
            const int r = threadIdx.x / GROUPS + n * (WARPGROUP / GROUPS);
            copy_async(slots[slot].group(r, g),
                       source + (r < count ? r : 0) * (unsigned)(from.stride / 16), r < count);
        }
        full[slot].arrive_after_copies();
        turn++;
    }

    __device__ __forceinline__ square &take() const
    {
        full[turn % SLOTS].await(turn / SLOTS);
        return slots[turn % SLOTS];
    }

    __device__ __forceinline__ void give_up()
    {
        __syncwarp();
        if (threadIdx.x % WARP == 0)
            empty[turn % SLOTS].arrive();
        turn++;
    }
};

struct piece {
    size_t first_row, cache_row;
    int head, queries, position, keys;
};

/* A late tile of queries is paired with an early one, so that every pair is as much work. */
template <typename Visit>
__device__ __forceinline__ void each_piece(const hopper_job &job, Visit visit)
{
    const int pairs = (job.tiles + 1) / 2;
#pragma unroll 1
    for (int item = blockIdx.x; item < job.span_count * pairs * job.heads; item += gridDim.x) {
        const int early = item / job.heads % pairs, late = job.tiles - 1 - early,
                  s = item / job.heads / pairs;
#pragma unroll 1
        for (int tile = late; tile >= early; tile -= max(late - early, 1)) {
            const assay_span span = job.spans[s];
            const int first = tile * TILE, queries = min(TILE, span.rows - first);
            if (queries > 0)
                visit(piece{(size_t)span.first_row + first,
                            job.converted_rows ? (size_t)s * job.converted_rows : span.cache_row,
                            item % job.heads, queries, span.position + first,
                            span.position + first + queries});
        }
    }
}

__device__ __forceinline__ void attend(const hopper_job &job, const piece &work,
                                       ring<QUERY_SLOTS> &queries, ring<CACHE_SLOTS> &cache)
{
    const int lane = threadIdx.x % WARP, own = (threadIdx.x - WARPGROUP) / WARP * 16;
    running_softmax<TILE, TILE> state;
    square &q = queries.take();
#pragma unroll 1
    for (int key = 0; key < work.keys; key += TILE) {
        const square &keys = cache.take();
        forget(state.scores);
        expose_shared();
        begin_matmuls();
#pragma unroll
        for (int k = 0; k < TILE; k += 16)
            multiply_by_rows(state.scores, q.part(own / 64 * 64, k), keys.part(0, k), k > 0);
        await_matmuls();
        pin(state.scores);
        cache.give_up();

        if (const int edge = work.position + own - key; edge < TILE - 1)
            state.mask(edge, lane);
        state.weigh(job.scale_log2);
        uint32_t weights[TILE / 16][4];
#pragma unroll
        for (int k = 0; k < TILE / 16; k++)
            state.pack_weights(weights[k], k);

        const square &values = cache.take();
        pin(state.out);
        expose_shared();
        begin_matmuls();
#pragma unroll
        for (int k = 0; k < TILE / 16; k++)
            multiply_by_columns(state.out, weights[k], values.part(16 * k, 0));
        await_matmuls();
        pin(state.out);
        cache.give_up();
    }

    /* The rows go out through the warp's own part of the queries' square. */
    state.deliver(lane, [&](int r, int g) { return q.group(own + r, g); });
    q.send(own, [&](int r, int g) {
        return r < work.queries ? job.out.row<uint4>(work.first_row + r) + work.head * GROUPS + g
                                : nullptr;
    });
    queries.give_up();
}

#endif

__global__ void __launch_bounds__(THREADS, 1)
    flash_hopper_kernel(const __grid_constant__ hopper_job job)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ square squares[];
    gate *gates = (gate *)(squares + QUERY_SLOTS + CACHE_SLOTS);
    ring<QUERY_SLOTS> queries = {squares, gates, gates + QUERY_SLOTS};
    gates += 2 * QUERY_SLOTS;
    ring<CACHE_SLOTS> cache = {squares + QUERY_SLOTS, gates, gates + CACHE_SLOTS};
    if (threadIdx.x == 0) {
        queries.prepare();
        cache.prepare();
    }
    __syncthreads();

    if (threadIdx.x < WARPGROUP) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 72;");
        each_piece(job, [&](const piece &work) {
            const int key_head = work.head / job.heads_per_key;
            queries.fill(job.queries, work.first_row, work.queries, work.head);
#pragma unroll 1
            for (int key = 0; key < work.keys; key += TILE) {
                cache.fill(job.keys, work.cache_row + key, work.keys - key, key_head);
                cache.fill(job.values, work.cache_row + key, work.keys - key, key_head);
            }
        });
        asm volatile("cp.async.wait_all;" ::: "memory");
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 216;");
        each_piece(job, [&](const piece &work) { attend(job, work, queries, cache); });
    }
#else
    __trap();
#endif
}

/* A code and a scale are both exact in fp16, so their product there is the decoder's, rounded. A
 * byte among the bits of 1024 stands for 1024 + byte. */
__device__ __forceinline__ uint4 q8_0_halves(const char *row, unsigned g)
{
    const assay_block_q8_0 *block = (const assay_block_q8_0 *)row + g / 4;
    const __half2 scale = __half2half2(__ushort_as_half(block->d));
    alignas(16) __half2 pairs[4];
    for (int j = 0; j < 4; j++) {
        uint32_t bits =
            __byte_perm(((const uint16_t *)block->qs)[4 * (g % 4) + j] ^ 0x8080, 0x64, 0x4140);
        pairs[j] = __hmul2(__hsub2(*(__half2 *)&bits, __float2half2_rn(1024 + 128)), scale);
    }
    return *(uint4 *)pairs;
}

constexpr int CONVERTERS = 128, CONVERTED_KEYS = 8;

/* The grid is (groups of keys, sequences, keys and then values). */
__global__ void __launch_bounds__(CONVERTERS) convert_kernel(hopper_job job, rows keys, rows values)
{
    const assay_span span = job.spans[blockIdx.y];
    const rows from = blockIdx.z ? values : keys, to = blockIdx.z ? job.values : job.keys;
    const int first = blockIdx.x * CONVERTED_KEYS, count = span.position + span.rows - first;
    for (int g = threadIdx.x; count > 0 && 8 * g < from.cols; g += CONVERTERS) {
        const auto source = [&](int n) {
            return from.row<char>((size_t)span.cache_row + first + min(n, count - 1));
        };
        const auto target = [&](int n) {
            return to.row<uint4>((size_t)blockIdx.y * job.converted_rows + first + n) + g;
        };
        if (from.type == ASSAY_Q8_0) {
            uint4 halves[CONVERTED_KEYS];
#pragma unroll
            for (int n = 0; n < CONVERTED_KEYS; n++)
                halves[n] = q8_0_halves(source(n), g);
#pragma unroll
            for (int n = 0; n < CONVERTED_KEYS; n++)
                *target(n) = halves[n];
            continue;
        }
#pragma unroll 1
        for (int n = 0; n < CONVERTED_KEYS; n++) {
            alignas(16) float x[8];
            load_any_group(x, source(n), from.type, g);
            *target(n) = pack_halves(x);
        }
    }
}

size_t converted_bytes(const assay_op *op)
{
    return 2 * op->sequences.span_count * assay_round_up(op->sequences.most_keys, CONVERTED_KEYS) *
           op->attention.k.cols * sizeof(__half);
}

void launch_hopper(assay_backend *backend, const assay_op *op)
{
    hopper_job job = {op, (int)op->sequences.span_count,
                      (int)blocks_for(op->sequences.most_rows, TILE), 0};
    if (op->workspace) {
        job.converted_rows = (int)assay_round_up(op->sequences.most_keys, CONVERTED_KEYS);
        job.keys.stride = job.values.stride = op->attention.k.cols * sizeof(__half);
        job.keys.data = (char *)op->workspace;
        job.values.data = job.keys.data + converted_bytes(op) / 2;
        launch(backend, "convert", convert_kernel,
               dim3(job.converted_rows / CONVERTED_KEYS, job.span_count, 2), CONVERTERS, 0, job,
               op->attention.k, op->attention.v);
    }
    const int items = (job.tiles + 1) / 2 * job.span_count * job.heads;
    launch(backend, "flash", flash_hopper_kernel,
           min(items, ((assay_cuda *)backend)->multiprocessors), THREADS,
           dynamic_shared::hopper<SHARED_BYTES>(), job);
}

bool fits(const assay_op *op)
{
    return op->in.type->id == ASSAY_F16 && op->head_dim == TILE && assay_value_size(op) == TILE &&
           op->sequences.most_rows >= TILE && !op->attention.tail && !op->attention.window &&
           !op->attention.sinks.data && op->cap == 0;
}

bool fits_as_cached(const assay_op *op)
{
    return fits(op) && is_cached_in_f16(op);
}

} // namespace

void assay_add_flash_hopper_cuda(assay_backend *backend, const assay_type *)
{
    if (!is_hopper(backend))
        return;
    add_kernel(backend, "flash_f16_hopper", ASSAY_OP_ATTENTION, launch_hopper, fits_as_cached,
               ASSAY_FLASH);
    add_kernel(backend, "flash_convert_hopper", ASSAY_OP_ATTENTION, launch_hopper, fits,
               ASSAY_FLASH)
        .workspace = converted_bytes;
}
