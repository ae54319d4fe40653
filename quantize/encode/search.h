/* The searches for a sub-block's scale that the encoders share, for C and CUDA.
 *
 * The aim is the least weighted squared error, sum of w (x - decoded)^2. A search tries several
 * scales side by side, one to a lane: on a CPU the lanes become a vector, and on a GPU registers.
 * Nothing is summed across lanes and only fmaf fuses, so every machine writes the same bytes.
 *
 * Values are finite and within ASSAY_LARGEST_WEIGHT. Importances are positive and at most 1. */
#ifndef ASSAY_QUANTIZE_ENCODE_SEARCH_H
#define ASSAY_QUANTIZE_ENCODE_SEARCH_H

#include <stdbool.h>

#include "gguf/rounding.h"

#ifdef __CUDACC__
#define EACH_LANE _Pragma("unroll")
#define KEEP_LOOP _Pragma("unroll 1")
#else
#define EACH_LANE _Pragma("omp simd")
#define KEEP_LOOP _Pragma("GCC unroll 1")
#endif

/* No scaled type reaches further, and sums of squares stay finite. */
#define ASSAY_LARGEST_WEIGHT 1e9f

/* A sub-block whose values are all smaller is stored as zeros. */
#define NEGLIGIBLE 1e-12f

enum {
    LANES = 16
};

/* The numbers that a scale multiplies: the integers from `low` to `high`, or those of a table. */
enum level_kind {
    EVEN,
    IQ4,
    FP4
};

struct levels {
    enum level_kind kind;
    float low, high;
};

ASSAY_PORTABLE struct levels levels_of(enum level_kind kind, float low, float high)
{
    struct levels levels = {kind, low, high};
    return levels;
}

/* One instruction on each kind of machine. */
ASSAY_PORTABLE float smaller(float a, float b)
{
#ifdef __CUDACC__
    return fminf(a, b);
#else
    return a < b ? a : b;
#endif
}

ASSAY_PORTABLE float small_float(int32_t n)
{
#ifdef __CUDACC__ /* where a conversion is slow */
    return assay_float_of(0x4b000000u | (uint32_t)n) - 0x1p23f;
#else
    return (float)n;
#endif
}

ASSAY_PORTABLE float clamp(float x, float low, float high)
{
    return smaller(x > low ? x : low, high);
}

ASSAY_PORTABLE float rounded(float x)
{
    return (x + 0x1.8p23f) - 0x1.8p23f;
}

/* The nearest integer from `low` to `high`. */
ASSAY_PORTABLE float nearest(float x, float low, float high)
{
    return rounded(clamp(x, low, high));
}

ASSAY_PORTABLE float reciprocal(float x)
{
    return fabsf(x) > 0x1p-100f ? 1 / x : 0;
}

/* The nearest finite binary16. */
ASSAY_PORTABLE uint16_t stored_scale(float d)
{
    return assay_to_f16(clamp(d, -ASSAY_F16_MAX, ASSAY_F16_MAX));
}

/* The same, but a subnormal rounds up: under a factor that is too large, small codes still serve.
 */
ASSAY_PORTABLE uint16_t stored_factor(float d)
{
    uint16_t half = stored_scale(d);
    float stored = fabsf(assay_from_f16(half));
    return (uint16_t)(half + (stored < 0x1p-14f && stored < fabsf(d)));
}

/* The value of the largest magnitude. */
ASSAY_PORTABLE float signed_peak(const float *x, int n)
{
    uint32_t most = 0;
    for (int i = 0; i < n; i++) { /* the sign goes to the lowest bit, for one plain maximum */
        uint32_t key = assay_bits_of(x[i]) << 1 | assay_bits_of(x[i]) >> 31;
        most = key > most ? key : most;
    }
    return assay_float_of(most >> 1 | most << 31);
}

