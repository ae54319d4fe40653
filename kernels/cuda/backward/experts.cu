/* ROUTE, EXPERTS and COMBINE, backward. */
#include "kernels/cuda/items.cuh"
#include "kernels/cuda/picks.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/exponential.h"

namespace
{

/* One token's share for each expert. */
struct shares {
    const float *logits;
    bool by_softmax;
    float top = -INFINITY, total = 0;

    __device__ __forceinline__ shares(const assay_op &op, size_t row)
        : logits(assay_floats_at(&op.in, row)), by_softmax(op.gating.share == ASSAY_BY_SOFTMAX)
    {
        for (size_t e = 0; by_softmax && e < op.routing.experts; e++)
            top = fmaxf(top, logits[e]);
        for (size_t e = 0; by_softmax && e < op.routing.experts; e++)
            total += expf(logits[e] - top);
    }

    __device__ __forceinline__ float operator[](size_t expert) const
    {
        return by_softmax ? expf(logits[expert] - top) / total : assay_sigmoid(logits[expert]);
    }
};

/* A thread owns a token. The choice of experts has no gradient, but their weights do. */
__global__ void route_kernel(item_grid grid, const assay_op op, rows d_in, const float *d_weights)
{
    const item at(grid);
    if (!at.exists)
        return;
    const shares share(op, at.row);
    const size_t first = at.row * op.routing.used, end = first + op.routing.used;
    const int32_t *experts = op.routing.expert;
    const float *gain = (const float *)op.weight.data;
    const auto d_weight = [&](size_t pick) {
        return d_weights[pick] * (gain ? gain[experts[pick]] : 1);
    };
    float sum = 0, dot = 0;
    for (size_t pick = first; pick < end; pick++) {
        sum += share[experts[pick]];
        dot += share[experts[pick]] * d_weight(pick);
    }
    const bool normalized = !op.gating.unnormalized;
    sum = normalized ? fmaxf(sum, 1e-20f) : 1;
    float *dx = d_in.row<float>(at.row);
    for (size_t pick = first; pick < end; pick++) {
        const float s = share[experts[pick]],
                    d_share = (d_weight(pick) - (normalized ? dot / sum : 0)) / sum;
        dx[experts[pick]] += d_share * (share.by_softmax ? s : s * (1 - s));
    }
    /* The softmax's divisor cancels in weights that are normalized. */
    for (size_t e = 0; share.by_softmax && !normalized && e < op.routing.experts; e++)
        dx[e] -= share[e] * dot;
}

void route_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    if (op->gating.share != ASSAY_ALL_ALIKE)
        launch_items(backend, "route_backward", route_kernel, {op->in.rows, 1}, *op, d->in,
                     d->routing.weight);
}

/* A row of `by_pick` = that of `d_out` times its expert's matrix. */
template <bool BF16>
__global__ void __launch_bounds__(TILE_THREADS)
    inputs_kernel(float *by_pick, experts_job job, rows d_out)
{
    const int across = (job.in.cols + TILE - 1) / TILE, first_col = blockIdx.x % across * TILE;
    const pick_tile t = find_picks(job.routing, blockIdx.x / across, TILE);
    if (t.count == 0)
        return;
    multiply_tile<BF16, ALONG_DEPTH, ACROSS_DEPTH>(
        d_out.cols,
        [&](float(&x)[8], int i, int k) {
            if (i < t.count && k < d_out.cols)
                load_group(x, d_out.row<char>(t.picks[i]), ASSAY_F32, k / 8);
        },
        [&](float(&x)[8], int j, int k) {
            if (first_col + j < job.in.cols && k < d_out.cols)
                load_group(x, job.weight.row<char>((size_t)t.expert * d_out.cols + k), ASSAY_F32,
                           (first_col + j) / 8);
        },
        [&](int i, int j, float value) {
            if (i < t.count && first_col + j < job.in.cols)
                by_pick[(size_t)t.picks[i] * job.in.cols + first_col + j] = value;
        });
}

