/* The stage of a job that quantizes with GPTQ, or at the best effort with GPTAQ. */
#ifndef ASSAY_QUANTIZE_GPTQ_OUTPUTS_H
#define ASSAY_QUANTIZE_GPTQ_OUTPUTS_H

#include "quantize/calibration.h"
#include "quantize/output.h"

/* Gives each of the outputs that encodes anything a partial model, at its `partial_place`, and
 * fills it. Under GPTQ, the outputs of one model share a layer-wise pass. */
int assay_gptq_outputs(struct assay_output *const *outputs, size_t count,
                       const struct assay_calibration *calibration, struct assay_error *err);

#endif
