/* ATTENTION with a selection, on tensor cores. Each query has keys of its own, so a block owns one
 * query, and the rows of its matmuls are up to 16 heads that share a KV head.
 *
 * The block gathers 32 selected keys at a time. Each of its 4 warps scores 8 of them. Then each
 * takes all the scores through the running softmax, for its own quarter of the values' columns. */
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/softmax.cuh"
#include "kernels/cuda/tensor_cores.cuh"

namespace
{

constexpr int WARPS = 4, THREADS = WARPS * WARP, HEADS = 16, KEYS = 8 * WARPS;

/* Rows of fp16 in shared memory, padded so that neighbours fall in different banks. */
struct shared_rows {
    __half *data;
    int pitch;

    __device__ __forceinline__ __half *at(int row, int col) const
    {
        return data + row * pitch + col;
    }
};

/* The heads of this block. */
struct head_tile {
    int key_head, first, count;

    __device__ __forceinline__ head_tile(const attention_job &job)
    {
        const int tiles = (job.heads_per_key + HEADS - 1) / HEADS,
                  in_group = blockIdx.y % tiles * HEADS;
        key_head = blockIdx.y / tiles;
        first = key_head * job.heads_per_key + in_group;
        count = min(HEADS, job.heads_per_key - in_group);
    }
};

/* It is (queries, tiles of heads, spans). */
dim3 grid_of(const assay_op *op, const attention_job &job)
{
    return {(unsigned)op->sequences.most_rows,
            job.heads / job.heads_per_key * blocks_for(job.heads_per_key, HEADS),
            (unsigned)op->sequences.span_count};
}

/* MLA's values are the start of its keys. */
__host__ __device__ bool values_are_keys(const attention_job &job)
{
    return job.values.data == job.keys.data && job.keys.cols == job.key_size &&
           job.recent_values.data == job.recent_keys.data;
}

constexpr size_t shared_bytes(int key_size, int own_value_size)
{
    return ((HEADS + KEYS) * (key_size + 8) + KEYS * (own_value_size + 8)) * sizeof(__half);
}

/* Starts to fill one row of `to` with `size` values from `first_col` on; with zeros if `key` is
 * negative. The warp shares the row. */
__device__ __forceinline__ void gather(__half *to, const rows &cache, size_t cache_row, int key,
                                       int first_col, int size)
{
    const char *row = cache.row<char>(cache_row + max(key, 0));
    for (int g = threadIdx.x % WARP; g < size / 8; g += WARP) {
        if (cache.type == ASSAY_F16) {
            copy_async(to + 8 * g, (const __half *)row + first_col + 8 * g, key >= 0);
            continue;
        }
        alignas(16) float x[8] = {};
        if (key >= 0)
            load_any_group(x, row, cache.type, first_col / 8 + g);
        *(uint4 *)(to + 8 * g) = pack_halves(x);
    }
}

/* The warp's 8 keys against the 16 heads. */
__device__ __forceinline__ void score(float (&sums)[4], shared_rows queries, shared_rows keys,
                                      int size)
{
    const int lane = threadIdx.x % WARP;
#pragma unroll 4
    for (int k = 0; k < size; k += 16) {
        const uint32_t *key = (const uint32_t *)keys.at(threadIdx.x / 4, k) + lane % 4;
        uint32_t a[4];
        load_matrices(a, queries.at(lane % 16, k + lane / 16 * 8));
        multiply(sums, a, key[0], key[4]);
    }
}

/* For values of 4 PART. */
template <int PART>
__global__ void __launch_bounds__(THREADS) sparse_kernel(attention_job job, rows selection)
{
    extern __shared__ uint4 shared[];
    __shared__ float4 scores[WARPS][WARP];
    const assay_span span = job.spans[blockIdx.z];
    if ((int)blockIdx.x >= span.rows || span.position + (int)blockIdx.x < job.masks.keys)
        return;
    const auto [key_head, first_head, heads] = head_tile(job);
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP,
              row = span.first_row + blockIdx.x, seen = span.position + blockIdx.x + 1;
    const shared_rows queries = {(__half *)shared, job.key_size + 8},
                      keys = {queries.at(HEADS, 0), queries.pitch},
                      values =
                          values_are_keys(job) ? keys : shared_rows{keys.at(KEYS, 0), 4 * PART + 8};
    for (int h = warp; h < HEADS; h += WARPS)
        gather(queries.at(h, 0), job.queries, row, h < heads ? 0 : -1,
               (first_head + min(h, heads - 1)) * job.key_size, job.key_size);

    running_softmax<PART, KEYS> softmax;
    for (int first = 0; first < selection.cols; first += KEYS) {
        const float entry =
            first + lane < selection.cols ? selection.row<float>(row)[first + lane] : -1;
        const int own = entry >= 0 && entry < seen ? (int)entry : -1;
        const unsigned present = __ballot_sync(ALL_LANES, own >= 0);
        if (!present)
            continue;
        for (int j = 8 * warp; j < 8 * warp + 8; j++) {
            const int key = __shfl_sync(ALL_LANES, own, j);
            const bool is_recent = key >= 0 && key + job.tail >= seen;
            gather(keys.at(j, 0), is_recent ? job.recent_keys : job.keys, span.cache_row, key,
                   key_head * job.key_size, job.key_size);
            if (values.data != keys.data)
                gather(values.at(j, 0), is_recent ? job.recent_values : job.values, span.cache_row,
                       key, key_head * 4 * PART, 4 * PART);
        }
        await_copies();
        float sums[4] = {};
        score(sums, queries, keys, job.key_size);
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums[i] = present >> (8 * warp + lane % 4 * 2 + i % 2) & 1 ? sums[i] : -INFINITY;
        scores[warp][lane] = {sums[0], sums[1], sums[2], sums[3]};
        __syncthreads();
#pragma unroll
        for (int n = 0; n < WARPS; n++)
            memcpy(softmax.scores[n], &scores[n][lane], sizeof(float4));
        softmax.weigh(job.scale_log2);
#pragma unroll
        for (int k = 0; k < KEYS / 16; k++) {
            uint32_t weights[4], b[4];
            softmax.pack_weights(weights, k);
#pragma unroll
            for (int n = 0; n < PART / 16; n++) {
                load_transposed(
                    b, values.at(16 * k + lane % 16, warp * PART + 16 * n + lane / 16 * 8));
                multiply(softmax.out[2 * n], weights, b[0], b[1]);
                multiply(softmax.out[2 * n + 1], weights, b[2], b[3]);
            }
        }
        __syncthreads();
    }

    /* The results take the queries' place on their way out. */
    await_copies();
    softmax.deliver(lane, [&](int h, int g) { return queries.at(h, warp * PART + 8 * g); });
    __syncthreads();
    for (int i = threadIdx.x; i < heads * PART / 2; i += THREADS)
        job.out.row<uint4>(row)[first_head * PART / 2 + i] =
            *(const uint4 *)queries.at(i / (PART / 2), i % (PART / 2) * 8);
}

constexpr size_t STATIC_BYTES = THREADS * sizeof(float4); /* of shared memory */

template <int PART> void launch_gather(assay_backend *backend, const assay_op *op, key_masks masks)
{
    attention_job job(op);
    job.masks = masks;
    launch(backend, op->kernel->name, sparse_kernel<PART>, grid_of(op, job), THREADS,
           dynamic_shared::portable<shared_bytes(ASSAY_MAX_KEY, 4 * PART), STATIC_BYTES>(
               shared_bytes(job.key_size, values_are_keys(job) ? 0 : 4 * PART)),
           job, op->selection);
}

constexpr int SIZE = 256, WARP_KEYS = 16, SLOTS = 3;
using warp_tile = __half[WARP_KEYS][SIZE + 8];

/* Starts to fill a tile from one head of an f16 cache. Lane j has the position for row j. */
__device__ __forceinline__ void gather_tile(warp_tile &tile, const uint4 *head, unsigned pitch,
                                            int own)
{
#pragma unroll
    for (int j = 0; j < WARP_KEYS; j++) {
        const int key = __shfl_sync(ALL_LANES, own, j);
        copy_async(&tile[j][8 * threadIdx.x], head + (size_t)max(key, 0) * pitch + threadIdx.x,
                   key >= 0);
    }
    commit_copies();
}

/* The same for heads of SIZE in an f16 cache, with one warp to a query. It holds the queries in
 * registers and waits for no other warp, and two tiles are always on their way. */
__global__ void __launch_bounds__(WARP) warp_kernel(attention_job job, rows selection)
{
    __shared__ alignas(16) warp_tile tiles[SLOTS];
    const assay_span span = job.spans[blockIdx.z];
    if ((int)blockIdx.x >= span.rows || span.position + (int)blockIdx.x < job.masks.keys)
        return;
    const int lane = threadIdx.x, row = span.first_row + blockIdx.x,
              seen = span.position + blockIdx.x + 1;
    const head_tile own(job);
    const auto position_at = [&](int first) {
        const int i = first + lane % WARP_KEYS;
        const float entry = i < selection.cols ? selection.row<float>(row)[i] : -1;
        return entry >= 0 && entry < seen ? (int)entry : -1;
    };
    const uint4 *keys = job.keys.row<uint4>(span.cache_row) + own.key_head * (SIZE / 8),
                *values = job.values.row<uint4>(span.cache_row) + own.key_head * (SIZE / 8);
    const unsigned key_pitch = job.keys.stride / 16, value_pitch = job.values.stride / 16;
    int present = position_at(0), next = position_at(WARP_KEYS);
    gather_tile(tiles[0], keys, key_pitch, present);
    gather_tile(tiles[1], values, value_pitch, present);

    uint32_t queries[SIZE / 16][4];
#pragma unroll
    for (int n = 0; n < SIZE / 4; n++) {
        const int h = lane / 4 + n % 2 * 8;
        queries[n / 4][n % 4] = h < own.count
                                    ? job.queries.row<uint32_t>(
                                          row)[(own.first + h) * (SIZE / 2) + n / 2 * 4 + lane % 4]
                                    : 0;
    }

    running_softmax<SIZE, WARP_KEYS> softmax;
    for (int first = 0, slot = 0; first < selection.cols;
         first += WARP_KEYS, slot = (slot + 2) % SLOTS) {
        const int after_next = position_at(first + 2 * WARP_KEYS);
        warp_tile &key_tile = tiles[slot], &value_tile = tiles[(slot + 1) % SLOTS];
        gather_tile(tiles[(slot + 2) % SLOTS], keys, key_pitch, next);
        await_own_groups<2>();
        __syncwarp();
        float sums[2][4] = {};
        uint32_t weights[4], b[4];
#pragma unroll
        for (int k = 0; k < SIZE / 16; k++) {
            load_matrices(b, &key_tile[lane / 16 * 8 + lane % 8][16 * k + lane / 8 % 2 * 8]);
            multiply(sums[0], queries[k], b[0], b[1]);
            multiply(sums[1], queries[k], b[2], b[3]);
        }
        __syncwarp();
        gather_tile(key_tile, values, value_pitch, next);

        const uint32_t selected = __ballot_sync(ALL_LANES, present >= 0);
        memcpy(softmax.scores, sums, sizeof sums);
        softmax.mask_by({selected, selected}, lane);
        softmax.weigh(job.scale_log2);
        softmax.pack_weights(weights, 0);
        await_own_groups<2>();
        __syncwarp();
#pragma unroll
        for (int n = 0; n < SIZE / 16; n++) {
            load_transposed(b, &value_tile[lane % 16][16 * n + lane / 16 * 8]);
            multiply(softmax.out[2 * n], weights, b[0], b[1]);
            multiply(softmax.out[2 * n + 1], weights, b[2], b[3]);
        }
        __syncwarp();
        present = next;
        next = after_next;
    }

    await_own_copies();
    __syncwarp();
    softmax.deliver(lane, [&](int h, int g) { return &tiles[0][h][8 * g]; });
    __syncwarp();
    for (int h = 0; h < own.count; h++)
        job.out.row<uint4>(row)[(own.first + h) * (SIZE / 8) + lane] =
            *(const uint4 *)&tiles[0][h][8 * lane];
}

void launch_by_warps(assay_backend *backend, const assay_op *op, key_masks masks)
{
    attention_job job(op);
    job.masks = masks;
    launch(backend, op->kernel->name, warp_kernel, grid_of(op, job), WARP, 0, job, op->selection);
}

template <int PART> void launch_sparse(assay_backend *backend, const assay_op *op)
{
    launch_gather<PART>(backend, op, {});
}

template <int PART> bool fits(const assay_op *op)
{
    return assay_has_selection(op) && op->in.type->id == ASSAY_F16 && op->head_dim % 16 == 0 &&
           assay_value_size(op) == 4 * PART;
}

template <int PART> void add_sparse(assay_backend *backend, const char *name)
{
    if (!has_shared_memory(backend, shared_bytes(ASSAY_MAX_KEY, 4 * PART) + STATIC_BYTES))
        return;
    add_kernel(backend, name, ASSAY_OP_ATTENTION, launch_sparse<PART>, fits<PART>, ASSAY_FLASH);
}

} // namespace

void assay_flash_gather_cuda(assay_backend *backend, const assay_op *op, key_masks masks)
{
    if (is_cached_in_f16(op))
        launch_by_warps(backend, op, masks);
    else
        launch_gather<64>(backend, op, masks);
}

void assay_add_flash_sparse_cuda(assay_backend *backend, const assay_type *)
{
    add_sparse<32>(backend, "flash_sparse_d128");
    add_sparse<64>(backend, "flash_sparse_d256");
    add_sparse<128>(backend, "flash_sparse_d512");
}
