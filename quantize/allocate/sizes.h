/* The stage of a job that allocates bits: it chooses the types of each file that is asked for by
 * size. */
#ifndef ASSAY_QUANTIZE_ALLOCATE_SIZES_H
#define ASSAY_QUANTIZE_ALLOCATE_SIZES_H

#include "quantize/calibration.h"
#include "quantize/output.h"

/* Plans the smallest file there can be, and fails if even that is larger than the size. */
int assay_plan_smallest(struct assay_output *output, struct assay_error *err);

/* Measures the sensitivities, and plans each of the outputs that has a size with the types that
 * lose least. Scratch files go to `folder`. */
int assay_allocate_outputs(struct assay_output *const *outputs, size_t count,
                           const struct assay_calibration *calibration, const char *folder,
                           struct assay_error *err);

#endif
