/* From a wave that has been through the layers to a score for each of its scored positions. The
 * head runs on a tile of positions at a time, so memory does not follow context times vocabulary.
 */
#ifndef ASSAY_EVAL_SCORER_H
#define ASSAY_EVAL_SCORER_H

#include "datasets/chunks.h"
#include "engine/pass.h"

/* A pass that has taken a wave forward, and which of the wave's chunks is meant as the first. */
struct assay_side {
    struct assay_pass *pass;
    struct assay_backend *backend;
    size_t first_chunk;
};

/* Fills scores[chunk][position] for `chunks`, which both sides hold in that order. `base` may be
 * NULL. Logits are scored where they are; only if the sides are on different back ends do the
 * tested ones move to the base's. */
int assay_score_chunks(struct assay_score *scores, const struct assay_chunks *chunks,
                       const struct assay_side *tested, const struct assay_side *base,
                       struct assay_error *err);

#endif
