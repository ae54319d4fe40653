/* The files of a job that are asked for by size. */
#ifndef ASSAY_QUANTIZE_ALLOCATE_SIZES_H
#define ASSAY_QUANTIZE_ALLOCATE_SIZES_H

#include "quantize/allocate/sensitivity.h"
#include "quantize/job.h"

/* Chooses its types, and plans it. Without `sensitivities` it plans the smallest file there can be,
 * and fails if even that is too large. */
int assay_size_output(struct assay_output *output, const struct assay_quantize_job *job,
                      const struct assay_sensitivity *sensitivities, struct assay_error *err);

/* Writes the choice beside the file. */
int assay_write_recipe(const struct assay_output *output, const char *path,
                       const struct assay_quantize_request *request, struct assay_error *err);

#endif
