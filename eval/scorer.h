/* From a wave that has been through the layers, or was saved, to a score for each of its scored
 * positions. */
#ifndef ASSAY_EVAL_SCORER_H
#define ASSAY_EVAL_SCORER_H

#include "engine/pass.h"
#include "eval/saved/logits_file.h"
#include "eval/saved/run_reader.h"

/* Where logits come from: one of the first three. */
struct assay_logits_provider {
    struct assay_pass *pass; /* has taken a wave forward */
    struct assay_saved_run *run;
    struct assay_logits_file *file; /* stands at the first chunk that is meant */

    struct assay_backend *backend;
    size_t first_chunk;              /* which of the wave's chunks is meant as the first */
    bool as_records;                 /* they pass through llama.cpp's storage */
    struct assay_recorder *recorder; /* a list of them; or NULL */
};

struct assay_provider_pair {
    const struct assay_logits_provider *tested, *base; /* `base` may be NULL */
    struct assay_score *scores;                        /* for each scored position */
};

/* Each side's logits are made once, however many pairs it is in. They are scored where they are; if
 * a pair's sides are on different back ends the tested ones move to the base's, and records are
 * scored on the host. */
int assay_score_pairs(const struct assay_provider_pair *pairs, size_t count,
                      const struct assay_chunks *chunks, struct assay_error *err);

/* The same for one pair. */
int assay_score_chunks(struct assay_score *scores, const struct assay_chunks *chunks,
                       const struct assay_logits_provider *tested,
                       const struct assay_logits_provider *base, struct assay_error *err);

#endif
