/* Reading a converted tensor's rows out of a checkpoint. */
#ifndef ASSAY_MODELS_HF_ROWS_H
#define ASSAY_MODELS_HF_ROWS_H

#include "models/hf/encoding.h"
#include "models/hf/lora/adapter.h"
#include "models/hf/mapping.h"

/* A matrix, or a stack of them, as it is made from one stored tensor. */
struct assay_conversion {
    const struct assay_stored *stored;
    struct assay_encoding encoding;
    const struct assay_lora_update *update; /* to merge into it; or NULL */
    struct assay_transform transform;
    size_t cols, matrices; /* a vector has one column */
    float gain;            /* multiplies the values of a vector */
};

/* Sets `*type` to the GGUF type that can take the stored codes as they are, or to NULL. */
int assay_find_repacked_type(const struct assay_type **type, const struct assay_conversion *how,
                             const struct assay_safetensors *files,
                             const struct assay_config *config, struct assay_error *err);

/* The values of the .scale tensor that goes with that type: one for each of the conversion's
 * matrices, which have `rows` rows. */
int assay_find_repacked_scales(float *scales, const struct assay_conversion *how, size_t rows,
                               const struct assay_safetensors *files,
                               const struct assay_config *config, struct assay_error *err);

/* Gives rows in `type`, which is a type of floats or the repacked one. */
int assay_convert_rows(void *out, const struct assay_type *type, const struct assay_conversion *how,
                       size_t first, size_t count, const struct assay_safetensors *files,
                       const struct assay_config *config, struct assay_error *err);

#endif
