/* ATTENTION with its scores in memory, a band at a time: what the plain kernel and the backward
 * kernel share. */
#ifndef ASSAY_KERNELS_CUDA_SCORE_BANDS_CUH
#define ASSAY_KERNELS_CUDA_SCORE_BANDS_CUH

#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/tiles.cuh"

namespace
{

constexpr size_t SCORE_BYTES = 256 << 20; /* what a band stays near */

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
template <bool BF16>
__global__ void __launch_bounds__(TILE_THREADS)
    scores_kernel(attention_job job, band part, rows cache, bool recent)
{
    const head_scores h(job, part, blockIdx.y * TILE);
    const int first_key = blockIdx.x * TILE, keys = h.keys_seen(h.count - 1),
              groups = job.key_size / 8;
    if (h.count <= 0 || first_key >= keys)
        return;
    multiply_tile<BF16, ALONG_DEPTH, ALONG_DEPTH>(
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

/* If it ADDS, the result is F32. */
template <bool BF16, bool ADDS>
__global__ void __launch_bounds__(TILE_THREADS) values_kernel(attention_job job, band part)
{
    const head_scores h(job, part, blockIdx.y * TILE);
    const int first_col = blockIdx.x * TILE, keys = h.keys_seen(h.count - 1);
    if (h.count <= 0)
        return;
    /* With a tail, the terms come round again, for the recent values. */
    const int round = (keys + SLICE - 1) / SLICE * SLICE;
    multiply_tile<BF16, ALONG_DEPTH, ACROSS_DEPTH>(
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
            if (i >= h.count || first_col + j >= job.value_size)
                return;
            const int row = h.span.first_row + h.first + i,
                      col = h.head * job.value_size + first_col + j;
            store_value(job.out, row, col, ADDS ? job.out.row<float>(row)[col] + value : value);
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

/* Calls visit(part) for each band, from the first queries to the last. */
template <typename Visit> void each_band(const assay_op *op, Visit visit)
{
    const int spans = (int)op->sequences.span_count, queries = (int)op->sequences.most_rows;
    for (band part = largest_band(op); part.first_span < spans; part.first_span += part.spans) {
        part.spans = min(part.spans, spans - part.first_span);
        for (part.first_query = 0; part.first_query < queries; part.first_query += part.queries)
            visit(part);
    }
}

/* The band's scores, in the job's workspace. */
template <bool BF16> void launch_scores(assay_backend *backend, const attention_job &job, band part)
{
    const dim3 grid(part.keys / TILE, blocks_for(part.queries, TILE), job.heads * part.spans);
    for (int recent = 0; recent <= (job.tail > 0); recent++)
        launch(backend, "scores", scores_kernel<BF16>, grid, TILE_THREADS, 0, job, part,
               recent ? job.recent_keys : job.keys, recent);
}

/* The values, weighted by what the job's workspace holds in place of the scores. */
template <bool BF16, bool ADDS>
void launch_values(assay_backend *backend, const attention_job &job, band part)
{
    const dim3 grid(blocks_for(job.value_size, TILE), blocks_for(part.queries, TILE),
                    job.heads * part.spans);
    launch(backend, "values", values_kernel<BF16, ADDS>, grid, TILE_THREADS, 0, job, part);
}

} // namespace

#endif
