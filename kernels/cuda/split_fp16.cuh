/* Matmuls of 16-by-16 tiles on tensor cores, at nearly the precision of fp32.
 *
 * An operand is split in two: its rounding to fp16, and the rounding of what that leaves. Three
 * fp16 matmuls then keep 22 bits of each operand (Ootomo and Yokota, 2022). Operands must be within
 * fp16's range, and their error is at least 2^-25, which is half its smallest step. */
#ifndef ASSAY_KERNELS_CUDA_SPLIT_FP16_CUH
#define ASSAY_KERNELS_CUDA_SPLIT_FP16_CUH

#include "kernels/cuda/tensor_cores.cuh"

constexpr int TILE = 16;

__device__ __forceinline__ void split_pair(uint32_t &high, uint32_t &low, float first, float second)
{
    high = pack_pair(first, second);
    const float2 rounded = __half22float2(*(const __half2 *)&high);
    low = pack_pair(first - rounded.x, second - rounded.y);
}

/* A lane's share of a tile, as the left or the right operand of a matmul. */
struct split_tile {
    uint32_t high[4], low[4];
};

/* A lane's share of a tile in fp32. Its value number v is in row(v) and col(v). */
struct tile {
    static constexpr int VALUES = 8;
    float x[2][4];

    static __device__ __forceinline__ int row(int v)
    {
        return threadIdx.x % WARP / 4 + v % 4 / 2 * 8;
    }

    static __device__ __forceinline__ int col(int v)
    {
        return v / 4 * 8 + threadIdx.x % 4 * 2 + v % 2;
    }

    __device__ __forceinline__ float &operator[](int v)
    {
        return x[v / 4][v % 4];
    }

    __device__ __forceinline__ float operator[](int v) const
    {
        return x[v / 4][v % 4];
    }

    /* The largest magnitude in the lane's share, or `peak` if that is larger. */
    __device__ __forceinline__ float largest(float peak = 0) const
    {
#pragma unroll
        for (int v = 0; v < VALUES; v++)
            peak = fmaxf(peak, fabsf((*this)[v]));
        return peak;
    }

    __device__ __forceinline__ split_tile as_left(float factor = 1) const
    {
        split_tile split;
#pragma unroll
        for (int v = 0; v < VALUES; v += 2)
            split_pair(split.high[v / 2], split.low[v / 2], (*this)[v] * factor,
                       (*this)[v + 1] * factor);
        return split;
    }

    __device__ __forceinline__ split_tile transposed_as_right(float factor) const
    {
        const split_tile left = as_left(factor);
        return {{left.high[0], left.high[2], left.high[1], left.high[3]},
                {left.low[0], left.low[2], left.low[1], left.low[3]}};
    }

    __device__ __forceinline__ void add_matmul(const split_tile &left, const split_tile &right)
    {
#pragma unroll
        for (int n = 0; n < 2; n++) {
            multiply(x[n], left.low, right.high[2 * n], right.high[2 * n + 1]);
            multiply(x[n], left.high, right.low[2 * n], right.low[2 * n + 1]);
            multiply(x[n], left.high, right.high[2 * n], right.high[2 * n + 1]);
        }
    }
};

/* A row of tiles in shared memory. Its rows are padded, so that they fall in different banks. */
template <int COLS> struct alignas(16) split_matrix {
    __half high[TILE][COLS + 8], low[TILE][COLS + 8];

    __device__ __forceinline__ void set(int row, int col, float value)
    {
        high[row][col] = __float2half_rn(value);
        low[row][col] = __float2half_rn(value - __half2float(high[row][col]));
    }

    /* Values 8g to 8g + 7 of a row. */
    __device__ __forceinline__ void set_group(int row, int g, const float (&x)[8], float factor)
    {
        uint4 highs, lows;
        split_pair(highs.x, lows.x, x[0] * factor, x[1] * factor);
        split_pair(highs.y, lows.y, x[2] * factor, x[3] * factor);
        split_pair(highs.z, lows.z, x[4] * factor, x[5] * factor);
        split_pair(highs.w, lows.w, x[6] * factor, x[7] * factor);
        ((uint4 *)high[row])[g] = highs;
        ((uint4 *)low[row])[g] = lows;
    }

    /* These three load tile number `n`. */
    __device__ __forceinline__ split_tile as_left(int n = 0) const
    {
        const int lane = threadIdx.x % WARP;
        return load<load_matrices>(lane % 16, n * TILE + lane / 16 * 8);
    }

    __device__ __forceinline__ split_tile as_right(int n = 0) const
    {
        const int lane = threadIdx.x % WARP;
        return load<load_transposed>(lane % 16, n * TILE + lane / 16 * 8);
    }

    __device__ __forceinline__ split_tile transposed_as_right(int n = 0) const
    {
        const int lane = threadIdx.x % WARP;
        return load<load_matrices>(lane % 8 + lane / 16 * 8, n * TILE + lane / 8 % 2 * 8);
    }

  private:
    template <void instruction(uint32_t (&)[4], const __half *)>
    __device__ __forceinline__ split_tile load(int row, int col) const
    {
        split_tile split;
        instruction(split.high, &high[row][col]);
        instruction(split.low, &low[row][col]);
        return split;
    }
};

__device__ __forceinline__ unsigned largest_of(unsigned bits, int lanes)
{
#if __CUDA_ARCH__ >= 800
    if (lanes == WARP)
        return __reduce_max_sync(ALL_LANES, bits);
#endif
    return warp_reduce(bits, larger(), lanes);
}

/* A power of two that brings the largest `peak` of each group of `lanes` to between 512 and 1,024,
 * and its inverse. Sums of 16 such values stay within fp16's range. */
struct scaling {
    float factor, inverse;

    __device__ __forceinline__ scaling(float peak, int lanes = WARP)
    {
        const unsigned exponent = max(largest_of(__float_as_uint(peak), lanes) >> 23, 32u);
        factor = __uint_as_float((127 + 136 - exponent) << 23);
        inverse = __uint_as_float((127 + exponent - 136) << 23);
    }
};

#endif
