/* Encoders of the types whose 256 values share a binary16 factor, with a small integer multiplier
 * for each sub-block: the K-quants and IQ4_XS.
 *
 * Each sub-block is first fitted freely, which gives the factor. The multipliers near each
 * sub-block's ideal scale are then tried for real, codes and all, and last the factor is fitted to
 * what was chosen. */
#ifndef ASSAY_QUANTIZE_ENCODE_TWO_SCALES_H
#define ASSAY_QUANTIZE_ENCODE_TWO_SCALES_H

#include "quantize/encode/single_scale.h"
#include "quantize/encode/team.h"

/* A sub-block's multiplier, and its terms in the normal equation of the factor. */
struct multiplier {
    float value, xq, qq;
};

/* Tries the multipliers of `d` around the scale `target`. */
ASSAY_PORTABLE struct multiplier choose_multiplier(float target, float d, const float *x,
                                                   const float *w, int n, struct levels levels,
                                                   float reach)
{
    enum {
        TRIES = LANES / 2
    };
    struct scale_lanes t;
    float tried[TRIES], errors[TRIES];
    float ideal = nearest(target * reciprocal(d), -reach, reach - 1);
    EACH_LANE
    for (int c = 0; c < TRIES; c++) {
        tried[c] = clamp(ideal + (float)(c - 3), -reach, reach - 1);
        t.inverse[c] = reciprocal(d * tried[c]);
    }
    try_scales(&t, TRIES, x, w, n, levels);
    EACH_LANE
    for (int c = 0; c < TRIES; c++)
        errors[c] = d * tried[c] * (d * tried[c] * t.qq[c] - 2 * t.xq[c]);
    const int best = best_lane(errors, TRIES);
    const float value = in_lane(tried, best, TRIES);
    const struct multiplier chosen = {value, value * in_lane(t.xq, best, TRIES),
                                      value * value * in_lane(t.qq, best, TRIES)};
    return chosen;
}

/* For sub-blocks of `n` with multipliers from -`reach` to `reach` - 1. Returns the stored factor.
 */
ASSAY_PORTABLE uint16_t fit_sub_blocks(int *multipliers, const float *x, const float *w, int n,
                                       struct levels levels, float reach)
{
    float own_targets[16 / TEAM], targets[16], xq = 0, qq = 0;
    for (int s = member(); s < 256 / n; s += TEAM)
        own_targets[s / TEAM] = search_scale(x + s * n, w + s * n, n, levels);
    get_items(targets, own_targets, sizeof *targets, 256 / n);
    float d = assay_from_f16(stored_factor(-signed_peak(targets, 256 / n) / reach));

    struct multiplier own[16 / TEAM], chosen;
    for (int s = member(); s < 256 / n; s += TEAM)
        own[s / TEAM] =
            choose_multiplier(own_targets[s / TEAM], d, x + s * n, w + s * n, n, levels, reach);
    ASSAY_UNROLL
    for (int s = 0; s < 256 / n; s++) {
        get_item(&chosen, own, sizeof chosen, s);
        multipliers[s] = (int)chosen.value;
        xq += chosen.xq;
        qq += chosen.qq;
    }
    return stored_scale(xq * reciprocal(qq));
}

struct affine_scales {
    float d, dmin;
    int a[16], b[16]; /* x is about d a q - dmin b */
};

/* The normal equations of d and dmin. */
struct factor_sums {
    float aa, ab, bb, xa, xb;
};

/* A sub-block's two multipliers, and its terms in those equations. */
struct multiplier_pair {
    float a, b;
    struct factor_sums terms;
};

/* Tries 4 by 4 pairs of multipliers around a sub-block's ideal scale and offset. */
ASSAY_PORTABLE struct multiplier_pair choose_pair(const struct affine_scales *scales,
                                                  struct fit ideal, const float *x, const float *w,
                                                  int n, float top, float most)
{
    struct affine_lanes t;
    float as[LANES], bs[LANES];
    float a = nearest(ideal.scale * reciprocal(scales->d) - 1.5f, -1, most);
    float b = nearest(-ideal.offset * reciprocal(scales->dmin) - 1.5f, -1, most);
    EACH_LANE
    for (int c = 0; c < LANES; c++) {
        as[c] = clamp(a + (float)(c & 3), 0, most);
        bs[c] = clamp(b + (float)(c >> 2), 0, most);
        t.scale[c] = scales->d * as[c];
        t.offset[c] = -scales->dmin * bs[c];
    }
    struct sub_block_sums sums = try_affine(&t, LANES, x, w, n, top);
    int best = best_affine_lane(&t, LANES, sums);
    a = in_lane(as, best, LANES);
    b = in_lane(bs, best, LANES);
    const struct multiplier_pair chosen = {a,
                                           b,
                                           {a * a * in_lane(t.qq, best, LANES),
                                            a * b * in_lane(t.q, best, LANES), b * b * sums.w,
                                            a * in_lane(t.xq, best, LANES), b * sums.x}};
    return chosen;
}

