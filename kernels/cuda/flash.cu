/* ATTENTION on tensor cores, in the manner of FlashAttention-2 (Dao, 2023): scores never reach
 * memory, and the softmax is kept running as tiles of keys go by.
 *
 * A block owns 64 queries of one head of one sequence, 16 to a warp. Queries, keys and values pass
 * through shared memory as fp16, whatever the cache's type; scores and outputs are summed in fp32.
 * While one of the key and value tiles is in use, the other is being fetched. Tiles of keys start
 * at multiples of their size, so a query's bits do not depend on the queries beside it. */
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/flash_faults.cuh"
#include "kernels/cuda/softmax.cuh"
#include "kernels/cuda/tensor_cores.cuh"

namespace
{

constexpr int WARPS = 4, THREADS = WARPS * WARP, QUERIES = 16 * WARPS;

/* Keys or values. Rows are padded by 16 bytes, so that the eight rows of one ldmatrix fall in
 * different banks. */
template <int D, int ROWS> struct cache_tile {
    __half padded[ROWS][D + 8];

    __device__ __half *at(int row, int col)
    {
        return &padded[row][col];
    }
};

/* The warps' queries lie side by side and share that padding, without which the widest head would
 * not fit in every card's shared memory. */
template <int D> struct query_tile {
    __half padded[16][WARPS * D + 8];

    __device__ __half *at(unsigned row, int col)
    {
        return of_warp(row / 16, row % 16, col);
    }

    __device__ __half *of_warp(int warp, int row, int col)
    {
        return &padded[row][warp * D + col];
    }
};

template <int DK, int D, int KEYS> struct block_tiles {
    query_tile<DK> queries;
    cache_tile<DK, KEYS> keys;
    cache_tile<D, KEYS> values;
};

/* Some columns of a matrix, counted in groups of 8. */
struct strip {
    const rows &from;
    int first_group, groups;
};

/* Starts to fill `tile` with `count` rows of a strip, from `first` on. Rows past `count`, and
 * columns past the strip, become zeros. */
template <int D, int ROWS, bool F16, typename Tile>
__device__ __forceinline__ void fetch_tile(Tile &tile, const strip &part, size_t first, int count)
{
    constexpr int GROUPS = D / 8;
    const rows &from = part.from;
    if (F16 || from.type == ASSAY_F16) {
#pragma unroll
        for (unsigned n = 0; n < ROWS * GROUPS / THREADS; n++) {
            const int r = (threadIdx.x + n * THREADS) / GROUPS,
                      g = (threadIdx.x + n * THREADS) % GROUPS;
            const bool wanted = r < count && g < part.groups;
            copy_async(tile.at(r, 8 * g),
                       wanted ? from.row<uint4>(first + r) + part.first_group + g
                              : (uint4 *)from.data,
                       wanted);
        }
    } else {
#pragma unroll 2
        for (unsigned item = threadIdx.x; item < ROWS * GROUPS; item += THREADS) {
            const int r = item / GROUPS, g = item % GROUPS;
            alignas(16) float x[8] = {};
            if (r < count && g < part.groups)
                load_any_group(x, from.row<char>(first + r), from.type, part.first_group + g);
            *(uint4 *)tile.at(r, 8 * g) = pack_halves(x);
        }
    }
}

/* One warp's 16 queries, part of the way through their keys. */
template <int DK, int D, int KEYS> struct running : running_softmax<D, KEYS> {
    using running_softmax<D, KEYS>::out;
    using running_softmax<D, KEYS>::scores;
    ASSAY_PLANT(flash_fault fault;)

    __device__ __forceinline__ void score(query_tile<DK> &queries, cache_tile<DK, KEYS> &keys,
                                          int warp, int lane)
    {
#pragma unroll
        for (int n = 0; n < KEYS / 8; n++)
            scores[n][0] = scores[n][1] = scores[n][2] = scores[n][3] = 0;
#pragma unroll
        for (int k = 0; k < DK; k += 16) {
            uint32_t a[4], b[4];
            load_matrices(a, queries.of_warp(warp, lane % 16, k + lane / 16 * 8));
#pragma unroll
            for (int n = 0; n < KEYS / 8; n += 2) {
                load_matrices(b, keys.at(8 * n + lane / 16 * 8 + lane % 8, k + lane / 8 % 2 * 8));
                ASSAY_PLANT(fault.blunt(a); fault.blunt(b);)
                multiply(scores[n], a, b[0], b[1]);
                multiply(scores[n + 1], a, b[2], b[3]);
            }
        }
    }

    __device__ __forceinline__ void cap(const attention_job &job)
    {
#pragma unroll
        for (int n = 0; n < KEYS / 8; n++)
#pragma unroll
            for (int j = 0; j < 4; j++)
                scores[n][j] = job.capped(scores[n][j]);
    }

    __device__ __forceinline__ void gather(cache_tile<D, KEYS> &values, int lane)
    {
#pragma unroll
        for (int k = 0; k < KEYS / 8; k += 2) {
            uint32_t a[4], b[4];
            this->pack_weights(a, k / 2);
#pragma unroll
            for (int n = 0; n < D / 8; n += 2) {
                load_transposed(b, values.at(8 * k + lane % 16, 8 * n + lane / 16 * 8));
                multiply(out[n], a, b[0], b[1]);
                multiply(out[n + 1], a, b[2], b[3]);
            }
        }
    }

    /* Leaves the finished rows in `tile`, from where they go out in whole 16-byte pieces. */
    __device__ __forceinline__ void finish(query_tile<DK> &tile, int warp, int lane)
    {
        ASSAY_PLANT(fault.disturb(out);)
        __syncwarp();
        this->deliver(lane, [&](int r, int g) { return tile.of_warp(warp, r, 8 * g); });
        __syncwarp();
    }
};

/* For keys of up to DK values. A block makes D values of its head, so a wider head takes several.
 * The grid is (heads and those parts, tiles of queries, sequences). */
template <int DK, int D, int KEYS, bool F16, bool CAPPED, bool MASKED>
__global__ void __launch_bounds__(THREADS) flash_kernel(attention_job job)
{
    extern __shared__ uint4 shared[];
    auto &[queries, keys, values] = *(block_tiles<DK, D, KEYS> *)shared;

    const assay_span span = job.spans[blockIdx.z];
    const int first = (gridDim.y - 1 - blockIdx.y) * QUERIES; /* the longest work starts first */
    const int rows_taken = MASKED ? min(span.rows, job.masks.keys - span.position) : span.rows;
    if (first >= rows_taken)
        return;
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const int count = min(QUERIES, rows_taken - first), key_count = span.position + first + count;
    const int head = blockIdx.x % job.heads, part = blockIdx.x / job.heads * (D / 8);
    const int key_groups = job.key_size / 8, value_groups = job.value_size / 8;
    const size_t first_row = span.first_row + first;
    int key_head = head / job.heads_per_key;
    size_t cache_row = span.cache_row;

    running<DK, D, KEYS> state;
    ASSAY_PLANT(state.fault.begin(job, span, F16, key_head, cache_row);)
    fetch_tile<DK, QUERIES, true>(queries, {job.queries, head * key_groups, key_groups}, first_row,
                                  count);

    /* With a tail, the old keys go by first, and then the recent ones. */
    const int tail = F16 ? 0 : job.tail;
    for (int recent = 0; recent <= (tail > 0); recent++) {
        const rows cached_keys = recent ? job.recent_keys : job.keys,
                   cached_values = recent ? job.recent_values : job.values;
        const strip key_strip = {cached_keys, key_head * key_groups, key_groups};
        const strip value_strip = {cached_values, key_head * value_groups + part,
                                   value_groups - part};
        const int lag = recent ? 0 : tail, end = key_count - lag;
        int reach = recent ? min(tail, job.window) : job.window;
        ASSAY_PLANT(reach += state.fault.kind == ASSAY_FAULT_WINDOW;)
        const int start = max(span.position + first + 1 - reach, 0) / KEYS * KEYS;
        if (start < end)
            fetch_tile<DK, KEYS, F16>(keys, key_strip, cache_row + start, end - start);
        for (int key = start; key < end; key += KEYS) {
            await_copies();
            fetch_tile<D, KEYS, F16>(values, value_strip, cache_row + key, end - key);
            ASSAY_PLANT(state.fault.delay(warp);)
            [[maybe_unused]] uint32_t selected[2];
            for (int h = 0; MASKED && h < 2; h++)
                selected[h] =
                    job.masks.words[(first_row + min(16 * warp + lane / 4 + 8 * h, count - 1)) *
                                        job.masks.row_words +
                                    key / 32];
            state.score(queries, keys, warp, lane);
            if (CAPPED)
                state.cap(job);

            ASSAY_PLANT(if (!state.fault.drops_barrier()))
            await_copies();
            if (key + KEYS < end)
                fetch_tile<DK, KEYS, F16>(keys, key_strip, cache_row + key + KEYS,
                                          end - key - KEYS);
            int edge = span.position + first + 16 * warp - key - lag;
            ASSAY_PLANT(edge += state.fault.kind == ASSAY_FAULT_MASK;)
            if (edge < KEYS - 1)
                state.mask(edge, lane);
            if (edge + lag - reach + 15 >= 0)
                state.mask_older(edge + lag - reach, lane);
            if constexpr (MASKED)
                state.mask_by(selected, lane);
            state.weigh(job.scale_log2);
            state.gather(values, lane);
        }
    }

    for (int h = 0; job.sinks && lane % 4 == 0 && h < 2; h++)
        state.sum[h] += job.sunk(head, state.top[h]);
    state.finish(queries, warp, lane);
    for (int item = lane; item < 16 * D / 8; item += WARP) {
        int r = 16 * warp + item / (D / 8), g = item % (D / 8);
        if (r < count && g < value_groups - part)
            job.out.row<uint4>(first_row + r)[head * value_groups + part + g] =
                *(uint4 *)queries.at(r, 8 * g);
    }
}

template <int DK, int D, int KEYS, bool F16, bool CAPPED, bool MASKED = false> struct flash {
    static void start(assay_backend *backend, const assay_op *op, key_masks masks)
    {
        attention_job job(op);
        job.masks = masks;
        ASSAY_PLANT(job.fault = assay_flaky_fault_in(op);)
        dim3 grid(job.heads * blocks_for(job.value_size, D),
                  blocks_for(op->sequences.most_rows, QUERIES), (unsigned)op->sequences.span_count);
        launch(backend, "flash", flash_kernel<DK, D, KEYS, F16, CAPPED, MASKED>, grid, THREADS,
               dynamic_shared::portable<sizeof(block_tiles<DK, D, KEYS>)>(), job);
    }

    static void launcher(assay_backend *backend, const assay_op *op)
    {
        start(backend, op, {});
    }

    static bool takes(const assay_op *op)
    {
        return op->in.type->id == ASSAY_F16 && op->head_dim <= DK && is_cached_in_f16(op) == F16 &&
               (op->cap != 0) == CAPPED;
    }
};

/* One kernel for an f16 cache, and one that converts any other as it fetches. */
template <int DK, int D, int KEYS, bool CAPPED = false>
void add_flash(assay_backend *backend, const char *f16_name, const char *other_name)
{
    using direct = flash<DK, D, KEYS, true, CAPPED>;
    using converting = flash<DK, D, KEYS, false, CAPPED>;
    if (!has_shared_memory(backend, sizeof(block_tiles<DK, D, KEYS>)))
        return;
    add_kernel(backend, f16_name, ASSAY_OP_ATTENTION, direct::launcher, direct::takes, ASSAY_FLASH);
    add_kernel(backend, other_name, ASSAY_OP_ATTENTION, converting::launcher, converting::takes,
               ASSAY_FLASH);
}

} // namespace

