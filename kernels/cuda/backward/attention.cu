/* ATTENTION, backward. For each band it makes the softmax P again, and dP = (d out) v^T beside it.
 * The scores' gradient is dS = P (dP - the row's sum of P dP). Then d in += dS k, d k += dS^T in,
 * and d v += P^T (d out). */
#include "kernels/cuda/score_bands.cuh"

namespace
{

constexpr int THREADS = 256;

/* The keys that one query attends to, of those up to its own. */
struct kept_keys {
    int first;
    const float *selected; /* in rising order, and then negative; null if it has no selection */
    int entries;

    __device__ __forceinline__ bool has(int key) const
    {
        if (!selected)
            return key >= first;
        int low = 0;
        for (int high = entries; low < high;) {
            const int middle = (low + high) / 2;
            if (selected[middle] >= 0 && selected[middle] < key)
                low = middle + 1;
            else
                high = middle;
        }
        return low < entries && selected[low] == key;
    }
};

/* A warp owns a query. It turns the scores into P, and dP, which lies `apart` floats further on,
 * into the unscaled scores' gradient. Masked keys get 0 in both, up to a whole group of 8. */
__global__ void __launch_bounds__(THREADS)
    softmax_kernel(attention_job job, band part, size_t apart, rows selection, float scale)
{
    const head_scores h(job, part, blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP);
    if (h.count <= 0)
        return;
    const int lane = threadIdx.x % WARP, seen = h.keys_seen(0);
    const kept_keys kept = {max(seen - job.window, 0),
                            selection.data ? selection.row<float>(h.span.first_row + h.first)
                                           : nullptr,
                            selection.cols};
    float *p = h.scores.row<float>(0), *ds = p + apart, top = -INFINITY, total = 0, mean = 0;
    for (int key = lane; key < seen; key += WARP)
        top = kept.has(key) ? fmaxf(top, p[key]) : top;
    top = warp_reduce(top, larger());
    for (int key = lane; key < seen; key += WARP) {
        const float weight = kept.has(key) ? exp2f((p[key] - top) * job.scale_log2) : 0;
        total += weight;
        mean += weight * ds[key];
    }
    total = warp_reduce(total, add()) + job.sunk(h.head, top * job.scale_log2);
    mean = warp_reduce(mean, add()) / total;
    for (int key = lane; key < (seen + 7) / 8 * 8; key += WARP) {
        if (key >= seen || !kept.has(key)) {
            p[key] = ds[key] = 0;
            continue;
        }
        const float of_cap = job.cap != 0 ? p[key] / job.cap : 0;
        p[key] = exp2f((p[key] - top) * job.scale_log2) / total;
        ds[key] = p[key] * (ds[key] - mean) * scale * (1 - of_cap * of_cap);
    }
}

/* d_cache += W^T x, where W is what the job's workspace holds and x is the job's queries. The grid
 * is (tiles of a head's columns, tiles of keys, spans times KV heads). A sum runs through the
 * band's queries in each head of the group. */
template <bool BF16>
__global__ void __launch_bounds__(TILE_THREADS)
    cache_kernel(rows d_cache, attention_job job, band part)
{
    const int kv_heads = job.heads / job.heads_per_key, kv_head = blockIdx.z % kv_heads,
              span_in_band = blockIdx.z / kv_heads, size = job.key_size;
    const assay_span span = job.spans[part.first_span + span_in_band];
    const int first_col = blockIdx.x * TILE, first_key = blockIdx.y * TILE,
              first = max(part.first_query, first_key),
              end = min(span.rows, part.first_query + part.queries), count = end - first;
    if (count <= 0)
        return;
    const int depth = count * job.heads_per_key, first_head = kv_head * job.heads_per_key;
    multiply_tile<BF16, ACROSS_DEPTH, ACROSS_DEPTH>(
        depth,
        [&](float(&x)[8], int i, int k) {
            const int query = first + k % count;
            const size_t head = span_in_band * job.heads + first_head + k / count,
                         row = head * part.queries + query - part.first_query;
            if (k < depth && first_key + i <= query)
                load_group(x, (const char *)(job.workspace + row * part.keys), ASSAY_F32,
                           (first_key + i) / 8);
        },
        [&](float(&x)[8], int j, int k) {
            if (k < depth && first_col + j < size)
                load_group(x, job.queries.row<char>(span.first_row + first + k % count), ASSAY_F32,
                           ((first_head + k / count) * size + first_col + j) / 8);
        },
        [&](int i, int j, float value) {
            if (first_key + i < end && first_col + j < size)
                d_cache.row<float>((size_t)span.cache_row + first_key +
                                   i)[kv_head * size + first_col + j] += value;
        });
}

template <bool BF16>
void launch_cache(assay_backend *backend, rows d_cache, attention_job job, float *weights,
                  band part)
{
    job.workspace = weights;
    const dim3 grid(blocks_for(job.key_size, TILE), part.keys / TILE,
                    part.spans * job.heads / job.heads_per_key);
    launch(backend, "attention_backward", cache_kernel<BF16>, grid, TILE_THREADS, 0, d_cache, job,
           part);
}

template <bool BF16>
void launch_bands(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    const size_t apart = scores_bytes(op) / sizeof(float);
    float *p = (float *)d->workspace, *ds = p + apart;
    /* dP is the scores of d out against the values, and d in is the keys weighted by dS. */
    attention_job scores(op), d_weights(op), d_queries(op);
    scores.workspace = p;
    d_weights.queries = d->out;
    d_weights.keys = scores.values;
    d_weights.key_size = scores.value_size;
    d_weights.cap = 0;
    d_queries.out = d->in;
    d_queries.values = scores.keys;
    d_queries.value_size = scores.key_size;
    d_weights.workspace = d_queries.workspace = ds;
    each_band(op, [&](band part) {
        launch_scores<BF16>(backend, scores, part);
        launch_scores<BF16>(backend, d_weights, part);
        launch(backend, "attention_backward", softmax_kernel,
               dim3(blocks_for(part.queries, THREADS / WARP), 1, scores.heads * part.spans),
               THREADS, 0, scores, part, apart, op->selection, op->scale);
        launch_values<BF16, true>(backend, d_queries, part);
        launch_cache<BF16>(backend, d->attention.k, scores, ds, part);
        launch_cache<BF16>(backend, d->attention.v, d_weights, p, part);
    });
}

void attention_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    if (assay_takes_flash_bf16(op))
        assay_flash_bf16_backward_cuda(backend, op, d);
    else
        (op->bf16 ? launch_bands<true> : launch_bands<false>)(backend, op, d);
}

size_t backward_bytes(const assay_op *op)
{
    return assay_takes_flash_bf16(op) ? assay_flash_bf16_bytes(op) : 2 * scores_bytes(op);
}

} // namespace

void assay_add_attention_backward_cuda(assay_backend *backend, const assay_type *)
{
    backend->backward[ASSAY_OP_ATTENTION] = {attention_backward, backward_bytes, nullptr};
}
