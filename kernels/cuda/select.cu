/* SELECT, in the bands of kernels/sparse.h: the scores on tensor cores with split operands, and
 * then a radix selection. Each query and each key is scaled alone, so a row's bits do not depend on
 * the rows beside it. */
#include "kernels/cuda/caches.cuh"
#include "kernels/cuda/split_fp16.cuh"
#include "kernels/sparse.h"

namespace
{

constexpr int WARPS = 8, THREADS = WARPS * WARP, KEY_TILES = 4, KEYS = KEY_TILES * TILE;

/* For heads of up to SIZE. Key j stands for units[j] times what is held. */
template <int SIZE> struct key_tiles {
    split_matrix<SIZE> tiles[KEY_TILES];
    float units[KEYS];

    /* Eight lanes share a key. `count` of them are read, from block number `first` on. */
    __device__ __forceinline__ void load(const assay_sparse_job &job, size_t cache_row, int first,
                                         int count)
    {
        for (int j = threadIdx.x / 8; j < KEYS; j += THREADS / 8) {
            const char *row =
                job.keys.data + (cache_row + (first + j + 1) * job.block - 1) * job.keys.stride;
            alignas(16) float x[SIZE / 64][8] = {};
            float peak = 0;
#pragma unroll
            for (int n = 0; n < SIZE / 64; n++) {
                if (const int g = 8 * n + threadIdx.x % 8; j < count && 8 * g < (int)job.key_size)
                    load_any_group(x[n], row, job.keys.type, g);
                for (int i = 0; i < 8; i++)
                    peak = fmaxf(peak, fabsf(x[n][i]));
            }
            const scaling scaled(peak, 8);
#pragma unroll
            for (int n = 0; n < SIZE / 64; n++)
                tiles[j / TILE].set_group(j % TILE, 8 * n + threadIdx.x % 8, x[n], scaled.factor);
            if (threadIdx.x % 8 == 0)
                units[j] = scaled.inverse;
        }
    }
};

/* A lane's share of 16 dimensions of its two queries. */
__device__ __forceinline__ tile load_queries(const float *const (&heads)[2], int first)
{
    tile loaded;
#pragma unroll
    for (int v = 0; v < tile::VALUES; v += 2) {
        const float2 pair = *(const float2 *)(heads[v % 4 / 2] + first + tile::col(v));
        loaded[v] = pair.x;
        loaded[v + 1] = pair.y;
    }
    return loaded;
}

/* Adds one head's terms to the scores of the lane's two `rows`, in the keys' units. */
template <int SIZE>
__device__ __forceinline__ void add_head(tile (&scores)[KEY_TILES], const assay_sparse_job &job,
                                         const key_tiles<SIZE> &keys, const int (&rows)[2],
                                         int head)
{
    const int size = (int)job.key_size;
    const float *const heads[2] = {assay_sparse_floats(&job.queries, rows[0]) + head * size,
                                   assay_sparse_floats(&job.queries, rows[1]) + head * size};
    float peaks[2] = {};
#pragma unroll 4
    for (int first = 0; first < size; first += TILE) {
        const tile queries = load_queries(heads, first);
#pragma unroll
        for (int v = 0; v < tile::VALUES; v++)
            peaks[v % 4 / 2] = fmaxf(peaks[v % 4 / 2], fabsf(queries[v]));
    }
    const scaling scaled[2] = {scaling(peaks[0], 4), scaling(peaks[1], 4)};
    tile dots[KEY_TILES] = {};
#pragma unroll 2
    for (int first = 0; first < size; first += TILE) {
        tile queries = load_queries(heads, first);
#pragma unroll
        for (int v = 0; v < tile::VALUES; v++)
            queries[v] *= scaled[v % 4 / 2].factor;
        const split_tile left = queries.as_left();
#pragma unroll
        for (int n = 0; n < KEY_TILES; n++)
            dots[n].add_matmul(left, keys.tiles[n].transposed_as_right(first / TILE));
    }
    float weights[2];
#pragma unroll
    for (int h = 0; h < 2; h++)
        weights[h] =
            scaled[h].inverse *
            (job.head_weights.data ? assay_sparse_floats(&job.head_weights, rows[h])[head] : 1);
#pragma unroll
    for (int n = 0; n < KEY_TILES * tile::VALUES; n++) {
        const float dot = dots[n / 8][n % 8];
        scores[n / 8][n % 8] += weights[n % 4 / 2] * (dot < 0 ? 0 : dot);
    }
}

/* The grid is (tiles of keys, tiles of a span's queries in the band, spans). A warp has 16 queries.
 */
template <int SIZE>
__global__ void __launch_bounds__(THREADS, 2) scores_kernel(const assay_sparse_job job)
{
    extern __shared__ uint4 shared[];
    key_tiles<SIZE> &keys = *(key_tiles<SIZE> *)shared;
    const assay_span span = job.spans[blockIdx.z];
    const int first = max(span.first_row, (int)job.first_row) + blockIdx.y * WARPS * TILE,
              end = min(min(span.first_row + span.rows, (int)(job.first_row + job.rows)),
                        first + WARPS * TILE),
              first_key = blockIdx.x * KEYS,
              seen = (span.position + end - span.first_row) / (int)job.block;
    if (first >= end || first_key >= seen)
        return;
    keys.load(job, span.cache_row, first_key, seen - first_key);
    __syncthreads();
    const int top = first + threadIdx.x / WARP * TILE;
    if (top >= end)
        return;
    const int rows[2] = {min(top + tile::row(0), end - 1), min(top + tile::row(2), end - 1)};
    int heads = (int)job.heads;
    ASSAY_PLANT(heads -= job.fault == ASSAY_FAULT_INDEXER;)
    tile scores[KEY_TILES] = {};
    for (int head = 0; head < heads; head++)
        add_head(scores, job, keys, rows, head);
#pragma unroll
    for (int n = 0; n < KEY_TILES * tile::VALUES; n++) {
        const int row = top + tile::row(n % 8), j = n / 8 * TILE + tile::col(n % 8);
        if (row < end && first_key + j < seen)
            job.scores[(row - job.first_row) * job.row_scores + first_key + j] =
                scores[n / 8][n % 8] * keys.units[j];
    }
}

/* The last score to be taken: its rank, and how many of that rank are. */
struct threshold {
    uint32_t rank;
    int ties;
};

/* Finds it a byte at a time, among more scores than are wanted. Every thread must call it. */
__device__ threshold find_threshold(const float *scores, int count, int wanted)
{
    static_assert(THREADS == 256, "a thread has one value of a byte");
    __shared__ int counts[THREADS];
    __shared__ threshold found;
    threshold known = {0, wanted};
    for (int shift = 24; shift >= 0; shift -= 8) {
        counts[threadIdx.x] = 0;
        __syncthreads();
        for (int i = threadIdx.x; i < count; i += THREADS)
            if (const uint32_t rank = assay_float_rank(scores[i]) ^ known.rank; rank >> shift < 256)
                atomicAdd(&counts[rank >> shift], 1);
        __syncthreads();
        int above = 0;
        for (int byte = threadIdx.x + 1; counts[threadIdx.x] && byte < THREADS; byte++)
            above += counts[byte];
        if (above < known.ties && above + counts[threadIdx.x] >= known.ties)
            found = {known.rank | threadIdx.x << shift, known.ties - above};
        __syncthreads();
        known = found;
    }
    return known;
}

/* A block owns a row, and each warp a run of its scores. */
__global__ void __launch_bounds__(THREADS) top_k_kernel(const assay_sparse_job job)
{
    __shared__ int above_in[WARPS], ties_in[WARPS];
    const assay_sparse_query query = assay_sparse_query_at(&job, blockIdx.x);
    const int size = (int)job.block, count = (int)query.keys / size, wanted = (int)job.top_k,
              warp = threadIdx.x / WARP, lane = threadIdx.x % WARP,
              run = (count + THREADS - 1) / THREADS * WARP, end = min((warp + 1) * run, count);
    threshold last = count > wanted ? find_threshold(query.scores, count, wanted) : threshold{0, 0};
    ASSAY_PLANT(last.ties -= job.fault == ASSAY_FAULT_TOP_K && last.ties;)

    int above = 0, ties = 0, broken = 0;
    for (int i = warp * run + lane; i < end; i += WARP) {
        above += assay_float_rank(query.scores[i]) > last.rank;
        ties += assay_float_rank(query.scores[i]) == last.rank;
        broken |= !isfinite(query.scores[i]);
    }
    above = warp_reduce(above, add());
    ties = warp_reduce(ties, add());
    if (lane == 0) {
        above_in[warp] = above;
        ties_in[warp] = ties;
    }
    broken = block_reduce(broken, larger());
    int taken = last.ties;
    above = ties = 0; /* from here on, of the scores before */
    for (int other = 0; other < WARPS; other++) {
        above += other < warp ? above_in[other] : 0;
        ties += other < warp ? ties_in[other] : 0;
        taken += above_in[other];
    }

    float *out = assay_sparse_floats(&job.out, query.row);
    for (int first = warp * run; !broken && first < end; first += WARP) {
        const uint32_t rank = first + lane < end ? assay_float_rank(query.scores[first + lane]) : 0;
        const unsigned earlier = (1u << lane) - 1,
                       are_above = __ballot_sync(ALL_LANES, rank > last.rank),
                       are_ties = __ballot_sync(ALL_LANES, rank == last.rank);
        const int ties_before = ties + __popc(are_ties & earlier),
                  place = above + __popc(are_above & earlier) + min(ties_before, last.ties);
        const bool is_taken = rank > last.rank || (rank == last.rank && ties_before < last.ties);
        for (int i = 0; is_taken && i < size; i++)
            out[place * size + i] = (float)((first + lane) * size + i);
        above += __popc(are_above);
        ties += __popc(are_ties);
    }
    for (int i = (broken ? 0 : taken * size) + threadIdx.x; i < (wanted + 1) * size - 1;
         i += THREADS) {
        const int key = (count - taken) * size + i; /* of the unfinished block */
        out[i] = broken ? NAN : key < (int)query.keys ? (float)key : -1;
    }
}

template <int SIZE> void launch_select(assay_backend *backend, const assay_op *op)
{
    for (size_t row = 0; row < op->in.rows;) {
        const assay_sparse_job job = assay_sparse_band(op, row);
        const dim3 grid(blocks_for(job.row_scores, KEYS),
                        blocks_for(assay_min(job.rows, op->sequences.most_rows), WARPS * TILE),
                        (unsigned)op->sequences.span_count);
        launch(backend, op->kernel->name, scores_kernel<SIZE>, grid, THREADS,
               dynamic_shared::portable<sizeof(key_tiles<SIZE>)>(), job);
        launch(backend, op->kernel->name, top_k_kernel, (unsigned)job.rows, THREADS, 0, job);
        row += job.rows;
    }
}

template <int SIZE> void add_select(assay_backend *backend, const char *name)
{
    if (!has_shared_memory(backend, sizeof(key_tiles<SIZE>)))
        return;
    add_kernel(
        backend, name, ASSAY_OP_SELECT, launch_select<SIZE>,
        [](const assay_op *op) { return op->head_dim <= SIZE && op->head_dim % TILE == 0; },
        ASSAY_TENSOR_CORES)
        .workspace = assay_sparse_workspace;
}

} // namespace

void assay_add_select_cuda(assay_backend *backend, const assay_type *)
{
    add_select<128>(backend, "select_d128");
    add_select<256>(backend, "select_d256");
}
