/* Encoding on a GPU at the fast effort, where each block is rounded alone. */
#ifndef ASSAY_QUANTIZE_OFFLOAD_H
#define ASSAY_QUANTIZE_OFFLOAD_H

#include "quantize/pool.h"

/* Some rows of a tensor, and what they are to become. */
struct assay_strip {
    const struct assay_source *source;
    const struct assay_tensor *tensor;
    size_t first_row, rows;
    const struct assay_type *type;
    const float *importance; /* for each column, or NULL */
    bool quick;              /* see struct assay_encoder */
};

/* `strip->type` must be quantized. Safe from several threads at once. */
int assay_offload_encode(struct assay_pool_thread *main_thread, void *out,
                         const struct assay_strip *strip, struct assay_error *err);

/* Fails with the message for a weight that is not finite. */
int assay_refuse_weight(const struct assay_tensor *tensor, struct assay_error *err);

#endif
