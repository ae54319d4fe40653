/* The KLD of a model in which one tensor at a time is encoded, estimated for all the tensors at
 * once from a backward pass. */
#ifndef ASSAY_QUANTIZE_ALLOCATE_FISHER_H
#define ASSAY_QUANTIZE_ALLOCATE_FISHER_H

#include "datasets/chunks.h"
#include "engine/model.h"
#include "kernels/device.h"

enum {
    ASSAY_FISHER_DRAWS = 8,
    ASSAY_FISHER_PIECE_TOKENS = 512,
};

/* The most pieces of text that one random gradient is drawn on. */
static inline size_t assay_fisher_pieces(const struct assay_backend *backend)
{
    return assay_is_cpu(backend) ? 1 : 8;
}

/* Fails if the estimate cannot be made, as assay_backward_fit does. */
int assay_fisher_fit(struct assay_backend *backend, const struct assay_model *model,
                     const struct assay_chunks *chunks, struct assay_error *err);

/* Adds to klds[i] for each tensor i that `partial`, of the model's source, has encoded. It is the
 * mean over a few pieces of `chunks`. */
int assay_estimate_tensor_klds(double *klds, const struct assay_model *model,
                               struct assay_source *partial, const struct assay_chunks *chunks,
                               struct assay_backend *backend, struct assay_error *err);

#endif
