/* ATTENTION for sequences of one query each. One query cannot fill a card, so its keys are split
 * among blocks, 256 to each, and a second kernel joins their results (Dao and others, 2023). Up to
 * 256 keys need only the first.
 *
 * A block reads its keys and values once for up to 4 query heads. Splits start at multiples of 256,
 * and joining one split changes nothing, so a query's bits do not depend on the others in the
 * batch. With a selection, it is the entries of that which are split. */
#include "kernels/cuda/attention.cuh"

namespace
{

constexpr int THREADS = 256, KEYS = ASSAY_SPLIT_KEYS, HEADS = 4;
constexpr int KEY_LANES = 8,
              KEY_SLOTS = THREADS / KEY_LANES; /* threads to a key, and keys at once */

/* What a split leaves for one head: its largest score, the sum of its weights, then its values. */
__host__ __device__ inline size_t part_floats(int value_size)
{
    return 2 + value_size;
}

struct block_state {
    float queries[HEADS][ASSAY_MAX_KEY];
    float weights[KEYS][HEADS];
    float sums[THREADS * 8 * HEADS]; /* [slot][head][value] */
    float top[HEADS], total[HEADS];
};

struct share {
    size_t cache_row;
    int count, key_head;
    int old;    /* those before the tail */
    int unseen; /* and before the window */
    /* Or NULL. The position of each key from `cache_row`, negative if its entry is empty. */
    const int *selected;

    __device__ __forceinline__ bool sees(int key) const
    {
        return key < count && (selected ? selected[key] >= 0 : key >= unseen);
    }

    __device__ void prefetch_head(const rows &cache, int key_heads) const
    {
        const int bytes = (int)cache.stride / key_heads; /* nearly, if rows are padded */
        for (int at = 0; (int)threadIdx.x < count && (int)threadIdx.x >= unseen && at < bytes;
             at += 32)
            prefetch(cache.row<char>(cache_row + threadIdx.x) + key_head * bytes + at);
    }

