/* For simple kernels, which give a thread or a few lanes to each item of a matrix. */
#ifndef ASSAY_KERNELS_CUDA_ITEMS_CUH
#define ASSAY_KERNELS_CUDA_ITEMS_CUH

#include "kernels/cuda/common.cuh"

constexpr int ITEM_THREADS = 256;

/* `lanes` is a power of two, up to a warp. */
struct item_grid {
    size_t rows;
    unsigned cols, lanes, spans = 1;

    item_grid(size_t rows, size_t cols, unsigned lanes = 1)
        : rows(rows), cols((unsigned)cols), lanes(lanes)
    {
    }

    /* The same items in each of the operation's spans, which blockIdx.y counts. */
    item_grid for_each_span(const assay_op *op) const
    {
        item_grid repeated = *this;
        repeated.spans = (unsigned)op->sequences.span_count;
        return repeated;
    }
};

/* The one that this thread works on. */
struct item {
    size_t row;
    int col, lane;
    bool exists; /* false in the rest of the last block, whose row is the first */

    __device__ __forceinline__ item(const item_grid &grid)
    {
        const unsigned each = ITEM_THREADS / grid.lanes;
        const size_t number = (size_t)blockIdx.x * each + threadIdx.x / grid.lanes;
        row = number / grid.cols;
        col = (int)(number - row * grid.cols);
        lane = threadIdx.x % grid.lanes;
        exists = row < grid.rows;
        row = exists ? row : 0;
    }
};

/* The kernel's first parameter is the grid. */
template <typename Kernel, typename... Arguments>
void launch_items(assay_backend *backend, const char *name, Kernel *kernel, item_grid grid,
                  Arguments... arguments)
{
    const dim3 blocks(blocks_for(grid.rows * grid.cols, ITEM_THREADS / grid.lanes), grid.spans);
    launch(backend, name, kernel, blocks, ITEM_THREADS, 0, grid, arguments...);
}

/* Neighbouring values of a row, which are loaded and stored together. */
template <int N> struct alignas(N * sizeof(float)) floats_of {
    float values[N];

    __device__ __forceinline__ float &operator[](int j)
    {
        return values[j];
    }

    __device__ __forceinline__ float operator[](int j) const
    {
        return values[j];
    }
};

/* The dot product of `count` values, which `lanes` lanes share. The whole warp must call it. */
__device__ __forceinline__ float shared_dot(const float *a, const float *b, int count,
                                            int lanes = WARP)
{
    float sum = 0;
#pragma unroll 4
    for (int i = threadIdx.x % lanes; i < count; i += lanes)
        sum = fmaf(a[i], b[i], sum);
    return warp_reduce(sum, add(), lanes);
}

#endif
