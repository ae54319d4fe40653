/* ROUND. A block owns a row and a thread 8 values at a time, so the values that share a scale lie
 * within one warp. The result keeps the input's guard. */
#include "kernels/cuda/common.cuh"
#include "kernels/round.h"

namespace
{

constexpr int THREADS = 128;

__global__ void __launch_bounds__(THREADS)
    round_kernel(rows out, rows in, float *out_scale, const float *in_scale,
                 assay_rounding rounding)
{
    const float scale = in_scale ? in_scale[blockIdx.x] : 1, inverse = 1 / scale;
    if (out_scale && threadIdx.x == 0)
        out_scale[blockIdx.x] = scale;

    for (int first = 0; 8 * first < in.cols; first += THREADS) {
        const int g = first + threadIdx.x;
        alignas(16) float x[8] = {};
        if (8 * g + 8 <= in.cols)
            load_group(x, in.row<char>(blockIdx.x), in.type, g);
        else
            for (int j = 0; j < 8; j++)
                if (8 * g + j < in.cols)
                    x[j] = in.type == ASSAY_F16 ? (float)in.row<__half>(blockIdx.x)[8 * g + j]
                                                : in.row<float>(blockIdx.x)[8 * g + j];

        float peak = 0;
        for (int j = 0; j < 8; j++)
            peak = assay_peak(peak, x[j] *= scale);
        peak = assay_float_of(warp_reduce(assay_bits_of(peak), larger(), rounding / 8));
        for (int j = 0; j < 8; j++)
            x[j] = assay_rounded(x[j], peak, rounding) * inverse;

        if (out.type == ASSAY_F16 && 8 * g < in.cols)
            out.row<uint4>(blockIdx.x)[g] = pack_halves(x);
        for (int j = 0; j < 8; j++)
            if (out.type == ASSAY_F32 && 8 * g + j < in.cols)
                out.row<float>(blockIdx.x)[8 * g + j] = x[j];
    }
}

void launch_round(assay_backend *backend, const assay_op *op)
{
    launch(backend, "round", round_kernel, (unsigned)op->out.rows, THREADS, 0, op->out, op->in,
           op->out.row_scale, op->in.row_scale, op->rounding);
}

} // namespace

void assay_add_round_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "round", ASSAY_OP_ROUND, launch_round);
}
