/* GPTQ (Frantar, Ashkboos, Hoefler and Alistarh, 2022), in its LDLQ form: each column's rounding
 * error is compensated in the columns that remain, as the Hessian of the matrix's input directs.
 *
 * layer_pass.h takes the text through the model, hessian.h sums the inputs, factor.h factors the
 * sums, and rounding.h rounds a matrix with the encoders of quantize/encode/panel.h. */
#ifndef ASSAY_QUANTIZE_GPTQ_GPTQ_H
#define ASSAY_QUANTIZE_GPTQ_GPTQ_H

#include "datasets/chunks.h"
#include "quantize/gptq/group.h"

/* Fills all the context's partial models from one pass of the original. */
int assay_gptq(const struct assay_gptq_context *gptq, const struct assay_chunks *chunks,
               struct assay_error *err);

#endif
