/* Another program's logits against the baseline.  */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_SCORING_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_SCORING_H

#include "eval/check/baseline.h"
#include "eval/check/controller/check.h"

/* Both take a baseline that is `for_llama`, and a sweep whose text is borrowed. */

/* Scores the chunks of `file` in order, and gives each a checksum. With a `gpu`, that judges those
 * that the sweep does not sample. After a failure, those that were heard have a judge. Without a
 * `baseline`, they get only a perplexity, and fail if that is not finite. */
int assay_score_logits(struct assay_sweep *sweep, uint64_t *checksums,
                       struct assay_logits_file *file, struct assay_baseline *baseline,
                       struct assay_backend *gpu, struct assay_error *err);

/* Takes chunks that have been scored already, by `judge`, as heard. */
int assay_adopt_scores(struct assay_sweep *sweep, const struct assay_score *scores,
                       enum assay_judge judge, struct assay_error *err);

/* Measures the floor, takes it `allowance` times, and gives every chunk that was heard its verdict.
 */
int assay_judge_scored(struct assay_sweep *sweep, struct assay_baseline *baseline, double allowance,
                       struct assay_error *err);

#endif
