#include "engine/rope.h"

#include <math.h>

#include "base/elementary.h"

double assay_rope_frequency(const struct assay_rope *rope, size_t j)
{
    return assay_exp(-2.0 * (double)j / (double)rope->dims * assay_log(rope->base));
}

/* The pair, as a real number, that makes `rotations` full rotations over the original context. */
static double pair_with_rotations(const struct assay_rope *rope, double rotations)
{
    return (double)rope->dims *
           assay_log((double)rope->original_context / (rotations * 2 * ASSAY_PI)) /
           (2 * assay_log(rope->base));
}

/* How much of the scaling pair `j` gets. YaRN (Peng and others, 2023) leaves the fast pairs
 * unscaled. */
static double scaled_share(const struct assay_rope *rope, size_t j)
{
    if (rope->scaling != ASSAY_YARN)
        return 1;
    const double fast = rope->beta_fast != 0 ? rope->beta_fast : 32,
                 slow = rope->beta_slow != 0 ? rope->beta_slow : 1;
    double low = fmax(floor(pair_with_rotations(rope, fast)), 0);
    double high = fmin(ceil(pair_with_rotations(rope, slow)), (double)rope->dims - 1);
    return fmin(fmax(((double)j - low) / fmax(high - low, 0.001), 0), 1);
}

bool assay_rope_rotates(const struct assay_rope *rope, size_t pair)
{
    size_t total = 0;
    for (size_t i = 0; i < ASSAY_MROPE_SECTIONS; i++)
        total += rope->sections[i];
    if (!total)
        return true;
    const size_t sector = pair % total;
    return sector < 3 * rope->sections[sector % 3];
}

/* Of the cosines and sines. */
static double gain_of(const struct assay_rope *rope)
{
    const double gain = rope->attn_factor != 0 ? rope->attn_factor : 1;
    if (rope->scaling != ASSAY_YARN || rope->factor <= 1 || rope->log_multiplier != 0)
        return gain;
    const double step = 0.1 * assay_log(rope->factor);
    return gain * (1 + step) / (1 + rope->mscale_all_dim * step);
}

void assay_rope_add_temperature(float *table, size_t positions, const struct assay_rope *rope)
{
    for (size_t position = rope->original_context; position < positions; position++) {
        const size_t spans = position / rope->original_context;
        const double gain = 1 + rope->temperature * assay_log(1 + (double)spans);
        for (size_t i = position * rope->dims; i < (position + 1) * rope->dims; i++)
            table[i] = (float)(gain * table[i]);
    }
}

void assay_rope_table(float *table, size_t positions, const struct assay_rope *rope,
                      const float *divisors)
{
    const double gain = gain_of(rope);
    for (size_t j = 0; j < rope->dims / 2; j++) {
        double share = scaled_share(rope, j);
        double frequency = assay_rope_frequency(rope, j) / (divisors ? divisors[j] : 1) *
                           (1 - share + share / rope->factor);
        if (!assay_rope_rotates(rope, j))
            frequency = 0;
        for (size_t position = 0; position < positions; position++) {
            double sine, cosine;
            assay_sincos(&sine, &cosine, (double)position * frequency);
            table[position * rope->dims + 2 * j] = (float)(gain * cosine);
            table[position * rope->dims + 2 * j + 1] = (float)(gain * sine);
        }
    }
}