ASSAY_PORTABLE void set_bits(uint8_t *byte, int first, int count, int value)
{
    int mask = ((1 << count) - 1) << first;
    *byte = (uint8_t)((*byte & ~mask) | (value << first & mask));
}

/* The index of the nearest of 16 rising levels, or of the first 8. */
ASSAY_PORTABLE int table_index(float v, const int8_t *table, int count)
{
    int index = 0;
    ASSAY_UNROLL
    for (int k = 1; k < count; k++)
        index += v > 0.5f * (float)(table[k - 1] + table[k]);
    return index;
}

/* A third of the work of comparing with every border. One minimax polynomial finds the level's
 * number, less 8, with borders that are right within 3% of a step; another rounds to that level
 * exactly. */
ASSAY_PORTABLE float iq4_level(float v)
{
    v = clamp(v, -120, 106);
    float n = fmaf(fmaf(8.186579e-11f, v, -6.916325e-10f), v, -2.743543e-6f);
    n = rounded(fmaf(fmaf(fmaf(n, v, 1.950971e-6f), v, 0.08529235f), v, -0.1215645f));
    float level = fmaf(fmaf(1.586046e-3f, n, 0.08183979f), n, -0.0168122f);
    return rounded(fmaf(fmaf(level, n, 11.43981f), n, 1.432989f));
}

/* The levels are 0 to 4 in ones, to 8 in twos, and 12. */
ASSAY_PORTABLE float fp4_level(float v)
{
    float size = smaller(fabsf(v), 12);
    float rounder = size < 4 ? 0x1.8p23f : size < 8 ? 0x1.8p24f : 0x1.8p25f;
    return copysignf((size + rounder) - rounder, v);
}

ASSAY_PORTABLE float nearest_level(float v, struct levels levels)
{
    if (levels.kind == IQ4)
        return iq4_level(v);
    if (levels.kind == FP4)
        return fp4_level(v);
    return nearest(v, levels.low, levels.high);
}

/* For each lane, with q the level nearest to x * inverse: the sums of w x q and of w q q. The error
 * at scale s is then s (s qq - 2 xq), plus a constant, and least at s = xq / qq. */
struct scale_lanes {
    float inverse[LANES];
    float xq[LANES], qq[LANES];
};

ASSAY_PORTABLE void try_scales(struct scale_lanes *t, int lanes, const float *x, const float *w,
                               int n, struct levels levels)
{
    float xq[LANES] = {0}, qq[LANES] = {0};
    for (int i = 0; i < n; i++) {
        float value = x[i], weight = w[i];
        EACH_LANE
        for (int c = 0; c < lanes; c++) {
            float q = nearest_level(value * t->inverse[c], levels), weighted = weight * q;
            xq[c] = fmaf(weighted, value, xq[c]);
            qq[c] = fmaf(weighted, q, qq[c]);
        }
    }
    EACH_LANE
    for (int c = 0; c < lanes; c++) {
        t->xq[c] = xq[c];
        t->qq[c] = qq[c];
    }
}

/* The first lane with the least error. */
ASSAY_PORTABLE int best_lane(const float *errors, int lanes)
{
    int best = 0;
    float least = errors[0];
    ASSAY_UNROLL
    for (int c = 1; c < lanes; c++) {
        best = errors[c] < least ? c : best;
        least = errors[c] < least ? errors[c] : least;
    }
    return best;
}

/* values[lane], in a way that lets a GPU keep the array in registers. */
ASSAY_PORTABLE float in_lane(const float *values, int lane, int lanes)
{
#ifdef __CUDACC__
    float value = values[0];
    ASSAY_UNROLL
    for (int c = 1; c < lanes; c++)
        value = c == lane ? values[c] : value;
    return value;
#else
    (void)lanes;
    return values[lane];
#endif
}

struct fit {
    float scale, offset;
    float error; /* less the sum of w x x */
};

/* Sends the sub-block's peak to `first`, `first` + `step`, ... on the scale of the levels, fits a
 * scale to the codes of each, and keeps the result in `best` if it is better. */
