/* The KLD of a model in which one tensor at a time is encoded. */
#ifndef ASSAY_QUANTIZE_ALLOCATE_PROBES_H
#define ASSAY_QUANTIZE_ALLOCATE_PROBES_H

#include "datasets/chunks.h"
#include "engine/model.h"
#include "kernels/backend.h"

/* Fills klds[i] for each tensor i that `draft`, of the model's source, has encoded. It is the mean
 * over a few pieces of `chunks`. The draft is left showing the originals. */
int assay_probe_tensors(double *klds, const struct assay_model *model, struct assay_source *draft,
                        const struct assay_chunks *chunks, struct assay_backend *backend,
                        struct assay_error *err);

#endif
