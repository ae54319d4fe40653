/* Encoders of the types that index a codebook. In each, a sub-block's scale is a unit times an odd
 * number. The unit follows from the sub-block with the largest values. Each sub-block then tries
 * eight odd multiples of it, each with the best points for it. */
#ifndef ASSAY_QUANTIZE_ENCODE_LATTICES_H
#define ASSAY_QUANTIZE_ENCODE_LATTICES_H

#include "gguf/lattice_blocks.h"
#include "quantize/encode/scan.h"

enum signs {
    IN_THE_POINTS, /* IQ1 */
    FREE_SIGNS,
    EVEN_SIGNS,
};

/* Returns the signs that are to be stored. If their number must be even and is not, the value that
 * matters least takes the wrong one. */
ASSAY_PORTABLE int prepare_target(struct target *t, const float *x, const float *w, enum signs kind)
{
    int signs = 0, weakest = 0;
    float least = INFINITY;
    for (int j = 0; j < 8; j++) {
        float cost = w[j] * fabsf(x[j]);
        signs |= (x[j] < 0) << j;
        weakest = cost < least ? j : weakest;
        least = smaller(cost, least);
    }
    if (kind == EVEN_SIGNS && assay_even_signs(signs & 127) != signs)
        signs ^= 1 << weakest;
    for (int j = 0; j < 8; j++) {
        t->w[j] = w[j];
        t->x[j] = kind != IN_THE_POINTS && signs >> j & 1 ? -x[j] : x[j];
        t->twice_wx[j] = 2 * w[j] * t->x[j];
    }
    return signs;
}

/* How far down a shortlist to look for a group's code. The search for a scale goes half as far. */
ASSAY_PORTABLE int code_length(enum assay_lattice lattice)
{
    return lattice == ASSAY_LATTICE_IQ1 ? ASSAY_NEIGHBOURS : ASSAY_NEIGHBOURS / 2;
}

ASSAY_PORTABLE struct found best_point(enum assay_lattice lattice, const struct target *t, int from,
                                       float scale, float shift)
{
    return scan_points(lattice, code_length(lattice), t, from, scale, shift);
}

/* What a codebook's points are like, for a first guess at a sub-block's scale. Both are moved from
 * the true figures to where the error on GPT-2's weights is least. */
struct point_stats {
    float typical; /* root mean square of a coordinate */
    float largest;
};

ASSAY_PORTABLE float guess_scale(const float *x, const float *w, int n,
                                 struct point_stats point_stats)
{
    float total = 0, squares = 0, peak = 0;
    for (int i = 0; i < n; i++) {
        total += w[i];
        squares += w[i] * x[i] * x[i];
    }
    /* A large value that matters little may be clipped. */
    for (int i = 0; i < n; i++) {
        float reach = fabsf(x[i]) * smaller(1, 0.5f + w[i] * (float)n / total);
        peak = reach > peak ? reach : peak;
    }
    return 0.5f * (sqrtf(squares / total) / point_stats.typical + peak / point_stats.largest);
}

/* Makes this member's guesses for sub-blocks of `n`, and returns the largest of all. */
ASSAY_PORTABLE float guess_scales(float *own_guesses, const float *x, const float *w, int n,
                                  struct point_stats point_stats)
{
    for (int s = member(); s < 256 / n; s += TEAM)
        own_guesses[s / TEAM] = guess_scale(x + s * n, w + s * n, n, point_stats);
    float most = 0, guess;
    ASSAY_UNROLL
    for (int s = 0; s < 256 / n; s++) {
        get_item(&guess, own_guesses, sizeof guess, s);
        most = guess > most ? guess : most;
    }
    return most;
}

/* Chooses multipliers from 0 to 15 for sub-blocks of `n`, and returns the stored d. A scale is d *
 * `unit` * (2 * multiplier + 1). */
