/* SQUARES: the column sums of an importance matrix. A block owns 64 columns of one row of sums.
 * Each warp takes every 32nd row of the matmul input, and the warps' parts are added in order. */
#include "kernels/cuda/common.cuh"

namespace
{

constexpr int WARPS = 32, COLS = 2 * WARP;

__global__ void __launch_bounds__(WARPS *WARP)
    squares_kernel(rows out, rows in, int row_count, const float *row_scale, assay_routing routing)
{
    __shared__ double parts[WARPS][COLS];
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP,
              col = blockIdx.x * COLS + 2 * lane;
    const int first = routing.experts ? routing.starts[blockIdx.y] : 0;
    const int end = routing.experts ? routing.starts[blockIdx.y + 1] : row_count;
    const int picks_per_row = (int)routing.picks / row_count;

    double even = 0, odd = 0;
#pragma unroll 4
    for (int at = first + warp; at < end && col < in.cols; at += WARPS) {
        int r = routing.experts ? routing.order[at] / picks_per_row : at;
        float scale = row_scale ? row_scale[r] : 1;
        float2 x = in.type == ASSAY_F16 ? __half22float2(in.row<__half2>(r)[col / 2])
                                        : in.row<float2>(r)[col / 2];
        even += (x.x * scale) * (x.x * scale);
        odd += (x.y * scale) * (x.y * scale);
    }
    parts[warp][2 * lane] = even;
    parts[warp][2 * lane + 1] = odd;
    __syncthreads();

    double *sums = out.row<double>(blockIdx.y), total = 0;
    if (int own = blockIdx.x * COLS + threadIdx.x; threadIdx.x < COLS && own < in.cols) {
        for (int w = 0; w < WARPS; w++)
            total += parts[w][threadIdx.x];
        sums[own] += total;
    }
    if (blockIdx.x == 0 && threadIdx.x == 0)
        sums[in.cols] += end - first;
}

void launch_squares(assay_backend *backend, const assay_op *op)
{
    launch(backend, "squares", squares_kernel,
           dim3(blocks_for(op->in.cols, COLS), (unsigned)op->out.rows), WARPS * WARP, 0, op->out,
           op->in, (int)op->in.rows, op->in.row_scale, op->routing);
}

} // namespace

void assay_add_squares_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "squares", ASSAY_OP_SQUARES, launch_squares);
}
