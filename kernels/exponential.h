/* An exponential that gives the same bits in C and in CUDA. */
#ifndef ASSAY_KERNELS_EXPONENTIAL_H
#define ASSAY_KERNELS_EXPONENTIAL_H

#include "gguf/portable.h"

/* e^x within 2 units in the last place; 0 below -87 and at most e^88. A NaN stays one. */
ASSAY_PORTABLE float assay_exponential(float x)
{
    const float rounder = 0x1.8p23f; /* adding it leaves an integer in the low bits */
    float held = x > 88 ? 88 : x;
    float shifted = held * 1.44269504f + rounder;
    float twos = shifted - rounder;
    float r = (held - twos * 0x1.62e4p-1f) - twos * 0x1.7f7d1cp-20f;
    float tail = 1 / 24.0f + r * (1 / 120.0f + r * (1 / 720.0f + r * (1 / 5040.0f)));
    float series = 1 + (r + r * r * (0.5f + r * (1 / 6.0f + r * tail)));
    float result = series * assay_float_of((assay_bits_of(shifted) + 127) << 23);
    return x < -87 ? 0 : result;
}

ASSAY_PORTABLE float assay_sigmoid(float x)
{
    return 1 / (1 + assay_exponential(-x));
}

/* log(1 + e^x). With t = e^-|x|, log(1 + t) is 2 atanh(t / (2 + t)), whose series is short. */
ASSAY_PORTABLE float assay_softplus(float x)
{
    const float t = assay_exponential(x > 0 ? -x : x), z = t / (2 + t), s = z * z;
    const float tail = 1 / 9.0f + s * (1 / 11.0f + s * (1 / 13.0f + s * (1 / 15.0f)));
    const float series = z + z * s * (1 / 3.0f + s * (1 / 5.0f + s * (1 / 7.0f + s * tail)));
    return (x > 0 ? x : 0) + 2 * series;
}

#endif
