/* The KLD of a model in which one tensor at a time is encoded. */
#ifndef ASSAY_QUANTIZE_ALLOCATE_PROBES_H
#define ASSAY_QUANTIZE_ALLOCATE_PROBES_H

#include "datasets/chunks.h"
#include "engine/model.h"
#include "kernels/backend.h"

/* Fills klds[i] for each tensor i that `partial`, of the model's source, has encoded. It is the
 * mean over a few pieces of `chunks`. The partial model is left showing the originals. */
int assay_measure_tensor_klds(double *klds, const struct assay_model *model,
                              struct assay_source *partial, const struct assay_chunks *chunks,
                              struct assay_backend *backend, struct assay_error *err);

#endif
