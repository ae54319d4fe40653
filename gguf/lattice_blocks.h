/* The block formats that index a codebook: IQ1, IQ2 and IQ3, each of 256 values. The layouts are
 * ggml's (MIT licence), and the decoders follow the contract in blocks.h. */
#ifndef ASSAY_GGUF_LATTICE_BLOCKS_H
#define ASSAY_GGUF_LATTICE_BLOCKS_H

#include "gguf/codebooks.h"

/* Coordinate j of a packed codebook point, as a level's index: see codebooks.h. */
ASSAY_PORTABLE float assay_iq1_value(int point, int j)
{
    return (float)(assay_bits((uint32_t)point, 2 * j, 2) - 1);
}

ASSAY_PORTABLE float assay_iq2_value(int point, int j)
{
    return (float)assay_iq2_levels[assay_bits((uint32_t)point, 2 * j, 2)];
}

ASSAY_PORTABLE float assay_iq3_xxs_value(int point, int j)
{
    return (float)assay_iq3_xxs_levels[assay_bits((uint32_t)point, 3 * j, 3)];
}

ASSAY_PORTABLE float assay_iq3_s_value(int point, int j)
{
    return (float)assay_iq3_s_levels[assay_bits((uint32_t)point, 3 * j, 3)];
}

/* A set bit is negative. */
ASSAY_PORTABLE float assay_sign(int signs, int j)
{
    return signs >> j & 1 ? -1.0f : 1.0f;
}

/* Seven stored signs, and the eighth that makes the number of negative ones even. */
ASSAY_PORTABLE int assay_even_signs(int seven)
{
    int parity = seven ^ seven >> 4;
    parity ^= parity >> 2;
    return seven | ((parity ^ parity >> 1) & 1) << 7;
}

/* In IQ2_XXS and IQ3_XXS a sub-block of 32 has one 32-bit word, stored as two halves:
 *   bits 0..27   four fields of 7 signs
 *   bits 28..31  the multiplier */
ASSAY_PORTABLE uint32_t assay_sign_word(const uint16_t *halves)
{
    return halves[0] | (uint32_t)halves[1] << 16;
}

struct assay_block_iq2_xxs {
    uint16_t d;
    struct {
        uint8_t qs[4];
        uint16_t word[2];
    } runs[8];
};

ASSAY_PORTABLE void assay_decode_iq2_xxs(float *w, const void *block, int g)
{
    const struct assay_block_iq2_xxs *b = (const struct assay_block_iq2_xxs *)block;
    uint32_t word = assay_sign_word(b->runs[g / 4].word);
    int point = assay_iq2_xxs_points[b->runs[g / 4].qs[g % 4]];
    int signs = assay_even_signs(assay_bits(word, 7 * (g % 4), 7));
    float d = assay_from_f16(b->d) * ((float)assay_bits(word, 28, 4) + 0.5f) * 0.25f;
    for (int j = 0; j < 8; j++)
        w[j] = d * assay_iq2_value(point, j) * assay_sign(signs, j);
}

struct assay_block_iq2_xs {
    uint16_t d;
    uint16_t qs[32]; /* 7 signs | a 9-bit index */
    uint8_t sc[8];   /* a nibble per 16 values */
};

ASSAY_PORTABLE void assay_decode_iq2_xs(float *w, const void *block, int g)
{
    const struct assay_block_iq2_xs *b = (const struct assay_block_iq2_xs *)block;
    int point = assay_iq2_xs_points[assay_bits(b->qs[g], 0, 9)];
    int signs = assay_even_signs(assay_bits(b->qs[g], 9, 7));
    int a = assay_bits(b->sc[g / 4], 4 * (g / 2 % 2), 4);
    float d = assay_from_f16(b->d) * ((float)a + 0.5f) * 0.25f;
    for (int j = 0; j < 8; j++)
        w[j] = d * assay_iq2_value(point, j) * assay_sign(signs, j);
}

struct assay_block_iq2_s {
    uint16_t d;
    uint8_t qs[32]; /* the low 8 bits of each index */
    uint8_t signs[32];
    uint8_t qh[8]; /* and the top 2 */
    uint8_t sc[8]; /* a nibble per 16 values */
};