ASSAY_PORTABLE uint16_t fit_lattice(int *multipliers, const float *x, const float *w, int n,
                                    enum assay_lattice lattice, enum signs kind,
                                    struct point_stats point_stats, float unit)
{
    float own_guesses[16 / TEAM];
    int own[16 / TEAM];
    uint16_t d = stored_scale(guess_scales(own_guesses, x, w, n, point_stats) / (31 * unit));
    unit *= assay_from_f16(d);
    for (int s = member(); s < 256 / n; s += TEAM) {
        float scales[SCALES], errors[SCALES] = {0};
        float first =
            nearest(0.5f * own_guesses[s / TEAM] * reciprocal(unit) - 3.5f, 0, 16 - SCALES);
        for (int c = 0; c < SCALES; c++)
            scales[c] = unit * (2 * (first + (float)c) + 1);
        float guess = clamp(own_guesses[s / TEAM], scales[0], scales[SCALES - 1]);
        for (int i = s * n; i < s * n + n; i += 8) {
            struct target t;
            prepare_target(&t, x + i, w + i, kind);
            ASSAY_UNROLL
            for (int from = 0; from < 8; from += dims_of(lattice))
                scan_scales(errors, scales, lattice, code_length(lattice) / 2, &t, from, guess, 0);
        }
        own[s / TEAM] = (int)first + best_lane(errors, SCALES);
    }
    get_items(multipliers, own, sizeof *multipliers, 256 / n);
    return d;
}

ASSAY_PORTABLE float odd_multiple(uint16_t d, float unit, int multiplier)
{
    return assay_from_f16(d) * unit * (float)(2 * multiplier + 1);
}

ASSAY_PORTABLE struct point_stats point_stats_of(float typical, float largest)
{
    struct point_stats point_stats = {typical, largest};
    return point_stats;
}

ASSAY_PORTABLE void put_signs(uint16_t *halves, int g, int signs)
{
    uint32_t word = (assay_sign_word(halves) & ~(127u << 7 * (g % 4))) | (uint32_t)(signs & 127)
                                                                             << 7 * (g % 4);
    halves[0] = (uint16_t)word;
    halves[1] = (uint16_t)(word >> 16);
}

ASSAY_PORTABLE void fit_iq2_xxs(void *block, const float *x, const float *w)
{
    struct assay_block_iq2_xxs *b = (struct assay_block_iq2_xxs *)block;
    int a[8];
    b->d =
        fit_lattice(a, x, w, 32, ASSAY_LATTICE_IQ2_XXS, EVEN_SIGNS, point_stats_of(20, 50), 0.125f);
    for (int s = 0; s < 8; s++)
        b->runs[s].word[1] = (uint16_t)(a[s] << 12);
}

ASSAY_PORTABLE void code_iq2_xxs(void *block, const float *x, const float *w, int g)
{
    struct assay_block_iq2_xxs *b = (struct assay_block_iq2_xxs *)block;
    struct target t;
    put_signs(b->runs[g / 4].word, g, prepare_target(&t, x, w, EVEN_SIGNS));
    float scale = odd_multiple(b->d, 0.125f, b->runs[g / 4].word[1] >> 12);
    b->runs[g / 4].qs[g % 4] = (uint8_t)best_point(ASSAY_LATTICE_IQ2_XXS, &t, 0, scale, 0).index;
}

ASSAY_PORTABLE void put_nibble_pairs(uint8_t *bytes, const int *values, int count)
{
    for (int i = 0; i < count; i += 2)
        bytes[i / 2] = (uint8_t)(values[i] | values[i + 1] << 4);
}

ASSAY_PORTABLE void fit_iq2_xs(void *block, const float *x, const float *w)
{
    struct assay_block_iq2_xs *b = (struct assay_block_iq2_xs *)block;
    int a[16];
    b->d =
        fit_lattice(a, x, w, 16, ASSAY_LATTICE_IQ2_XS, EVEN_SIGNS, point_stats_of(21, 46), 0.125f);
    put_nibble_pairs(b->sc, a, 16);
}

ASSAY_PORTABLE void code_iq2_xs(void *block, const float *x, const float *w, int g)
{
    struct assay_block_iq2_xs *b = (struct assay_block_iq2_xs *)block;
    struct target t;
    int signs = prepare_target(&t, x, w, EVEN_SIGNS);
    float scale = odd_multiple(b->d, 0.125f, assay_bits(b->sc[g / 4], 4 * (g / 2 % 2), 4));
    b->qs[g] =
        (uint16_t)((signs & 127) << 9 | best_point(ASSAY_LATTICE_IQ2_XS, &t, 0, scale, 0).index);
}

