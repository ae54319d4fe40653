/* Taking the calibration text through a model a layer at a time, and encoding each matrix against
 * the inputs that it met. Through layers that the drafts already have, the text only passes. */
#ifndef ASSAY_QUANTIZE_GPTQ_GPTQ_H
#define ASSAY_QUANTIZE_GPTQ_GPTQ_H

#include "datasets/chunks.h"
#include "engine/activations.h"
#include "quantize/gptq/group.h"

/* Fills all the drafts from one pass of the original. */
int assay_walk(const struct assay_making *making, const struct assay_chunks *chunks,
               struct assay_error *err);

/* Whether the device has room for that, with any drafts and so many chunks of `context` tokens. */
bool assay_walk_fits(const struct assay_model *model, struct assay_worker *chief, size_t chunks,
                     size_t context);

/* Not with experts. Their errors in massive activations would be left for attention's output to
 * make up for, and swamp those of all other tokens (docs/quality.md). */
static inline bool assay_can_refit(const struct assay_model *model)
{
    return !model->shape.experts;
}

/* Fills one draft, which runs beside the original with those `activations`. Each matrix is
 * first moved part of the way to where it would give the original's results from the draft's
 * inputs, and so makes up for the matrices before it (GPTAQ; Li and others, 2025). */
int assay_walk_refitting(const struct assay_making *making, const struct assay_chunks *chunks,
                         enum assay_activations activations, struct assay_error *err);

#endif
