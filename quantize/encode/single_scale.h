/* Encoders of the types whose blocks or sub-blocks have one scale, with none above it. Each has the
 * two steps of encoders.h. */
#ifndef ASSAY_QUANTIZE_ENCODE_SINGLE_SCALE_H
#define ASSAY_QUANTIZE_ENCODE_SINGLE_SCALE_H

#include "quantize/encode/search.h"

/* The integers q - `low` for 8 values, where x is about scale * q + offset. */
ASSAY_PORTABLE void even_codes(int *codes, const float *x, float scale, float offset, int low,
                               int high)
{
    float inverse = reciprocal(scale);
    EACH_LANE
    for (int j = 0; j < 8; j++)
        codes[j] = (int)nearest((x[j] - offset) * inverse, (float)low, (float)high) - low;
}

ASSAY_PORTABLE void iq4_codes(int *codes, const float *x, float scale)
{
    float inverse = reciprocal(scale);
    EACH_LANE
    for (int j = 0; j < 8; j++)
        codes[j] = table_index(x[j] * inverse, assay_iq4_levels, 16);
}

/* Bits `from` up of each code go to the field of `count` bits at bit `first` of 8 bytes in a row.
 */
ASSAY_PORTABLE void put_fields(uint8_t *bytes, int first, int count, const int *codes, int from)
{
#ifdef __CUDACC__
    for (int j = 0; j < 8; j++)
        set_bits(&bytes[j], first, count, codes[j] >> from);
#else /* all eight at once */
    uint64_t old, fresh = 0, mask = 0x0101010101010101u * ((1u << count) - 1);
    uint8_t narrow[8];
    for (int j = 0; j < 8; j++)
        narrow[j] = (uint8_t)codes[j];
    memcpy(&fresh, narrow, 8);
    memcpy(&old, bytes, 8);
    old = (old & ~(mask << first)) | (fresh >> from & mask) << first;
    memcpy(bytes, &old, 8);
#endif
}

/* The inverses of assay_nibble and assay_crumb. */
ASSAY_PORTABLE void put_nibbles(uint8_t *qs, int g, const int *codes)
{
    put_fields(&qs[8 * (g & 1)], 4 * (g >> 1 & 1), 4, codes, 0);
}

ASSAY_PORTABLE void put_crumbs(uint8_t *qs, int g, const int *codes, int from)
{
    put_fields(&qs[32 * (g >> 4) + 8 * (g & 3)], 2 * (g >> 2 & 3), 2, codes, from);
}

ASSAY_PORTABLE uint8_t fifth_bits(const int *codes)
{
    int bits = 0;
    for (int j = 0; j < 8; j++)
        bits |= (codes[j] >> 4) << j;
    return (uint8_t)bits;
}

ASSAY_PORTABLE void fit_q4_0(void *block, const float *x, const float *w)
{
    ((struct assay_block_q4_0 *)block)->d =
        stored_scale(search_scale(x, w, 32, levels_of(EVEN, -8, 7)));
}

ASSAY_PORTABLE void quick_q4_0(void *block, const float *x, const float *w)
{
    ((struct assay_block_q4_0 *)block)->d =
        stored_scale(quick_scale(x, w, 32, levels_of(EVEN, -8, 7)));
}

ASSAY_PORTABLE void code_q4_0(void *block, const float *x, const float *w, int g)
{
    (void)w;
    struct assay_block_q4_0 *b = (struct assay_block_q4_0 *)block;
    int codes[8];
    even_codes(codes, x, assay_from_f16(b->d), 0, -8, 7);
    put_nibbles(b->qs, g, codes);
}

ASSAY_PORTABLE void fit_q5_0(void *block, const float *x, const float *w)
{
    ((struct assay_block_q5_0 *)block)->d =
        stored_scale(search_scale(x, w, 32, levels_of(EVEN, -16, 15)));
}

ASSAY_PORTABLE void quick_q5_0(void *block, const float *x, const float *w)
{
    ((struct assay_block_q5_0 *)block)->d =
        stored_scale(quick_scale(x, w, 32, levels_of(EVEN, -16, 15)));
}

ASSAY_PORTABLE void code_q5_0(void *block, const float *x, const float *w, int g)
{
    (void)w;
    struct assay_block_q5_0 *b = (struct assay_block_q5_0 *)block;
    int codes[8];
    even_codes(codes, x, assay_from_f16(b->d), 0, -16, 15);
    put_nibbles(b->qs, g, codes);
    b->qh[g] = fifth_bits(codes);
}

