/* The kernels that only move and scale values. */
#include "kernels/cuda/common.cuh"
#include "quantize/cuda/internal.h"

namespace
{

constexpr int THREADS = 256;

/* The grid is (rows, shares of a row). */
__global__ void __launch_bounds__(THREADS) blend_kernel(assay_blend job, rows in)
{
    float factor = job.scale, *y = job.out.data + blockIdx.x * job.out.stride;
    const size_t from = assay_blended_row(&factor, &job, blockIdx.x);
    for (size_t j = blockIdx.y * THREADS + threadIdx.x; j < job.out.cols; j += gridDim.y * THREADS)
        y[j] = (job.kept != 0 ? job.kept * y[j] : 0) +
               factor * (in.type == ASSAY_F16 ? __half2float(in.row<__half>(from)[j])
                                              : in.row<float>(from)[j]);
}

__global__ void __launch_bounds__(THREADS) scale_blocks_kernel(assay_block_scaling job)
{
    const size_t index = (size_t)blockIdx.x * THREADS + threadIdx.x;
    if (index < job.count)
        assay_scale_block(&job, index);
}

/* Of a square matrix, with a block for each row and a thread for each column. */
__device__ __forceinline__ float &own(assay_matrix m)
{
    return m.data[blockIdx.x * m.stride + threadIdx.x];
}

__device__ __forceinline__ float opposite(assay_matrix m)
{
    return m.data[(m.rows - 1 - blockIdx.x) * m.stride + m.cols - 1 - threadIdx.x];
}

__global__ void flip_in_kernel(assay_matrix to, assay_matrix identity, assay_matrix from)
{
    own(to) = threadIdx.x <= blockIdx.x ? opposite(from) : 0;
    own(identity) = threadIdx.x == blockIdx.x;
}

__global__ void flip_out_kernel(assay_matrix to, assay_matrix from, const int *problem)
{
    own(to) = *problem ? NAN : threadIdx.x >= blockIdx.x ? opposite(from) : 0;
}

} // namespace

void assay_blend_cuda(assay_backend *backend, const assay_blend *blend)
{
    launch(backend, "blend", blend_kernel,
           dim3((unsigned)blend->out.rows, blocks_for(blend->out.cols, 8 * THREADS)), THREADS, 0,
           *blend, rows(blend->in));
}

void assay_scale_blocks_cuda(assay_backend *backend, const assay_block_scaling *job)
{
    if (job->count)
        launch(backend, "scale_blocks", scale_blocks_kernel, blocks_for(job->count, THREADS),
               THREADS, 0, *job);
}

void assay_flip_in_cuda(assay_backend *backend, assay_matrix to, assay_matrix identity,
                        assay_matrix from)
{
    launch(backend, "flip", flip_in_kernel, (unsigned)to.rows, (unsigned)to.cols, 0, to, identity,
           from);
}

void assay_flip_out_cuda(assay_backend *backend, assay_matrix to, assay_matrix from,
                         const int *problem)
{
    launch(backend, "flip", flip_out_kernel, (unsigned)to.rows, (unsigned)to.cols, 0, to, from,
           problem);
}
