/* MATMUL by a matrix of up to 8 long rows, which only has to read its input once. cuBLAS takes four
 * times as long over it.
 *
 * A block owns 16 rows, and its warps take turns along them. A lane loads 8 neighbouring values of
 * each operand, so both reach the tensor cores in the same permuted order. */
#include "kernels/cuda/tensor_cores.cuh"

namespace
{

constexpr int WARPS = 4, ROWS = 16, OUTPUTS = 8, BATCH = 4, LEAST_COLS = 1024;

struct narrow_job {
    rows out, in, weight;
    const float *in_scale, *bias;
    int row_count;
    float scale;
    bool accumulate;
};

__global__ void __launch_bounds__(WARPS *WARP) narrow_kernel(narrow_job job)
{
    __shared__ float parts[WARPS][ROWS][OUTPUTS];
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, groups = job.in.cols / 8,
              first_row = blockIdx.x * ROWS;
    const uint4 *upper = job.in.row<uint4>(min(first_row + lane / 4, job.row_count - 1)),
                *lower = job.in.row<uint4>(min(first_row + lane / 4 + 8, job.row_count - 1)),
                *weights = job.weight.row<uint4>(min(lane / 4, job.out.cols - 1));
    float sums[4] = {};
    for (int first = 4 * BATCH * warp; first < groups; first += 4 * BATCH * WARPS) {
        uint4 x[BATCH] = {}, y[BATCH] = {}, w[BATCH] = {};
#pragma unroll
        for (int n = 0; n < BATCH; n++)
            if (const int g = first + 4 * n + lane % 4; g < groups) {
                x[n] = upper[g];
                y[n] = lower[g];
                w[n] = weights[g];
            }
#pragma unroll
        for (int n = 0; n < BATCH; n++) {
            multiply(sums, {x[n].x, y[n].x, x[n].y, y[n].y}, w[n].x, w[n].y);
            multiply(sums, {x[n].z, y[n].z, x[n].w, y[n].w}, w[n].z, w[n].w);
        }
    }
#pragma unroll
    for (int j = 0; j < 4; j++)
        parts[warp][lane / 4 + j / 2 * 8][lane % 4 * 2 + j % 2] = sums[j];
    __syncthreads();

    static_assert(WARPS * WARP == ROWS * OUTPUTS, "a thread finishes one result");
    const int r = threadIdx.x / OUTPUTS, output = threadIdx.x % OUTPUTS, row = first_row + r;
    if (row >= job.row_count || output >= job.out.cols)
        return;
    float sum = 0;
    for (int other = 0; other < WARPS; other++)
        sum += parts[other][r][output];
    sum = sum * (job.in_scale ? job.in_scale[row] : 1) + (job.bias ? job.bias[output] : 0);
    float *y = job.out.row<float>(row) + output;
    *y = (job.accumulate ? *y : 0) + job.scale * sum;
}

void launch_narrow(assay_backend *backend, const assay_op *op)
{
    const narrow_job job = {
        op->out,           op->in,    op->weight,    op->in.row_scale, (const float *)op->bias.data,
        (int)op->out.rows, op->scale, op->accumulate};
    launch(backend, op->kernel->name, narrow_kernel, blocks_for(op->out.rows, ROWS), WARPS * WARP,
           0, job);
}

bool fits(const assay_op *op)
{
    return !op->weight.stored && op->out.cols <= OUTPUTS && op->in.cols >= LEAST_COLS &&
           op->in.cols % 8 == 0;
}

} // namespace

void assay_add_matmul_narrow_cuda(assay_backend *backend, const assay_type *types)
{
    add_kernel(backend, "matmul_narrow", ASSAY_OP_MATMUL, launch_narrow, fits, 0,
               &types[ASSAY_F16]);
}
