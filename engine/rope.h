/* The angles of rotary position embeddings. They are computed once, on the host and in double
 * precision, so every back end rotates by the same numbers. */
#ifndef ASSAY_ENGINE_ROPE_H
#define ASSAY_ENGINE_ROPE_H

#include "engine/hparams.h"

/* The radians per position of pair `j`, before any scaling. */
double assay_rope_frequency(const struct assay_rope *rope, size_t j);

/* Fills table[position][pair] with a cosine and a sine. `divisors`, which may be NULL, divide the
 * pairs' frequencies (Llama 3's scaling). */
void assay_rope_table(float *table, size_t positions, const struct assay_rope *rope,
                      const float *divisors);

/* Whether a pair rotates in text. M-RoPE's pairs interleave among three positions, which in text
 * are the same, for as long as each section lasts. llama.cpp gives a pair that is left over a
 * fourth position, which is 0. */
bool assay_rope_rotates(const struct assay_rope *rope, size_t pair);

/* Makes a table serve the queries, by folding their temperature into it. */
void assay_rope_add_temperature(float *table, size_t positions, const struct assay_rope *rope);

#endif
