/* The baseline of a chunk: the CPU's exact result, and the floor, which is the KLD that rounding
 * alone causes. Both processes of a check use it. Baselines are slow to make, so they are cached on
 * disk, under a hash of the model, the chunk's tokens, the KV cache type and the arithmetic. What
 * is stored is the last layer's output, from which the head makes the logits again. */
#ifndef ASSAY_EVAL_CHECK_BASELINE_H
#define ASSAY_EVAL_CHECK_BASELINE_H

#include "eval/check/findings.h"
#include "eval/identity.h"
#include "eval/scorer.h"

/* Raise it whenever the bits of either CPU arithmetic change. A test pins them. */
#define ASSAY_ARITHMETIC_VERSION 3

/* Set the first part, and leave the rest zeros. */
struct assay_baseline {
    const struct assay_model *model;
    struct assay_model_hash model_hash;
    /* The floor is then llama.cpp's: the rounded pass has the setup's activations, sums in fp16,
     * and stores its logits in 16 bits, while the exact pass has exact activations. */
    bool for_llama;
    bool cublas_sums; /* of that rounded pass; set it with assay_baseline_set_cublas_sums */

    struct assay_logits_provider exact; /* holds the chunk last loaded */
    double floor, ppl;                  /* of that chunk */
    bool was_cached;

    struct assay_logits_provider rounded;
    struct assay_setup setup; /* of the two passes */
    bool has_noted_cache_problem;
};

/* `chunk` is one chunk. A cache that is damaged or cannot be written costs only time, and
 * a note. */
int assay_baseline_load(struct assay_baseline *baseline, const struct assay_setup *setup,
                        const struct assay_chunks *chunk, struct assay_error *err);

/* Whether floors from now on have ASSAY_LIKE_LLAMA_CUBLAS's sums. */
void assay_baseline_set_cublas_sums(struct assay_baseline *baseline, bool cublas_sums);

void assay_baseline_free(struct assay_baseline *baseline);

#endif
