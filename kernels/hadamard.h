/* The order in which HADAMARD reads a row, for C and CUDA. */
#ifndef ASSAY_KERNELS_HADAMARD_H
#define ASSAY_KERNELS_HADAMARD_H

#include "gguf/portable.h"

/* The column of `in` that becomes column `col`. A row of `cols` has tiles of `tile` values, and a
 * tile has heads of `head_dim`. The first head of each tile comes first, then the second of each,
 * and so on. With a `head_dim` of 0, nothing moves. */
ASSAY_PORTABLE int assay_regrouped_col(int col, int cols, int tile, int head_dim)
{
    if (!head_dim)
        return col;
    const int head = col / head_dim, tiles = cols / tile;
    return head % tiles * tile + head / tiles * head_dim + col % head_dim;
}

#endif
