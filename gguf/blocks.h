/* The block formats with evenly spaced or tabulated levels: each layout, and its decoder, for C and
 * CUDA alike. The layouts and level tables are ggml's (MIT licence).
 *
 * A decoder gives values 8g to 8g + 7 of one block, which is one GPU thread's share or one AVX
 * vector. Every `d`, `dmin` and `m` is a binary16. The order of the multiplications is part of the
 * format: it fixes the result's bits. */
#ifndef ASSAY_GGUF_BLOCKS_H
#define ASSAY_GGUF_BLOCKS_H

#include "gguf/portable.h"

ASSAY_TABLE int8_t assay_iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                           1,    13,   25,  38,  53,  69,  89,  113};

/* The E2M1 numbers, doubled. */
ASSAY_TABLE int8_t assay_fp4_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/* In each 32 values, byte j holds value j in its low nibble and value j + 16 in its high one. */
ASSAY_PORTABLE int assay_nibble(const uint8_t *qs, int g, int j)
{
    return assay_bits(qs[8 * (g % 2) + j], 4 * (g / 2 % 2), 4);
}

/* In each 128 values, byte j holds values j, j + 32, j + 64 and j + 96, from its low bits up. */
ASSAY_PORTABLE int assay_crumb(const uint8_t *qs, int g, int j)
{
    return assay_bits(qs[32 * (g / 16) + 8 * (g % 4) + j], 2 * (g / 4 % 4), 2);
}

struct assay_block_q4_0 {
    uint16_t d;
    uint8_t qs[16];
};

ASSAY_PORTABLE void assay_decode_q4_0(float *w, const void *block, int g)
{
    const struct assay_block_q4_0 *b = (const struct assay_block_q4_0 *)block;
    float d = assay_from_f16(b->d);
    for (int j = 0; j < 8; j++)
        w[j] = d * (float)(assay_nibble(b->qs, g, j) - 8);
}

struct assay_block_q4_1 {
    uint16_t d, m;
    uint8_t qs[16];
};

ASSAY_PORTABLE void assay_decode_q4_1(float *w, const void *block, int g)
{
    const struct assay_block_q4_1 *b = (const struct assay_block_q4_1 *)block;
    float d = assay_from_f16(b->d), m = assay_from_f16(b->m);
    for (int j = 0; j < 8; j++)
        w[j] = d * (float)assay_nibble(b->qs, g, j) + m;
}

struct assay_block_q5_0 {
    uint16_t d;
    uint8_t qh[4]; /* bit i is the fifth bit of value i */
    uint8_t qs[16];
};

ASSAY_PORTABLE void assay_decode_q5_0(float *w, const void *block, int g)
{
    const struct assay_block_q5_0 *b = (const struct assay_block_q5_0 *)block;
    float d = assay_from_f16(b->d);
    for (int j = 0; j < 8; j++)
        w[j] = d * (float)(assay_nibble(b->qs, g, j) + 16 * assay_bits(b->qh[g], j, 1) - 16);
}

struct assay_block_q5_1 {
    uint16_t d, m;
    uint8_t qh[4];
    uint8_t qs[16];
};

ASSAY_PORTABLE void assay_decode_q5_1(float *w, const void *block, int g)
{
    const struct assay_block_q5_1 *b = (const struct assay_block_q5_1 *)block;
    float d = assay_from_f16(b->d), m = assay_from_f16(b->m);
    for (int j = 0; j < 8; j++)
        w[j] = d * (float)(assay_nibble(b->qs, g, j) + 16 * assay_bits(b->qh[g], j, 1)) + m;
}

struct assay_block_q8_0 {
    uint16_t d;
    int8_t qs[32];
};

ASSAY_PORTABLE void assay_decode_q8_0(float *w, const void *block, int g)
{
    const struct assay_block_q8_0 *b = (const struct assay_block_q8_0 *)block;
    float d = assay_from_f16(b->d);
    for (int j = 0; j < 8; j++)
        w[j] = d * (float)b->qs[8 * g + j];
}

