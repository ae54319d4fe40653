/* Stepping the stored scale of a sub-block up or down, for each type, in C and CUDA. */
#ifndef ASSAY_QUANTIZE_ENCODE_SUB_BLOCKS_H
#define ASSAY_QUANTIZE_ENCODE_SUB_BLOCKS_H

#include "gguf/lattice_blocks.h"
#include "quantize/encode/gptq.h"

/* An unsigned number in a block: `count` bits from bit `first` of `at`, and above them `high_count`
 * more from elsewhere. */
struct field {
    uint8_t *at;
    int first, count;
    int high_first, high_count;
};

ASSAY_PORTABLE struct field field_of(void *at, int first, int count, int high_first, int high_count)
{
    const struct field field = {(uint8_t *)at, first, count, high_first, high_count};
    return field;
}

ASSAY_PORTABLE struct assay_grid grid_of(float scale, float offset)
{
    const struct assay_grid grid = {scale, offset};
    return grid;
}

ASSAY_PORTABLE int get_bits(const uint8_t *at, int first, int count)
{
    at += first / 8;
    return assay_bits(at[0] | (first % 8 + count > 8 ? at[1] << 8 : 0), first % 8, count);
}

ASSAY_PORTABLE void put_bits(uint8_t *at, int first, int count, int value)
{
    const int early = count < 8 - first % 8 ? count : 8 - first % 8;
    set_bits(&at[first / 8], first % 8, early, value);
    if (early < count)
        set_bits(&at[first / 8 + 1], 0, count - early, value >> early);
}

ASSAY_PORTABLE int within(int value, int low, int high)
{
    return value < low ? low : value > high ? high : value;
}

ASSAY_PORTABLE int move_split(struct field f, int by, bool is_trial)
{
    const int old = get_bits(f.at, f.first, f.count) | get_bits(f.at, f.high_first, f.high_count)
                                                           << f.count,
              value = within(old + by, 0, (1 << (f.count + f.high_count)) - 1);
    if (!is_trial) {
        put_bits(f.at, f.first, f.count, value);
        put_bits(f.at, f.high_first, f.high_count, value >> f.count);
    }
    return value;
}

ASSAY_PORTABLE int move_field(void *at, int first, int count, int by, bool is_trial)
{
    return move_split(field_of(at, first, count, 0, 0), by, is_trial);
}

ASSAY_PORTABLE float store_half(uint16_t *half, float value, bool is_trial)
{
    const uint16_t stored = stored_scale(value);
    if (!is_trial)
        *half = stored;
    return assay_from_f16(stored);
}

/* A step moves the outermost level, which is at `reach`, by a tenth of the gap between two. */
ASSAY_PORTABLE struct assay_grid move_half(uint16_t *d, float reach, struct assay_steps by)
{
    const float scale = assay_from_f16(*d) * (1 + 0.1f / reach * (float)by.scale);
    return grid_of(store_half(d, scale, by.is_trial), 0);
}

/* About the middle of the levels. */
ASSAY_PORTABLE struct assay_grid move_halves(uint16_t *d, uint16_t *m, float top,
                                             struct assay_steps by)
{
    const float old = assay_from_f16(*d), scale = move_half(d, top / 3, by).scale;
    const float offset =
        assay_from_f16(*m) + 0.12f * old * (float)by.offset - (scale - old) * top / 2;
    return grid_of(scale, store_half(m, offset, by.is_trial));
}

ASSAY_PORTABLE struct assay_grid move_q4_0(void *block, int s, struct assay_steps by)
{
    return move_half(&((struct assay_block_q4_0 *)block)[s].d, 8, by);
}

ASSAY_PORTABLE struct assay_grid move_q5_0(void *block, int s, struct assay_steps by)
{
    return move_half(&((struct assay_block_q5_0 *)block)[s].d, 16, by);
}

ASSAY_PORTABLE struct assay_grid move_q8_0(void *block, int s, struct assay_steps by)
{
    return move_half(&((struct assay_block_q8_0 *)block)[s].d, 64, by);
}

ASSAY_PORTABLE struct assay_grid move_q4_1(void *block, int s, struct assay_steps by)
{
    struct assay_block_q4_1 *b = (struct assay_block_q4_1 *)block + s;
    return move_halves(&b->d, &b->m, 15, by);
}

ASSAY_PORTABLE struct assay_grid move_q5_1(void *block, int s, struct assay_steps by)
{
    struct assay_block_q5_1 *b = (struct assay_block_q5_1 *)block + s;
    return move_halves(&b->d, &b->m, 31, by);
}

ASSAY_PORTABLE struct assay_grid move_mxfp4(void *block, int s, struct assay_steps by)
{
    uint8_t *e = &((struct assay_block_mxfp4 *)block)[s].e;
    return grid_of(assay_mxfp4_scale(move_field(e, 0, 8, within(by.scale, -1, 1), by.is_trial)), 0);
}

ASSAY_PORTABLE struct assay_grid move_nvfp4(void *block, int s, struct assay_steps by)
{
    struct assay_block_nvfp4 *b = (struct assay_block_nvfp4 *)block;
    const int code = within(b->sc[s] + by.scale, 0, 126);
    if (!by.is_trial)
        b->sc[s] = (uint8_t)code;
    return grid_of(assay_nvfp4_scale(code), 0);
}

ASSAY_PORTABLE struct assay_grid move_q2_0(void *block, int s, struct assay_steps by)
{
    return move_half(&((struct assay_block_q4_0 *)block)[s].d, 3, by);
}

