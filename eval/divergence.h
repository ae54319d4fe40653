/* The figures of a candidate against its base, and against other candidates, as JSON. They include
 * all that llama-perplexity prints. */
#ifndef ASSAY_EVAL_DIVERGENCE_H
#define ASSAY_EVAL_DIVERGENCE_H

#include "base/json.h"
#include "engine/tokenizer/lexicon.h"
#include "eval/scorer.h"

enum {
    ASSAY_WORST_TOKENS = 10
};

/* Adds the figures against the base to `object`. `lexicon` may be empty. */
int assay_set_divergence(json_t *object, const struct assay_score *scores,
                         const struct assay_chunks *chunks, const struct assay_lexicon *lexicon,
                         struct assay_error *err);

/* Whether `a` has a lower KLD than `b`, paired by chunk: `kld_difference`, `ci` and `verdict`. */
json_t *assay_comparison_json(const struct assay_score *a, const struct assay_score *b,
                              const struct assay_chunks *chunks, struct assay_error *err);

#endif