/* Q4_0's layout, with uneven levels. */
ASSAY_PORTABLE void assay_decode_iq4_nl(float *w, const void *block, int g)
{
    const struct assay_block_q4_0 *b = (const struct assay_block_q4_0 *)block;
    float d = assay_from_f16(b->d);
    for (int j = 0; j < 8; j++)
        w[j] = d * (float)assay_iq4_levels[assay_nibble(b->qs, g, j)];
}

/* 8 sub-blocks of 32, each with a multiplier in -32..31. */
struct assay_block_iq4_xs {
    uint16_t d;
    uint16_t sh;   /* the top 2 bits of each multiplier + 32 */
    uint8_t sl[4]; /* and the low 4 */
    uint8_t qs[128];
};

ASSAY_PORTABLE float assay_iq4_xs_scale(const struct assay_block_iq4_xs *b, int s)
{
    int a = assay_bits(b->sl[s / 2], 4 * (s % 2), 4) + 16 * assay_bits(b->sh, 2 * s, 2);
    return assay_from_f16(b->d) * (float)(a - 32);
}

ASSAY_PORTABLE void assay_decode_iq4_xs(float *w, const void *block, int g)
{
    const struct assay_block_iq4_xs *b = (const struct assay_block_iq4_xs *)block;
    int s = g / 4;
    float d = assay_iq4_xs_scale(b, s);
    for (int j = 0; j < 8; j++)
        w[j] = d * (float)assay_iq4_levels[assay_nibble(&b->qs[16 * s], g, j)];
}

struct assay_block_mxfp4 {
    uint8_t e; /* the scale of the doubled levels is 2^(e - 128) */
    uint8_t qs[16];
};

ASSAY_PORTABLE float assay_mxfp4_scale(int e)
{
    return assay_float_of(e < 2 ? 0x00200000u << e : (uint32_t)(e - 1) << 23);
}

ASSAY_PORTABLE void assay_decode_mxfp4(float *w, const void *block, int g)
{
    const struct assay_block_mxfp4 *b = (const struct assay_block_mxfp4 *)block;
    float d = assay_mxfp4_scale(b->e);
    for (int j = 0; j < 8; j++)
        w[j] = d * (float)assay_fp4_levels[assay_nibble(b->qs, g, j)];
}

/* A sign, 4 bits of exponent and 3 of mantissa. There is no infinity, and 7 set bits are a NaN. */
ASSAY_PORTABLE float assay_from_e4m3(uint8_t code)
{
    int e = assay_bits(code, 3, 4), m = assay_bits(code, 0, 3);
    float size = (float)(e == 0 ? 2 * m : (8 + m) << e) * 0x1p-10f;
    uint32_t bits = assay_bits(code, 0, 7) == 127 ? 0x7fc00000u : assay_bits_of(size);
    return assay_float_of(bits | (uint32_t)(code & 128) << 24);
}

/* 4 sub-blocks of 16. Byte j of a sub-block holds values j and j + 8. */
struct assay_block_nvfp4 {
    uint8_t sc[4]; /* unsigned E4M3 */
    uint8_t qs[32];
};

/* Of the doubled levels. */
ASSAY_PORTABLE float assay_nvfp4_scale(int code)
{
    int e = assay_bits(code, 3, 4), m = assay_bits(code, 0, 3);
    int units = code == 127 ? 0 : e == 0 ? 2 * m : (8 + m) << e;
    return (float)units * 0x1p-11f;
}

ASSAY_PORTABLE void assay_decode_nvfp4(float *w, const void *block, int g)
{
    const struct assay_block_nvfp4 *b = (const struct assay_block_nvfp4 *)block;
    int s = g / 2;
    float d = assay_nvfp4_scale(b->sc[s]);
    for (int j = 0; j < 8; j++)
        w[j] = d * (float)assay_fp4_levels[assay_bits(b->qs[8 * s + j], 4 * (g % 2), 4)];
}

