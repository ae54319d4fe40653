/* The stage of a job that applies AWQ-style scaling (quantize/awq.h), at the best effort. */
#ifndef ASSAY_QUANTIZE_SCALING_H
#define ASSAY_QUANTIZE_SCALING_H

#include "quantize/calibration.h"
#include "quantize/output.h"

/* Gives a scaled model to each of the outputs that encodes anything. */
int assay_scale_outputs(struct assay_output *const *outputs, size_t count,
                        const struct assay_calibration *calibration, struct assay_backend *backend,
                        struct assay_error *err);

#endif
