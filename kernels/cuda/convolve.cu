/* CONVOLVE without a dilation. A thread takes one column through a band of rows. */
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/sequences.cuh"

namespace
{

constexpr int THREADS = 128, BAND = 32;

/* For up to MOST taps. The grid is (columns, bands of rows, spans). The first band is the only one
 * that reaches back into the state, and so it is the one to replace it. */
template <int MOST>
__global__ void __launch_bounds__(THREADS)
    convolve_kernel(rows out, rows in, rows weight, const float *bias, sequences batch,
                    activation function)
{
    const assay_span span = batch.spans[blockIdx.z];
    const int c = blockIdx.x * THREADS + threadIdx.x, first = blockIdx.y * BAND,
              unused = MOST - weight.cols;
    if (c >= in.cols || first >= span.rows)
        return;
    float band[BAND]; /* loaded before any is used, so that the loads wait together */
#pragma unroll
    for (int t = 0; t < BAND; t++)
        band[t] = __ldg(in.row<float>(span.first_row + min(first + t, span.rows - 1)) + c);
    float *state = batch.state_of(span);
    const auto input = [&](int t) {
        return t >= 0          ? in.row<float>(span.first_row + t)[c]
               : span.position ? state[(size_t)(weight.cols - 1 + t) * in.cols + c]
                               : 0;
    };
    const float own_bias = bias ? bias[c] : 0;
    float taps[MOST], seen[MOST], kept[MOST];
#pragma unroll
    for (int j = 0; j < MOST; j++) {
        taps[j] = j >= unused ? weight.row<float>(c)[j - unused] : 0;
        seen[j] = j > unused ? input(first - MOST + j) : 0;
        kept[j] = j > unused && state && first == 0 ? input(span.rows - MOST + j) : 0;
    }
#pragma unroll
    for (int j = 0; j < MOST; j++)
        if (j > unused && state && first == 0)
            state[(size_t)(j - unused - 1) * in.cols + c] = kept[j];
#pragma unroll
    for (int t = 0; t < BAND; t++) {
        float sum = 0;
#pragma unroll
        for (int j = 0; j < MOST; j++) {
            seen[j] = j + 1 < MOST ? seen[j + 1] : band[t];
            sum += j >= unused ? taps[j] * seen[j] : 0;
        }
        if (first + t < span.rows)
            out.row<float>(span.first_row + first + t)[c] = function(sum + own_bias);
    }
}

void launch_convolve(assay_backend *backend, const assay_op *op)
{
    launch(backend, "convolve",
           op->weight.cols <= 4 ? convolve_kernel<4> : convolve_kernel<ASSAY_MAX_TAPS>,
           dim3(blocks_for(op->in.cols, THREADS), blocks_for(op->sequences.most_rows, BAND),
                (unsigned)op->sequences.span_count),
           THREADS, 0, op->out, op->in, op->weight, (const float *)op->bias.data, sequences(op),
           activation(op));
}

} // namespace

void assay_add_convolve_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(
        backend, "convolve", ASSAY_OP_CONVOLVE, launch_convolve,
        [](const assay_op *op) { return op->dilation <= 1; }, ASSAY_FUSION);
}