__global__ void add_picks_kernel(item_grid grid, rows d_in, const float *by_pick, int picks_per_row)
{
    const item at(grid);
    if (!at.exists)
        return;
    float sum = 0;
    for (int k = 0; k < picks_per_row; k++)
        sum += by_pick[(at.row * picks_per_row + k) * d_in.cols + at.col];
    d_in.row<float>(at.row)[at.col] += sum;
}

/* The grid is (tiles of columns, tiles of rows, experts). A sum runs through the expert's picks. */
template <bool BF16>
__global__ void __launch_bounds__(TILE_THREADS)
    weights_kernel(rows d_weight, experts_job job, rows d_out)
{
    const int first_col = blockIdx.x * TILE, first_row = blockIdx.y * TILE, expert = blockIdx.z,
              start = job.routing.starts[expert], count = job.routing.starts[expert + 1] - start;
    const int32_t *picks = job.routing.order + start;
    multiply_tile<BF16, ACROSS_DEPTH, ACROSS_DEPTH>(
        count,
        [&](float(&x)[8], int i, int k) {
            if (k < count && first_row + i < d_out.cols)
                load_group(x, d_out.row<char>(picks[k]), ASSAY_F32, (first_row + i) / 8);
        },
        [&](float(&x)[8], int j, int k) {
            if (k < count && first_col + j < job.in.cols)
                load_group(x, job.in.row<char>(picks[k] / job.picks_per_row), ASSAY_F32,
                           (first_col + j) / 8);
        },
        [&](int i, int j, float value) {
            if (first_row + i < d_out.cols && first_col + j < job.in.cols)
                d_weight.row<float>((size_t)expert * d_out.cols + first_row + i)[first_col + j] +=
                    value;
        });
}

size_t by_pick_bytes(const assay_op *op)
{
    return op->routing.picks * op->in.cols * sizeof(float);
}

void experts_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    const char *name = "experts_backward";
    const experts_job job(op);
    const unsigned across = blocks_for(op->in.cols, TILE), experts = (unsigned)op->routing.experts;
    float *by_pick = (float *)d->workspace;
    launch(backend, name, op->bf16 ? inputs_kernel<true> : inputs_kernel<false>,
           ((unsigned)op->routing.picks / TILE + experts) * across, TILE_THREADS, 0, by_pick, job,
           d->out);
    launch_items(backend, name, add_picks_kernel, {op->in.rows, op->in.cols}, d->in, by_pick,
                 job.picks_per_row);
    if (d->weight.data)
        launch(backend, name, op->bf16 ? weights_kernel<true> : weights_kernel<false>,
               dim3(across, blocks_for(op->out.cols, TILE), experts), TILE_THREADS, 0, d->weight,
               job, d->out);
}

/* A warp owns a pick. */
__global__ void combine_kernel(item_grid grid, const assay_op op, const assay_op d)
{
    const item at(grid);
    if (!at.exists)
        return;
    const size_t pick = at.row * op.routing.used + at.col;
    const float *by_expert = (const float *)op.weight.data, *dy = assay_floats_at(&d.out, at.row),
                weight = by_expert ? by_expert[op.routing.expert[pick]] : op.routing.weight[pick],
                dot = shared_dot(dy, assay_floats_at(&op.in, pick), (int)op.out.cols);
    float *dx = assay_floats_at(&d.in, pick);
    for (size_t i = at.lane; i < op.out.cols; i += WARP)
        dx[i] += op.scale * weight * dy[i];
    if (!by_expert && at.lane == 0)
        d.routing.weight[pick] += op.scale * dot;
}

void combine_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    launch_items(backend, "combine_backward", combine_kernel,
                 {op->out.rows, op->routing.used, WARP}, *op, *d);
}

} // namespace

void assay_add_experts_backward_cuda(assay_backend *backend, const assay_type *)
{
    backend->backward[ASSAY_OP_ROUTE] = {route_backward, nullptr, nullptr};
    backend->backward[ASSAY_OP_EXPERTS] = {experts_backward, by_pick_bytes, nullptr};
    backend->backward[ASSAY_OP_COMBINE] = {combine_backward, nullptr, nullptr};
}