bool assay_has_flash_masked_cuda(const assay_backend *backend)
{
    return has_shared_memory(backend, sizeof(block_tiles<256, 256, 32>));
}

void assay_flash_masked_cuda(assay_backend *backend, const assay_op *op, key_masks masks)
{
    if (is_cached_in_f16(op))
        flash<256, 256, 32, true, false, true>::start(backend, op, masks);
    else
        flash<256, 256, 32, false, false, true>::start(backend, op, masks);
}

void assay_add_flash_cuda(assay_backend *backend, const assay_type *)
{
    add_flash<64, 64, ASSAY_FLASH_KEYS>(backend, "flash_f16_d64", "flash_convert_d64");
    add_flash<128, 128, ASSAY_FLASH_KEYS>(backend, "flash_f16_d128", "flash_convert_d128");
    add_flash<192, 128, ASSAY_FLASH_KEYS>(backend, "flash_f16_d192", "flash_convert_d192");
    add_flash<256, 256, 32>(backend, "flash_f16_d256", "flash_convert_d256");
    add_flash<512, 256, 16>(backend, "flash_f16_d512", "flash_convert_d512");
    add_flash<ASSAY_MAX_KEY, 256, 16>(backend, "flash_f16_d576", "flash_convert_d576");
    /* Gemma 2's heads. */
    add_flash<128, 128, ASSAY_FLASH_KEYS, true>(backend, "flash_f16_capped_d128",
                                                "flash_convert_capped_d128");
    add_flash<256, 256, 32, true>(backend, "flash_f16_capped_d256", "flash_convert_capped_d256");
}
