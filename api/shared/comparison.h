/* What the two forms of kld share: of models and recordings, and of llama.cpp builds. */
#ifndef ASSAY_API_SHARED_COMPARISON_H
#define ASSAY_API_SHARED_COMPARISON_H

#include "api/shared/eval_context.h"
#include "eval/identity.h"

/* Start from {0}, and close it whatever happens. */
struct assay_comparison {
    struct assay_eval_context eval;
    struct assay_entry *entries; /* the base, then the candidates */
    size_t count;
    struct assay_lexicon lexicon;
    struct assay_content_job content; /* of the base */
};

/* Measures the entries on the context's device. */
int assay_comparison_measure(struct assay_comparison *comparison, struct assay_error *err);

/* The figures of entries that have been measured. NULL on failure. */
json_t *assay_comparison_figures(const struct assay_comparison *comparison,
                                 struct assay_error *err);

/* Makes `*result` of `figures`, which it borrows, with the base's identity and the gates. Then
 * fails as a check does if a figure is not finite or passes a gate's limit. */
int assay_comparison_finish(json_t **result, json_t *figures,
                            const struct assay_comparison *comparison, struct assay_error *err);

void assay_comparison_close(struct assay_comparison *comparison);

#endif