ASSAY_PORTABLE struct assay_grid move_tq1_0(void *block, int s, struct assay_steps by)
{
    return move_half(&((struct assay_block_tq1_0 *)block)[s].d, 3, by);
}

ASSAY_PORTABLE struct assay_grid move_tq2_0(void *block, int s, struct assay_steps by)
{
    return move_half(&((struct assay_block_tq2_0 *)block)[s].d, 3, by);
}

ASSAY_PORTABLE struct assay_grid move_q1_0(void *block, int s, struct assay_steps by)
{
    const float d = move_half(&((struct assay_block_q4_0 *)block)[s].d, 3, by).scale;
    return grid_of(2 * d, -d);
}

ASSAY_PORTABLE struct assay_grid move_q2_k(void *block, int s, struct assay_steps by)
{
    struct assay_block_q2_k *b = (struct assay_block_q2_k *)block;
    const int scale = move_field(b->sc, 8 * s, 4, by.scale, by.is_trial),
              offset = move_field(b->sc, 8 * s + 4, 4, by.offset, by.is_trial);
    return grid_of(assay_from_f16(b->d) * (float)scale, -assay_from_f16(b->dmin) * (float)offset);
}

ASSAY_PORTABLE struct assay_grid move_q3_k(void *block, int s, struct assay_steps by)
{
    struct assay_block_q3_k *b = (struct assay_block_q3_k *)block;
    const struct field f =
        field_of(b->sc, 8 * (s % 8) + 4 * (s / 8), 4, 8 * (8 + s % 4) + 2 * (s / 4), 2);
    return grid_of(assay_from_f16(b->d) * (float)(move_split(f, by.scale, by.is_trial) - 32), 0);
}

ASSAY_PORTABLE float move_k_scale(struct assay_k_scales *k, int s, int which, struct assay_steps by)
{
    const int byte = s % 4 + 4 * which;
    const struct field f = s < 4 ? field_of(k->sc, 8 * byte, 6, 0, 0)
                                 : field_of(k->sc, 8 * (s + 4) + 4 * which, 4, 8 * byte + 6, 2);
    const int multiplier = move_split(f, which ? by.offset : by.scale, by.is_trial);
    return assay_from_f16(which ? k->dmin : k->d) * (float)multiplier;
}

/* Q4_K and Q5_K both start with these scales. */
ASSAY_PORTABLE struct assay_grid move_k(void *block, int s, struct assay_steps by)
{
    struct assay_k_scales *k = (struct assay_k_scales *)block;
    const float scale = move_k_scale(k, s, 0, by);
    return grid_of(scale, -move_k_scale(k, s, 1, by));
}

ASSAY_PORTABLE struct assay_grid move_q6_k(void *block, int s, struct assay_steps by)
{
    struct assay_block_q6_k *b = (struct assay_block_q6_k *)block;
    const int multiplier = within(b->sc[s] + by.scale, INT8_MIN, INT8_MAX);
    if (!by.is_trial)
        b->sc[s] = (int8_t)multiplier;
    return grid_of(assay_from_f16(b->d) * (float)multiplier, 0);
}

ASSAY_PORTABLE struct assay_grid move_iq4_xs(void *block, int s, struct assay_steps by)
{
    const int low = 8 * offsetof(struct assay_block_iq4_xs, sl),
              high = 8 * offsetof(struct assay_block_iq4_xs, sh);
    const int multiplier =
        move_split(field_of(block, low + 4 * s, 4, high + 2 * s, 2), by.scale, by.is_trial) - 32;
    return grid_of(assay_from_f16(((struct assay_block_iq4_xs *)block)->d) * (float)multiplier, 0);
}

ASSAY_PORTABLE struct assay_grid move_iq2_xxs(void *block, int s, struct assay_steps by)
{
    move_field(((struct assay_block_iq2_xxs *)block)->runs[s].word, 28, 4, by.scale, by.is_trial);
    return grid_of(0, 0);
}

ASSAY_PORTABLE struct assay_grid move_iq2_xs(void *block, int s, struct assay_steps by)
{
    move_field(((struct assay_block_iq2_xs *)block)->sc, 4 * s, 4, by.scale, by.is_trial);
    return grid_of(0, 0);
}

ASSAY_PORTABLE struct assay_grid move_iq2_s(void *block, int s, struct assay_steps by)
{
    move_field(((struct assay_block_iq2_s *)block)->sc, 4 * s, 4, by.scale, by.is_trial);
    return grid_of(0, 0);
}

ASSAY_PORTABLE struct assay_grid move_iq3_xxs(void *block, int s, struct assay_steps by)
{
    move_field(((struct assay_block_iq3_xxs *)block)->words[s], 28, 4, by.scale, by.is_trial);
    return grid_of(0, 0);
}

ASSAY_PORTABLE struct assay_grid move_iq3_s(void *block, int s, struct assay_steps by)
{
    move_field(((struct assay_block_iq3_s *)block)->sc, 4 * s, 4, by.scale, by.is_trial);
    return grid_of(0, 0);
}

ASSAY_PORTABLE struct assay_grid move_iq1_s(void *block, int s, struct assay_steps by)
{
    move_field(((struct assay_block_iq1_s *)block)->qh, 16 * s + 12, 3, by.scale, by.is_trial);
    return grid_of(0, 0);
}

ASSAY_PORTABLE struct assay_grid move_iq1_m(void *block, int s, struct assay_steps by)
{
    move_field(((struct assay_block_iq1_m *)block)->sc, 16 * (s / 4) + 3 * (s % 4), 3, by.scale,
               by.is_trial);
    return grid_of(0, 0);
}

#endif