ASSAY_PORTABLE void fit_q4_1(void *block, const float *x, const float *w)
{
    struct assay_block_q4_1 *b = (struct assay_block_q4_1 *)block;
    struct fit fit = search_affine(x, w, 32, 15, ASSAY_F16_MAX, LANES, 3);
    b->d = stored_factor(fit.scale);
    b->m = stored_scale(fit.offset);
}

ASSAY_PORTABLE void quick_q4_1(void *block, const float *x, const float *w)
{
    struct assay_block_q4_1 *b = (struct assay_block_q4_1 *)block;
    struct fit fit = search_affine(x, w, 32, 15, ASSAY_F16_MAX, LANES / 2, 1);
    b->d = stored_factor(fit.scale);
    b->m = stored_scale(fit.offset);
}

ASSAY_PORTABLE void code_q4_1(void *block, const float *x, const float *w, int g)
{
    (void)w;
    struct assay_block_q4_1 *b = (struct assay_block_q4_1 *)block;
    int codes[8];
    even_codes(codes, x, assay_from_f16(b->d), assay_from_f16(b->m), 0, 15);
    put_nibbles(b->qs, g, codes);
}

ASSAY_PORTABLE void fit_q5_1(void *block, const float *x, const float *w)
{
    struct assay_block_q5_1 *b = (struct assay_block_q5_1 *)block;
    struct fit fit = search_affine(x, w, 32, 31, ASSAY_F16_MAX, LANES, 3);
    b->d = stored_factor(fit.scale);
    b->m = stored_scale(fit.offset);
}

ASSAY_PORTABLE void quick_q5_1(void *block, const float *x, const float *w)
{
    struct assay_block_q5_1 *b = (struct assay_block_q5_1 *)block;
    struct fit fit = search_affine(x, w, 32, 31, ASSAY_F16_MAX, LANES / 2, 1);
    b->d = stored_factor(fit.scale);
    b->m = stored_scale(fit.offset);
}

ASSAY_PORTABLE void code_q5_1(void *block, const float *x, const float *w, int g)
{
    (void)w;
    struct assay_block_q5_1 *b = (struct assay_block_q5_1 *)block;
    int codes[8];
    even_codes(codes, x, assay_from_f16(b->d), assay_from_f16(b->m), 0, 31);
    put_nibbles(b->qs, g, codes);
    b->qh[g] = fifth_bits(codes);
}

/* With so many levels, the error jumps about from one binary16 scale to the next. So this tries
 * stored scales, and sums each one's error directly. */
ASSAY_PORTABLE void fit_q8_0(void *block, const float *x, const float *w)
{
    enum {
        TRIES = LANES / 2
    };
    int first = stored_scale(fabsf(signed_peak(x, 32)) / 127);
    first = first < 0x7bff - 4 * TRIES ? first : 0x7bff - 4 * TRIES;
    float scales[TRIES], inverse[TRIES], errors[TRIES] = {0};
    EACH_LANE
    for (int c = 0; c < TRIES; c++) {
        scales[c] = assay_from_f16((uint16_t)(first + 4 * c));
        inverse[c] = reciprocal(scales[c]);
    }
    for (int i = 0; i < 32; i++) {
        float value = x[i], weight = w[i];
        EACH_LANE
        for (int c = 0; c < TRIES; c++) {
            float miss = value - scales[c] * nearest(value * inverse[c], -127, 127);
            errors[c] = fmaf(weight * miss, miss, errors[c]);
        }
    }
    ((struct assay_block_q8_0 *)block)->d = (uint16_t)(first + 4 * best_lane(errors, TRIES));
}

ASSAY_PORTABLE void code_q8_0(void *block, const float *x, const float *w, int g)
{
    (void)w;
    struct assay_block_q8_0 *b = (struct assay_block_q8_0 *)block;
    int codes[8];
    even_codes(codes, x, assay_from_f16(b->d), 0, -127, 127);
    for (int j = 0; j < 8; j++)
        b->qs[8 * g + j] = (int8_t)(codes[j] - 127);
}

ASSAY_PORTABLE void fit_iq4_nl(void *block, const float *x, const float *w)
{
    ((struct assay_block_q4_0 *)block)->d =
        stored_scale(search_scale(x, w, 32, levels_of(IQ4, -127, 113)));
}

