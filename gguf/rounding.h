/* The plain rounding that a KV cache uses, as llama.cpp does it, for C and CUDA. */
#ifndef ASSAY_GGUF_ROUNDING_H
#define ASSAY_GGUF_ROUNDING_H

#include "gguf/blocks.h"

/* The scale of a Q8_0 block whose largest magnitude is `peak`. Codes are computed with this value,
 * though the block stores it as a binary16. */
ASSAY_PORTABLE float assay_q8_0_scale(float peak)
{
    return peak / 127;
}

ASSAY_PORTABLE int8_t assay_q8_0_code(float x, float scale)
{
    float scaled = x * (scale > 0x1p-100f ? 1 / scale : 0);
    return (int8_t)(fabsf(scaled) < 128 ? roundf(scaled) : 0);
}

/* The larger magnitude. A NaN wins, so that it reaches the scale rather than vanishing. */
ASSAY_PORTABLE float assay_peak(float a, float b)
{
    uint32_t x = assay_bits_of(a) & 0x7fffffffu, y = assay_bits_of(b) & 0x7fffffffu;
    return assay_float_of(x > y ? x : y);
}

#endif
