/* The checksum of DIGEST, for C and CUDA. It is a sum of integers, so the order in which values and
 * rows arrive does not matter, and a change to any one value always changes it. */
#ifndef ASSAY_KERNELS_DIGEST_H
#define ASSAY_KERNELS_DIGEST_H

#include "gguf/portable.h"

/* A row's sum is that of this over its values. */
ASSAY_PORTABLE uint64_t assay_digest_value(uint32_t bits, uint32_t col)
{
    uint64_t x = (uint64_t)(bits ^ col * 0x9e3779b9u) * (2 * col + 0x85ebca6bu);
    return x ^ x >> 29;
}

/* What the `part`-th row of the token at `position` adds to its sequence's checksum. */
ASSAY_PORTABLE uint64_t assay_digest_row(uint64_t sum, uint32_t position, uint32_t part)
{
    uint64_t x =
        (sum + ((uint64_t)part << 32 | position) * 0x9e3779b97f4a7c15u) * 0xbf58476d1ce4e5b9u;
    return (x ^ x >> 31) * 0x94d049bb133111ebu;
}

/* The bits of a finite magnitude, which rise with it; 0 for any other. */
ASSAY_PORTABLE uint32_t assay_finite_magnitude(float x)
{
    return isfinite(x) ? assay_bits_of(x) & 0x7fffffffu : 0;
}

#endif
