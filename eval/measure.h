/* Perplexity of one model, and the KL divergence of others from it, on one back end. */
#ifndef ASSAY_EVAL_MEASURE_H
#define ASSAY_EVAL_MEASURE_H

#include "eval/scorer.h"

/* A model, a cache type, and what they scored. */
struct assay_entry {
    const struct assay_model *model;
    struct assay_kv kv;
    struct assay_paths paths;
    struct assay_score *scores; /* [chunk][position]; the caller frees it, even after a failure */
};

/* Fails if any entry cannot run, or has another vocabulary than the first. */
int assay_entries_check(const struct assay_entry *entries, size_t count, size_t context,
                        struct assay_error *err);

/* Scores entries[0], the base, and each of the others against it. The base goes through its layers
 * once, however many others there are, and only one of those is in memory at a time. */
int assay_measure(struct assay_entry *entries, size_t count, const struct assay_chunks *chunks,
                  struct assay_backend *backend, struct assay_error *err);

/* Fails as a check does, naming the chunk and position, if any entry has a score that is not
 * finite. */
int assay_require_finite(const struct assay_entry *entries, size_t count,
                         const struct assay_chunks *chunks, struct assay_error *err);

#endif
