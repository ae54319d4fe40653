/* Scores a llama.cpp build's logits against assay's engine, and judges each chunk by its KLD. The
 * baselines here must be `for_llama`. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_SCORING_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_SCORING_H

#include "eval/check/baseline.h"
#include "eval/check/sweep.h"

/* Fails, naming the difference, unless `file` has these chunks and this vocabulary. */
int assay_logits_fit(const struct assay_logits_file *file, const struct assay_chunks *chunks,
                     size_t vocabulary, struct assay_error *err);

/* Scores the chunks of `file` in order, and gives each a checksum. A `gpu` scores the chunks that
 * the sweep does not sample. Even after a failure, each chunk that was scored has its `judge` set.
 * Without a `baseline`, a chunk gets only a perplexity, and fails if that is not finite. */
int assay_score_logits(struct assay_sweep *sweep, uint64_t *checksums,
                       struct assay_logits_file *file, struct assay_baseline *baseline,
                       struct assay_backend *gpu, struct assay_error *err);

/* Fills the sweep's chunks from scores that `judge` has already given. */
int assay_adopt_scores(struct assay_sweep *sweep, const struct assay_score *scores,
                       enum assay_judge judge, struct assay_error *err);

/* Measures the floor, multiplies it by `allowance`, and gives every scored chunk a verdict. */
int assay_judge_scored(struct assay_sweep *sweep, struct assay_baseline *baseline, double allowance,
                       struct assay_error *err);

#endif