ASSAY_PORTABLE void code_iq4_nl(void *block, const float *x, const float *w, int g)
{
    (void)w;
    struct assay_block_q4_0 *b = (struct assay_block_q4_0 *)block;
    int codes[8];
    iq4_codes(codes, x, assay_from_f16(b->d));
    put_nibbles(b->qs, g, codes);
}

/* Tries the exponent that puts the peak between levels 8 and 16 (the last is 12), the one above and
 * the six below. */
ASSAY_PORTABLE void fit_mxfp4(void *block, const float *x, const float *w)
{
    enum {
        TRIES = LANES / 2
    };
    float peak = fabsf(signed_peak(x, 32)), errors[TRIES];
    if (peak < NEGLIGIBLE)
        return;
    int highest = (int)(assay_bits_of(peak) >> 23) - 1;
    struct scale_lanes t;
    EACH_LANE
    for (int c = 0; c < TRIES; c++)
        t.inverse[c] = 1 / assay_mxfp4_scale(highest - c);
    try_scales(&t, TRIES, x, w, 32, levels_of(FP4, -12, 12));
    EACH_LANE
    for (int c = 0; c < TRIES; c++)
        errors[c] = (t.qq[c] / t.inverse[c] - 2 * t.xq[c]) / t.inverse[c];
    ((struct assay_block_mxfp4 *)block)->e = (uint8_t)(highest - best_lane(errors, TRIES));
}

ASSAY_PORTABLE void fp4_codes(int *codes, const float *x, float scale)
{
    float inverse = reciprocal(scale);
    EACH_LANE
    for (int j = 0; j < 8; j++) {
        int magnitude = table_index(fabsf(x[j]) * inverse, assay_fp4_levels, 8);
        codes[j] = x[j] < 0 && magnitude ? magnitude + 8 : magnitude;
    }
}

ASSAY_PORTABLE void code_mxfp4(void *block, const float *x, const float *w, int g)
{
    (void)w;
    struct assay_block_mxfp4 *b = (struct assay_block_mxfp4 *)block;
    int codes[8];
    fp4_codes(codes, x, assay_mxfp4_scale(b->e));
    put_nibbles(b->qs, g, codes);
}

/* Tries 16 stored scales in a row, which span two octaves, from the fourth below the one that puts
 * the peak at the last level. */
ASSAY_PORTABLE uint8_t nvfp4_scale_code(const float *x, const float *w)
{
    const float wanted = fabsf(signed_peak(x, 16)) / 6;
    const int code =
        wanted < 0x1p-6f ? (int)(wanted * 512) : (int)(assay_bits_of(wanted) >> 20) - (120 << 3);
    const int first = code < 4 ? 0 : code - 4 + LANES > 127 ? 127 - LANES : code - 4;
    float scales[LANES], errors[LANES];
    struct scale_lanes t;
    EACH_LANE
    for (int c = 0; c < LANES; c++) {
        scales[c] = assay_nvfp4_scale(first + c);
        t.inverse[c] = reciprocal(scales[c]);
    }
    try_scales(&t, LANES, x, w, 16, levels_of(FP4, -12, 12));
    EACH_LANE
    for (int c = 0; c < LANES; c++)
        errors[c] = scales[c] * (scales[c] * t.qq[c] - 2 * t.xq[c]);
    return (uint8_t)(first + best_lane(errors, LANES));
}

ASSAY_PORTABLE void fit_nvfp4(void *block, const float *x, const float *w)
{
    KEEP_LOOP
    for (int s = 0; s < 4; s++)
        ((struct assay_block_nvfp4 *)block)->sc[s] = nvfp4_scale_code(x + 16 * s, w + 16 * s);
}

ASSAY_PORTABLE void code_nvfp4(void *block, const float *x, const float *w, int g)
{
    (void)w;
    struct assay_block_nvfp4 *b = (struct assay_block_nvfp4 *)block;
    int codes[8];
    fp4_codes(codes, x, assay_nvfp4_scale(b->sc[g >> 1]));
    put_fields(&b->qs[8 * (g >> 1)], 4 * (g & 1), 4, codes, 0);
}

/* The levels -1 to 2 are those from -2 to 1 under a negated scale. */
ASSAY_PORTABLE void fit_q2_0(void *block, const float *x, const float *w)
{
    ((struct assay_block_q4_0 *)block)->d =
        stored_scale(0 - search_scale(x, w, 64, levels_of(EVEN, -2, 1)));
}

