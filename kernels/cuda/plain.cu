/* The plain twins of the tensor-core kernels: ATTENTION as three steps with its scores in memory,
 * and EXPERTS in fp32. All are one simple matmul, in which each sum runs through its terms in
 * order. */
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/picks.cuh"

namespace
{

constexpr int THREADS = 256, TILE = 64, SLICE = 32;
constexpr size_t SCORE_BYTES = 256
                               << 20; /* the scores are made a band at a time, to stay near this */

/* c = a b for one tile. a(x, i, k) gives a[i][k..k + 7]. b(x, j, k) gives b[k..k + 7][j] if
 * TRANSPOSED, else b[k][j..j + 7]. Both leave x as zeros past an edge. Calls c(i, j, value). */
template <bool TRANSPOSED, typename A, typename B, typename C>
__device__ void multiply_tile(int depth, A a, B b, C c)
{
    __shared__ alignas(16) float left[SLICE][TILE + 4], right[SLICE][TILE + 4];
    const int row = threadIdx.x / 4, k8 = threadIdx.x % 4 * 8, top = threadIdx.x / 16 * 4,
              side = threadIdx.x % 16 * 4;
    const int term = threadIdx.x / 8, j8 = threadIdx.x % 8 * 8;
    float sums[4][4] = {};
    for (int first = 0; first < depth; first += SLICE) {
        alignas(16) float x[8] = {}, y[8] = {};
        a(x, row, first + k8);
        b(y, TRANSPOSED ? row : j8, first + (TRANSPOSED ? k8 : term));
        __syncthreads();
#pragma unroll
        for (int n = 0; n < 8; n++) {
            left[k8 + n][row] = x[n];
            (TRANSPOSED ? right[k8 + n][row] : right[term][j8 + n]) = y[n];
        }
        __syncthreads();
#pragma unroll 8
        for (int k = 0; k < SLICE; k++)
#pragma unroll
            for (int n = 0; n < 16; n++)
                sums[n / 4][n % 4] =
                    fmaf(left[k][top + n / 4], right[k][side + n % 4], sums[n / 4][n % 4]);
    }
#pragma unroll
    for (int n = 0; n < 16; n++)
        c(top + n / 4, side + n % 4, sums[n / 4][n % 4]);
}

/* The part of the work whose scores are in memory: [sequence][head][query][key]. */
struct band {
    int first_span, spans, first_query, queries, keys;
};

/* One head of one sequence in a band. blockIdx.z counts them. */
struct head_scores {
    assay_span span;
    int head, key_head, first, count; /* the last two of queries in the sequence */
    rows scores;

    __device__ head_scores(const attention_job &job, const band &part, int first_in_band)
        : span(job.spans[part.first_span + blockIdx.z / job.heads]), head(blockIdx.z % job.heads),
          key_head(head / job.heads_per_key), first(part.first_query + first_in_band),
          count(min(TILE, min(span.rows, part.first_query + part.queries) - first)), scores(job.out)
    {
        scores.stride = part.keys * sizeof(float);
        scores.data = (char *)job.workspace +
                      ((size_t)blockIdx.z * part.queries + first_in_band) * scores.stride;
    }