    /* A key that is not there repeats one that is. */
    __device__ __forceinline__ void load(float (&x)[8], const attention_job &job, const rows &cache,
                                         const rows &recent, int key, int g) const
    {
        key = min(key, count - 1);
        key = selected ? max(selected[key], 0) : key;
        const bool fresh = job.tail && key >= old;
        load_cached(x, fresh ? recent.row<char>(cache_row + key) : cache.row<char>(cache_row + key),
                    fresh ? ASSAY_F16 : cache.type, g, job.queries.type);
    }
};

__device__ __forceinline__ void score_keys(block_state &state, const attention_job &job,
                                           const share &keys)
{
    const int slot = threadIdx.x / KEY_LANES, groups = job.key_size / 8;
    float scores[KEYS / KEY_SLOTS][HEADS] = {};
    for (int g = threadIdx.x % KEY_LANES; g < groups; g += KEY_LANES) {
        alignas(16) float k[KEYS / KEY_SLOTS][8];
#pragma unroll
        for (int n = 0; n < KEYS / KEY_SLOTS; n++)
            keys.load(k[n], job, job.keys, job.recent_keys, slot + n * KEY_SLOTS,
                      keys.key_head * groups + g);
#pragma unroll
        for (int h = 0; h < HEADS; h++) {
            alignas(16) float q[8];
            load_group(q, (const char *)state.queries[h], ASSAY_F32, g);
#pragma unroll
            for (int n = 0; n < KEYS / KEY_SLOTS; n++)
#pragma unroll
                for (int j = 0; j < 8; j++)
                    scores[n][h] = fmaf(q[j], k[n][j], scores[n][h]);
        }
    }
#pragma unroll
    for (int n = 0; n < KEYS / KEY_SLOTS; n++)
#pragma unroll
        for (int h = 0; h < HEADS; h++) {
            float score = warp_reduce(scores[n][h], add(), KEY_LANES);
            if (threadIdx.x % KEY_LANES == h)
                state.weights[slot + n * KEY_SLOTS][h] =
                    keys.sees(slot + n * KEY_SLOTS) ? job.capped(score) : -INFINITY;
        }
}

/* A warp turns one head's scores into weights. A selection may leave a split with none. */
__device__ __forceinline__ void weigh(block_state &state, int h, float scale_log2)
{
    const int lane = threadIdx.x % WARP;
    float top = -1e30f, total = 0;
    for (int key = lane; key < KEYS; key += WARP)
        top = fmaxf(top, state.weights[key][h]);
    top = warp_reduce(top, larger());
    for (int key = lane; key < KEYS; key += WARP)
        total += state.weights[key][h] = exp2f((state.weights[key][h] - top) * scale_log2);
    total = warp_reduce(total, add());
    if (lane == 0) {
        state.top[h] = top;
        state.total[h] = total;
    }
}

/* A thread owns 8 values of every `slots`-th key. */
__device__ __forceinline__ void gather_values(block_state &state, const attention_job &job,
                                              const share &keys, int slots)
{
    const int groups = job.value_size / 8, slot = threadIdx.x / groups, g = threadIdx.x % groups;
    if (slot >= slots)
        return;
    float sums[HEADS][8] = {};
    for (int first = slot; first < keys.count; first += 8 * slots) {
        alignas(16) float v[8][8];
#pragma unroll
        for (int n = 0; n < 8; n++)
            keys.load(v[n], job, job.values, job.recent_values, first + n * slots,
                      keys.key_head * groups + g);
#pragma unroll
        for (int n = 0; n < 8; n++)
#pragma unroll
            for (int h = 0; h < HEADS; h++) {
                float weight =
                    first + n * slots < keys.count ? state.weights[first + n * slots][h] : 0;
#pragma unroll
                for (int j = 0; j < 8; j++)
                    sums[h][j] = fmaf(weight, v[n][j], sums[h][j]);
            }
    }
#pragma unroll
    for (int h = 0; h < HEADS; h++)
        for (int j = 0; j < 8; j += 4)
            *(float4 *)&state.sums[(slot * HEADS + h) * job.value_size + 8 * g + j] = {
                sums[h][j], sums[h][j + 1], sums[h][j + 2], sums[h][j + 3]};
}

/* The grid is (splits, key heads and their fours of query heads, sequences). With F16 the compiler
 * knows the cache's type, and so issues a thread's loads together. The cap would make the code
 * half as long again, which slows a kernel this brief. */
template <bool F16, bool CAPPED, bool SELECTED = false>
__global__ void __launch_bounds__(THREADS) split_kernel(attention_job job, rows selection)
{
    __shared__ alignas(16) block_state state;
    if (!CAPPED)
        job.cap = 0;
    if (F16) {
        job.keys.type = job.values.type = ASSAY_F16;
        job.tail = 0;
    }
    const assay_span span = job.spans[blockIdx.z]; /* which no kernel writes */
    const int fours = (job.heads_per_key + HEADS - 1) / HEADS, skipped = blockIdx.y % fours * HEADS;
    const int first = SELECTED ? 0 : blockIdx.x * KEYS, seen = span.position + 1 - first;
    share keys = {(size_t)span.cache_row + first,
                  min(KEYS, seen),
                  (int)blockIdx.y / fours,
                  seen - job.tail,
                  seen - job.window,
                  nullptr};
    const int first_head = keys.key_head * job.heads_per_key + skipped,
              heads = min(HEADS, job.heads_per_key - skipped);
    if (!SELECTED) {
        keys.prefetch_head(job.keys, job.heads / job.heads_per_key);
        keys.prefetch_head(job.values, job.heads / job.heads_per_key);
    }
    await_inputs();
    if (keys.count <= max(keys.unseen, 0))
        return;
    if constexpr (SELECTED) {
        static_assert(KEYS == THREADS, "a thread reads one entry");
        __shared__ int selected[KEYS];
        keys.count = min(KEYS, selection.cols - (int)blockIdx.x * KEYS);
        keys.selected = selected;
        const float entry =
            (int)threadIdx.x < keys.count
                ? selection.row<float>(span.first_row)[blockIdx.x * KEYS + threadIdx.x]
                : -1;
        selected[threadIdx.x] = entry >= 0 && entry < seen ? (int)entry : -1;
    }

    for (int item = threadIdx.x, groups = job.key_size / 8; item < HEADS * groups; item += THREADS)
        load_group(*(float(*)[8]) & state.queries[item / groups][item % groups * 8],
                   job.queries.row<char>(span.first_row), job.queries.type,
                   (first_head + min(item / groups, heads - 1)) * groups + item % groups);
    __syncthreads();
    score_keys(state, job, keys);
    __syncthreads();
    if (threadIdx.x / WARP < HEADS)
        weigh(state, threadIdx.x / WARP, job.scale_log2);
    __syncthreads();
    const int slots = THREADS / (job.value_size / 8);
    gather_values(state, job, keys, slots);
    __syncthreads();

    for (int item = threadIdx.x; item < heads * job.value_size; item += THREADS) {
        const int h = item / job.value_size, i = item % job.value_size;
        float sum = 0;
        for (int slot = 0; slot < slots; slot++)
            sum += state.sums[slot * HEADS * job.value_size + item];
        if (!job.workspace) {
            store_value(
                job.out, span.first_row, first_head * job.value_size + item,
                sum / (state.total[h] + job.sunk(first_head + h, state.top[h] * job.scale_log2)));
            continue;
        }
        float *part = job.workspace +
                      (((size_t)blockIdx.z * job.heads + first_head + h) * gridDim.x + blockIdx.x) *
                          part_floats(job.value_size);
        part[2 + i] = sum;
        if (i < 2)
            part[i] = i == 0 ? state.top[h] : state.total[h];
    }
}

/* The grid is (heads, sequences), and a thread owns one value. */
__global__ void join_kernel(attention_job job, int splits, bool selected)
{
    await_inputs();
    const assay_span span = job.spans[blockIdx.y];
    const size_t stride = part_floats(job.value_size);
    const float *parts =
        job.workspace + ((size_t)blockIdx.y * job.heads + blockIdx.x) * splits * stride;
    splits = selected ? splits : min(splits, span.position / KEYS + 1);
    const int first = max(span.position + 1 - job.window, 0) / KEYS;
    float top = -INFINITY, total = 0, sum = 0;
#pragma unroll 8
    for (int s = first; s < splits; s++)
        top = fmaxf(top, parts[s * stride]);
#pragma unroll 8
    for (int s = first; s < splits; s++) {
        float shrink = exp2f((parts[s * stride] - top) * job.scale_log2);
        ASSAY_PLANT(shrink = job.fault.kind == ASSAY_FAULT_SWITCH_POINT ? 1 : shrink;)
        total = fmaf(shrink, parts[s * stride + 1], total);
        sum = fmaf(shrink, parts[s * stride + 2 + threadIdx.x], sum);
    }
    store_value(job.out, span.first_row, blockIdx.x * job.value_size + threadIdx.x,
                sum / (total + job.sunk(blockIdx.x, top * job.scale_log2)));
}

unsigned splits_of(const assay_op *op)
{
    return blocks_for(assay_has_selection(op) ? op->selection.cols : op->sequences.most_keys, KEYS);
}

void launch_split(assay_backend *backend, const assay_op *op)
{
    const attention_job job(op);
    const bool f16 = is_cached_in_f16(op), selected = assay_has_selection(op);
    dim3 grid(splits_of(op), job.heads / job.heads_per_key * blocks_for(job.heads_per_key, HEADS),
              (unsigned)op->sequences.span_count);
    auto *kernel = f16 ? split_kernel<true, false> : split_kernel<false, false>;
    if (job.cap != 0)
        kernel = f16 ? split_kernel<true, true> : split_kernel<false, true>;
    if (selected)
        kernel = f16 ? split_kernel<true, false, true> : split_kernel<false, false, true>;
    launch_in_step(backend, op, grid.z, kernel, grid, THREADS, 0, job, op->selection);
    if (job.workspace)
        launch_in_step(backend, op, grid.z, join_kernel, dim3(job.heads, grid.z), job.value_size, 0,
                       job, (int)grid.x, selected);
}

size_t parts_bytes(const assay_op *op)
{
    const attention_job job(op);
    return op->sequences.span_count * job.heads * splits_of(op) * part_floats(job.value_size) *
           sizeof(float);
}

template <bool SELECTED> bool has_lone_queries(const assay_op *op)
{
    return op->sequences.most_rows == 1 && assay_has_selection(op) == SELECTED;
}

bool needs_one_split(const assay_op *op)
{
    return has_lone_queries<false>(op) && op->sequences.most_keys <= KEYS;
}

} // namespace

void assay_add_split_kv_cuda(assay_backend *backend, const assay_type *)
{
    const unsigned needs = ASSAY_FLASH | ASSAY_SPLIT_KV;
    add_kernel(backend, "split_kv_short", ASSAY_OP_ATTENTION, launch_split, needs_one_split, needs);
    add_kernel(backend, "split_kv_long", ASSAY_OP_ATTENTION, launch_split, has_lone_queries<false>,
               needs)
        .workspace = parts_bytes;
    add_kernel(backend, "split_kv_sparse", ASSAY_OP_ATTENTION, launch_split, has_lone_queries<true>,
               needs)
        .workspace = parts_bytes;
}
