/* Fitting a backward pass into a device's memory. */
#ifndef ASSAY_ENGINE_BACKWARD_FIT_H
#define ASSAY_ENGINE_BACKWARD_FIT_H

#include "engine/model.h"
#include "kernels/backend.h"

struct assay_backward_plan {
    const struct assay_model *student, *teacher; /* as assay_backward_open takes them */
    size_t context;
    size_t most_chunks; /* that are wanted in one run */
    size_t wave_chunks; /* that are wanted in a wave of the teacher; 0 for the usual number */
    size_t aside;       /* bytes that the sink needs */
};

/* Sets the back end's batch limits to the largest that leave room for the pass. Fails if none do,
 * or if a backward kernel is missing. Call it before the pass is opened. */
int assay_backward_fit(struct assay_backend *backend, const struct assay_backward_plan *plan,
                       struct assay_error *err);

/* Once the pass fits: how many layers the rest of the memory can keep. None on the CPU, where
 * the model may be larger than memory. */
int assay_backward_keepable(size_t *layers, const struct assay_backend *backend,
                            const struct assay_backward_plan *plan, struct assay_error *err);

#endif
