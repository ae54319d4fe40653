/* Taking the calibration text through a model a layer at a time, and encoding each matrix against
 * the inputs that it met. Through layers that the partial models already have, the text only
 * passes. */
#ifndef ASSAY_QUANTIZE_GPTQ_GPTQ_H
#define ASSAY_QUANTIZE_GPTQ_GPTQ_H

#include "datasets/chunks.h"
#include "engine/activations.h"
#include "quantize/gptq/group.h"

/* Fills all the partial models from one pass of the original. */
int assay_gptq(const struct assay_gptq_context *gptq, const struct assay_chunks *chunks,
               struct assay_error *err);

/* Whether the device has room for that, with any partial models and so many chunks of `context`
 * tokens. */
bool assay_gptq_fits(const struct assay_model *model, struct assay_pool_thread *main_thread,
                     size_t chunks, size_t context);

/* Not with experts. Their errors in massive activations would be left for attention's output to
 * make up for, and swamp those of all other tokens (docs/quality.md). */
static inline bool assay_can_use_gptaq(const struct assay_model *model)
{
    return !model->hparams.n_experts;
}

/* Fills one partial model, which runs beside the original with those `activations`. Each matrix is
 * first moved part of the way to where it would give the original's results from the partial
 * model's inputs, and so makes up for the matrices before it (GPTAQ; Li and others, 2025). */
int assay_gptaq(const struct assay_gptq_context *gptq, const struct assay_chunks *chunks,
                enum assay_activation_rounding activations, struct assay_error *err);

#endif
