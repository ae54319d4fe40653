/* Multiplying the stored scales of a block by a factor, for C and CUDA. */
#ifndef ASSAY_QUANTIZE_DISTIL_BLOCK_SCALES_H
#define ASSAY_QUANTIZE_DISTIL_BLOCK_SCALES_H

#include "gguf/rounding.h"

struct assay_block_scaling {
    char *blocks;
    const float *factors; /* one for each block */
    size_t count, block_bytes;
    size_t halves, at; /* a block's fp16 scales, and where they start; none if it is one F32 */
};

/* A scale is rounded to fp16, and held within its range. It is stored whole, and not by memcpy: for
 * the low byte of a half, CUDA 13.0's assembler stores the half's value as an integer. */
ASSAY_PORTABLE void assay_scale_block(const struct assay_block_scaling *job, size_t index)
{
    void *at = job->blocks + index * job->block_bytes + job->at;
    const float factor = job->factors[index];
    if (!job->halves)
        *(float *)at *= factor;
    for (uint16_t *half = (uint16_t *)at; half < (uint16_t *)at + job->halves; half++) {
        const float scale = assay_from_f16(*half) * factor;
        *half = assay_to_f16(fabsf(scale) > 65504 ? copysignf(65504, scale) : scale);
    }
}

#endif
