/* NORM and HEADS, backward. A NORM is one head without RoPE. */
#include "kernels/cuda/items.cuh"

namespace
{

constexpr int SUM_THREADS = 1024;

__host__ __device__ __forceinline__ size_t head_size(const assay_op &op)
{
    return op.kind == ASSAY_OP_NORM ? op.in.cols : op.heads.size;
}

/* Value `i` of a head's gradient `dy`, taken back through RoPE. */
__device__ __forceinline__ float before_rope(const assay_op &op, size_t row, const float *dy, int i)
{
    const int pairs = (int)op.heads.angles.cols / 2, at = i - (int)op.heads.nope_dims;
    if (!op.heads.angles.data || at < 0 || at >= 2 * pairs)
        return dy[i];
    const bool adjacent = op.heads.adjacent, is_second = adjacent ? at % 2 : at >= pairs;
    const int apart = adjacent ? 1 : pairs, pair = adjacent ? at / 2 : at - is_second * pairs;
    const float *angle = assay_floats_at(&op.heads.angles, op.indices[row]) + 2 * pair;
    return dy[i] * angle[0] + (is_second ? -dy[i - apart] : dy[i + apart]) * angle[1];
}

/* A warp owns a head. With n = (x - mean) / rms and g = gain * dy:
 * dx = (g - mean(g) - n mean(g n)) / rms. The two plain means are there only if the norm centres.
 * `terms`, if it is not null, gets each dy n. */
__global__ void heads_kernel(item_grid grid, const assay_op op, rows d_in, rows d_out, float *terms)
{
    const item at(grid);
    if (!at.exists)
        return;
    const int size = (int)head_size(op);
    const float *gain = (const float *)op.weight.data,
                *x = assay_floats_at(&op.in, at.row) + at.col * size,
                *dy = d_out.row<float>(at.row) + at.col * size;
    float *dx = d_in.row<float>(at.row) + at.col * size;
    if (!gain && !op.heads.normed) {
        for (int i = at.lane; i < size; i += WARP)
            dx[i] += before_rope(op, at.row, dy, i);
        return;
    }
    const auto mean = [&](float sum) { return warp_reduce(sum, add()) / size; };
    float centre = 0, squares = 0, g_sum = 0, gn_sum = 0;
    for (int i = at.lane; op.centre && i < size; i += WARP)
        centre += x[i];
    centre = mean(centre);
#pragma unroll 4
    for (int i = at.lane; i < size; i += WARP) {
        const float g = before_rope(op, at.row, dy, i) * (gain ? gain[i] : 1);
        squares += (x[i] - centre) * (x[i] - centre);
        g_sum += g;
        gn_sum += g * (x[i] - centre);
    }
    const float inverse_rms = 1 / sqrtf(mean(squares) + op.epsilon),
                g_mean = op.centre ? mean(g_sum) : 0, gn_mean = mean(gn_sum) * inverse_rms;
#pragma unroll 4
    for (int i = at.lane; i < size; i += WARP) {
        const float n = (x[i] - centre) * inverse_rms, own = before_rope(op, at.row, dy, i);
        dx[i] += (own * (gain ? gain[i] : 1) - g_mean - n * gn_mean) * inverse_rms;
        if (terms)
            terms[at.row * op.in.cols + at.col * size + i] = own * n;
    }
}

/* Adds each column of `terms` to its sum. A block owns 32 columns, and its warps share the rows. */
__global__ void __launch_bounds__(SUM_THREADS)
    columns_kernel(float *sums, const float *terms, size_t row_count, int cols)
{
    __shared__ float parts[SUM_THREADS / WARP][WARP];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, col = blockIdx.x * WARP + lane;
    float sum = 0;
#pragma unroll 8
    for (size_t row = warp; col < cols && row < row_count; row += SUM_THREADS / WARP)
        sum += terms[row * cols + col];
    parts[warp][lane] = sum;
    __syncthreads();
    if (warp != 0 || col >= cols)
        return;
    for (int other = 1; other < SUM_THREADS / WARP; other++)
        sum += parts[other][lane];
    sums[col] += sum;
}

size_t terms_bytes(const assay_op *op)
{
    return op->weight.data ? op->in.rows * op->in.cols * sizeof(float) : 0;
}

void heads_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    const char *name = "norm_backward";
    const size_t size = head_size(*op), heads = op->in.cols / size;
    float *terms = d->weight.data ? (float *)d->workspace : nullptr;
    launch_items(backend, name, heads_kernel, {op->in.rows, heads, WARP}, *op, d->in, d->out,
                 terms);
    if (terms)
        launch(backend, name, columns_kernel, blocks_for(size, WARP), SUM_THREADS, 0,
               (float *)d->weight.data, terms, op->in.rows * heads, (int)size);
}

} // namespace

void assay_add_norm_backward_cuda(assay_backend *backend, const assay_type *)
{
    backend->backward[ASSAY_OP_NORM] = {heads_backward, terms_bytes};
    backend->backward[ASSAY_OP_HEADS] = {heads_backward, terms_bytes};
}
