/* Reading a converted tensor's rows out of a checkpoint. */
#ifndef ASSAY_MODELS_HF_ROWS_H
#define ASSAY_MODELS_HF_ROWS_H

#include "models/hf/mapping.h"
#include "models/hf/safetensors.h"

/* A matrix, or a stack of them, as it is made from one stored tensor. */
struct assay_conversion {
    const struct assay_stored *stored;
    const struct assay_stored *scales; /* of FP8's tiles or MXFP4's blocks; otherwise NULL */
    struct assay_transform transform;
    size_t cols, matrices; /* a vector has one column */
    float gain;            /* multiplies the values of a vector */
    bool packed;           /* MXFP4 */
};

/* Gives rows in `type`: the stored one, F32, or MXFP4 if they are packed. */
int assay_convert_rows(void *out, const struct assay_type *type, const struct assay_conversion *how,
                       size_t first, size_t count, const struct assay_safetensors *files,
                       const struct assay_config *config, struct assay_error *err);

#endif
