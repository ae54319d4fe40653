/* The rules by which `check` turns figures and findings into verdicts. The worker process uses them
 * to pick suspects, and the user's process to judge. */
#ifndef ASSAY_EVAL_CHECK_VERDICT_H
#define ASSAY_EVAL_CHECK_VERDICT_H

#include "datasets/chunks.h"
#include "eval/check/findings.h"

/* In multiples of the floor. Most chunks of a sound device lie within 2. */
#define ASSAY_SUSPECT_FACTOR 4.0
#define ASSAY_COLLAPSE_FACTOR 20.0
#define ASSAY_GROSS_FACTOR 100.0

/* A KLD that wrecks a chunk's perplexity, however many chunks share it. */
#define ASSAY_RUINOUS_KLD 0.1

extern const char *const assay_verdict_names[];

/* Mean KLD without the worst 1% of tokens (at least one): a lone token proves nothing. */
int assay_trimmed_kld(double *mean, const struct assay_score *scores, size_t count,
                      struct assay_error *err);

/* Sets the KLDs of one of `chunks`, and its worst position. */
int assay_summarize(struct assay_chunk_check *chunk, const struct assay_score *scores,
                    const struct assay_chunks *chunks, struct assay_error *err);

/* The mean of the floors that are finite; NaN if none is. */
double assay_pooled_floor(const double *floors, size_t count);

/* The chunk's trimmed KLD over the pooled floor, or over its own if that is higher. NaN is
 * infinite. */
double assay_floor_ratio(const struct assay_chunk_check *chunk, double floor);

/* Whether assay_floor_ratio is at most `factor`. */
bool assay_is_within(const struct assay_chunk_check *chunk, double floor, double factor);

bool assay_is_suspect(const struct assay_chunk_check *chunk, double floor);

/* Gives every chunk a verdict, and a finding to each that fails without one. */
int assay_judge(struct assay_chunk_check *chunks, size_t count, double floor,
                struct assay_error *err);

/* For a llama.cpp build: every suspect fails, until a replay clears it. */
enum assay_verdict assay_verdict_by_kld(const struct assay_chunk_check *chunk, double floor);

#endif
