/* The cache types of under 8 bits, in a kernel that learns the type at run time. */
#ifndef ASSAY_KERNELS_CUDA_CACHES_CUH
#define ASSAY_KERNELS_CUDA_CACHES_CUH

#include "gguf/cache_blocks.h"
#include "kernels/cuda/common.cuh"

/* Calls visit(groups of 8 in a block, its bytes, decoder, rounder) if `type` is one of them. */
template <typename Visit> __device__ __forceinline__ bool if_coarse(assay_type_id type, Visit visit)
{
    switch (type) {
    case ASSAY_Q4_0:
        return visit(4, sizeof(assay_block_q4_0), assay_decode_q4_0, assay_round_q4_0), true;
    case ASSAY_Q4_1:
        return visit(4, sizeof(assay_block_q4_1), assay_decode_q4_1, assay_round_q4_1), true;
    case ASSAY_Q5_0:
        return visit(4, sizeof(assay_block_q5_0), assay_decode_q5_0, assay_round_q5_0), true;
    case ASSAY_Q5_1:
        return visit(4, sizeof(assay_block_q5_1), assay_decode_q5_1, assay_round_q5_1), true;
    case ASSAY_IQ4_NL:
        return visit(4, sizeof(assay_block_q4_0), assay_decode_iq4_nl, assay_round_iq4_nl), true;
    case ASSAY_TURBO3:
        return visit(8, ASSAY_TURBO3_BYTES, assay_decode_turbo3, assay_round_turbo3), true;
    case ASSAY_TURBO4:
        return visit(8, ASSAY_TURBO4_BYTES, assay_decode_turbo4, assay_round_turbo4), true;
    default:
        return false;
    }
}

/* load_group for any cache type. */
__device__ __forceinline__ void load_any_group(float (&x)[8], const char *row, assay_type_id type,
                                               unsigned g)
{
    if (!if_coarse(type, [&](unsigned groups, size_t bytes, auto decode, auto) {
            decode(x, row + g / groups * bytes, g % groups);
        }))
        load_group(x, row, type, g);
}

/* Keys or values as attention takes them: rounded to the type of the queries. */
__device__ __forceinline__ void load_cached(float (&x)[8], const char *row, assay_type_id type,
                                            int g, assay_type_id query_type)
{
    load_any_group(x, row, type, g);
    if (query_type == ASSAY_F16 && type != ASSAY_F16)
        for (int j = 0; j < 8; j++)
            x[j] = __half2float(__float2half_rn(x[j]));
}

#endif
