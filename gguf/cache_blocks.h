/* The KV cache types of under 8 bits, for C and CUDA: how a block is rounded. The rules for ggml's
 * types are llama.cpp's, which an imitation has to follow. A value that is not finite reaches the
 * block's scale. */
#ifndef ASSAY_GGUF_CACHE_BLOCKS_H
#define ASSAY_GGUF_CACHE_BLOCKS_H

#include "gguf/rounding.h"

/* The first of the largest magnitude, with its sign. */
ASSAY_PORTABLE float assay_extreme(const float *x)
{
    float extreme = 0;
    for (int i = 0; i < 32; i++)
        extreme = fabsf(x[i]) > fabsf(extreme) || isnan(x[i]) ? x[i] : extreme;
    return extreme;
}

/* Stores floor((x - low) / step + shift) in 4 bits each, or in 5 if there is a `qh`. */
ASSAY_PORTABLE void assay_code_evenly(uint8_t *qs, uint8_t *qh, const float *x, float low,
                                      float step, float shift)
{
    float inverse = fabsf(step) > 0x1p-100f ? 1 / step : 0;
    uint32_t fifth = 0;
    for (int i = 0; i < 32; i++) {
        uint32_t code = (uint32_t)fminf(fmaxf((x[i] - low) * inverse + shift, 0), qh ? 31 : 15);
        qs[i % 16] = (uint8_t)(i < 16 ? code & 15 : qs[i % 16] | code << 4);
        fifth |= code >> 4 << i;
    }
    for (int i = 0; qh && i < 4; i++)
        qh[i] = (uint8_t)(fifth >> 8 * i);
}

ASSAY_PORTABLE void assay_code_centred(uint16_t *d, uint8_t *qs, uint8_t *qh, const float *x)
{
    float middle = qh ? 16 : 8, step = assay_extreme(x) / -middle;
    *d = assay_to_f16(step);
    assay_code_evenly(qs, qh, x, 0, step, middle + 0.5f);
}

ASSAY_PORTABLE void assay_code_range(uint16_t *d, uint16_t *m, uint8_t *qs, uint8_t *qh,
                                     const float *x)
{
    float low = x[0], high = x[0];
    for (int i = 1; i < 32; i++) {
        low = x[i] < low ? x[i] : low;
        high = x[i] > high || isnan(x[i]) ? x[i] : high;
    }
    float step = (high - low) / (qh ? 31.0f : 15.0f);
    *d = assay_to_f16(step);
    *m = assay_to_f16(low);
    assay_code_evenly(qs, qh, x, low, step, 0.5f);
}

ASSAY_PORTABLE void assay_round_q4_0(void *block, const float *x)
{
    struct assay_block_q4_0 *b = (struct assay_block_q4_0 *)block;
    assay_code_centred(&b->d, b->qs, NULL, x);
}

ASSAY_PORTABLE void assay_round_q5_0(void *block, const float *x)
{
    struct assay_block_q5_0 *b = (struct assay_block_q5_0 *)block;
    assay_code_centred(&b->d, b->qs, b->qh, x);
}

ASSAY_PORTABLE void assay_round_q4_1(void *block, const float *x)
{
    struct assay_block_q4_1 *b = (struct assay_block_q4_1 *)block;
    assay_code_range(&b->d, &b->m, b->qs, NULL, x);
}

ASSAY_PORTABLE void assay_round_q5_1(void *block, const float *x)
{
    struct assay_block_q5_1 *b = (struct assay_block_q5_1 *)block;
    assay_code_range(&b->d, &b->m, b->qs, b->qh, x);
}

/* The extreme takes the first level. The scale is then fitted, with each value weighted by its
 * square. */
ASSAY_PORTABLE void assay_round_iq4_nl(void *block, const float *x)
{
    struct assay_block_q4_0 *b = (struct assay_block_q4_0 *)block;
    float step = assay_extreme(x) / -127, inverse = fabsf(step) > 0x1p-56f ? 1 / step : 0,
          along = 0, length = 0;
    for (int i = 0; i < 32; i++) {
        int code = 0;
        for (int n = 1; n < 16; n++)
            code += 2 * (x[i] * inverse) >= (float)(assay_iq4_levels[n - 1] + assay_iq4_levels[n]);
        b->qs[i % 16] = (uint8_t)(i < 16 ? code : b->qs[i % 16] | code << 4);
        float level = assay_iq4_levels[code], weighted = x[i] * x[i] * level;
        along += weighted * x[i];
        length += weighted * level;
    }
    b->d = assay_to_f16(length == 0 ? 0 : along / length);
}

/* After TurboQuant (Zandieh, Daliri, Hadian and Mirrokni, 2025): a random rotation makes a head's
 * values nearly normal, so each takes the nearest level of the best quantizer for a normal variable
 * (Max, 1960). A block is 64 values: a binary16 scale, then 3 or 4 bits for each, from the low bits
 * up. */
ASSAY_TABLE float assay_normal_levels[8 + 16] = {
    -2.1519f, -1.3439f, -0.7560f, -0.2451f, 0.2451f,  0.7560f,  1.3439f,  2.1519f,
    -2.7326f, -2.0690f, -1.6180f, -1.2562f, -0.9423f, -0.6568f, -0.3880f, -0.1284f,
    0.1284f,  0.3880f,  0.6568f,  0.9423f,  1.2562f,  1.6180f,  2.0690f,  2.7326f};

/* The scale gives the block its length back, which the levels alone would shorten. */
ASSAY_PORTABLE void assay_round_turbo(void *block, const float *x, int bits)
{
    const float *levels = assay_normal_levels + (1 << bits) - 8;
    float squares = 0, coded = 0;
    for (int i = 0; i < 64; i++)
        squares += x[i] * x[i];
    float spread = sqrtf(squares) / 8;
    for (int g = 0; g < 8; g++) {
        uint32_t word = 0;
        for (int j = 0; j < 8; j++) {
            uint32_t code = 0;
            for (int n = 1; n < 1 << bits; n++)
                code += 2 * x[8 * g + j] >= spread * (levels[n - 1] + levels[n]);
            coded += levels[code] * levels[code];
            word |= code << bits * j;
        }
        for (int n = 0; n < bits; n++)
            ((uint8_t *)block)[2 + bits * g + n] = (uint8_t)(word >> 8 * n);
    }
    *(uint16_t *)block = assay_to_f16(sqrtf(squares / coded));
}

ASSAY_PORTABLE void assay_decode_turbo(float *w, const void *block, int g, int bits)
{
    float d = assay_from_f16(*(const uint16_t *)block);
    uint32_t word = 0;
    for (int n = 0; n < bits; n++)
        word |= (uint32_t)((const uint8_t *)block)[2 + bits * g + n] << 8 * n;
    for (int j = 0; j < 8; j++)
        w[j] = d * assay_normal_levels[(1 << bits) - 8 + (word >> bits * j & ((1 << bits) - 1))];
}

ASSAY_PORTABLE void assay_round_turbo3(void *block, const float *x)
{
    assay_round_turbo(block, x, 3);
}

ASSAY_PORTABLE void assay_round_turbo4(void *block, const float *x)
{
    assay_round_turbo(block, x, 4);
}

ASSAY_PORTABLE void assay_decode_turbo3(float *w, const void *block, int g)
{
    assay_decode_turbo(w, block, g, 3);
}

ASSAY_PORTABLE void assay_decode_turbo4(float *w, const void *block, int g)
{
    assay_decode_turbo(w, block, g, 4);
}

enum {
    ASSAY_TURBO3_BYTES = 26,
    ASSAY_TURBO4_BYTES = 34
};

#endif