/* 16 sub-blocks of 16. */
struct assay_block_q2_k {
    uint8_t sc[16]; /* low nibble times d is the scale; high nibble times dmin is subtracted */
    uint8_t qs[64];
    uint16_t d, dmin;
};

ASSAY_PORTABLE void assay_decode_q2_k(float *w, const void *block, int g)
{
    const struct assay_block_q2_k *b = (const struct assay_block_q2_k *)block;
    float d = assay_from_f16(b->d) * (float)assay_bits(b->sc[g / 2], 0, 4);
    float m = assay_from_f16(b->dmin) * (float)assay_bits(b->sc[g / 2], 4, 4);
    for (int j = 0; j < 8; j++)
        w[j] = d * (float)assay_crumb(b->qs, g, j) - m;
}

/* 16 sub-blocks of 16, each with a multiplier in -32..31. */
struct assay_block_q3_k {
    uint8_t hi[32]; /* bit k of byte j is the third bit of value 32k + j */
    uint8_t qs[64];
    uint8_t sc[12]; /* multipliers + 32: 8 bytes of low nibbles, 4 of top bit pairs */
    uint16_t d;
};

ASSAY_PORTABLE float assay_q3_k_scale(const struct assay_block_q3_k *b, int s)
{
    int a = assay_bits(b->sc[s % 8], 4 * (s / 8), 4) +
            16 * assay_bits(b->sc[8 + s % 4], 2 * (s / 4), 2);
    return assay_from_f16(b->d) * (float)(a - 32);
}

ASSAY_PORTABLE void assay_decode_q3_k(float *w, const void *block, int g)
{
    const struct assay_block_q3_k *b = (const struct assay_block_q3_k *)block;
    float d = assay_q3_k_scale(b, g / 2);
    for (int j = 0; j < 8; j++) {
        int q = assay_crumb(b->qs, g, j) + 4 * assay_bits(b->hi[8 * (g % 4) + j], g / 4, 1);
        w[j] = d * (float)(q - 4);
    }
}

/* Q4_K and Q5_K have 8 sub-blocks of 32. Their 6-bit multipliers a (of d) and b (of dmin) are:
 *   bytes 0..3   top 2 bits of a[4..7] | a[0..3]
 *   bytes 4..7   top 2 bits of b[4..7] | b[0..3]
 *   bytes 8..11  low 4 bits of b[4..7] | low 4 bits of a[4..7] */
struct assay_k_scales {
    uint16_t d, dmin;
    uint8_t sc[12];
};

/* d a for sub-block `s` if `which` is 0, and dmin b if it is 1. */
ASSAY_PORTABLE float assay_k_scale(const struct assay_k_scales *k, int s, int which)
{
    int multiplier = s < 4 ? assay_bits(k->sc[s + 4 * which], 0, 6)
                           : assay_bits(k->sc[s + 4], 4 * which, 4) +
                                 16 * assay_bits(k->sc[s - 4 + 4 * which], 6, 2);
    return assay_from_f16(which ? k->dmin : k->d) * (float)multiplier;
}

/* In each 64 values, byte j holds values j and j + 32. */
ASSAY_PORTABLE int assay_k_nibble(const uint8_t *qs, int g, int j)
{
    return assay_bits(qs[32 * (g / 8) + 8 * (g % 4) + j], 4 * (g / 4 % 2), 4);
}

struct assay_block_q4_k {
    struct assay_k_scales scales;
    uint8_t qs[128];
};

ASSAY_PORTABLE void assay_decode_q4_k(float *w, const void *block, int g)
{
    const struct assay_block_q4_k *b = (const struct assay_block_q4_k *)block;
    float d = assay_k_scale(&b->scales, g / 4, 0);
    float m = assay_k_scale(&b->scales, g / 4, 1);
    for (int j = 0; j < 8; j++)
        w[j] = d * (float)assay_k_nibble(b->qs, g, j) - m;
}

struct assay_block_q5_k {
    struct assay_k_scales scales;
    uint8_t qh[32]; /* bit k of byte j is the fifth bit of value 32k + j */
    uint8_t qs[128];
};