ASSAY_PORTABLE void fit_iq2_s(void *block, const float *x, const float *w)
{
    struct assay_block_iq2_s *b = (struct assay_block_iq2_s *)block;
    int a[16];
    b->d =
        fit_lattice(a, x, w, 16, ASSAY_LATTICE_IQ2_S, FREE_SIGNS, point_stats_of(19, 46), 0.125f);
    put_nibble_pairs(b->sc, a, 16);
}

ASSAY_PORTABLE void code_iq2_s(void *block, const float *x, const float *w, int g)
{
    struct assay_block_iq2_s *b = (struct assay_block_iq2_s *)block;
    struct target t;
    b->signs[g] = (uint8_t)prepare_target(&t, x, w, FREE_SIGNS);
    float scale = odd_multiple(b->d, 0.125f, assay_bits(b->sc[g / 4], 4 * (g / 2 % 2), 4));
    int index = best_point(ASSAY_LATTICE_IQ2_S, &t, 0, scale, 0).index;
    b->qs[g] = (uint8_t)index;
    set_bits(&b->qh[g / 4], 2 * (g % 4), 2, index >> 8);
}

ASSAY_PORTABLE void fit_iq3_xxs(void *block, const float *x, const float *w)
{
    struct assay_block_iq3_xxs *b = (struct assay_block_iq3_xxs *)block;
    int a[8];
    b->d =
        fit_lattice(a, x, w, 32, ASSAY_LATTICE_IQ3_XXS, EVEN_SIGNS, point_stats_of(30, 50), 0.25f);
    for (int s = 0; s < 8; s++)
        b->words[s][1] = (uint16_t)(a[s] << 12);
}

ASSAY_PORTABLE void code_iq3_xxs(void *block, const float *x, const float *w, int g)
{
    struct assay_block_iq3_xxs *b = (struct assay_block_iq3_xxs *)block;
    struct target t;
    put_signs(b->words[g / 4], g, prepare_target(&t, x, w, EVEN_SIGNS));
    float scale = odd_multiple(b->d, 0.25f, b->words[g / 4][1] >> 12);
    ASSAY_UNROLL
    for (int half = 0; half < 2; half++)
        b->qs[2 * g + half] =
            (uint8_t)best_point(ASSAY_LATTICE_IQ3_XXS, &t, 4 * half, scale, 0).index;
}

ASSAY_PORTABLE void fit_iq3_s(void *block, const float *x, const float *w)
{
    struct assay_block_iq3_s *b = (struct assay_block_iq3_s *)block;
    int a[8];
    b->d = fit_lattice(a, x, w, 32, ASSAY_LATTICE_IQ3_S, FREE_SIGNS, point_stats_of(7.4f, 12), 1);
    put_nibble_pairs(b->sc, a, 8);
}

ASSAY_PORTABLE void code_iq3_s(void *block, const float *x, const float *w, int g)
{
    struct assay_block_iq3_s *b = (struct assay_block_iq3_s *)block;
    struct target t;
    b->signs[g] = (uint8_t)prepare_target(&t, x, w, FREE_SIGNS);
    float scale = odd_multiple(b->d, 1, assay_bits(b->sc[g / 8], 4 * (g / 4 % 2), 4));
    ASSAY_UNROLL
    for (int half = 0; half < 2; half++) {
        int k = 2 * g + half, index = best_point(ASSAY_LATTICE_IQ3_S, &t, 4 * half, scale, 0).index;
        b->qs[k] = (uint8_t)index;
        set_bits(&b->qh[k / 8], k % 8, 1, index >> 8);
    }
}

/* IQ1 has eight multipliers, and tries them all. Returns the stored d. */
ASSAY_PORTABLE uint16_t iq1_scales(float *scales, float *own_guesses, const float *x,
                                   const float *w, int n, struct point_stats point_stats)
{
    /* llama.cpp's CUDA kernels need every multiple to fit binary16. */
    uint16_t d = stored_scale(smaller(guess_scales(own_guesses, x, w, n, point_stats), 65000) / 15);
    for (int c = 0; c < SCALES; c++)
        scales[c] = odd_multiple(d, 1, c);
    return d;
}

