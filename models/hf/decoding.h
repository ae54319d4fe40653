/* The weights of a stored tensor: as floats, or with their codes unchanged in a GGUF type. */
#ifndef ASSAY_MODELS_HF_DECODING_H
#define ASSAY_MODELS_HF_DECODING_H

#include "models/hf/encoding.h"

/* For one thread. Set the first four members and zero the rest, and free it afterwards. */
struct assay_decoding {
    const struct assay_safetensors *files;
    const struct assay_stored *stored;
    const struct assay_encoding *encoding;
    struct assay_error *err;
    struct assay_buffer codes, scales, zeros, floats;
};

void assay_decoding_free(struct assay_decoding *job);

/* `count` weights from number `first` of the tensor on, which lie in one row unless they are plain
 * floats. They last until the next call. NULL on failure. */
float *assay_decode_stored(struct assay_decoding *job, size_t first, size_t count);

/* Sets `*type` to the GGUF type that holds the tensor without loss, perhaps with a .scale tensor,
 * or to NULL. It may have to read all the scales. */
int assay_find_lossless_type(const struct assay_type **type, struct assay_decoding *job);

/* What that .scale tensor must hold for the matrix that has a stored row. */
int assay_repacked_scale(float *scale, struct assay_decoding *job, size_t row);

/* Writes a stored row in that type. Block b is made from the stored block order[b]. */
int assay_repack_row(uint8_t *out, const struct assay_type *type, struct assay_decoding *job,
                     size_t row, const size_t *order);

#endif