ASSAY_PORTABLE void assay_decode_q5_k(float *w, const void *block, int g)
{
    const struct assay_block_q5_k *b = (const struct assay_block_q5_k *)block;
    float d = assay_k_scale(&b->scales, g / 4, 0);
    float m = assay_k_scale(&b->scales, g / 4, 1);
    for (int j = 0; j < 8; j++) {
        int q = assay_k_nibble(b->qs, g, j) + 16 * assay_bits(b->qh[8 * (g % 4) + j], g / 4, 1);
        w[j] = d * (float)q - m;
    }
}

/* 16 sub-blocks of 16. */
struct assay_block_q6_k {
    uint8_t ql[128]; /* in each 128, byte j holds the low nibbles of values j and j + 64 */
    uint8_t qh[64];
    int8_t sc[16];
    uint16_t d;
};

ASSAY_PORTABLE float assay_q6_k_scale(const struct assay_block_q6_k *b, int s)
{
    return assay_from_f16(b->d) * (float)b->sc[s];
}

ASSAY_PORTABLE void assay_decode_q6_k(float *w, const void *block, int g)
{
    const struct assay_block_q6_k *b = (const struct assay_block_q6_k *)block;
    float d = assay_q6_k_scale(b, g / 2);
    for (int j = 0; j < 8; j++) {
        int low = assay_bits(b->ql[64 * (g / 16) + 8 * (g % 8) + j], 4 * (g / 8 % 2), 4);
        w[j] = d * (float)(low + 16 * assay_crumb(b->qh, g, j) - 32);
    }
}

/* Each byte is a base-3 fraction. Digit n of bytes 0..31 gives values 32n on; of bytes 32..47,
 * values 160 + 16n on; of bytes 48..51, values 240 + 4n on. */
struct assay_block_tq1_0 {
    uint8_t qs[52];
    uint16_t d;
};

ASSAY_PORTABLE void assay_decode_tq1_0(float *w, const void *block, int g)
{
    const struct assay_block_tq1_0 *b = (const struct assay_block_tq1_0 *)block;
    float d = assay_from_f16(b->d);
    for (int j = 0; j < 8; j++) {
        int i = 8 * g + j;
        int byte = i < 160 ? i % 32 : i < 240 ? 32 + i % 16 : 48 + i % 4;
        int digit = i < 160 ? i / 32 : i < 240 ? (i - 160) / 16 : (i - 240) / 4;
        int fraction = b->qs[byte];
        for (int n = 0; n < digit; n++)
            fraction = fraction * 3 % 256;
        int q = fraction * 3 / 256;
        w[j] = d * (float)(q - 1);
    }
}

struct assay_block_tq2_0 {
    uint8_t qs[64];
    uint16_t d;
};

ASSAY_PORTABLE void assay_decode_tq2_0(float *w, const void *block, int g)
{
    const struct assay_block_tq2_0 *b = (const struct assay_block_tq2_0 *)block;
    float d = assay_from_f16(b->d);
    for (int j = 0; j < 8; j++)
        w[j] = d * (float)(assay_crumb(b->qs, g, j) - 1);
}

/* Q4_0's layout, holding 128 signs in plain order. A set bit is positive. */
ASSAY_PORTABLE void assay_decode_q1_0(float *w, const void *block, int g)
{
    const struct assay_block_q4_0 *b = (const struct assay_block_q4_0 *)block;
    float d = assay_from_f16(b->d);
    for (int j = 0; j < 8; j++)
        w[j] = d * (float)(2 * assay_bits(b->qs[g], j, 1) - 1);
}

/* Q4_0's layout, holding 64 bit pairs in plain order. */
ASSAY_PORTABLE void assay_decode_q2_0(float *w, const void *block, int g)
{
    const struct assay_block_q4_0 *b = (const struct assay_block_q4_0 *)block;
    float d = assay_from_f16(b->d);
    for (int j = 0; j < 8; j++)
        w[j] = d * (float)(assay_bits(b->qs[2 * g + j / 4], 2 * (j % 4), 2) - 1);
}

#endif
