/* CONVOLVE. A thread takes one column through a band of rows. With a dilation, it takes as many
 * bands, which are interleaved. */
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/sequences.cuh"

namespace
{

constexpr int THREADS = 128, BAND = 32;

/* For up to MOST taps. The grid is (columns, bands of rows, spans). The first band is the only one
 * that reaches back into the state, and so it is the one to replace it. */
template <int MOST, bool DILATED>
__global__ void __launch_bounds__(THREADS)
    convolve_kernel(rows out, rows in, rows weight, const float *bias, sequences batch,
                    activation function, int dilation)
{
    const assay_span span = batch.spans[blockIdx.z];
    const int step = DILATED ? dilation : 1, c = blockIdx.x * THREADS + threadIdx.x,
              top = blockIdx.y * BAND * step, unused = MOST - weight.cols,
              history = (weight.cols - 1) * step;
    if (c >= in.cols || top >= span.rows)
        return;
    float *state = batch.state_of(span);
    const auto input = [&](int t) {
        return t >= 0          ? in.row<float>(span.first_row + t)[c]
               : span.position ? state[(size_t)(history + t) * in.cols + c]
                               : 0;
    };
    constexpr int MOST_HISTORY = (DILATED ? ASSAY_MAX_RECEPTIVE_FIELD : MOST) - 1;
    const bool replaces_state = state && top == 0;
    float kept[MOST_HISTORY];
#pragma unroll
    for (int j = 0; j < MOST_HISTORY; j++)
        kept[j] = j < history && replaces_state ? input(span.rows - history + j) : 0;
    for (int first = top; first < top + step; first++) {
        float band[BAND]; /* loaded before any is used, so that the loads wait together */
#pragma unroll
        for (int t = 0; t < BAND; t++)
            band[t] =
                __ldg(in.row<float>(span.first_row + min(first + t * step, span.rows - 1)) + c);
        const float own_bias = bias ? bias[c] : 0;
        float taps[MOST], seen[MOST];
#pragma unroll
        for (int j = 0; j < MOST; j++) {
            taps[j] = j >= unused ? weight.row<float>(c)[j - unused] : 0;
            seen[j] = j > unused && first < span.rows ? input(first - (MOST - j) * step) : 0;
        }
#pragma unroll
        for (int t = 0; t < BAND; t++) {
            float sum = 0;
#pragma unroll
            for (int j = 0; j < MOST; j++) {
                seen[j] = j + 1 < MOST ? seen[j + 1] : band[t];
                sum += j >= unused ? taps[j] * seen[j] : 0;
            }
            if (first + t * step < span.rows)
                out.row<float>(span.first_row + first + t * step)[c] = function(sum + own_bias);
        }
    }
#pragma unroll
    for (int j = 0; j < MOST_HISTORY; j++)
        if (j < history && replaces_state)
            state[(size_t)j * in.cols + c] = kept[j];
}

void launch_convolve(assay_backend *backend, const assay_op *op)
{
    const size_t dilation = assay_max(op->dilation, 1);
    auto *kernel =
        op->weight.cols <= 4 ? convolve_kernel<4, false> : convolve_kernel<ASSAY_MAX_TAPS, false>;
    if (dilation > 1)
        kernel = convolve_kernel<ASSAY_MAX_TAPS, true>;
    launch(backend, "convolve", kernel,
           dim3(blocks_for(op->in.cols, THREADS),
                blocks_for(op->sequences.most_rows, BAND * dilation),
                (unsigned)op->sequences.span_count),
           THREADS, 0, op->out, op->in, op->weight, (const float *)op->bias.data, sequences(op),
           activation(op), (int)dilation);
}

} // namespace

void assay_add_convolve_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "convolve", ASSAY_OP_CONVOLVE, launch_convolve, nullptr, ASSAY_FUSION);
}
