#include "quantize/encode/runs.h"

#include "gguf/lattice_blocks.h"

/* An unsigned number in a block: `count` bits from bit `first` of `at`, and above them `high_count`
 * more from elsewhere. */
struct field {
    void *at;
    int first, count;
    int high_first, high_count;
};

static int get_bits(const uint8_t *at, int first, int count)
{
    at += first / 8;
    return assay_bits(at[0] | (first % 8 + count > 8 ? at[1] << 8 : 0), first % 8, count);
}

static void put_bits(uint8_t *at, int first, int count, int value)
{
    const int early = count < 8 - first % 8 ? count : 8 - first % 8;
    set_bits(&at[first / 8], first % 8, early, value);
    if (early < count)
        set_bits(&at[first / 8 + 1], 0, count - early, value >> early);
}

static int held(int value, int low, int high)
{
    return value < low ? low : value > high ? high : value;
}

static int move_split(struct field f, int by)
{
    const int old = get_bits(f.at, f.first, f.count) | get_bits(f.at, f.high_first, f.high_count)
                                                           << f.count,
              value = held(old + by, 0, (1 << (f.count + f.high_count)) - 1);
    put_bits(f.at, f.first, f.count, value);
    put_bits(f.at, f.high_first, f.high_count, value >> f.count);
    return value;
}

static int move_field(void *at, int first, int count, int by)
{
    return move_split((struct field){at, first, count, 0, 0}, by);
}

/* A step moves the outermost level, which is at `reach`, by a tenth of the gap between two. */
static struct assay_grid move_half(uint16_t *d, float reach, struct assay_steps by)
{
    *d = stored_scale(assay_from_f16(*d) * (1 + 0.1f / reach * (float)by.scale));
    return (struct assay_grid){assay_from_f16(*d), 0};
}

/* About the middle of the levels. */
static struct assay_grid move_halves(uint16_t *d, uint16_t *m, float top, struct assay_steps by)
{
    const float old = assay_from_f16(*d), scale = move_half(d, top / 3, by).scale;
    *m =
        stored_scale(assay_from_f16(*m) + 0.12f * old * (float)by.offset - (scale - old) * top / 2);
    return (struct assay_grid){scale, assay_from_f16(*m)};
}

static struct assay_grid move_q4_0(void *block, int s, struct assay_steps by)
{
    return move_half(&((struct assay_block_q4_0 *)block)[s].d, 8, by);
}

static struct assay_grid move_q5_0(void *block, int s, struct assay_steps by)
{
    return move_half(&((struct assay_block_q5_0 *)block)[s].d, 16, by);
}

static struct assay_grid move_q8_0(void *block, int s, struct assay_steps by)
{
    return move_half(&((struct assay_block_q8_0 *)block)[s].d, 64, by);
}

static struct assay_grid move_q4_1(void *block, int s, struct assay_steps by)
{
    struct assay_block_q4_1 *b = (struct assay_block_q4_1 *)block + s;
    return move_halves(&b->d, &b->m, 15, by);
}

static struct assay_grid move_q5_1(void *block, int s, struct assay_steps by)
{
    struct assay_block_q5_1 *b = (struct assay_block_q5_1 *)block + s;
    return move_halves(&b->d, &b->m, 31, by);
}

static struct assay_grid move_mxfp4(void *block, int s, struct assay_steps by)
{
    uint8_t *e = &((struct assay_block_mxfp4 *)block)[s].e;
    return (struct assay_grid){assay_mxfp4_scale(move_field(e, 0, 8, held(by.scale, -1, 1))), 0};
}

static struct assay_grid move_tq1_0(void *block, int s, struct assay_steps by)
{
    return move_half(&((struct assay_block_tq1_0 *)block)[s].d, 3, by);
}

static struct assay_grid move_tq2_0(void *block, int s, struct assay_steps by)
{
    return move_half(&((struct assay_block_tq2_0 *)block)[s].d, 3, by);
}

static struct assay_grid move_q1_0(void *block, int s, struct assay_steps by)
{
    const float d = move_half(&((struct assay_block_q4_0 *)block)[s].d, 3, by).scale;
    return (struct assay_grid){2 * d, -d};
}

static struct assay_grid move_q2_k(void *block, int s, struct assay_steps by)
{
    struct assay_block_q2_k *b = block;
    return (struct assay_grid){assay_from_f16(b->d) * (float)move_field(b->sc, 8 * s, 4, by.scale),
                               -assay_from_f16(b->dmin) *
                                   (float)move_field(b->sc, 8 * s + 4, 4, by.offset)};
}

static struct assay_grid move_q3_k(void *block, int s, struct assay_steps by)
{
    struct assay_block_q3_k *b = block;
    move_split(
        (struct field){b->sc, 8 * (s % 8) + 4 * (s / 8), 4, 8 * (8 + s % 4) + 2 * (s / 4), 2},
        by.scale);
    return (struct assay_grid){assay_q3_k_scale(b, s), 0};
}

static float move_k_scale(struct assay_k_scales *k, int s, int which, int by)
{
    const int byte = s % 4 + 4 * which;
    move_split(s < 4 ? (struct field){k->sc, 8 * byte, 6, 0, 0}
                     : (struct field){k->sc, 8 * (s + 4) + 4 * which, 4, 8 * byte + 6, 2},
               by);
    return assay_k_scale(k, s, which);
}

