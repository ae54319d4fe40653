/* The guard that keeps a matmul input's row inside fp16's range, for C and CUDA. */
#ifndef ASSAY_KERNELS_GUARD_H
#define ASSAY_KERNELS_GUARD_H

#include "gguf/portable.h"

/* The power of two, at least 1, that brings the magnitude `peak` under 2^15. A peak that is not
 * finite gets 1: such a row must stay visibly broken. */
ASSAY_PORTABLE float assay_guard_scale(float peak)
{
    uint32_t exponent = assay_bits_of(peak) >> 23;
    return exponent < 127 + 15 || exponent >= 255 ? 1.0f : assay_float_of((exponent - 14) << 23);
}

#endif
