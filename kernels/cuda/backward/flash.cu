/* ATTENTION with `bf16`, both ways, in the manner of FlashAttention-2 (Dao, 2023): scores never
 * reach memory. It takes the plain form alone, with heads of up to 128 values.
 *
 * A block owns 64 queries or 64 keys of one head, 16 to a warp, and tiles of the other kind go by.
 * The formulas of the backward pass are in attention.cu. */
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/backward/bf16_copies.cuh"
#include "kernels/cuda/softmax.cuh"
#include "kernels/cuda/tensor_cores.cuh"

namespace
{

constexpr int THREADS = 4 * WARP, OWN = 64, WIDEST_HEAD = 128;

/* The rows of a tile that goes by, for heads of up to D values. */
template <int D> constexpr int PASSING = 64 * 64 / D;

/* What the backward pass needs of one query's softmax. */
struct row_sums {
    float log2_total; /* of the exponentials of its scaled scores */
    float mean;       /* of dP, weighted by P */
};

/* The job's queries, keys and values are copies in BF16, and so is `d_out`. */
struct backward_job : attention_job {
    rows d_out, d_queries, d_keys, d_values;
    row_sums *sums; /* [rows][heads] */
    float scale;
};

/* Rows are padded by 16 bytes, so that the eight of one ldmatrix fall in different banks. */
template <int D, int ROWS> struct tile {
    __half padded[ROWS][D + 8];

    /* Starts to fetch one head of `count` rows, from `first` on. The rest becomes zeros. */
    __device__ __forceinline__ void fetch(const rows &from, size_t first, int count, int head,
                                          int head_size)
    {
        const int groups = head_size / 8;
#pragma unroll
        for (int n = 0; n < ROWS * (D / 8) / THREADS; n++) {
            const int item = threadIdx.x + n * THREADS, r = item / (D / 8), g = item % (D / 8);
            const bool wanted = r < count && g < groups;
            copy_async(&padded[r][8 * g],
                       wanted ? from.row<uint4>(first + r) + head * groups + g : (uint4 *)from.data,
                       wanted);
        }
    }
};

/* result = (this warp's rows of `own`) passing^T */
template <int D, int N>
__device__ __forceinline__ void dot_rows(float (&result)[N / 8][4], const tile<D, OWN> &own,
                                         const tile<D, N> &passing)
{
    const int lane = threadIdx.x % WARP, first = threadIdx.x / WARP * 16;
#pragma unroll
    for (int n = 0; n < N / 8; n++)
        result[n][0] = result[n][1] = result[n][2] = result[n][3] = 0;
#pragma unroll
    for (int k = 0; k < D; k += 16) {
        uint32_t a[4], b[4];
        load_matrices(a, &own.padded[first + lane % 16][k + lane / 16 * 8]);
#pragma unroll
        for (int n = 0; n < N / 8; n += 2) {
            load_matrices(b,
                          &passing.padded[8 * n + lane / 16 * 8 + lane % 8][k + lane / 8 % 2 * 8]);
            multiply_bf16(result[n], a, b[0], b[1]);
            multiply_bf16(result[n + 1], a, b[2], b[3]);
        }
    }
}

/* sums += weights passing */
template <int D, int N>
__device__ __forceinline__ void
add_weighted(float (&sums)[D / 8][4], const float (&weights)[N / 8][4], const tile<D, N> &passing)
{
    const int lane = threadIdx.x % WARP;
#pragma unroll
    for (int k = 0; k < N / 16; k++) {
        uint32_t a[4], b[4];
        pack_columns<pack_bf16_pair>(a, weights, k);
#pragma unroll
        for (int n = 0; n < D / 8; n += 2) {
            load_transposed(b, &passing.padded[16 * k + lane % 16][8 * n + lane / 16 * 8]);
            multiply_bf16(sums[n], a, b[0], b[1]);
            multiply_bf16(sums[n + 1], a, b[2], b[3]);
        }
    }
}

/* Which of the block's own rows is this lane's first or second. */
__device__ __forceinline__ int own_row(int h)
{
    return threadIdx.x / WARP * 16 + threadIdx.x % WARP / 4 + 8 * h;
}

/* Gives this lane's row `h` of `sums`, times `factor`, to one head of an F32 row. */
template <bool ADDS, int GROUPS>
__device__ __forceinline__ void store_row(float *head, int head_size,
                                          const float (&sums)[GROUPS][4], int h, float factor)
{
    float2 *pairs = (float2 *)head + threadIdx.x % 4, before[GROUPS] = {};
#pragma unroll
    for (int n = 0; n < GROUPS; n++)
        if (ADDS && 8 * n < head_size)
            before[n] = pairs[4 * n];
#pragma unroll
    for (int n = 0; n < GROUPS; n++)
        if (8 * n < head_size)
            pairs[4 * n] = {before[n].x + factor * sums[n][2 * h],
                            before[n].y + factor * sums[n][2 * h + 1]};
}

/* The queries of a block. The grid is (heads, tiles of queries, sequences), and the longest work
 * starts first. */
template <int D> struct own_queries {
    static constexpr int N = PASSING<D>;
    struct tiles {
        tile<D, N> keys, values;
        tile<D, OWN> queries, d_out;
    };

    const attention_job &job;
    tiles &shared;
    const assay_span span = job.spans[blockIdx.z];
    const int head = blockIdx.x, first = (gridDim.y - 1 - blockIdx.y) * OWN,
              count = min(OWN, span.rows - first);

    __device__ __forceinline__ void fetch(tile<D, OWN> &to, const rows &from) const
    {
        to.fetch(from, span.first_row + first, count, head, job.key_size);
    }

    __device__ __forceinline__ float *head_in(const rows &matrix, int h) const
    {
        return matrix.row<float>(span.first_row + first + own_row(h)) + head * job.key_size;
    }

    /* Calls visit() for each tile of keys and values, with its masked scores in `softmax`. */
    template <typename Softmax, typename Visit>
    __device__ __forceinline__ void each_tile(Softmax &softmax, Visit visit) const
    {
        const int end = span.position + first + count, kv_head = head / job.heads_per_key;
        for (int key = 0; key < end; key += N) {
            const size_t row = (size_t)span.cache_row + key;
            __syncthreads();
            shared.keys.fetch(job.keys, row, end - key, kv_head, job.key_size);
            shared.values.fetch(job.values, row, end - key, kv_head, job.key_size);
            await_copies();
            dot_rows(softmax.scores, shared.queries, shared.keys);
            const int edge = span.position + first + threadIdx.x / WARP * 16 - key;
            if (edge < N - 1)
                softmax.mask(edge, threadIdx.x % WARP);
            visit();
        }
    }
};

template <int D> __global__ void __launch_bounds__(THREADS) forward_kernel(attention_job job)
{
    extern __shared__ uint4 memory[];
    auto &shared = *(typename own_queries<D>::tiles *)memory;
    const own_queries<D> own = {job, shared};
    if (own.count <= 0)
        return;
    running_softmax<D, PASSING<D>> softmax;
    own.fetch(shared.queries, job.queries);
    own.each_tile(softmax, [&] {
        softmax.weigh(job.scale_log2);
        add_weighted(softmax.out, softmax.scores, shared.values);
    });
#pragma unroll
    for (int h = 0; h < 2; h++) {
        const float total = warp_reduce(softmax.sum[h], add(), 4);
        if (own_row(h) < own.count)
            store_row<false>(own.head_in(job.out, h), job.key_size, softmax.out, h, 1 / total);
    }
}

/* The keys go by twice: for the rows' sums, and then for the queries' gradient. */
template <int D> __global__ void __launch_bounds__(THREADS) queries_kernel(backward_job job)
{
    constexpr int N = PASSING<D>;
    extern __shared__ uint4 memory[];
    auto &shared = *(typename own_queries<D>::tiles *)memory;
    const own_queries<D> own = {job, shared};
    if (own.count <= 0)
        return;
    own.fetch(shared.queries, job.queries);
    own.fetch(shared.d_out, job.d_out);
    running_softmax<8, N> softmax; /* its values are dP */
    float dp[N / 8][4];
    own.each_tile(softmax, [&] {
        softmax.weigh(job.scale_log2);
        dot_rows(dp, shared.d_out, shared.values);
#pragma unroll
        for (int i = 0; i < N / 2; i++)
            softmax.out[0][i % 4] += softmax.scores[i / 4][i % 4] * dp[i / 4][i % 4];
    });
    row_sums sums[2];
#pragma unroll
    for (int h = 0; h < 2; h++) {
        const float total = warp_reduce(softmax.sum[h], add(), 4),
                    weighted = softmax.out[0][2 * h] + softmax.out[0][2 * h + 1];
        sums[h] = {softmax.top[h] + log2f(total), warp_reduce(weighted, add(), 4) / total};
    }

    float d_queries[D / 8][4] = {};
    own.each_tile(softmax, [&] {
        dot_rows(dp, shared.d_out, shared.values);
#pragma unroll
        for (int i = 0; i < N / 2; i++) {
            const row_sums of = sums[i % 4 / 2];
            float &score = softmax.scores[i / 4][i % 4];
            score = power_of_two(fmaf(score, job.scale_log2, -of.log2_total)) *
                    (dp[i / 4][i % 4] - of.mean);
        }
        add_weighted(d_queries, softmax.scores, shared.keys);
    });
#pragma unroll
    for (int h = 0; h < 2; h++) {
        if (own_row(h) >= own.count)
            continue;
        const size_t row = own.span.first_row + own.first + own_row(h);
        if (threadIdx.x % 4 == 0)
            job.sums[row * job.heads + own.head] = sums[h];
        store_row<true>(own.head_in(job.d_queries, h), job.key_size, d_queries, h, job.scale);
    }
}

template <int D> struct key_tiles {
    tile<D, OWN> keys, values;
    tile<D, PASSING<D>> queries, d_out;
    row_sums sums[PASSING<D>];
};

/* The grid is (KV heads, tiles of keys, sequences). A sum runs through the queries of each head of
 * the group. */
template <int D> __global__ void __launch_bounds__(THREADS) keys_kernel(backward_job job)
{
    constexpr int N = PASSING<D>;
    extern __shared__ uint4 memory[];
    key_tiles<D> &shared = *(key_tiles<D> *)memory;
    const assay_span span = job.spans[blockIdx.z];
    const int kv_head = blockIdx.x, first = blockIdx.y * OWN, size = job.key_size;
    if (first >= span.rows)
        return;
    const size_t cache_row = (size_t)span.cache_row + first;
    shared.keys.fetch(job.keys, cache_row, span.rows - first, kv_head, size);
    shared.values.fetch(job.values, cache_row, span.rows - first, kv_head, size);
    float d_keys[D / 8][4] = {}, d_values[D / 8][4] = {};
    for (int head = kv_head * job.heads_per_key; head < (kv_head + 1) * job.heads_per_key; head++)
        for (int query = first; query < span.rows; query += N) {
            const int count = span.rows - query;
            const size_t row = span.first_row + query;
            __syncthreads();
            shared.queries.fetch(job.queries, row, count, head, size);
            shared.d_out.fetch(job.d_out, row, count, head, size);
            if (threadIdx.x < N)
                shared.sums[threadIdx.x] = (int)threadIdx.x < count
                                               ? job.sums[(row + threadIdx.x) * job.heads + head]
                                               : row_sums{};
            await_copies();
            float p[N / 8][4], ds[N / 8][4];
            dot_rows(p, shared.keys, shared.queries);
            dot_rows(ds, shared.values, shared.d_out);
#pragma unroll
            for (int n = 0; n < N / 8; n++)
#pragma unroll
                for (int j = 0; j < 4; j++) {
                    const int at = 8 * n + threadIdx.x % 4 * 2 + j % 2;
                    const row_sums of = shared.sums[at];
                    const bool sees = at < count && query + at >= first + own_row(j / 2);
                    p[n][j] =
                        sees ? power_of_two(fmaf(p[n][j], job.scale_log2, -of.log2_total)) : 0;
                    ds[n][j] = p[n][j] * (ds[n][j] - of.mean);
                }
            add_weighted(d_values, p, shared.d_out);
            add_weighted(d_keys, ds, shared.queries);
        }
#pragma unroll
    for (int h = 0; h < 2; h++) {
        if (first + own_row(h) >= span.rows)
            continue;
        const size_t row = cache_row + own_row(h);
        store_row<true>(job.d_keys.row<float>(row) + kv_head * size, size, d_keys, h, job.scale);
        store_row<true>(job.d_values.row<float>(row) + kv_head * size, size, d_values, h, 1);
    }
}

attention_job job_in_bf16(bf16_copies &copies, const assay_op *op)
{
    attention_job job(op);
    job.queries = copies.of(op->in);
    job.keys = copies.of(op->attention.k);
    job.values = copies.of(op->attention.v);
    return job;
}

dim3 grid_of(int heads, const assay_op *op)
{
    return dim3(heads, blocks_for(op->sequences.most_rows, OWN),
                (unsigned)op->sequences.span_count);
}

template <int D> void launch_forward(assay_backend *backend, const assay_op *op)
{
    bf16_copies copies = {backend, (char *)op->workspace};
    const attention_job job = job_in_bf16(copies, op);
    launch(backend, "flash_bf16", forward_kernel<D>, grid_of(job.heads, op), THREADS,
           dynamic_shared::portable<sizeof(typename own_queries<D>::tiles)>(), job);
}

template <int D> void launch_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    const char *name = "attention_backward";
    bf16_copies copies = {backend, (char *)d->workspace};
    const backward_job job = {
        job_in_bf16(copies, op), copies.of(d->out),         d->in,    d->attention.k,
        d->attention.v,          (row_sums *)copies.unused, op->scale};
    launch(backend, name, queries_kernel<D>, grid_of(job.heads, op), THREADS,
           dynamic_shared::portable<sizeof(typename own_queries<D>::tiles)>(), job);
    launch(backend, name, keys_kernel<D>, grid_of(job.heads / job.heads_per_key, op), THREADS,
           dynamic_shared::portable<sizeof(key_tiles<D>)>(), job);
}

