/* GPTAQ (Li and others, 2025), for the matrices that write to the residual stream. The partial
 * model runs beside the original. Before GPTQ rounds such a matrix, the matrix is moved part of the
 * way to where it would give the original's outputs from the partial model's inputs. It thus makes
 * up for the errors of the matrices before it. */
#ifndef ASSAY_QUANTIZE_GPTQ_GPTAQ_H
#define ASSAY_QUANTIZE_GPTQ_GPTAQ_H

#include "datasets/chunks.h"
#include "engine/activations.h"
#include "quantize/gptq/group.h"
#include "quantize/params.h"

/* At the best effort; and at the normal one where it is cheap and has been seen to gain, which is
 * for a dense model on a GPU. */
bool assay_wants_gptaq(const struct assay_quantize_params *params, const struct assay_model *model,
                       const struct assay_backend *backend);

/* The rounding that GPTAQ makes up for. */
enum assay_activation_rounding assay_gptaq_activations(const struct assay_quantize_params *params);

/* Fills the context's partial models, which run with those `activations`. Those that fit the device
 * together share the original's pass. */
int assay_gptaq(const struct assay_gptq_context *gptq, const struct assay_chunks *chunks,
                enum assay_activation_rounding activations, struct assay_error *err);

#endif
