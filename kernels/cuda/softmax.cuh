/* The running softmax of flash attention, for one warp's 16 queries. Scores and outputs lie among
 * the lanes as tensor cores leave them: see multiply() in tensor_cores.cuh. */
#ifndef ASSAY_KERNELS_CUDA_SOFTMAX_CUH
#define ASSAY_KERNELS_CUDA_SOFTMAX_CUH

#include "kernels/cuda/common.cuh"

__device__ __forceinline__ float power_of_two(float x)
{
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* Columns 16k to 16k + 15 of a matmul's result, as the left input of another. */
template <uint32_t pack(float, float) = pack_pair, int N>
__device__ __forceinline__ void pack_columns(uint32_t (&a)[4], const float (&result)[N][4], int k)
{
#pragma unroll
    for (int j = 0; j < 4; j++)
        a[j] = pack(result[2 * k + j / 2][j % 2 * 2], result[2 * k + j / 2][j % 2 * 2 + 1]);
}

/* For values of size D, and tiles of KEYS keys. */
template <int D, int KEYS> struct running_softmax {
    float out[D / 8][4] = {};
    float scores[KEYS / 8][4];
    /* Of this lane's two rows. `top` is the largest scaled score, and starts finite so that a tile
     * that is all masked changes nothing. */
    float top[2] = {-1e30f, -1e30f}, sum[2] = {};

    /* The warp's first query sees the tile's keys up to `edge`, and each later one a key more. */
    __device__ __forceinline__ void mask(int edge, int lane)
    {
#pragma unroll
        for (int n = 0; n < KEYS / 8; n++)
#pragma unroll
            for (int j = 0; j < 4; j++)
                if (8 * n + 2 * (lane % 4) + j % 2 > edge + lane / 4 + 8 * (j / 2))
                    scores[n][j] = -INFINITY;
    }

    /* The reverse: it sees those after `edge`. */
    __device__ __forceinline__ void mask_older(int edge, int lane)
    {
#pragma unroll
        for (int n = 0; n < KEYS / 8; n++)
#pragma unroll
            for (int j = 0; j < 4; j++)
                if (8 * n + 2 * (lane % 4) + j % 2 <= edge + lane / 4 + 8 * (j / 2))
                    scores[n][j] = -INFINITY;
    }

    /* This lane's two rows see the keys whose bits are set. */
    __device__ __forceinline__ void mask_by(const uint32_t (&bits)[2], int lane)
    {
        static_assert(KEYS <= 32, "a tile has one word");
#pragma unroll
        for (int n = 0; n < KEYS / 8; n++)
#pragma unroll
            for (int j = 0; j < 4; j++)
                if (!(bits[j / 2] >> 2 * (lane % 4) & 1 << (8 * n + j % 2)))
                    scores[n][j] = -INFINITY;
    }

    /* Turns scores into weights, and brings what came before to their scale. */
    __device__ __forceinline__ void weigh(float scale_log2)
    {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            float most = -INFINITY;
#pragma unroll
            for (int n = 0; n < KEYS / 8; n++)
                most = fmaxf(most, fmaxf(scores[n][2 * h], scores[n][2 * h + 1]));
            most = fmaxf(top[h], warp_reduce(most, larger(), 4) * scale_log2);
            float shrink = power_of_two(top[h] - most);
            top[h] = most;
            sum[h] *= shrink;
#pragma unroll
            for (int n = 0; n < KEYS / 8; n++)
#pragma unroll
                for (int j = 2 * h; j < 2 * h + 2; j++)
                    sum[h] += scores[n][j] = power_of_two(fmaf(scores[n][j], scale_log2, -most));
#pragma unroll
            for (int n = 0; n < D / 8; n++) {
                out[n][2 * h] *= shrink;
                out[n][2 * h + 1] *= shrink;
            }
        }
    }

    /* The weights of keys 16k to 16k + 15, as the left matmul input of a matmul. */
    __device__ __forceinline__ void pack_weights(uint32_t (&a)[4], int k) const
    {
        pack_columns(a, scores, k);
    }

    /* Stores the finished rows in fp16. place(r, g) is where values 8g to 8g + 7 of row r go. */
    template <typename Place> __device__ __forceinline__ void deliver(int lane, Place place) const
    {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            float inverse = 1 / warp_reduce(sum[h], add(), 4);
#pragma unroll
            for (int n = 0; n < D / 8; n++)
                ((uint32_t *)place(lane / 4 + 8 * h, n))[lane % 4] =
                    pack_pair(out[n][2 * h] * inverse, out[n][2 * h + 1] * inverse);
        }
    }
};

#endif
