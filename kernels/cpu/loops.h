/* Loops in plain C that each instruction set's file includes, for the compiler to vectorize. A sum
 * is kept in LANES parts, element i going to part i % LANES, so the order of additions is written
 * here and is the same for vectors of any width. */
#ifndef ASSAY_KERNELS_CPU_LOOPS_H
#define ASSAY_KERNELS_CPU_LOOPS_H

#include "gguf/portable.h"
#include "kernels/cpu/isa.h"

enum {
    LANES = 16
};

/* e^x within 2 units in the last place; 0 below -87 and at most e^88. A NaN stays one. */
ASSAY_PORTABLE float exponential(float x)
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

/* Both activations are x * sigmoid(g(x)). */
static inline void activate(float *out, const float *x, size_t count,
                            enum assay_activation activation)
{
    float linear = activation == ASSAY_GELU ? 1.5957691216f : 1;
    float cubic = activation == ASSAY_GELU ? 0.0713548163f : 0;
    for (size_t i = 0; i < count; i++)
        out[i] = x[i] / (1 + exponential(-x[i] * (linear + cubic * x[i] * x[i])));
}

/* Passes over NaNs. */
static inline float largest(const float *x, size_t count)
{
    float parts[LANES], result = -INFINITY;
    size_t i = 0;
    for (size_t lane = 0; lane < LANES; lane++)
        parts[lane] = -INFINITY;
    for (; i + LANES <= count; i += LANES)
#pragma omp simd
        for (size_t lane = 0; lane < LANES; lane++)
            parts[lane] = x[i + lane] > parts[lane] ? x[i + lane] : parts[lane];
    for (; i < count; i++)
        result = x[i] > result ? x[i] : result;
    for (size_t lane = 0; lane < LANES; lane++)
        result = parts[lane] > result ? parts[lane] : result;
    return result;
}

/* x = exp(scale * (x - top)). Returns their sum. */
static inline float exponentiate(float *x, size_t count, float scale, float top)
{
    float parts[LANES] = {0}, sum = 0;
    size_t i = 0;
    for (size_t at = 0; at < count; at++)
        x[at] = exponential(scale * (x[at] - top));
    for (; i + LANES <= count; i += LANES)
#pragma omp simd
        for (size_t lane = 0; lane < LANES; lane++)
            parts[lane] += x[i + lane];
    for (; i < count; i++)
        parts[i % LANES] += x[i];
    for (size_t lane = 0; lane < LANES; lane++)
        sum += parts[lane];
    return sum;
}

/* Sums are in double, because a KLD of 1e-6 is the difference of two of them. A logit that is not
 * finite makes `gap` so too. */
static inline struct assay_logit_sums sum_logits(const float *logits, float top, const float *base,
                                                 float base_top, size_t count)
{
    double exp_x[LANES] = {0}, exp_y[LANES] = {0}, gap[LANES] = {0};
    for (size_t i = 0; i < count; i += LANES) {
        size_t lanes = count - i < LANES ? count - i : LANES;
#pragma omp simd
        for (size_t lane = 0; lane < lanes; lane++) {
            float x = logits[i + lane] - top, y = base[i + lane] - base_top;
            float weight = exponential(y);
            exp_x[lane] += exponential(x);
            exp_y[lane] += weight;
            gap[lane] += weight * (y - x);
        }
    }
    struct assay_logit_sums sums = {0};
    for (size_t lane = 0; lane < LANES; lane++) {
        sums.exp_x += exp_x[lane];
        sums.exp_y += exp_y[lane];
        sums.gap += gap[lane];
    }
    return sums;
}

#endif
