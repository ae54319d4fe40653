/* The types of weights as C++ types, so that a kernel can be compiled once for each. */
#ifndef ASSAY_KERNELS_CUDA_FORMATS_CUH
#define ASSAY_KERNELS_CUDA_FORMATS_CUH

#include "gguf/lattice_blocks.h"
#include "kernels/cuda/common.cuh"

/* Each reads values 8g to 8g + 7 of a stored row with the decoder that the CPU uses. */
template <void decode(float *, const void *, int), typename Block, int WEIGHTS> struct blocks {
    static __device__ __forceinline__ void read(float (&w)[8], const char *row, unsigned g, int)
    {
        decode(w, (const Block *)row + g / (WEIGHTS / 8), g % (WEIGHTS / 8));
    }
};

/* Stored rows of floats have any length, and so any alignment. */
template <assay_type_id TYPE> struct floats {
    static __device__ __forceinline__ void read(float (&w)[8], const char *row, unsigned g,
                                                int cols)
    {
        if (cols % 8 == 0) {
            load_group(w, row, TYPE, g);
            return;
        }
        for (int j = 0, i = 8 * g; j < 8; j++, i++)
            w[j] = i >= cols           ? 0
                   : TYPE == ASSAY_F32 ? ((const float *)row)[i]
                   : TYPE == ASSAY_F16 ? assay_from_f16(((const uint16_t *)row)[i])
                                       : assay_from_bf16(((const uint16_t *)row)[i]);
    }
};

struct f8_e4m3_format {
    static __device__ __forceinline__ void read(float (&w)[8], const char *row, unsigned g,
                                                int cols)
    {
        alignas(8) uint8_t codes[8];
        if (cols % 8 == 0) {
            *(uint2 *)codes = ((const uint2 *)row)[g];
        } else {
            for (int j = 0, i = 8 * g; j < 8; j++, i++)
                codes[j] = i < cols ? row[i] : 0;
        }
        for (int j = 0; j < 8; j++)
            w[j] = assay_from_e4m3(codes[j]);
    }
};

/* The formats that some kernel treats specially. */
using q4_0_format = blocks<assay_decode_q4_0, assay_block_q4_0, 32>;
using q8_0_format = blocks<assay_decode_q8_0, assay_block_q8_0, 32>;
using q4_k_format = blocks<assay_decode_q4_k, assay_block_q4_k, 256>;
using q5_k_format = blocks<assay_decode_q5_k, assay_block_q5_k, 256>;
using q6_k_format = blocks<assay_decode_q6_k, assay_block_q6_k, 256>;
using iq3_s_format = blocks<assay_decode_iq3_s, assay_block_iq3_s, 256>;

template <typename Visit> void each_format(Visit visit)
{
    visit(ASSAY_F32, floats<ASSAY_F32>());
    visit(ASSAY_F16, floats<ASSAY_F16>());
    visit(ASSAY_BF16, floats<ASSAY_BF16>());
    visit(ASSAY_F8_E4M3, f8_e4m3_format());
    visit(ASSAY_Q4_0, q4_0_format());
    visit(ASSAY_Q4_1, blocks<assay_decode_q4_1, assay_block_q4_1, 32>());
    visit(ASSAY_Q5_0, blocks<assay_decode_q5_0, assay_block_q5_0, 32>());
    visit(ASSAY_Q5_1, blocks<assay_decode_q5_1, assay_block_q5_1, 32>());
    visit(ASSAY_Q8_0, q8_0_format());
    visit(ASSAY_Q2_K, blocks<assay_decode_q2_k, assay_block_q2_k, 256>());
    visit(ASSAY_Q3_K, blocks<assay_decode_q3_k, assay_block_q3_k, 256>());
    visit(ASSAY_Q4_K, q4_k_format());
    visit(ASSAY_Q5_K, q5_k_format());
    visit(ASSAY_Q6_K, q6_k_format());
    visit(ASSAY_IQ1_S, blocks<assay_decode_iq1_s, assay_block_iq1_s, 256>());
    visit(ASSAY_IQ1_M, blocks<assay_decode_iq1_m, assay_block_iq1_m, 256>());
    visit(ASSAY_IQ2_XXS, blocks<assay_decode_iq2_xxs, assay_block_iq2_xxs, 256>());
    visit(ASSAY_IQ2_XS, blocks<assay_decode_iq2_xs, assay_block_iq2_xs, 256>());
    visit(ASSAY_IQ2_S, blocks<assay_decode_iq2_s, assay_block_iq2_s, 256>());
    visit(ASSAY_IQ3_XXS, blocks<assay_decode_iq3_xxs, assay_block_iq3_xxs, 256>());
    visit(ASSAY_IQ3_S, iq3_s_format());
    visit(ASSAY_IQ4_NL, blocks<assay_decode_iq4_nl, assay_block_q4_0, 32>());
    visit(ASSAY_IQ4_XS, blocks<assay_decode_iq4_xs, assay_block_iq4_xs, 256>());
    visit(ASSAY_TQ1_0, blocks<assay_decode_tq1_0, assay_block_tq1_0, 256>());
    visit(ASSAY_TQ2_0, blocks<assay_decode_tq2_0, assay_block_tq2_0, 256>());
    visit(ASSAY_MXFP4, blocks<assay_decode_mxfp4, assay_block_mxfp4, 32>());
    visit(ASSAY_NVFP4, blocks<assay_decode_nvfp4, assay_block_nvfp4, 64>());
    visit(ASSAY_Q1_0, blocks<assay_decode_q1_0, assay_block_q4_0, 128>());
    visit(ASSAY_Q2_0, blocks<assay_decode_q2_0, assay_block_q4_0, 64>());
}

#endif
