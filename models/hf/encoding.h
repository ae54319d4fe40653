/* Which scheme a stored tensor has, and which other tensors hold its scales. */
#ifndef ASSAY_MODELS_HF_ENCODING_H
#define ASSAY_MODELS_HF_ENCODING_H

#include "base/map.h"
#include "models/hf/quantization.h"
#include "models/hf/safetensors.h"

/* A weight is (code - zero) * scale * gain. {0} stands for plain floats. */
struct assay_encoding {
    enum assay_codes codes;
    const struct assay_stored *scales, *zeros; /* `zeros` may be NULL */
    size_t rows, cols;                         /* of each matrix, in weights */
    size_t tile[2];                            /* the rows and columns that share a scale */
    float gain;                                /* NVFP4's scale for the whole tensor; else 1 */
};

/* A checkpoint's tensors, to be found by name. */
struct assay_encoded_set {
    const struct assay_safetensors *weights;
    const struct assay_map *by_name;
    const struct assay_quantization *quantization;
};

/* Whether `name` holds the scales, zero points or shape of another tensor. */
bool assay_describes_codes(const struct assay_encoded_set *set, const char *name);

/* Whether `name` serves to quantize activations or the KV cache at run time. */
bool assay_is_run_time_scale(const struct assay_encoded_set *set, const char *name);

/* The name that `stored` would have if it held plain floats. Returns `out`. */
const char *assay_plain_name(char out[ASSAY_STORED_NAME_BYTES], const struct assay_encoded_set *set,
                             const struct assay_stored *stored);

int assay_find_encoding(struct assay_encoding *encoding, const struct assay_encoded_set *set,
                        const struct assay_stored *stored, struct assay_error *err);

/* For gpt-oss's NAME_blocks, whose rows have `cols` weights. */
int assay_find_block_scales(struct assay_encoding *encoding, const struct assay_encoded_set *set,
                            const struct assay_stored *stored, size_t cols,
                            struct assay_error *err);

/* How many weights each stored value holds. */
size_t assay_weights_per_value(enum assay_codes codes);

#endif