/* Adds a group's errors at each scale: first with the shift upward, then downward. */
ASSAY_PORTABLE void scan_iq1(float *errors, const float *scales, float guess, const float *x,
                             const float *w)
{
    struct target t;
    prepare_target(&t, x, w, IN_THE_POINTS);
    scan_scales(errors, scales, ASSAY_LATTICE_IQ1, ASSAY_NEIGHBOURS / 2, &t, 0, guess, 0.125f);
    scan_scales(errors + SCALES, scales, ASSAY_LATTICE_IQ1, ASSAY_NEIGHBOURS / 2, &t, 0, guess,
                -0.125f);
}

ASSAY_PORTABLE void fit_iq1_s(void *block, const float *x, const float *w)
{
    struct assay_block_iq1_s *b = (struct assay_block_iq1_s *)block;
    float scales[SCALES], own_guesses[16 / TEAM];
    b->d = iq1_scales(scales, own_guesses, x, w, 32, point_stats_of(0.49f, 1.36f));
    int own[16 / TEAM], choices[8];
    for (int s = member(); s < 8; s += TEAM) {
        float errors[2 * SCALES] = {0};
        for (int i = 32 * s; i < 32 * s + 32; i += 8)
            scan_iq1(errors, scales, own_guesses[s / TEAM], x + i, w + i);
        own[s / TEAM] = best_lane(errors, 2 * SCALES);
    }
    get_items(choices, own, sizeof *choices, 8);
    for (int s = 0; s < 8; s++)
        b->qh[s] = (uint16_t)(choices[s] << 12);
}

ASSAY_PORTABLE void code_iq1_s(void *block, const float *x, const float *w, int g)
{
    struct assay_block_iq1_s *b = (struct assay_block_iq1_s *)block;
    struct target t;
    prepare_target(&t, x, w, IN_THE_POINTS);
    int high = b->qh[g / 4], place = 3 * (g % 4);
    int index = best_point(ASSAY_LATTICE_IQ1, &t, 0, odd_multiple(b->d, 1, high >> 12 & 7),
                           0.125f * assay_sign(high, 15))
                    .index;
    b->qs[g] = (uint8_t)index;
    b->qh[g / 4] = (uint16_t)((high & ~(7 << place)) | (index >> 8) << place);
}

ASSAY_PORTABLE void fit_iq1_m(void *block, const float *x, const float *w)
{
    struct assay_block_iq1_m *b = (struct assay_block_iq1_m *)block;
    float scales[SCALES], own_guesses[16 / TEAM];
    uint16_t d = iq1_scales(scales, own_guesses, x, w, 16, point_stats_of(0.7f, 1.5f));
    int own[16 / TEAM], choices[16];
    for (int s = member(); s < 16; s += TEAM) {
        float totals[SCALES] = {0};
        for (int i = 16 * s; i < 16 * s + 16; i += 8) {
            float errors[2 * SCALES] = {0};
            scan_iq1(errors, scales, own_guesses[s / TEAM], x + i, w + i);
            for (int c = 0; c < SCALES; c++)
                totals[c] += smaller(errors[c], errors[SCALES + c]);
        }
        own[s / TEAM] = best_lane(totals, SCALES);
    }
    get_items(choices, own, sizeof *choices, 16);
    for (int s = 0; s < 16; s++)
        b->sc[s / 4] |= (uint16_t)(choices[s] << 3 * (s % 4) | assay_bits(d, 4 * (s / 4), 4) << 12);
}

ASSAY_PORTABLE void code_iq1_m(void *block, const float *x, const float *w, int g)
{
    struct assay_block_iq1_m *b = (struct assay_block_iq1_m *)block;
    struct target t;
    prepare_target(&t, x, w, IN_THE_POINTS);
    float scale = assay_iq1_m_scale(b, g / 2);
    struct found up = best_point(ASSAY_LATTICE_IQ1, &t, 0, scale, 0.125f);
    struct found down = best_point(ASSAY_LATTICE_IQ1, &t, 0, scale, -0.125f);
    int choice = down.error < up.error ? 2048 + down.index : up.index;
    b->qs[g] = (uint8_t)choice;
    set_bits(&b->qh[g / 2], 4 * (g % 2), 4, choice >> 8);
}

#endif
