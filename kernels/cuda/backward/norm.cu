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
__device__ __forceinline__ float unrotated(const assay_op &op, size_t row, const float *dy, int i)
{
    const int pairs = (int)op.heads.angles.cols / 2, at = i - (int)op.heads.nope_dims;
    if (at < 0 || at >= 2 * pairs)
        return dy[i];
    const bool adjacent = op.heads.adjacent, is_second = adjacent ? at % 2 : at >= pairs;
    const int apart = adjacent ? 1 : pairs, pair = adjacent ? at / 2 : at - is_second * pairs;
    const float *angle = assay_floats_at(&op.heads.angles, op.indices[row]) + 2 * pair;
    return dy[i] * angle[0] + (is_second ? -dy[i - apart] : dy[i + apart]) * angle[1];
}

/* Values N i to N i + N - 1 of that, for a head with or without RoPE. */
template <int N>
__device__ __forceinline__ floats_of<N> before_rope(const assay_op &op, size_t row, const float *dy,
                                                    int i)
{
    floats_of<N> values = ((const floats_of<N> *)dy)[i];
#pragma unroll
    for (int j = 0; j < N; j++)
        if (op.heads.angles.data)
            values[j] = unrotated(op, row, dy, N * i + j);
    return values;
}

/* For heads without a norm. A thread owns four values. */
__global__ void rope_kernel(item_grid grid, const assay_op op, rows d_in, rows d_out)
{
    const item at(grid);
    if (!at.exists)
        return;
    const int i = at.col % ((int)op.heads.size / 4);
    const floats_of<4> dy =
        before_rope<4>(op, at.row, d_out.row<float>(at.row) + 4 * (at.col - i), i);
    floats_of<4> dx = d_in.row<floats_of<4>>(at.row)[at.col];
#pragma unroll
    for (int j = 0; j < 4; j++)
        dx[j] += dy[j];
    d_in.row<floats_of<4>>(at.row)[at.col] = dx;
}

/* A warp owns a head, and a lane takes N values at a time. With n = (x - mean) / rms and
 * g = gain * dy: dx = (g - mean(g) - n mean(g n)) / rms. The two plain means are there only if the
 * norm centres. `terms`, if it is not null, gets each dy n. */
template <int N>
__global__ void norm_kernel(item_grid grid, const assay_op op, rows d_in, rows d_out, float *terms)
{
    using floats = floats_of<N>;
    const item at(grid);
    if (!at.exists)
        return;
    const int size = (int)head_size(op), first = at.col * size;
    const floats *__restrict__ gains = (const floats *)op.weight.data;
    const floats *__restrict__ in = (const floats *)(assay_floats_at(&op.in, at.row) + first);
    const float *__restrict__ d_result = d_out.row<float>(at.row) + first;
    floats *__restrict__ d_input = (floats *)(d_in.row<float>(at.row) + first);
    const auto mean = [&](float sum) { return warp_reduce(sum, add()) / size; };
    float centre = 0, squares = 0, g_sum = 0, gn_sum = 0;
    for (int i = at.lane; op.centre && i < size; i += WARP)
        centre += ((const float *)in)[i];
    centre = mean(centre);
#pragma unroll 4
    for (int i = at.lane; i < size / N; i += WARP) {
        const floats x = in[i], dy = before_rope<N>(op, at.row, d_result, i),
                     gain = gains ? gains[i] : x;
#pragma unroll
        for (int j = 0; j < N; j++) {
            const float g = dy[j] * (gains ? gain[j] : 1);
            squares += (x[j] - centre) * (x[j] - centre);
            g_sum += g;
            gn_sum += g * (x[j] - centre);
        }
    }
    const float inverse_rms = 1 / sqrtf(mean(squares) + op.epsilon),
                g_mean = op.centre ? mean(g_sum) : 0, gn_mean = mean(gn_sum) * inverse_rms;
#pragma unroll 4
    for (int i = at.lane; i < size / N; i += WARP) {
        const floats x = in[i], dy = before_rope<N>(op, at.row, d_result, i),
                     gain = gains ? gains[i] : x;
        floats dx = d_input[i], term;
#pragma unroll
        for (int j = 0; j < N; j++) {
            const float n = (x[j] - centre) * inverse_rms;
            dx[j] += (dy[j] * (gains ? gain[j] : 1) - g_mean - n * gn_mean) * inverse_rms;
            term[j] = dy[j] * n;
        }
        d_input[i] = dx;
        if (terms)
            ((floats *)(terms + at.row * op.in.cols + first))[i] = term;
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
    if (op->weight.data || op->heads.normed)
        launch_items(backend, name, size % 4 ? norm_kernel<1> : norm_kernel<4>,
                     {op->in.rows, heads, WARP}, *op, d->in, d->out, terms);
    else
        launch_items(backend, name, rope_kernel, {op->in.rows, op->in.cols / 4}, *op, d->in,
                     d->out);
    if (terms)
        launch(backend, name, columns_kernel, blocks_for(size, WARP), SUM_THREADS, 0,
               (float *)d->weight.data, terms, op->in.rows * heads, (int)size);
}

} // namespace

void assay_add_norm_backward_cuda(assay_backend *backend, const assay_type *)
{
    backend->backward[ASSAY_OP_NORM] = {heads_backward, terms_bytes, nullptr};
    backend->backward[ASSAY_OP_HEADS] = {heads_backward, terms_bytes, nullptr};
}
