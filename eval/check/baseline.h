/* The CPU's answer for a chunk, and its floor. They are slow to make, so they are cached on disk,
 * under a key made of the model's weights and settings, the chunk's tokens, the cache type and the
 * arithmetic. What is kept is the last layer's result, from which the head makes the logits again.
 */
#ifndef ASSAY_EVAL_CHECK_BASELINE_H
#define ASSAY_EVAL_CHECK_BASELINE_H

#include "eval/check/findings.h"
#include "eval/identity.h"
#include "eval/scorer.h"

/* Raise it whenever the bits of either CPU arithmetic change. A test pins them. */
#define ASSAY_ARITHMETIC_VERSION 2

/* Set the first part, and leave the rest zeros. */
struct assay_baseline {
    const struct assay_model *model;
    struct assay_model_hash key;
    /* The floor is llama.cpp's: with the setup's activations, which the exact side then lacks, its
     * sums in fp16, and its 16-bit storage. */
    bool for_llama;

    struct assay_logits_provider exact; /* holds the chunk last loaded */
    double floor, ppl;                  /* of that chunk */
    bool was_cached;

    struct assay_logits_provider rounded;
    struct assay_setup setup; /* of the two passes */
    bool has_noted_cache_problem;
};

/* `chunk` is one chunk. A cache that is damaged or cannot be written costs only time, and a note.
 */
int assay_baseline_load(struct assay_baseline *baseline, const struct assay_setup *setup,
                        const struct assay_chunks *chunk, struct assay_error *err);
void assay_baseline_free(struct assay_baseline *baseline);

#endif
