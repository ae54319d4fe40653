/* The formula of ROUND, for C and CUDA. */
#ifndef ASSAY_KERNELS_ROUND_H
#define ASSAY_KERNELS_ROUND_H

#include "gguf/rounding.h"
#include "kernels/ops.h"

/* `peak` is the largest magnitude in the block that holds `x`. Only blocks of 32 have a binary16
 * scale.
 */
ASSAY_PORTABLE float assay_rounded(float x, float peak, enum assay_rounding rounding)
{
    if (rounding < ASSAY_IN_32S)
        return rounding == ASSAY_TO_F16 ? assay_from_f16(assay_to_f16(x))
                                        : assay_from_bf16(assay_to_bf16(x));
    float scale = assay_q8_0_scale(peak), code = assay_q8_0_code(x, scale);
    return code * (rounding == ASSAY_IN_32S ? assay_from_f16(assay_to_f16(scale)) : scale);
}

#endif
