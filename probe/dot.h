/* A dot product as a sound kernel might give it: the value with llama.cpp's rounding of activations
 * imitated, and the variance of the roundings that cannot be imitated. */
#ifndef ASSAY_PROBE_DOT_H
#define ASSAY_PROBE_DOT_H

#include "gguf/portable.h"
#include "probe/protocol.h"
#include "probe/tensor.h"

/* The variance of one rounding, over the square of the value, averaged over a binade. */
#define PROBE_FP16_VARIANCE (2.1e-4 * 2.1e-4)
#define PROBE_BF16_VARIANCE (64 * PROBE_FP16_VARIANCE)

enum {
    PROBE_MAX_ROUNDINGS = 6
};

/* What a back end may do to save time. A step is how many terms are added between two roundings of
 * a sum to fp16; 0 if sums stay in fp32. */
struct probe_arithmetic {
    size_t matmul_step, int8_step, score_step, value_step;
    bool has_bf16; /* it may turn weights that are not F16 into bf16 */
    bool has_fp8, has_fp4;
};

/* By the back end's name, such as CUDA0. One that is not known may do everything that
 * Vulkan does. */
struct probe_arithmetic probe_arithmetic_of(const char *backend);

/* One way of rounding. */
struct probe_rounding {
    size_t block;    /* activations that share an 8-bit scale; 0 if they stay floats */
    bool exact_sums; /* the weights' offsets meet the sums of the activations before rounding */
    double variance; /* of the rest, over the squares of the terms and of the result */
    double noise;    /* of each activation, over the largest in its block */
    size_t step; /* if not 0, a sum in fp16 with that step is tried, and its error allowed too */
};

/* Lists the ways of rounding the activations that meet a row of `cols` weights. The first keeps
 * floats. `float_step` and `int8_step` are as in struct probe_arithmetic. */
size_t probe_list_roundings(struct probe_rounding roundings[PROBE_MAX_ROUNDINGS],
                            const struct probe_type *weights, size_t cols, size_t float_step,
                            size_t int8_step);

/* Rounds to fp16's 11 bits of precision, but not to its range. */
static inline float probe_to_11_bits(float value)
{
    const uint32_t bits = assay_bits_of(value);
    return assay_float_of((bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu);
}

/* Decoded rows. Release `values` with free(). */
struct probe_weight_rows {
    size_t cols;
    float *values, *squares; /* [rows][cols] */
    float *offsets;          /* [rows][cols / 16]: the weight of code 0; NULL if not needed */
};

struct probe_weight_rows probe_weight_rows_of(const struct probe_tensor *matrix,
                                              const char *const *rows, size_t count);

/* One rounded row. Release `values` with free(). */
struct probe_activations {
    struct probe_rounding rounding;
    size_t cols;
    float *values, *variances;
    float *lost,
        *sizes; /* of each sub-block of 16: what rounding took from its sum, and its magnitude */
    double squares;
};

struct probe_activations probe_activations_for(size_t cols, struct probe_rounding rounding);
void probe_activations_set(struct probe_activations *x, const struct probe_tensor *tensor,
                           const char *row);

struct probe_estimate {
    double value, variance;
};

struct probe_estimate probe_dot(const struct probe_weight_rows *weights, size_t row,
                                const struct probe_activations *x);

#endif
