/* MATMUL in a backward pass, both ways. Backward it is d in += scale (d out) weight, and
 * d weight += scale (d out)^T in. With `bf16`, cuBLAS gets rounded copies of the operands. */
#include "kernels/cuda/items.cuh"
#include "kernels/cuda/tiles.cuh"

namespace
{

__global__ void round_kernel(item_grid grid, uint4 *out, rows in)
{
    const item at(grid);
    if (!at.exists)
        return;
    alignas(16) float x[8] = {};
    if (8 * at.col + 8 <= in.cols) {
        load_group(x, in.row<char>(at.row), ASSAY_F32, at.col);
    } else {
#pragma unroll
        for (int j = 0; j < 8; j++)
            x[j] = 8 * at.col + j < in.cols ? in.row<float>(at.row)[8 * at.col + j] : 0;
    }
    out[at.row * grid.cols + at.col] = pack_bf16(x);
}

size_t copy_bytes(const assay_view &view)
{
    return assay_round_up(view.rows * assay_round_up(view.cols, 8) * sizeof(uint16_t), 256);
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
    assay_backend *backend;
    char *unused; /* of the workspace; null without `bf16` */

    assay_gemm_operand of(const assay_view &view)
    {
        if (!unused)
            return as_it_is(view);
        const assay_gemm_operand copy = {unused, view.rows, view.cols, assay_round_up(view.cols, 8),
                                         true,   false};
        launch_items(backend, "bf16", round_kernel, {view.rows, copy.stride / 8}, (uint4 *)unused,
                     view);
        unused += copy_bytes(view);
        return copy;
    }
};

size_t backward_bytes(const assay_op *op)
{
    return op->bf16 ? assay_matmul_bf16_bytes(op) + copy_bytes(op->out) : 0;
}

void matmul_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    operands from = {backend, (char *)d->workspace};
    const assay_gemm_operand d_out = from.of(d->out);
    if (d->in.data)
        assay_gemm_cuda(backend, as_it_is(d->in), 1, op->scale, d_out, from.of(op->weight));
    if (d->weight.data)
        assay_gemm_cuda(backend, as_it_is(d->weight), 1, op->scale, transposed(d_out),
                        from.of(op->in));
}

} // namespace

size_t assay_matmul_bf16_bytes(const assay_op *op)
{
    return op->bf16 ? copy_bytes(op->in) + copy_bytes(op->weight) : 0;
}

void assay_matmul_bf16_cuda(assay_backend *backend, const assay_op *op)
{
    operands from = {backend, (char *)op->workspace};
    const assay_gemm_operand in = from.of(op->in), weight = from.of(op->weight);
    assay_gemm_cuda(backend, as_it_is(op->out), op->accumulate, op->scale, in, transposed(weight));
}

void assay_add_matmul_backward_cuda(assay_backend *backend, const assay_type *)
{
    backend->backward[ASSAY_OP_MATMUL] = {matmul_backward, backward_bytes};
}
