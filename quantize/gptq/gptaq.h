/* GPTAQ (Li and others, 2025). The partial model runs beside the original. Before GPTQ rounds a
 * matrix, the matrix is moved part of the way to where it would give the original's outputs from
 * the partial model's inputs. It thus makes up for the errors of the matrices before it. */
#ifndef ASSAY_QUANTIZE_GPTQ_GPTAQ_H
#define ASSAY_QUANTIZE_GPTQ_GPTAQ_H

#include "datasets/chunks.h"
#include "engine/activations.h"
#include "quantize/gptq/group.h"
#include "quantize/params.h"

/* GPTAQ raises the KLD of a model with experts. The experts' errors in massive activations would be
 * left for attention's output matrix to make up for, and swamp the errors of all other tokens. */
static inline bool assay_uses_gptaq(const struct assay_quantize_params *params,
                                    const struct assay_model *model)
{
    return params->effort == ASSAY_BEST && !model->hparams.n_experts;
}

/* Fills the context's one partial model, which runs with those `activations`. */
int assay_gptaq(const struct assay_gptq_context *gptq, const struct assay_chunks *chunks,
                enum assay_activation_rounding activations, struct assay_error *err);

#endif
