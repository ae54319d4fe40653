/* The kernels that let a run be watched without waiting for it: DIGEST, and the marker. */
#include "kernels/cuda/caches.cuh"
#include "kernels/digest.h"

namespace
{

constexpr int THREADS = 256;

struct digest_job {
    rows out, in;
    const float *row_scale;
    const int32_t *slots;
    const assay_place *places; /* NULL if the rows are no tokens' */
    unsigned digests, rows_per_token;
};

struct tally {
    unsigned long long sum = 0;
    uint32_t peak = 0, broken = 0;

    __device__ void take(float value, int col)
    {
        sum += assay_digest_value(assay_bits_of(value), col);
        peak = max(peak, assay_finite_magnitude(value));
        broken |= !isfinite(value);
    }
};

__device__ float value_at(const char *row, assay_type_id type, int i)
{
    return type == ASSAY_I32   ? (float)((const int32_t *)row)[i]
           : type == ASSAY_F32 ? ((const float *)row)[i]
           : type == ASSAY_F16 ? assay_from_f16(((const uint16_t *)row)[i])
                               : assay_from_bf16(((const uint16_t *)row)[i]);
}

/* A block owns a row. Integers are added and compared atomically, in whatever order. */
__global__ void __launch_bounds__(THREADS) digest_kernel(digest_job job)
{
    const size_t r = job.slots ? job.slots[blockIdx.x] : blockIdx.x;
    const char *row = job.in.row<char>(r);
    const float scale = job.row_scale ? job.row_scale[r] : 1;
    const int groups = job.in.type != ASSAY_I32 && (uintptr_t)row % 16 == 0 ? job.in.cols / 8 : 0;
    tally own;
    for (int g = threadIdx.x; g < groups; g += blockDim.x) {
        alignas(16) float x[8];
        load_any_group(x, row, job.in.type, g);
        for (int j = 0; j < 8; j++)
            own.take(x[j] * scale, 8 * g + j);
    }
    for (int i = 8 * groups + threadIdx.x; i < job.in.cols; i += blockDim.x)
        own.take(value_at(row, job.in.type, i) * scale, i);
    own.sum = block_reduce(own.sum, add());
    own.peak = block_reduce(own.peak, larger());
    own.broken = __syncthreads_or(own.broken);
    if (threadIdx.x != 0)
        return;

    const assay_place place = job.places ? job.places[blockIdx.x / job.rows_per_token]
                                         : assay_place{0, (int32_t)blockIdx.x};
    assay_digest *digest = job.out.row<assay_digest>(place.sequence % job.digests);
    atomicAdd((unsigned long long *)&digest->checksum,
              assay_digest_row(own.sum, place.position, blockIdx.x % job.rows_per_token));
    atomicMax(&digest->peak, own.peak);
    if (own.broken)
        atomicMax(&digest->broken, ~(uint32_t)place.position);
}

void launch_digest(assay_backend *backend, const assay_op *op)
{
    const size_t count = assay_digest_rows(op), tokens = op->origin.count;
    digest_job job = {op->out,
                      op->in,
                      op->in.type->id == ASSAY_F16 ? op->in.row_scale : nullptr,
                      op->slots,
                      tokens ? op->origin.places : nullptr,
                      (unsigned)op->out.rows,
                      tokens ? (unsigned)(count / tokens) : 1};
    unsigned threads = min(blocks_for(op->in.cols, 32 * WARP) * WARP, THREADS);
    launch(backend, "digest", digest_kernel, (unsigned)count, threads, 0, job);
}

/* It runs in stream, so it names an operation only once all before it have ended. */
__global__ void signal_kernel(assay_marker *marker, assay_marker content)
{
    content.time = now();
    *marker = content;
}

__global__ void tick_kernel(assay_stopwatch *stopwatch)
{
    const uint64_t time = now();
    if (stopwatch->count < stopwatch->capacity)
        stopwatch->times[stopwatch->count++] = time;
}

} // namespace

void assay_add_digest_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "digest", ASSAY_OP_DIGEST, launch_digest);
}

void assay_signal_cuda(assay_backend *backend, const assay_op *op)
{
    launch(backend, "signal", signal_kernel, 1, 1, 0, ((assay_cuda *)backend)->marker,
           assay_marker_of(op));
}

void assay_tick_cuda(assay_backend *backend)
{
    launch(backend, "tick", tick_kernel, 1, 1, 0, backend->stopwatch);
}