/* Gives `scales` each sub-block's best pair. */
ASSAY_PORTABLE struct factor_sums choose_pairs(struct affine_scales *scales,
                                               const struct fit *own_targets, const float *x,
                                               const float *w, int n, float top, float most)
{
    struct multiplier_pair own[16 / TEAM], chosen;
    for (int s = member(); s < 256 / n; s += TEAM)
        own[s / TEAM] =
            choose_pair(scales, own_targets[s / TEAM], x + s * n, w + s * n, n, top, most);
    struct factor_sums total = {0, 0, 0, 0, 0};
    ASSAY_UNROLL
    for (int s = 0; s < 256 / n; s++) {
        get_item(&chosen, own, sizeof chosen, s);
        scales->a[s] = (int)chosen.a;
        scales->b[s] = (int)chosen.b;
        total.aa += chosen.terms.aa;
        total.ab += chosen.terms.ab;
        total.bb += chosen.terms.bb;
        total.xa += chosen.terms.xa;
        total.xb += chosen.terms.xb;
    }
    return total;
}

/* A factor as it will be stored. llama.cpp's CUDA kernels need its multiples to fit binary16 too.
 */
ASSAY_PORTABLE float held_factor(float d, float most)
{
    return assay_from_f16(stored_factor(clamp(d, 0, 65000 / most)));
}

/* For sub-blocks of `n`, codes up to `top` and multipliers up to `most`. */
ASSAY_PORTABLE void fit_affine_scales(struct affine_scales *scales, const float *x, const float *w,
                                      int n, float top, float most)
{
    struct fit own_targets[16 / TEAM], target;
    float scale = 0, depth = 0;
    for (int s = member(); s < 256 / n; s += TEAM)
        own_targets[s / TEAM] = search_affine(x + s * n, w + s * n, n, top, 0, LANES, 2);
    ASSAY_UNROLL
    for (int s = 0; s < 256 / n; s++) {
        get_item(&target, own_targets, sizeof target, s);
        scale = target.scale > scale ? target.scale : scale;
        depth = -target.offset > depth ? -target.offset : depth;
    }
    scales->d = held_factor(scale / most, most);
    scales->dmin = held_factor(depth / most, most);
    KEEP_LOOP
    for (int round = 0; round < 2; round++) {
        const struct factor_sums t = choose_pairs(scales, own_targets, x, w, n, top, most);
        float determinant = t.aa * t.bb - t.ab * t.ab;
        if (!(determinant > 1e-4f * t.aa * t.bb))
            return;
        scales->d = held_factor((t.xa * t.bb - t.xb * t.ab) / determinant, most);
        scales->dmin = held_factor((t.xa * t.ab - t.xb * t.aa) / determinant, most);
    }
}

ASSAY_PORTABLE void fit_q2_k(void *block, const float *x, const float *w)
{
    struct assay_block_q2_k *b = (struct assay_block_q2_k *)block;
    struct affine_scales scales;
    fit_affine_scales(&scales, x, w, 16, 3, 15);
    b->d = assay_to_f16(scales.d);
    b->dmin = assay_to_f16(scales.dmin);
    for (int s = 0; s < 16; s++)
        b->sc[s] = (uint8_t)(scales.a[s] | scales.b[s] << 4);
}

ASSAY_PORTABLE void code_q2_k(void *block, const float *x, const float *w, int g)
{
    (void)w;
    struct assay_block_q2_k *b = (struct assay_block_q2_k *)block;
    int codes[8];
    even_codes(codes, x, assay_from_f16(b->d) * (float)assay_bits(b->sc[g / 2], 0, 4),
               -assay_from_f16(b->dmin) * (float)assay_bits(b->sc[g / 2], 4, 4), 0, 3);
    put_crumbs(b->qs, g, codes, 0);
}

ASSAY_PORTABLE void fit_q3_k(void *block, const float *x, const float *w)
{
    struct assay_block_q3_k *b = (struct assay_block_q3_k *)block;
    int a[16];
    b->d = fit_sub_blocks(a, x, w, 16, levels_of(EVEN, -4, 3), 32);
    for (int s = 0; s < 16; s++) {
        set_bits(&b->sc[s % 8], 4 * (s / 8), 4, a[s] + 32);
        set_bits(&b->sc[8 + s % 4], 2 * (s / 4), 2, (a[s] + 32) >> 4);
    }
}

