/* SCAN in its chunked form (Dao and Gu, 2024), on tensor cores with split operands. With the decays
 * d of state_columns.cuh, and u_j as x_j times its step:
 *
 *     out_i = d(i, -1) C_i S + (sum over j <= i of d(i, j) (C_i B_j) u_j) + D x_i
 *     S     = d(15, -1) S + (sum over j of d(15, j) B_j^T u_j)
 *
 * A warp owns 16 columns of one head of one span, and a block's warps share a group's B and C. The
 * block works in rounds. First each pair of warps prepares a chunk in shared memory. Then each warp
 * takes its columns through those chunks. */
#include "kernels/cuda/sequences.cuh"
#include "kernels/cuda/state_columns.cuh"
#include "kernels/exponential.h"

namespace
{

constexpr int SIZE = 128, WARPS = 8, ROUND_CHUNKS = WARPS / 2;

struct scan_job {
    rows out, in, dt, a, d;
    const float *dt_bias;
    sequences batch;
    int size, width, groups, group_heads, head_warps;
    ASSAY_PLANT(assay_fault fault;)

    scan_job(const assay_op *op)
        : out(op->out), in(op->in), dt(op->scan.dt), a(op->scan.a), d(op->scan.d),
          dt_bias((const float *)op->scan.dt_bias.data), batch(op), size((int)op->heads.size),
          width((int)op->head_dim), groups((in.cols - out.cols) / (2 * size)),
          group_heads(dt.cols / groups), head_warps((width + TILE - 1) / TILE)
    {
        ASSAY_PLANT(fault = assay_fault_in(op);)
    }
};

/* A chunk's B or C, which stands for `unit` times what it holds. */
struct scaled_rows {
    split_matrix<SIZE> values;
    float unit;

    /* One warp reads the rows twice, the first time for their peak. */
    __device__ __forceinline__ void load(const scan_job &job, chunk_rows rows, int first_col)
    {
        const auto each_group = [&](auto visit) {
#pragma unroll 4
            for (int n = threadIdx.x % WARP; n < TILE * SIZE / 8; n += WARP) {
                const int t = n / (SIZE / 8), g = n % (SIZE / 8);
                alignas(16) float x[8] = {};
                if (t < rows.count && 8 * g < job.size)
                    load_group(x, (const char *)(job.in.row<float>(rows.first + t) + first_col),
                               ASSAY_F32, g);
                visit(t, g, x);
            }
        };
        float peak = 0;
        each_group([&](int, int, const float(&x)[8]) {
            for (int j = 0; j < 8; j++)
                peak = fmaxf(peak, fabsf(x[j]));
        });
        const scaling scaled(peak);
        each_group(
            [&](int t, int g, const float(&x)[8]) { values.set_group(t, g, x, scaled.factor); });
        if (threadIdx.x % WARP == 0)
            unit = scaled.inverse;
    }
};

struct prepared_chunk {
    scaled_rows b, c;
    tile scores[WARP]; /* C_i B_j, by lane */

    __device__ __forceinline__ void find_scores()
    {
        tile sums = {};
#pragma unroll
        for (int n = 0; n < SIZE / TILE; n++)
            sums.add_matmul(c.values.as_left(n), b.values.transposed_as_right(n));
#pragma unroll
        for (int v = 0; v < tile::VALUES; v++)
            sums[v] = sums[v] * b.unit * c.unit;
        scores[threadIdx.x % WARP] = sums;
    }
};

struct shared_memory {
    prepared_chunk chunks[ROUND_CHUNKS];
    chunk_decays decays[WARPS];
};

struct columns : state_columns<SIZE> {
    int head;

    __device__ __forceinline__ columns(const scan_job &job, int head, int first)
        : state_columns(first, job.size, job.width), head(head)
    {
    }

    /* d(i, -1) C_i S */
    __device__ __forceinline__ tile recall(const prepared_chunk &chunk,
                                           const chunk_decays &decays) const
    {
        const scaling scaled = state_scaling();
        tile sums = {};
#pragma unroll
        for (int n = 0; n < SIZE / TILE; n++)
            sums.add_matmul(state[n].as_left(scaled.factor), chunk.c.values.transposed_as_right(n));
#pragma unroll
        for (int v = 0; v < tile::VALUES; v++)
            sums[v] = sums[v] * scaled.inverse * chunk.c.unit * decays.from_start[tile::col(v)];
        return sums;
    }