    /* By query number `i` of this tile. */
    __device__ int keys_seen(int i) const
    {
        return span.position + first + i + 1;
    }
};

/* A second launch puts in those of the `recent` keys. */
__global__ void __launch_bounds__(THREADS)
    scores_kernel(attention_job job, band part, rows cache, bool recent)
{
    const head_scores h(job, part, blockIdx.y * TILE);
    const int first_key = blockIdx.x * TILE, keys = h.keys_seen(h.count - 1),
              groups = job.key_size / 8;
    if (h.count <= 0 || first_key >= keys)
        return;
    multiply_tile<true>(
        job.key_size,
        [&](float(&x)[8], int i, int k) {
            if (i < h.count && k < job.key_size)
                load_group(x, job.queries.row<char>(h.span.first_row + h.first + i),
                           job.queries.type, h.head * groups + k / 8);
        },
        [&](float(&x)[8], int j, int k) {
            if (first_key + j < keys && k < job.key_size)
                load_cached(x, cache.row<char>((size_t)h.span.cache_row + first_key + j),
                            cache.type, h.key_head * groups + k / 8, job.queries.type);
        },
        [&](int i, int j, float score) {
            if (i < h.count && (!recent || first_key + j >= h.keys_seen(i) - job.tail))
                h.scores.row<float>(i)[first_key + j] = job.capped(score);
        });
}

/* A warp owns a query. Masked keys get a weight of 0, up to a whole group of 8. */
__global__ void __launch_bounds__(THREADS) softmax_kernel(attention_job job, band part)
{
    const head_scores h(job, part, blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP);
    if (h.count <= 0)
        return;
    const int lane = threadIdx.x % WARP, seen = h.keys_seen(0), first = max(seen - job.window, 0);
    float *x = h.scores.row<float>(0), top = -INFINITY, total = 0;
    for (int key = lane; key < seen; key += WARP)
        top = key < first ? top : fmaxf(top, x[key]);
    top = warp_reduce(top, larger());
    for (int key = lane; key < seen; key += WARP)
        total += x[key] = key < first ? 0 : exp2f((x[key] - top) * job.scale_log2);
    total = warp_reduce(total, add()) + job.sunk(h.head, top * job.scale_log2);
    for (int key = lane; key < (seen + 7) / 8 * 8; key += WARP)
        x[key] = key < seen ? x[key] / total : 0;
}

__global__ void __launch_bounds__(THREADS) values_kernel(attention_job job, band part)
{
    const head_scores h(job, part, blockIdx.y * TILE);
    const int first_col = blockIdx.x * TILE, keys = h.keys_seen(h.count - 1);
    if (h.count <= 0)
        return;
    /* With a tail, the terms come round again, for the recent values. */
    const int round = (keys + SLICE - 1) / SLICE * SLICE;
    multiply_tile<false>(
        job.tail ? 2 * round : round,
        [&](float(&x)[8], int i, int term) {
            const int k = term % round;
            if (i < h.count && k < h.keys_seen(i))
                load_group(x, h.scores.row<char>(i), ASSAY_F32, k / 8);
            for (int n = 0; n < 8; n++)
                x[n] = (k + n >= h.keys_seen(i) - job.tail) == (term >= round) ? x[n] : 0;
        },
        [&](float(&x)[8], int j, int term) {
            const rows cache = term < round ? job.values : job.recent_values;
            if (term % round < keys && first_col + j < job.value_size)
                load_cached(x, cache.row<char>((size_t)h.span.cache_row + term % round), cache.type,
                            (h.key_head * job.value_size + first_col + j) / 8, job.queries.type);
        },
        [&](int i, int j, float value) {
            if (i < h.count && first_col + j < job.value_size)
                store_value(job.out, h.span.first_row + h.first + i,
                            h.head * job.value_size + first_col + j, value);
        });
}

band largest_band(const assay_op *op)
{
    const assay_sequences *sequences = &op->sequences;
    const size_t heads = op->in.cols / op->head_dim,
                 keys = assay_round_up(sequences->most_keys, TILE);
    const size_t fitting = SCORE_BYTES / (heads * keys * sizeof(float));
    const size_t queries = assay_min(sequences->most_rows, assay_max(fitting / TILE * TILE, TILE));
    const size_t spans =
        assay_min(assay_min(sequences->span_count, 65535 / heads), assay_max(fitting / queries, 1));
    return {0, (int)spans, 0, (int)queries, (int)keys};
}

size_t scores_bytes(const assay_op *op)
{
    const band part = largest_band(op);
    return op->in.cols / op->head_dim * part.spans * part.queries * part.keys * sizeof(float);
}

void launch_unfused(assay_backend *backend, const assay_op *op)
{
    const attention_job job(op);
    const int spans = (int)op->sequences.span_count, queries = (int)op->sequences.most_rows;
    for (band part = largest_band(op); part.first_span < spans; part.first_span += part.spans)
        for (part.first_query = 0; part.first_query < queries; part.first_query += part.queries) {
            const unsigned tiles = blocks_for(part.queries, TILE),
                           heads = job.heads * min(part.spans, spans - part.first_span);
            for (int recent = 0; recent <= (job.tail > 0); recent++)
                launch(backend, "scores", scores_kernel, dim3(part.keys / TILE, tiles, heads),
                       THREADS, 0, job, part, recent ? job.recent_keys : job.keys, recent);
            launch(backend, "softmax", softmax_kernel,
                   dim3(blocks_for(part.queries, THREADS / WARP), 1, heads), THREADS, 0, job, part);
            launch(backend, "values", values_kernel,
                   dim3(blocks_for(job.value_size, TILE), tiles, heads), THREADS, 0, job, part);
        }
}

__global__ void __launch_bounds__(THREADS) experts_f32_kernel(experts_job job)
{
    const int across = (job.out.cols + TILE - 1) / TILE, first_output = blockIdx.x % across * TILE;
    const pick_tile t = find_picks(job.routing, blockIdx.x / across, TILE);
    if (t.count == 0)
        return;
    multiply_tile<true>(
        job.in.cols,
        [&](float(&x)[8], int i, int k) {
            if (i < t.count && k < job.in.cols)
                load_group(x, job.in.row<char>(t.picks[i] / job.picks_per_row), ASSAY_F32, k / 8);
        },
        [&](float(&x)[8], int j, int k) {
            if (first_output + j < job.out.cols && k < job.in.cols)
                load_group(x,
                           job.weight.row<char>((size_t)t.expert * job.out.cols + first_output + j),
                           ASSAY_F32, k / 8);
        },
        [&](int i, int j, float value) {
            if (i < t.count && first_output + j < job.out.cols)
                job.out.row<float>(t.picks[i])[first_output + j] = value;
        });
}

void launch_experts_f32(assay_backend *backend, const assay_op *op)
{
    launch(backend, "experts", experts_f32_kernel, expert_tiles(op, TILE), THREADS, 0,
           experts_job(op));
}

bool is_decoded_f32(const assay_op *op)
{
    return !op->weight.stored && op->weight.type->id == ASSAY_F32;
}

} // namespace

void assay_add_plain_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "attention_unfused", ASSAY_OP_ATTENTION, launch_unfused).workspace =
        scores_bytes;
    add_kernel(backend, "experts_f32", ASSAY_OP_EXPERTS, launch_experts_f32, is_decoded_f32);
}
