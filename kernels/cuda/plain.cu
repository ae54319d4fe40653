/* The plain twins of the tensor-core kernels: ATTENTION as three steps with its scores in memory,
 * and EXPERTS in fp32. All are one simple matmul, in which each sum runs through its terms in
 * order. */
#include "kernels/cuda/picks.cuh"
#include "kernels/cuda/score_bands.cuh"

namespace
{

constexpr int THREADS = 256;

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

template <bool BF16> void launch_unfused(assay_backend *backend, const assay_op *op)
{
    const attention_job job(op);
    each_band(op, [&](band part) {
        launch_scores<BF16>(backend, job, part);
        launch(backend, "softmax", softmax_kernel,
               dim3(blocks_for(part.queries, THREADS / WARP), 1, job.heads * part.spans), THREADS,
               0, job, part);
        launch_values<BF16, false>(backend, job, part);
    });
}

void launch_attention(assay_backend *backend, const assay_op *op)
{
    (op->bf16 ? launch_unfused<true> : launch_unfused<false>)(backend, op);
}

template <bool BF16>
__global__ void __launch_bounds__(TILE_THREADS) experts_f32_kernel(experts_job job)
{
    const int across = (job.out.cols + TILE - 1) / TILE, first_output = blockIdx.x % across * TILE;
    const pick_tile t = find_picks(job.routing, blockIdx.x / across, TILE);
    if (t.count == 0)
        return;
    multiply_tile<BF16, ALONG_DEPTH, ALONG_DEPTH>(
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
    launch(backend, "experts", op->bf16 ? experts_f32_kernel<true> : experts_f32_kernel<false>,
           expert_tiles(op, TILE), TILE_THREADS, 0, experts_job(op));
}

bool is_decoded_f32(const assay_op *op)
{
    return !op->weight.stored && op->weight.type->id == ASSAY_F32;
}

} // namespace

void assay_add_plain_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "attention_unfused", ASSAY_OP_ATTENTION, launch_attention).workspace =
        scores_bytes;
    add_kernel(backend, "experts_f32", ASSAY_OP_EXPERTS, launch_experts_f32, is_decoded_f32);
}
