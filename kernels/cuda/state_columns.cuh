/* What the chunked kernels of DELTA and SCAN share: a chunk's rows and decays, and the part of a
 * head's matrix S that a warp keeps in registers. */
#ifndef ASSAY_KERNELS_CUDA_STATE_COLUMNS_CUH
#define ASSAY_KERNELS_CUDA_STATE_COLUMNS_CUH

#include "kernels/cuda/split_fp16.cuh"

/* Up to 16 rows of the batch. The rest of a chunk has zeros, and decays of 1. */
struct chunk_rows {
    size_t first;
    int count;

    __device__ __forceinline__ chunk_rows(const assay_span &span, int chunk)
        : first((size_t)span.first_row + chunk * TILE), count(span.rows - chunk * TILE)
    {
    }
};

/* d(i, j) is the product of the decays after token j up to token i. They are multiplied, since a
 * difference of their summed logarithms would lose bits. */
struct chunk_decays {
    float between[TILE][TILE + 4], from_start[TILE]; /* d(i, j), and d(i, -1) */

    /* The warp calls it. Each of the first 16 lanes gives its token's decay. */
    __device__ __forceinline__ void set(float own)
    {
        const int j = threadIdx.x % WARP;
        float up_to = 1, after = 1;
#pragma unroll
        for (int i = 0; i < TILE; i++) {
            const float decay = __shfl_sync(ALL_LANES, own, i);
            up_to *= i <= j ? decay : 1;
            after *= i > j ? decay : 1;
            if (j < TILE)
                between[i][j] = i >= j ? after : 0;
        }
        if (j < TILE)
            from_start[j] = up_to;
    }
};

/* A warp's 16 columns of S, which has up to SIZE rows. Its tiles are transposed, so that a sum
 * comes out of one matmul as the next one's left operand: a tile's rows are columns of S, and its
 * columns are rows of S, or tokens. A lane's two rows stand for neighbouring columns, which it
 * moves together. */
template <int SIZE> struct state_columns {
    tile state[SIZE / TILE] = {};
    const int own, size, width; /* the lane's first column; and the rows and columns of S */

    __device__ __forceinline__ state_columns(int first, int size, int width)
        : own(first + threadIdx.x % WARP / 4 * 2), size(size), width(width)
    {
    }

    /* row_at(i) is where column i of the tile is in memory, if i < count. */
    template <typename RowAt> __device__ __forceinline__ tile load(int count, RowAt row_at) const
    {
        tile loaded = {};
#pragma unroll
        for (int v : {0, 1, 4, 5})
            if (own < width && tile::col(v) < count) {
                const float2 pair = *(const float2 *)(row_at(tile::col(v)) + own);
                loaded[v] = pair.x;
                loaded[v + 2] = pair.y;
            }
        return loaded;
    }

    template <typename RowAt>
    __device__ __forceinline__ void store(int count, RowAt row_at, const tile &values) const
    {
#pragma unroll
        for (int v : {0, 1, 4, 5})
            if (own < width && tile::col(v) < count)
                *(float2 *)(row_at(tile::col(v)) + own) = {values[v], values[v + 2]};
    }

    __device__ __forceinline__ void load_state(const float *matrix)
    {
#pragma unroll
        for (int n = 0; n < SIZE / TILE; n++)
            state[n] =
                load(size - n * TILE, [&](int i) { return matrix + (n * TILE + i) * width; });
    }

    __device__ __forceinline__ void store_state(float *matrix) const
    {
#pragma unroll
        for (int n = 0; n < SIZE / TILE; n++)
            store(
                size - n * TILE, [&](int i) { return matrix + (n * TILE + i) * width; }, state[n]);
    }

    __device__ __forceinline__ scaling state_scaling() const
    {
        float peak = 0;
#pragma unroll
        for (int n = 0; n < SIZE / TILE; n++)
            peak = state[n].largest(peak);
        return scaling(peak);
    }

    /* S = decay S + unit (sum over j of d(15, j) keys_j^T changes_j). Tensor cores round their sums
     * toward zero, so S itself is added to outside them: over a long sequence it would shrink. */
    __device__ __forceinline__ void update(tile changes, float unit, float decay,
                                           const chunk_decays &decays,
                                           const split_matrix<SIZE> &keys)
    {
#pragma unroll
        for (int v = 0; v < tile::VALUES; v++)
            changes[v] *= decays.between[TILE - 1][tile::col(v)];
        const split_tile left = changes.as_left();
#pragma unroll
        for (int n = 0; n < SIZE / TILE; n++) {
            tile added = {};
            added.add_matmul(left, keys.as_right(n));
#pragma unroll
            for (int v = 0; v < tile::VALUES; v++)
                state[n][v] = fmaf(state[n][v], decay, added[v] * unit);
        }
    }
};

#endif
