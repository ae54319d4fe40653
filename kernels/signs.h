/* The fixed random signs of a rotation, for C and CUDA. The rotation stays its own inverse. */
#ifndef ASSAY_KERNELS_SIGNS_H
#define ASSAY_KERNELS_SIGNS_H

#include "gguf/portable.h"

/* Of value `i` of a rotated group. */
ASSAY_PORTABLE float assay_sign(uint32_t i)
{
    uint32_t x = (i + 1) * 0x9e3779b9u;
    return (x ^ x >> 15) * 0x85ebca6bu >> 31 ? -1.0f : 1.0f;
}

#endif
