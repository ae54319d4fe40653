/* The plain recurrent kernels, whose threads are in kernels/recurrent.h. The grid is (columns of
 * the result, spans). */
#include "kernels/cuda/common.cuh"
#include "kernels/recurrent.h"

namespace
{

constexpr int THREADS = 64;

template <assay_op_kind KIND>
__global__ void __launch_bounds__(THREADS) columns_kernel(const assay_op op)
{
    const size_t col = (size_t)blockIdx.x * THREADS + threadIdx.x;
    if (col >= op.out.cols)
        return;
    const assay_span span = op.sequences.spans[blockIdx.y];
    if constexpr (KIND == ASSAY_OP_CONVOLVE)
        assay_convolve_thread(&op, &span, col);
    else if constexpr (KIND == ASSAY_OP_SCAN)
        assay_scan_thread(&op, &span, col);
    else
        assay_channel_delta_thread(&op, &span, col);
}

template <assay_op_kind KIND> void launch_columns(assay_backend *backend, const assay_op *op)
{
    launch(backend, op->kernel->name, columns_kernel<KIND>,
           dim3(blocks_for(op->out.cols, THREADS), (unsigned)op->sequences.span_count), THREADS, 0,
           *op);
}

} // namespace

void assay_add_recurrent_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "convolve_plain", ASSAY_OP_CONVOLVE, launch_columns<ASSAY_OP_CONVOLVE>);
    add_kernel(backend, "delta_by_channel", ASSAY_OP_DELTA, launch_columns<ASSAY_OP_DELTA>,
               assay_decays_by_channel);
    add_kernel(backend, "scan", ASSAY_OP_SCAN, launch_columns<ASSAY_OP_SCAN>);
}
