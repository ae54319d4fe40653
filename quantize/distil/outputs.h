/* The stage of a job that distils, at the best effort. */
#ifndef ASSAY_QUANTIZE_DISTIL_OUTPUTS_H
#define ASSAY_QUANTIZE_DISTIL_OUTPUTS_H

#include "quantize/calibration.h"
#include "quantize/output.h"

/* Gives factors to each output that GPTQ has filled and that they help. If the text is too short,
 * or the back end cannot run the backward pass, it says so and does nothing. */
int assay_distil_outputs(struct assay_output *const *outputs, size_t count,
                         const struct assay_calibration *calibration, struct assay_error *err);

#endif