void flash_forward(assay_backend *backend, const assay_op *op)
{
    (op->head_dim <= 64 ? launch_forward<64> : launch_forward<WIDEST_HEAD>)(backend, op);
}

} // namespace

bool assay_takes_flash_bf16(const assay_op *op)
{
    const assay_attention *attention = &op->attention;
    const bool sees_all = !attention->window || attention->window >= op->sequences.most_keys;
    return op->bf16 && !(op->off & ASSAY_FLASH) && op->head_dim <= WIDEST_HEAD &&
           assay_value_size(op) == op->head_dim && sees_all && !assay_has_selection(op) &&
           !attention->sinks.data && op->cap == 0;
}

size_t assay_flash_bf16_bytes(const assay_op *op)
{
    return 2 * (copy_bytes(op->in) + copy_bytes(op->attention.k)) +
           op->in.rows * (op->in.cols / op->head_dim) * sizeof(row_sums);
}

void assay_flash_bf16_backward_cuda(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    (op->head_dim <= 64 ? launch_backward<64> : launch_backward<WIDEST_HEAD>)(backend, op, d);
}

void assay_add_flash_bf16_cuda(assay_backend *backend, const assay_type *)
{
    if (backend->lacks_bf16)
        return;
    add_kernel(backend, "flash_bf16", ASSAY_OP_ATTENTION, flash_forward, assay_takes_flash_bf16,
               ASSAY_FLASH)
        .workspace = assay_flash_bf16_bytes;
}