ASSAY_PORTABLE void code_q2_0(void *block, const float *x, const float *w, int g)
{
    (void)w;
    struct assay_block_q4_0 *b = (struct assay_block_q4_0 *)block;
    int codes[8], bits = 0;
    even_codes(codes, x, assay_from_f16(b->d), 0, -1, 2);
    for (int j = 0; j < 8; j++)
        bits |= codes[j] << 2 * j;
    b->qs[2 * g] = (uint8_t)bits;
    b->qs[2 * g + 1] = (uint8_t)(bits >> 8);
}

ASSAY_PORTABLE void fit_q1_0(void *block, const float *x, const float *w)
{
    float sums[8] = {0}, totals[8] = {0};
    for (int i = 0; i < 128; i += 8) {
        EACH_LANE
        for (int j = 0; j < 8; j++) {
            sums[j] += w[i + j] * fabsf(x[i + j]);
            totals[j] += w[i + j];
        }
    }
    for (int j = 1; j < 8; j++) {
        sums[0] += sums[j];
        totals[0] += totals[j];
    }
    ((struct assay_block_q4_0 *)block)->d = stored_scale(sums[0] / totals[0]);
}

ASSAY_PORTABLE void code_q1_0(void *block, const float *x, const float *w, int g)
{
    (void)w;
    int bits = 0;
    for (int j = 0; j < 8; j++)
        bits |= (x[j] >= 0) << j;
    ((struct assay_block_q4_0 *)block)->qs[g] = (uint8_t)bits;
}

/* The first scale tried is the peak itself, which stores a ternary model exactly. */
ASSAY_PORTABLE uint16_t ternary_scale(const float *x, const float *w)
{
    struct fit best = {0, 0, 0};
    float peak = fabsf(signed_peak(x, 256));
    if (peak >= NEGLIGIBLE)
        sweep_scales(&best, LANES / 2, x, w, 256, levels_of(EVEN, -1, 1), peak, 1, 0.6f);
    return stored_scale(best.scale);
}

ASSAY_PORTABLE void fit_tq1_0(void *block, const float *x, const float *w)
{
    ((struct assay_block_tq1_0 *)block)->d = ternary_scale(x, w);
}

ASSAY_TABLE uint8_t powers_of_three[5] = {1, 3, 9, 27, 81};

/* Replaces digit number `digit` of `count` bytes in a row. */
ASSAY_PORTABLE void put_digits(uint8_t *bytes, int count, int digit, const int *codes)
{
    const int power = powers_of_three[digit], place = powers_of_three[4 - digit];
    int numbers[8];
    for (int j = 0; j < count; j++)
        numbers[j] = bytes[j];
    EACH_LANE
    for (int j = 0; j < count; j++) {
        int old = (numbers[j] * power & 255) * 3 >> 8;
        int number = (numbers[j] * 243 >> 8) + (codes[j] - old) * place;
        numbers[j] = (number * 69042 + 65535) >> 16; /* number * 256 / 243, rounded up */
    }
    for (int j = 0; j < count; j++)
        bytes[j] = (uint8_t)numbers[j];
}

ASSAY_PORTABLE void code_tq1_0(void *block, const float *x, const float *w, int g)
{
    (void)w;
    struct assay_block_tq1_0 *b = (struct assay_block_tq1_0 *)block;
    int codes[8];
    even_codes(codes, x, assay_from_f16(b->d), 0, -1, 1);
    if (g < 30) {
        put_digits(&b->qs[g < 20 ? 8 * (g & 3) : 32 + 8 * (g & 1)], 8,
                   g < 20 ? g >> 2 : (g - 20) >> 1, codes);
        return;
    }
    put_digits(&b->qs[48], 4, 2 * (g - 30), codes);
    put_digits(&b->qs[48], 4, 2 * (g - 30) + 1, codes + 4);
}

ASSAY_PORTABLE void fit_tq2_0(void *block, const float *x, const float *w)
{
    ((struct assay_block_tq2_0 *)block)->d = ternary_scale(x, w);
}

ASSAY_PORTABLE void code_tq2_0(void *block, const float *x, const float *w, int g)
{
    (void)w;
    struct assay_block_tq2_0 *b = (struct assay_block_tq2_0 *)block;
    int codes[8];
    even_codes(codes, x, assay_from_f16(b->d), 0, -1, 1);
    put_crumbs(b->qs, g, codes, 0);
}

#endif