/* Q4_K and Q5_K both start with these scales. */
static struct assay_grid move_k(void *block, int s, struct assay_steps by)
{
    return (struct assay_grid){move_k_scale(block, s, 0, by.scale),
                               -move_k_scale(block, s, 1, by.offset)};
}

static struct assay_grid move_q6_k(void *block, int s, struct assay_steps by)
{
    struct assay_block_q6_k *b = block;
    b->sc[s] = (int8_t)held(b->sc[s] + by.scale, INT8_MIN, INT8_MAX);
    return (struct assay_grid){assay_q6_k_scale(b, s), 0};
}

static struct assay_grid move_iq4_xs(void *block, int s, struct assay_steps by)
{
    const int low = 8 * offsetof(struct assay_block_iq4_xs, sl),
              high = 8 * offsetof(struct assay_block_iq4_xs, sh);
    move_split((struct field){block, low + 4 * s, 4, high + 2 * s, 2}, by.scale);
    return (struct assay_grid){assay_iq4_xs_scale(block, s), 0};
}

static struct assay_grid move_iq2_xxs(void *block, int s, struct assay_steps by)
{
    move_field(((struct assay_block_iq2_xxs *)block)->runs[s].word, 28, 4, by.scale);
    return (struct assay_grid){0};
}

static struct assay_grid move_iq2_xs(void *block, int s, struct assay_steps by)
{
    move_field(((struct assay_block_iq2_xs *)block)->sc, 4 * s, 4, by.scale);
    return (struct assay_grid){0};
}

static struct assay_grid move_iq2_s(void *block, int s, struct assay_steps by)
{
    move_field(((struct assay_block_iq2_s *)block)->sc, 4 * s, 4, by.scale);
    return (struct assay_grid){0};
}

static struct assay_grid move_iq3_xxs(void *block, int s, struct assay_steps by)
{
    move_field(((struct assay_block_iq3_xxs *)block)->words[s], 28, 4, by.scale);
    return (struct assay_grid){0};
}

static struct assay_grid move_iq3_s(void *block, int s, struct assay_steps by)
{
    move_field(((struct assay_block_iq3_s *)block)->sc, 4 * s, 4, by.scale);
    return (struct assay_grid){0};
}

static struct assay_grid move_iq1_s(void *block, int s, struct assay_steps by)
{
    move_field(((struct assay_block_iq1_s *)block)->qh, 16 * s + 12, 3, by.scale);
    return (struct assay_grid){0};
}

static struct assay_grid move_iq1_m(void *block, int s, struct assay_steps by)
{
    move_field(((struct assay_block_iq1_m *)block)->sc, 16 * (s / 4) + 3 * (s % 4), 3, by.scale);
    return (struct assay_grid){0};
}

const struct assay_run_form assay_run_forms[ASSAY_TYPE_LIMIT] = {
    [ASSAY_Q4_0] = {32, move_q4_0, .levels = {EVEN, -8, 7}},
    [ASSAY_Q4_1] = {32, move_q4_1, .levels = {EVEN, 0, 15}, .has_offset = true},
    [ASSAY_Q5_0] = {32, move_q5_0, .levels = {EVEN, -16, 15}},
    [ASSAY_Q5_1] = {32, move_q5_1, .levels = {EVEN, 0, 31}, .has_offset = true},
    [ASSAY_Q8_0] = {32, move_q8_0, .levels = {EVEN, -127, 127}},
    [ASSAY_IQ4_NL] = {32, move_q4_0, .levels = {IQ4, -127, 113}},
    [ASSAY_MXFP4] = {32, move_mxfp4, .levels = {FP4, -12, 12}},
    [ASSAY_TQ1_0] = {256, move_tq1_0, .levels = {EVEN, -1, 1}},
    [ASSAY_TQ2_0] = {256, move_tq2_0, .levels = {EVEN, -1, 1}},
    [ASSAY_Q1_0] = {128, move_q1_0, .levels = {EVEN, 0, 1}},
    [ASSAY_Q2_K] = {16, move_q2_k, .levels = {EVEN, 0, 3}, .has_offset = true},
    [ASSAY_Q3_K] = {16, move_q3_k, .levels = {EVEN, -4, 3}},
    [ASSAY_Q4_K] = {32, move_k, .levels = {EVEN, 0, 15}, .has_offset = true},
    [ASSAY_Q5_K] = {32, move_k, .levels = {EVEN, 0, 31}, .has_offset = true},
    [ASSAY_Q6_K] = {16, move_q6_k, .levels = {EVEN, -32, 31}},
    [ASSAY_IQ4_XS] = {32, move_iq4_xs, .levels = {IQ4, -127, 113}},
    [ASSAY_IQ1_S] = {32, move_iq1_s, .dims = 8, .decode = assay_decode_iq1_s},
    [ASSAY_IQ1_M] = {16, move_iq1_m, .dims = 8, .decode = assay_decode_iq1_m},
    [ASSAY_IQ2_XXS] = {32, move_iq2_xxs, .dims = 8, .decode = assay_decode_iq2_xxs},
    [ASSAY_IQ2_XS] = {16, move_iq2_xs, .dims = 8, .decode = assay_decode_iq2_xs},
    [ASSAY_IQ2_S] = {16, move_iq2_s, .dims = 8, .decode = assay_decode_iq2_s},
    [ASSAY_IQ3_XXS] = {32, move_iq3_xxs, .dims = 4, .decode = assay_decode_iq3_xxs},
    [ASSAY_IQ3_S] = {32, move_iq3_s, .dims = 4, .decode = assay_decode_iq3_s},
};
