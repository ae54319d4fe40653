/* MATMUL in a backward pass, both ways. Backward it is d in += scale (d out) weight, and
 * d weight += scale (d out)^T in. With `bf16`, cuBLAS gets rounded copies of the operands. */
#include "kernels/cuda/backward/bf16_copies.cuh"
#include "kernels/cuda/items.cuh"

namespace
{

__global__ void round_kernel(item_grid grid, uint4 *out, const float *in, int cols, size_t stride)
{
    const item at(grid);
    if (!at.exists)
        return;
    alignas(16) float x[8] = {};
    const float *row = in + at.row * stride;
    if (8 * at.col + 8 <= cols && (uintptr_t)row % 16 == 0) {
        load_group(x, (const char *)row, ASSAY_F32, at.col);
    } else {
#pragma unroll
        for (int j = 0; j < 8; j++)
            x[j] = 8 * at.col + j < cols ? row[8 * at.col + j] : 0;
    }
    out[at.row * grid.cols + at.col] = pack_halves<pack_bf16_pair>(x);
}

assay_gemm_operand as_it_is(const assay_view &view)
{
    return {view.data, view.rows, view.cols, view.stride / sizeof(float), false, false};
}

assay_gemm_operand transposed(assay_gemm_operand operand)
{
    operand.transposed = true;
    return operand;
}

/* Gives views as cuBLAS is to multiply them. */
struct operands {
    bf16_copies copies; /* whose workspace is null without `bf16` */

    assay_gemm_operand of(const assay_view &view)
    {
        if (!copies.unused)
            return as_it_is(view);
        const rows copy = copies.of(view);
        return {copy.data, view.rows, view.cols, copy.stride / sizeof(uint16_t), true, false};
    }
};

size_t backward_bytes(const assay_op *op)
{
    return op->bf16 ? assay_matmul_bf16_bytes(op) + copy_bytes(op->out) : 0;
}

void matmul_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    operands from = {{backend, (char *)d->workspace}};
    const assay_gemm_operand d_out = from.of(d->out);
    if (d->in.data)
        assay_gemm_cuda(backend, as_it_is(d->in), !d->in.blank, op->scale, d_out,
                        from.of(op->weight));
    if (d->weight.data)
        assay_gemm_cuda(backend, as_it_is(d->weight), !d->weight.blank, op->scale,
                        transposed(d_out), from.of(op->in));
}

} // namespace

void assay_round_to_bf16_cuda(assay_backend *backend, void *to, const float *from, size_t row_count,
                              size_t cols, size_t stride)
{
    launch_items(backend, "bf16", round_kernel, {row_count, blocks_for(cols, 8)}, (uint4 *)to, from,
                 (int)cols, stride);
}

size_t assay_matmul_bf16_bytes(const assay_op *op)
{
    return op->bf16 ? copy_bytes(op->in) + copy_bytes(op->weight) : 0;
}

void assay_matmul_bf16_cuda(assay_backend *backend, const assay_op *op)
{
    operands from = {{backend, (char *)op->workspace}};
    const assay_gemm_operand in = from.of(op->in), weight = from.of(op->weight);
    assay_gemm_cuda(backend, as_it_is(op->out), op->accumulate, op->scale, in, transposed(weight));
}

void assay_add_matmul_backward_cuda(assay_backend *backend, const assay_type *)
{
    backend->backward[ASSAY_OP_MATMUL] = {matmul_backward, backward_bytes,
                                          [](const assay_op *) { return true; }};
}
