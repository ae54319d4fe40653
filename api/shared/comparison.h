/* What kld's two forms share. */
#ifndef ASSAY_API_SHARED_COMPARISON_H
#define ASSAY_API_SHARED_COMPARISON_H

#include "api/shared/eval_context.h"

/* Start from {0}. */
struct comparison {
    struct eval_context eval;
    struct assay_entry *entries; /* the base, then the candidates */
    size_t count;
    struct assay_lexicon lexicon;
};

json_t *comparison_result(const struct comparison *job, struct assay_error *err);

/* Applies the gates and delivers `result`, then fails if a figure is not finite or a gate is shut.
 */
int deliver_comparison(json_t *result, const struct comparison *job, const struct arguments *args,
                       struct assay_error *err);

void comparison_close(struct comparison *job);

/* `kld --llama-cpp`. */
int compare_builds(const struct arguments *args, struct assay_error *err);

#endif