    __device__ __forceinline__ void advance(const scan_job &job, const prepared_chunk &chunk,
                                            chunk_decays &decays, chunk_rows rows)
    {
        const int token = threadIdx.x % TILE;
        const tile x = load(
            rows.count, [&](int t) { return job.in.row<float>(rows.first + t) + head * width; });
        float step = 0;
        if (token < rows.count)
            step = assay_softplus(job.dt.row<float>(rows.first + token)[head] + job.dt_bias[head]);
        __syncwarp(); /* the last chunk's decays are done with */
        decays.set(assay_exponential(*job.a.row<float>(head) * step));
        __syncwarp();

        tile inputs, scores = chunk.scores[threadIdx.x % WARP], within = {};
#pragma unroll
        for (int v = 0; v < tile::VALUES; v++) {
            inputs[v] = x[v] * __shfl_sync(ALL_LANES, step, tile::col(v));
            scores[v] *= decays.between[tile::row(v)][tile::col(v)];
        }
        const scaling of_inputs(inputs.largest()), of_scores(scores.largest());
#pragma unroll
        for (int v = 0; v < tile::VALUES; v++)
            inputs[v] *= of_inputs.factor;
        within.add_matmul(inputs.as_left(), scores.transposed_as_right(of_scores.factor));
        tile results = recall(chunk, decays);
        const float skip = *job.d.row<float>(head);
#pragma unroll
        for (int v = 0; v < tile::VALUES; v++)
            results[v] += fmaf(within[v] * of_inputs.inverse, of_scores.inverse, skip * x[v]);
        store(
            rows.count, [&](int t) { return job.out.row<float>(rows.first + t) + head * width; },
            results);
        float decay = decays.from_start[TILE - 1];
        ASSAY_PLANT(decay = job.fault.kind == ASSAY_FAULT_STATE ? 1 : decay;)
        update(inputs, of_inputs.inverse * chunk.b.unit, decay, decays, chunk.b.values);
    }
};

/* The grid is (shares of a group's columns, groups, spans). */
__global__ void __launch_bounds__(WARPS *WARP, 2) scan_kernel(scan_job job)
{
    extern __shared__ uint4 shared[];
    shared_memory &memory = *(shared_memory *)shared;
    const assay_span span = job.batch.spans[blockIdx.z];
    const int warp = threadIdx.x / WARP, in_group = blockIdx.x * WARPS + warp,
              chunk_count = (span.rows + TILE - 1) / TILE;
    const bool has_columns = in_group < job.group_heads * job.head_warps, loads_c = warp % 2;
    columns own(job, blockIdx.y * job.group_heads + in_group / job.head_warps,
                in_group % job.head_warps * TILE);
    float *matrix = has_columns ? job.batch.state_of(span) : nullptr;
    matrix = matrix ? matrix + (size_t)own.head * job.size * job.width : nullptr;
    if (matrix && span.position)
        own.load_state(matrix);
    prepared_chunk &prepared = memory.chunks[warp / 2];
    for (int first = 0; first < chunk_count; first += ROUND_CHUNKS) {
        __syncthreads();
        (loads_c ? prepared.c : prepared.b)
            .load(job, chunk_rows(span, first + warp / 2),
                  job.out.cols + (loads_c * job.groups + blockIdx.y) * job.size);
        __syncthreads();
        if (loads_c)
            prepared.find_scores();
        __syncthreads();
#pragma unroll 1
        for (int n = 0; has_columns && n < min(ROUND_CHUNKS, chunk_count - first); n++)
            own.advance(job, memory.chunks[n], memory.decays[warp], chunk_rows(span, first + n));
    }
    if (matrix)
        own.store_state(matrix);
}

void launch_scan(assay_backend *backend, const assay_op *op)
{
    const scan_job job(op);
    const dim3 grid(blocks_for(job.group_heads * job.head_warps, WARPS), job.groups,
                    (unsigned)op->sequences.span_count);
    launch(backend, op->kernel->name, scan_kernel, grid, WARPS * WARP,
           dynamic_shared::portable<sizeof(shared_memory)>(), job);
}

bool fits(const assay_op *op)
{
    return op->heads.size <= SIZE && op->heads.size % 8 == 0 &&
           op->sequences.most_rows > ASSAY_VECTOR_ROWS;
}

} // namespace

void assay_add_scan_chunked_cuda(assay_backend *backend, const assay_type *)
{
    if (has_shared_memory(backend, sizeof(shared_memory)))
        add_kernel(backend, "scan_chunked", ASSAY_OP_SCAN, launch_scan, fits, ASSAY_CHUNKED);
}
