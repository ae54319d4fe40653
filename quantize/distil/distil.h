/* Distillation: Adam tunes a quantized model's factors (factors.h) to lower its KLD from the
 * original. Some chunks are held out of that, and say whether it helped. */
#ifndef ASSAY_QUANTIZE_DISTIL_DISTIL_H
#define ASSAY_QUANTIZE_DISTIL_DISTIL_H

#include "datasets/chunks.h"
#include "kernels/backend.h"
#include "quantize/distil/factors.h"
#include "quantize/pool.h"

enum {
    ASSAY_FEWEST_DISTIL_CHUNKS = 8,
    ASSAY_FEWEST_DISTIL_TOKENS = 16384,
};

static inline bool assay_is_enough_to_distil(size_t chunks, size_t context)
{
    return chunks >= ASSAY_FEWEST_DISTIL_CHUNKS && chunks * context >= ASSAY_FEWEST_DISTIL_TOKENS;
}

struct assay_distillation {
    const struct assay_source *untuned;
    const struct assay_model *teacher;
    const struct assay_chunks *chunks; /* enough to distil */
    struct assay_pool_thread *main_thread;
    const char *name; /* of the file, for the progress bar */
};

struct assay_distilled {
    size_t tokens;                /* that were tuned on, in all epochs; 0 if it was not tried */
    double kld_before, kld_after; /* the mean over the held-out chunks */
};

/* NaN does not count as a gain. */
static inline bool assay_distillation_helped(const struct assay_distilled *result)
{
    return result->kld_after < result->kld_before;
}

/* Tunes `factors`, which were opened for the untuned source and are all 1. If the back end has no
 * room for that, or lacks a backward kernel, it says so and leaves `result` as zeros. */
int assay_distil(struct assay_distilled *result, struct assay_factors *factors,
                 const struct assay_distillation *job, struct assay_error *err);

#endif
