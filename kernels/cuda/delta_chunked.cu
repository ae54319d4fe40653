/* DELTA in its chunked form (Yang and others, 2024), on tensor cores with split operands.
 *
 * All 16 tokens of a chunk meet the matrix S as it was at the chunk's start. Let d(i, j) be the
 * product of the decays after token j up to token i, and b the rates. Then
 *
 *     u_i   = b_i (v_i - d(i, -1) k_i S) - b_i (sum over j < i of d(i, j) (k_i k_j) u_j)
 *     out_i = d(i, -1) q_i S + (sum over j <= i of d(i, j) (q_i k_j) u_j)
 *     S     = d(15, -1) S + (sum over j of d(15, j) k_j^T u_j)
 *
 * The first line is a triangular system, whose inverse does not depend on S. A block owns one head
 * of one span, and works in rounds. First each pair of warps prepares a chunk in shared memory.
 * Then each warp takes its own 16 columns of S, which stay in registers, through those chunks. */
#include "kernels/cuda/delta.cuh"
#include "kernels/cuda/state_columns.cuh"

namespace
{

/* All of a chunk that does not depend on S. One warp calls each function. */
template <int SIZE> struct prepared_chunk {
    split_matrix<SIZE> queries, keys;
    split_matrix<TILE> scores;  /* d(i, j) q_i k_j */
    split_matrix<TILE> inverse; /* of the triangular system */
    float system[TILE][TILE + 4], rates[TILE];
    chunk_decays decays;

    /* Eight lanes share a token. */
    __device__ __forceinline__ void load_heads(const delta_job &job, chunk_rows rows, bool is_key)
    {
        const int lane = threadIdx.x % WARP;
#pragma unroll 2
        for (int t = lane / 8; t < TILE; t += WARP / 8) {
            alignas(16) float x[SIZE / 64][8] = {};
            float squares = 0;
#pragma unroll
            for (int n = 0; n < SIZE / 64; n++)
                if (const int g = 8 * n + lane % 8; t < rows.count && 8 * g < job.size)
                    load_group(x[n], (const char *)job.query_or_key(rows.first + t, is_key),
                               ASSAY_F32, g);
#pragma unroll
            for (int i = 0; i < SIZE / 8; i++)
                squares = fmaf(x[i / 8][i % 8], x[i / 8][i % 8], squares);
            const float factor = 1 / sqrtf(warp_reduce(squares, add(), 8) + 1e-6f);
#pragma unroll
            for (int n = 0; n < SIZE / 64; n++)
                (is_key ? keys : queries).set_group(t, 8 * n + lane % 8, x[n], factor);
        }
    }

    __device__ __forceinline__ void load_decays(const delta_job &job, chunk_rows rows)
    {
        const int j = threadIdx.x % TILE;
        decays.set(j < rows.count ? job.decay(rows.first + j) : 1);
        if (threadIdx.x % WARP < TILE)
            rates[j] = j < rows.count ? job.rate(rows.first + j) : 0;
    }

    /* d(i, j) x_i k_j */
    __device__ __forceinline__ tile times_keys(const split_matrix<SIZE> &x) const
    {
        tile sums = {};
#pragma unroll
        for (int n = 0; n < SIZE / TILE; n++)
            sums.add_matmul(x.as_left(n), keys.transposed_as_right(n));
#pragma unroll
        for (int v = 0; v < tile::VALUES; v++)
            sums[v] *= decays.between[tile::row(v)][tile::col(v)];
        return sums;
    }

    __device__ __forceinline__ void find_scores()
    {
        const tile found = times_keys(queries);
#pragma unroll
        for (int v = 0; v < tile::VALUES; v++)
            scores.set(tile::row(v), tile::col(v), found[v]);
    }

    /* By forward substitution, with a column for each lane. No entry of the inverse passes 1. */
    __device__ __forceinline__ void find_inverse()
    {
        const tile found = times_keys(keys);
#pragma unroll
        for (int v = 0; v < tile::VALUES; v++)
            system[tile::row(v)][tile::col(v)] = rates[tile::row(v)] * found[v];
        __syncwarp();
        const int j = threadIdx.x % WARP;
        if (j >= TILE)
            return;
        float column[TILE];
#pragma unroll
        for (int i = 0; i < TILE; i++) {
            column[i] = i == j;
#pragma unroll
            for (int earlier = 0; earlier < i; earlier++)
                column[i] = fmaf(-system[i][earlier], column[earlier], column[i]);
        }
#pragma unroll
        for (int i = 0; i < TILE; i++)
            inverse.set(i, j, column[i]);
    }
};

template <int SIZE> struct columns : state_columns<SIZE> {
    __device__ __forceinline__ columns(const delta_job &job)
        : state_columns<SIZE>(threadIdx.x / WARP * TILE, job.size, job.size)
    {
    }

    /* d(i, -1) k_i S and d(i, -1) q_i S. Both start from zeros. */
    __device__ __forceinline__ void recall(tile &by_key, tile &by_query,
                                           const prepared_chunk<SIZE> &chunk) const
    {
        const scaling scaled = this->state_scaling();
#pragma unroll
        for (int n = 0; n < SIZE / TILE; n++) {
            const split_tile left = this->state[n].as_left(scaled.factor);
            by_key.add_matmul(left, chunk.keys.transposed_as_right(n));
            by_query.add_matmul(left, chunk.queries.transposed_as_right(n));
        }
#pragma unroll
        for (int v = 0; v < tile::VALUES; v++) {
            const float factor = chunk.decays.from_start[tile::col(v)] * scaled.inverse;
            by_key[v] *= factor;
            by_query[v] *= factor;
        }
    }

    __device__ __forceinline__ void advance(const delta_job &job, const prepared_chunk<SIZE> &chunk,
                                            chunk_rows rows)
    {
        tile errors = this->load(rows.count, [&](int t) { return job.values(rows.first + t); });
        tile known = {}, results = {}, changes = {}, within = {};
        recall(known, results, chunk);
#pragma unroll
        for (int v = 0; v < tile::VALUES; v++)
            errors[v] = chunk.rates[tile::col(v)] * (errors[v] - known[v]);
        const scaling scaled(errors.largest());
        changes.add_matmul(errors.as_left(scaled.factor), chunk.inverse.transposed_as_right());
        within.add_matmul(changes.as_left(), chunk.scores.transposed_as_right());
#pragma unroll
        for (int v = 0; v < tile::VALUES; v++)
            results[v] = job.scale * fmaf(within[v], scaled.inverse, results[v]);
        this->store(
            rows.count, [&](int t) { return job.results(rows.first + t); }, results);
        float decay = chunk.decays.from_start[TILE - 1];
        ASSAY_PLANT(decay = job.fault.kind == ASSAY_FAULT_STATE ? 1 : decay;)
        this->update(changes, scaled.inverse, decay, chunk.decays, chunk.keys);
    }
};

/* For heads of up to SIZE. */
template <int SIZE> constexpr int WARPS = SIZE / TILE;
template <int SIZE> constexpr int ROUND_CHUNKS = WARPS<SIZE> / 2;

template <int SIZE>
__global__ void __launch_bounds__(WARPS<SIZE> *WARP, 2) chunked_kernel(delta_job job)
{
    extern __shared__ uint4 shared[];
    prepared_chunk<SIZE> *chunks = (prepared_chunk<SIZE> *)shared;
    const assay_span span = job.batch.spans[blockIdx.y];
    const int pair = threadIdx.x / WARP / 2, chunk_count = (span.rows + TILE - 1) / TILE;
    const bool has_keys = threadIdx.x / WARP % 2;
    columns<SIZE> own(job);
    if (job.matrix(span) && span.position)
        own.load_state(job.matrix(span));
    for (int first = 0; first < chunk_count; first += ROUND_CHUNKS<SIZE>) {
        const chunk_rows rows(span, first + pair);
        __syncthreads();
        chunks[pair].load_heads(job, rows, has_keys);
        if (!has_keys)
            chunks[pair].load_decays(job, rows);
        __syncthreads();
        if (has_keys)
            chunks[pair].find_inverse();
        else
            chunks[pair].find_scores();
        __syncthreads();
#pragma unroll 1
        for (int n = 0; n < min(ROUND_CHUNKS<SIZE>, chunk_count - first); n++)
            own.advance(job, chunks[n], chunk_rows(span, first + n));
    }
    if (job.matrix(span))
        own.store_state(job.matrix(span));
}

template <int SIZE>
constexpr size_t SHARED_BYTES = ROUND_CHUNKS<SIZE> * sizeof(prepared_chunk<SIZE>);

template <int SIZE> void add_chunked(assay_backend *backend, const char *name)
{
    if (!has_shared_memory(backend, SHARED_BYTES<SIZE>))
        return;
    add_kernel(
        backend, name, ASSAY_OP_DELTA,
        [](assay_backend *on, const assay_op *op) {
            launch(on, op->kernel->name, chunked_kernel<SIZE>, delta_grid(op), WARPS<SIZE> * WARP,
                   dynamic_shared::portable<SHARED_BYTES<SIZE>>(), delta_job(op));
        },
        [](const assay_op *op) {
            return op->head_dim <= SIZE && !assay_decays_by_channel(op) &&
                   op->sequences.most_rows > ASSAY_VECTOR_ROWS;
        },
        ASSAY_CHUNKED);
}

} // namespace

void assay_add_delta_chunked_cuda(assay_backend *backend, const assay_type *)
{
    add_chunked<64>(backend, "delta_chunked_d64");
    add_chunked<128>(backend, "delta_chunked_d128");
}