ASSAY_PORTABLE void code_q3_k(void *block, const float *x, const float *w, int g)
{
    (void)w;
    struct assay_block_q3_k *b = (struct assay_block_q3_k *)block;
    int codes[8];
    even_codes(codes, x, assay_q3_k_scale(b, g / 2), 0, -4, 3);
    put_crumbs(b->qs, g, codes, 0);
    put_fields(&b->hi[8 * (g % 4)], g / 4, 1, codes, 2);
}

ASSAY_PORTABLE void fit_k_scales(struct assay_k_scales *b, const float *x, const float *w,
                                 float top)
{
    struct affine_scales scales;
    fit_affine_scales(&scales, x, w, 32, top, 63);
    b->d = assay_to_f16(scales.d);
    b->dmin = assay_to_f16(scales.dmin);
    for (int s = 0; s < 4; s++) {
        b->sc[s] = (uint8_t)(scales.a[s] | (scales.a[s + 4] >> 4) << 6);
        b->sc[s + 4] = (uint8_t)(scales.b[s] | (scales.b[s + 4] >> 4) << 6);
        b->sc[s + 8] = (uint8_t)((scales.a[s + 4] & 15) | (scales.b[s + 4] & 15) << 4);
    }
}

ASSAY_PORTABLE void code_k_nibbles(int *codes, uint8_t *qs, const struct assay_k_scales *b,
                                   const float *x, int g, int top)
{
    even_codes(codes, x, assay_k_scale(b, g / 4, 0), -assay_k_scale(b, g / 4, 1), 0, top);
    put_fields(&qs[32 * (g / 8) + 8 * (g % 4)], 4 * (g / 4 % 2), 4, codes, 0);
}

ASSAY_PORTABLE void fit_q4_k(void *block, const float *x, const float *w)
{
    fit_k_scales(&((struct assay_block_q4_k *)block)->scales, x, w, 15);
}

ASSAY_PORTABLE void code_q4_k(void *block, const float *x, const float *w, int g)
{
    (void)w;
    struct assay_block_q4_k *b = (struct assay_block_q4_k *)block;
    int codes[8];
    code_k_nibbles(codes, b->qs, &b->scales, x, g, 15);
}

ASSAY_PORTABLE void fit_q5_k(void *block, const float *x, const float *w)
{
    fit_k_scales(&((struct assay_block_q5_k *)block)->scales, x, w, 31);
}

ASSAY_PORTABLE void code_q5_k(void *block, const float *x, const float *w, int g)
{
    (void)w;
    struct assay_block_q5_k *b = (struct assay_block_q5_k *)block;
    int codes[8];
    code_k_nibbles(codes, b->qs, &b->scales, x, g, 31);
    put_fields(&b->qh[8 * (g % 4)], g / 4, 1, codes, 4);
}

ASSAY_PORTABLE void fit_q6_k(void *block, const float *x, const float *w)
{
    struct assay_block_q6_k *b = (struct assay_block_q6_k *)block;
    int a[16];
    b->d = fit_sub_blocks(a, x, w, 16, levels_of(EVEN, -32, 31), 128);
    for (int s = 0; s < 16; s++)
        b->sc[s] = (int8_t)a[s];
}

ASSAY_PORTABLE void code_q6_k(void *block, const float *x, const float *w, int g)
{
    (void)w;
    struct assay_block_q6_k *b = (struct assay_block_q6_k *)block;
    int codes[8];
    even_codes(codes, x, assay_q6_k_scale(b, g / 2), 0, -32, 31);
    put_fields(&b->ql[64 * (g / 16) + 8 * (g % 8)], 4 * (g / 8 % 2), 4, codes, 0);
    put_crumbs(b->qh, g, codes, 4);
}

ASSAY_PORTABLE void fit_iq4_xs(void *block, const float *x, const float *w)
{
    struct assay_block_iq4_xs *b = (struct assay_block_iq4_xs *)block;
    int a[8];
    b->d = fit_sub_blocks(a, x, w, 32, levels_of(IQ4, -127, 113), 32);
    for (int s = 0; s < 8; s++) {
        set_bits(&b->sl[s / 2], 4 * (s % 2), 4, a[s] + 32);
        b->sh = (uint16_t)(b->sh | ((a[s] + 32) >> 4) << 2 * s);
    }
}

ASSAY_PORTABLE void code_iq4_xs(void *block, const float *x, const float *w, int g)
{
    (void)w;
    struct assay_block_iq4_xs *b = (struct assay_block_iq4_xs *)block;
    int codes[8];
    iq4_codes(codes, x, assay_iq4_xs_scale(b, g / 4));
    put_nibbles(&b->qs[16 * (g / 4)], g, codes);
}

#endif