ASSAY_PORTABLE void sweep_scales(struct fit *best, int lanes, const float *x, const float *w, int n,
                                 struct levels levels, float peak, float first, float step)
{
    struct scale_lanes t;
    float scales[LANES], errors[LANES], inverse = 1 / peak;
    EACH_LANE
    for (int c = 0; c < lanes; c++)
        t.inverse[c] = (first + step * (float)c) * inverse;
    try_scales(&t, lanes, x, w, n, levels);
    EACH_LANE
    for (int c = 0; c < lanes; c++) {
        scales[c] = t.xq[c] * reciprocal(t.qq[c]);
        errors[c] = -scales[c] * t.xq[c];
    }
    const int c = best_lane(errors, lanes);
    const float error = in_lane(errors, c, lanes);
    if (error < best->error) {
        best->scale = in_lane(scales, c, lanes);
        best->error = error;
    }
}

/* A good scale for a sub-block. The levels reach further on the negative side, so the peak is tried
 * there, then on the other side, then closely around the best so far. */
ASSAY_PORTABLE float search_scale(const float *x, const float *w, int n, struct levels levels)
{
    struct fit best = {0, 0, 0};
    float peak = signed_peak(x, n);
    if (fabsf(peak) < NEGLIGIBLE)
        return 0;
    /* From a little short of the last level to well past it, where the peak is clipped. */
    float gap = levels.kind == IQ4 ? 16.0f : 1.0f, reach = -levels.low;
    float shortfall = clamp(0.16f * reach, 0.9f * gap, 4 * gap), span = shortfall + 1.4f * gap;
    sweep_scales(&best, LANES, x, w, n, levels, peak, shortfall - reach, -span / (LANES - 1));
    sweep_scales(&best, LANES / 2, x, w, n, levels, peak, levels.high - 0.7f * gap, 0.25f * gap);
    float step = span / LANES * 0.6f;
    sweep_scales(&best, LANES / 2, x, w, n, levels, peak, peak * reciprocal(best.scale) - 3 * step,
                 step);
    return best.scale;
}

/* One sweep, which finds most of what search_scale does. */
ASSAY_PORTABLE float quick_scale(const float *x, const float *w, int n, struct levels levels)
{
    struct fit best = {0, 0, 0};
    float peak = signed_peak(x, n);
    if (fabsf(peak) >= NEGLIGIBLE)
        sweep_scales(&best, LANES / 2, x, w, n, levels, peak, levels.low + 1, -0.25f);
    return best.scale;
}

/* The searches for x = scale * q + offset, with q from 0 to `top`. */
struct affine_lanes {
    float scale[LANES], offset[LANES];
    float q[LANES], xq[LANES], qq[LANES];
};

struct sub_block_sums {
    float w, x; /* of w, and of w x */
};

ASSAY_PORTABLE struct sub_block_sums try_affine(struct affine_lanes *t, int lanes, const float *x,
                                                const float *w, int n, float top)
{
    struct sub_block_sums sums = {0, 0};
    float inverse[LANES], sq[LANES] = {0}, xq[LANES] = {0}, qq[LANES] = {0};
    EACH_LANE
    for (int c = 0; c < lanes; c++)
        inverse[c] = reciprocal(t->scale[c]);
    for (int i = 0; i < n; i++) {
        float value = x[i], weight = w[i];
        sums.w += weight;
        sums.x += weight * value;
        EACH_LANE
        for (int c = 0; c < lanes; c++) {
            float q = nearest((value - t->offset[c]) * inverse[c], 0, top), weighted = weight * q;
            sq[c] += weighted;
            xq[c] = fmaf(weighted, value, xq[c]);
            qq[c] = fmaf(weighted, q, qq[c]);
        }
    }
    EACH_LANE
    for (int c = 0; c < lanes; c++) {
        t->q[c] = sq[c];
        t->xq[c] = xq[c];
        t->qq[c] = qq[c];
    }
    return sums;
}

