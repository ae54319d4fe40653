/* ATTENTION on tensor cores, in the manner of FlashAttention-2 (Dao, 2023): scores never reach
 * memory, and the softmax is kept running as tiles of keys go by.
 *
 * A block owns 64 queries of one head of one sequence, 16 to a warp. Queries, keys and values pass
 * through shared memory as fp16, whatever the cache's type; scores and outputs are summed in fp32.
 * While one of the key and value tiles is in use, the other is being fetched. Tiles of keys start
 * at multiples of their size, so a query's bits do not depend on the queries beside it. */
#include "kernels/cuda/tensor_cores.cuh"

namespace
{

constexpr int WARPS = 4, THREADS = WARPS * WARP, QUERIES = 16 * WARPS;

struct attention_job {
    rows out, queries, keys, values;
    const assay_span *spans;
    int head_size, heads_per_key;
    float scale_log2; /* the score scale, for exponentials in base 2 */
};

/* Rows are padded by 16 bytes, so that the eight rows of one ldmatrix fall in different banks. */
template <int D> using tile_row = __half[D + 8];

/* Starts to fill `tile` with one head of `count` rows from `first` on. Rows past `count`, and
 * columns past the head's size, become zeros. */
template <int D, int ROWS>
__device__ __forceinline__ void fetch_tile(tile_row<D> *tile, const rows &from, size_t first,
                                           int count, int head, int head_size)
{
    constexpr int GROUPS = D / 8, STEP = THREADS / GROUPS;
    const int g = threadIdx.x % GROUPS, group = head * (head_size / 8) + g;
    if (8 * g >= head_size)
        count = 0;
    if (from.type == ASSAY_F16) {
#pragma unroll
        for (int n = 0, r = threadIdx.x / GROUPS; n < ROWS / STEP; n++, r += STEP) {
            const void *source =
                r < count ? from.row<uint4>(first + r) + group : (uint4 *)from.data;
            copy_async(&tile[r][8 * g], source, r < count);
        }
        return;
    }
#pragma unroll 2
    for (int r = threadIdx.x / GROUPS; r < ROWS; r += STEP) {
        alignas(16) float x[8] = {};
        if (r < count)
            load_group(x, from.row<char>(first + r), from.type, group);
        *(uint4 *)&tile[r][8 * g] = pack_halves(x);
    }
}

/* Waits until every thread's fetches have landed, and every thread is done with the other tile. */
__device__ __forceinline__ void await_tile()
{
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
}

__device__ __forceinline__ uint32_t pack_pair(float low, float high)
{
    __half2 pair = __floats2half2_rn(low, high);
    return *(uint32_t *)&pair;
}

__device__ __forceinline__ float power_of_two(float x)
{
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* One warp's 16 queries, part of the way through their keys. */
template <int D, int KEYS> struct running {
    float out[D / 8][4] = {};
    float scores[KEYS / 8][4];
    float top[2] = {-INFINITY, -INFINITY}, sum[2] = {}; /* of this lane's two rows */

    __device__ __forceinline__ void score(const tile_row<D> *queries, const tile_row<D> *keys,
                                          int lane)
    {
#pragma unroll
        for (int n = 0; n < KEYS / 8; n++)
            scores[n][0] = scores[n][1] = scores[n][2] = scores[n][3] = 0;
#pragma unroll
        for (int k = 0; k < D; k += 16) {
            uint32_t a[4], b[4];
            load_matrices(a, &queries[lane % 16][k + lane / 16 * 8]);
#pragma unroll
            for (int n = 0; n < KEYS / 8; n += 2) {
                load_matrices(b, &keys[8 * n + lane / 16 * 8 + lane % 8][k + lane / 8 % 2 * 8]);
                multiply(scores[n], a, b[0], b[1]);
                multiply(scores[n + 1], a, b[2], b[3]);
            }
        }
    }

    /* The warp's first query sees the tile's keys up to `edge`, and each later one a key more. */
    __device__ __forceinline__ void mask(int edge, int lane)
    {
#pragma unroll
        for (int n = 0; n < KEYS / 8; n++)
#pragma unroll
            for (int j = 0; j < 4; j++)
                if (8 * n + 2 * (lane % 4) + j % 2 > edge + lane / 4 + 8 * (j / 2))
                    scores[n][j] = -INFINITY;
    }

    /* Turns scores into weights. Every query sees key 0, so `top` is finite after the first tile.
     */
    __device__ __forceinline__ void weigh(float scale_log2)
    {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            float most = top[h];
#pragma unroll
            for (int n = 0; n < KEYS / 8; n++)
                most = fmaxf(most, fmaxf(scores[n][2 * h], scores[n][2 * h + 1]));
            most = warp_reduce(most, larger(), 4);
            float shrink = power_of_two((top[h] - most) * scale_log2);
            top[h] = most;
            sum[h] *= shrink;
#pragma unroll
            for (int n = 0; n < KEYS / 8; n++)
#pragma unroll
                for (int j = 2 * h; j < 2 * h + 2; j++)
                    sum[h] += scores[n][j] = power_of_two((scores[n][j] - most) * scale_log2);
#pragma unroll
            for (int n = 0; n < D / 8; n++) {
                out[n][2 * h] *= shrink;
                out[n][2 * h + 1] *= shrink;
            }
        }
    }

    __device__ __forceinline__ void gather(const tile_row<D> *values, int lane)
    {
#pragma unroll
        for (int k = 0; k < KEYS / 8; k += 2) {
            const float *left = scores[k], *right = scores[k + 1];
            uint32_t a[4] = {pack_pair(left[0], left[1]), pack_pair(left[2], left[3]),
                             pack_pair(right[0], right[1]), pack_pair(right[2], right[3])},
                     b[4];
#pragma unroll
            for (int n = 0; n < D / 8; n += 2) {
                load_transposed(b, &values[8 * k + lane % 16][8 * n + lane / 16 * 8]);
                multiply(out[n], a, b[0], b[1]);
                multiply(out[n + 1], a, b[2], b[3]);
            }
        }
    }

    /* Leaves the finished rows in `tile`, from where they go out in whole 16-byte pieces. */
    __device__ __forceinline__ void finish(tile_row<D> *tile, int lane)
    {
        __syncwarp();
#pragma unroll
        for (int h = 0; h < 2; h++) {
            float inverse = 1 / warp_reduce(sum[h], add(), 4);
#pragma unroll
            for (int n = 0; n < D / 8; n++)
                *(uint32_t *)&tile[lane / 4 + 8 * h][8 * n + 2 * (lane % 4)] =
                    pack_pair(out[n][2 * h] * inverse, out[n][2 * h + 1] * inverse);
        }
        __syncwarp();
    }
};

/* For heads of up to D values. The grid is (heads, tiles of queries, sequences). */
template <int D, int KEYS>
__global__ void __launch_bounds__(THREADS) flash_kernel(attention_job job)
{
    extern __shared__ uint4 shared[];
    tile_row<D> *queries = (tile_row<D> *)shared, *keys = queries + QUERIES, *values = keys + KEYS;

    const assay_span span = job.spans[blockIdx.z];
    const int first = (gridDim.y - 1 - blockIdx.y) * QUERIES; /* the longest work starts first */
    if (first >= span.rows)
        return;
    const int head = blockIdx.x, key_head = head / job.heads_per_key, size = job.head_size;
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const int count = min(QUERIES, span.rows - first), key_count = span.position + first + count;
    const size_t first_row = span.first_row + first, cache_row = span.cache_row;
    tile_row<D> *own = queries + 16 * warp;

    running<D, KEYS> state;
    fetch_tile<D, QUERIES>(queries, job.queries, first_row, count, head, size);
    fetch_tile<D, KEYS>(keys, job.keys, cache_row, key_count, key_head, size);
    for (int key = 0; key < key_count; key += KEYS) {
        await_tile();
        fetch_tile<D, KEYS>(values, job.values, cache_row + key, key_count - key, key_head, size);
        state.score(own, keys, lane);
        await_tile();
        if (key + KEYS < key_count)
            fetch_tile<D, KEYS>(keys, job.keys, cache_row + key + KEYS, key_count - key - KEYS,
                                key_head, size);
        int edge = span.position + first + 16 * warp - key;
        if (edge < KEYS - 1)
            state.mask(edge, lane);
        state.weigh(job.scale_log2);
        state.gather(values, lane);
    }

    state.finish(own, lane);
    for (int item = lane; item < 16 * D / 8; item += WARP) {
        int r = 16 * warp + item / (D / 8), g = item % (D / 8);
        if (r < count && 8 * g < size)
            job.out.row<uint4>(first_row + r)[head * (size / 8) + g] = *(uint4 *)&queries[r][8 * g];
    }
}

template <int D, int KEYS>
void launch_flash(assay_backend *backend, const char *name, const assay_op *op)
{
    const assay_attention_settings *settings = &op->attention;
    attention_job job = {op->out,
                         op->in,
                         op->other,
                         op->third,
                         settings->spans,
                         (int)settings->head_size,
                         (int)(op->in.cols / op->other.cols),
                         op->scale * 1.44269504f};
    dim3 grid((unsigned)(op->in.cols / settings->head_size),
              blocks_for(settings->most_rows, QUERIES), (unsigned)settings->span_count);
    launch(backend, name, flash_kernel<D, KEYS>, grid, THREADS,
           (QUERIES + 2 * KEYS) * sizeof(tile_row<D>), job);
}

} // namespace

void assay_attention_cuda(assay_backend *backend, const assay_op *op)
{
    if (op->attention.head_size <= 64)
        launch_flash<64, 64>(backend, "flash_d64", op);
    else if (op->attention.head_size <= 128)
        launch_flash<128, 64>(backend, "flash_d128", op);
    else
        launch_flash<256, 32>(backend, "flash_d256", op);
}