ASSAY_PORTABLE void assay_decode_iq2_s(float *w, const void *block, int g)
{
    const struct assay_block_iq2_s *b = (const struct assay_block_iq2_s *)block;
    int point = assay_iq2_s_points[b->qs[g] + 256 * assay_bits(b->qh[g / 4], 2 * (g % 4), 2)];
    int a = assay_bits(b->sc[g / 4], 4 * (g / 2 % 2), 4);
    float d = assay_from_f16(b->d) * ((float)a + 0.5f) * 0.25f;
    for (int j = 0; j < 8; j++)
        w[j] = d * assay_iq2_value(point, j) * assay_sign(b->signs[g], j);
}

struct assay_block_iq3_xxs {
    uint16_t d;
    uint8_t qs[64]; /* an index per 4 values */
    uint16_t words[8][2];
};

ASSAY_PORTABLE void assay_decode_iq3_xxs(float *w, const void *block, int g)
{
    const struct assay_block_iq3_xxs *b = (const struct assay_block_iq3_xxs *)block;
    uint32_t word = assay_sign_word(b->words[g / 4]);
    int signs = assay_even_signs(assay_bits(word, 7 * (g % 4), 7));
    float d = assay_from_f16(b->d) * ((float)assay_bits(word, 28, 4) + 0.5f) * 0.5f;
    for (int j = 0; j < 8; j++) {
        int point = assay_iq3_xxs_points[b->qs[2 * g + j / 4]];
        w[j] = d * assay_iq3_xxs_value(point, j % 4) * assay_sign(signs, j);
    }
}

struct assay_block_iq3_s {
    uint16_t d;
    uint8_t qs[64]; /* the low 8 bits of an index per 4 values */
    uint8_t qh[8];  /* and the ninth */
    uint8_t signs[32];
    uint8_t sc[4]; /* a nibble per 32 values */
};

ASSAY_PORTABLE void assay_decode_iq3_s(float *w, const void *block, int g)
{
    const struct assay_block_iq3_s *b = (const struct assay_block_iq3_s *)block;
    int a = assay_bits(b->sc[g / 8], 4 * (g / 4 % 2), 4);
    float d = assay_from_f16(b->d) * (float)(2 * a + 1);
    for (int j = 0; j < 8; j++) {
        int k = 2 * g + j / 4;
        int point = assay_iq3_s_points[b->qs[k] + 256 * assay_bits(b->qh[k / 8], k % 8, 1)];
        w[j] = d * assay_iq3_s_value(point, j % 4) * assay_sign(b->signs[g], j);
    }
}

struct assay_block_iq1_s {
    uint16_t d;
    uint8_t qs[32]; /* the low 8 bits of each index */
    uint16_t qh[8]; /* per 32 values: the shift's sign | 3-bit multiplier | 4 x 3 index bits */
};

ASSAY_PORTABLE void assay_decode_iq1_s(float *w, const void *block, int g)
{
    const struct assay_block_iq1_s *b = (const struct assay_block_iq1_s *)block;
    uint16_t high = b->qh[g / 4];
    int point = assay_iq1_points[b->qs[g] + 256 * assay_bits(high, 3 * (g % 4), 3)];
    float d = assay_from_f16(b->d) * (float)(2 * assay_bits(high, 12, 3) + 1);
    for (int j = 0; j < 8; j++)
        w[j] = d * (assay_iq1_value(point, j) + 0.125f * assay_sign(high, 15));
}

struct assay_block_iq1_m {
    uint8_t qs[32];
    uint8_t qh[16]; /* a nibble per 8 values: the shift's sign | 3 index bits */
    uint16_t sc[4]; /* a nibble of d | four 3-bit multipliers, one per 16 values */
};

ASSAY_PORTABLE float assay_iq1_m_scale(const struct assay_block_iq1_m *b, int s)
{
    int half = 0;
    for (int n = 0; n < 4; n++)
        half |= assay_bits(b->sc[n], 12, 4) << 4 * n;
    return assay_from_f16((uint16_t)half) *
           (float)(2 * assay_bits(b->sc[s / 4], 3 * (s % 4), 3) + 1);
}

ASSAY_PORTABLE void assay_decode_iq1_m(float *w, const void *block, int g)
{
    const struct assay_block_iq1_m *b = (const struct assay_block_iq1_m *)block;
    int high = assay_bits(b->qh[g / 2], 4 * (g % 2), 4);
    int point = assay_iq1_points[b->qs[g] + 256 * (high & 7)];
    float d = assay_iq1_m_scale(b, g / 2);
    for (int j = 0; j < 8; j++)
        w[j] = d * (assay_iq1_value(point, j) + 0.125f * assay_sign(high, 3));
}

#endif
