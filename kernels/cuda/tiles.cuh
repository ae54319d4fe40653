/* A simple matmul of one tile, whose operands come from functions. It is for the plain kernels and
 * the backward kernels. */
#ifndef ASSAY_KERNELS_CUDA_TILES_CUH
#define ASSAY_KERNELS_CUDA_TILES_CUH

#include <type_traits>

#include "kernels/cuda/tensor_cores.cuh"

constexpr int TILE_THREADS = 256, TILE = 64, SLICE = 32;

/* How the 8 values lie that an operand's function gives at once. */
enum group_direction {
    ALONG_DEPTH, /* they are terms of one sum */
    ACROSS_DEPTH,
};

/* Where in a slice of an operand this thread's group starts. */
template <group_direction DIRECTION> struct group_place {
    int outer, term;

    __device__ group_place()
        : outer(DIRECTION == ALONG_DEPTH ? threadIdx.x / 4 : threadIdx.x % 8 * 8),
          term(DIRECTION == ALONG_DEPTH ? threadIdx.x % 4 * 8 : threadIdx.x / 8)
    {
    }
};

/* Each sum runs through its terms in order, in fp32. A thread has 4 by 4 of them. */
template <group_direction LEFT, group_direction RIGHT> struct float_tile {
    struct slice {
        alignas(16) float values[SLICE][TILE + 4];

        template <group_direction DIRECTION>
        __device__ __forceinline__ void store(group_place<DIRECTION> at, const float (&x)[8])
        {
#pragma unroll
            for (int n = 0; n < 8; n++)
                (DIRECTION == ALONG_DEPTH ? values[at.term + n][at.outer]
                                          : values[at.term][at.outer + n]) = x[n];
        }
    };

    float sums[4][4] = {};
    const int top = threadIdx.x / 16 * 4, side = threadIdx.x % 16 * 4;

    __device__ __forceinline__ void add(const slice &left, const slice &right)
    {
#pragma unroll 8
        for (int k = 0; k < SLICE; k++)
#pragma unroll
            for (int n = 0; n < 16; n++)
                sums[n / 4][n % 4] = fmaf(left.values[k][top + n / 4],
                                          right.values[k][side + n % 4], sums[n / 4][n % 4]);
    }

    template <typename C> __device__ __forceinline__ void give(C c) const
    {
#pragma unroll
        for (int n = 0; n < 16; n++)
            c(top + n / 4, side + n % 4, sums[n / 4][n % 4]);
    }
};

/* The operands are rounded to BF16, for tensor cores. A warp has 32 by 16 of the sums. */
template <group_direction LEFT, group_direction RIGHT> struct bf16_tile {
    /* A group stays together. Each row of groups is padded, to keep ldmatrix free of conflicts. */
    struct slice {
        uint4 groups[TILE * (SLICE / 8 + 1)];

        template <group_direction DIRECTION> static __device__ int index(int outer, int term)
        {
            return DIRECTION == ALONG_DEPTH ? outer * (SLICE / 8 + 1) + term / 8
                                            : term * (TILE / 8 + 1) + outer / 8;
        }

        template <group_direction DIRECTION>
        __device__ __forceinline__ void store(group_place<DIRECTION> at, const float (&x)[8])
        {
            groups[index<DIRECTION>(at.outer, at.term)] = pack_halves<pack_bf16_pair>(x);
        }

        /* Each 8 lanes name the corner of one 8-by-8 matrix. */
        template <group_direction DIRECTION>
        __device__ __forceinline__ void load(uint32_t (&m)[4], int outer, int term) const
        {
            const int row = threadIdx.x % 8;
            if (DIRECTION == ALONG_DEPTH)
                load_matrices(m, (const __half *)&groups[index<DIRECTION>(outer + row, term)]);
            else
                load_transposed(m, (const __half *)&groups[index<DIRECTION>(outer, term + row)]);
        }
    };

    float sums[2][2][4] = {};
    const int lane = threadIdx.x % WARP, top = threadIdx.x / WARP / 4 * 32,
              side = threadIdx.x / WARP % 4 * 16;

    __device__ __forceinline__ void add(const slice &left, const slice &right)
    {
        const int odd = lane / 8 % 2 * 8, upper = lane / 16 * 8;
#pragma unroll
        for (int k = 0; k < SLICE; k += 16) {
            uint32_t a[4], b[4];
            right.template load<RIGHT>(b, side + upper, k + odd);
#pragma unroll
            for (int m = 0; m < 2; m++) {
                left.template load<LEFT>(a, top + 16 * m + odd, k + upper);
                multiply_bf16(sums[m][0], a, b[0], b[1]);
                multiply_bf16(sums[m][1], a, b[2], b[3]);
            }
        }
    }

    template <typename C> __device__ __forceinline__ void give(C c) const
    {
#pragma unroll
        for (int n = 0; n < 16; n++)
            c(top + n / 8 * 16 + n / 2 % 2 * 8 + lane / 4,
              side + n / 4 % 2 * 8 + lane % 4 * 2 + n % 2, sums[n / 8][n / 4 % 2][n % 4]);
    }
};

/* c = a b. a(x, i, k) gives the group that starts at a[i][k], and b(x, j, k) the one at b[k][j].
 * Both leave x as zeros past an edge. Calls c(i, j, value). */
template <bool BF16, group_direction LEFT, group_direction RIGHT, typename A, typename B,
          typename C>
__device__ void multiply_tile(int depth, A a, B b, C c)
{
    using tile_type = std::conditional_t<BF16, bf16_tile<LEFT, RIGHT>, float_tile<LEFT, RIGHT>>;
    __shared__ typename tile_type::slice left, right;
    const group_place<LEFT> in_left;
    const group_place<RIGHT> in_right;
    tile_type tile;
    /* Each slice is on its way from memory while the one before it is multiplied. */
    for (int first = 0; first < depth + SLICE; first += SLICE) {
        alignas(16) float x[8] = {}, y[8] = {};
        if (first < depth) {
            a(x, in_left.outer, first + in_left.term);
            b(y, in_right.outer, first + in_right.term);
        }
        if (first)
            tile.add(left, right);
        __syncthreads();
        left.store(in_left, x);
        right.store(in_right, y);
        __syncthreads();
    }
    tile.give(c);
}

#endif