/* The lane whose scale and offset, with the codes last tried, have the least error. */
ASSAY_PORTABLE int best_affine_lane(const struct affine_lanes *t, int lanes,
                                    struct sub_block_sums sums)
{
    float errors[LANES];
    EACH_LANE
    for (int c = 0; c < lanes; c++) {
        float s = t->scale[c], m = t->offset[c];
        errors[c] =
            s * (s * t->qq[c] + 2 * (m * t->q[c] - t->xq[c])) + m * (m * sums.w - 2 * sums.x);
    }
    return best_lane(errors, lanes);
}

/* Moves each lane to the least-squares line through its codes, with an offset that binary16 holds
 * and of at most `most`. */
ASSAY_PORTABLE void fit_lines(struct affine_lanes *t, int lanes, struct sub_block_sums sums,
                              float most)
{
    float inverse = 1 / sums.w;
    EACH_LANE
    for (int c = 0; c < lanes; c++) {
        float spread = t->qq[c] - t->q[c] * t->q[c] * inverse;
        float slope = (t->xq[c] - t->q[c] * sums.x * inverse) * reciprocal(spread);
        float s = spread > 1e-4f * t->qq[c] ? slope : t->scale[c];
        float m = (sums.x - s * t->q[c]) * inverse;
        float held = clamp(m, -ASSAY_F16_MAX, most);
        s = held != m ? (t->xq[c] - held * t->q[c]) * reciprocal(t->qq[c]) : s;
        t->scale[c] = s > 0 ? s : 0;
        t->offset[c] = held;
    }
}

ASSAY_PORTABLE void find_range(float *low, float *high, const float *x, int n)
{
    float least[8], most[8];
    for (int j = 0; j < 8; j++)
        least[j] = most[j] = x[j];
    for (int i = 8; i < n; i += 8) {
        EACH_LANE
        for (int j = 0; j < 8; j++) {
            least[j] = x[i + j] < least[j] ? x[i + j] : least[j];
            most[j] = x[i + j] > most[j] ? x[i + j] : most[j];
        }
    }
    *low = least[0];
    *high = most[0];
    for (int j = 1; j < 8; j++) {
        *low = least[j] < *low ? least[j] : *low;
        *high = most[j] > *high ? most[j] : *high;
    }
}

/* Starts from 4 by 4 (or 4 by 2) ways of trimming the sub-block's range, and takes each through
 * `rounds` of choosing codes and fitting a line. */
ASSAY_PORTABLE struct fit search_affine(const float *x, const float *w, int n, float top,
                                        float most_offset, int lanes, int rounds)
{
    float low, high;
    find_range(&low, &high, x, n);
    low = clamp(low, -ASSAY_F16_MAX, most_offset);
    struct fit fit = {0, low, 0};
    if (high - low < NEGLIGIBLE)
        return fit;

    struct affine_lanes t;
    struct sub_block_sums sums = {0, 0};
    float step = (high - low) / top, trim = top < 4 ? 0.22f : 0.3f;
    EACH_LANE
    for (int c = 0; c < lanes; c++) {
        float below = step * trim * ((float)(c & 3) - 0.8f),
              above = step * trim *
                      (lanes < LANES ? 1.5f * (float)(c >> 2) - 0.2f : (float)(c >> 2) - 0.8f);
        t.offset[c] = low + below;
        t.scale[c] = (high - above - t.offset[c]) / top;
    }
    KEEP_LOOP
    for (int round = 0; round < rounds; round++) {
        sums = try_affine(&t, lanes, x, w, n, top);
        fit_lines(&t, lanes, sums, most_offset);
    }
    int best = best_affine_lane(&t, lanes, sums);
    fit.scale = in_lane(t.scale, best, lanes);
    fit.offset = in_lane(t.offset, best, lanes);
    return fit;
}

#endif
