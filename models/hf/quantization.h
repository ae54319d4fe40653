/* What the settings of a checkpoint that is already quantized say about its weights. */
#ifndef ASSAY_MODELS_HF_QUANTIZATION_H
#define ASSAY_MODELS_HF_QUANTIZATION_H

#include <stdint.h>

#include "base/json.h"

/* What a stored weight is. */
enum assay_codes {
    ASSAY_PLAIN_FLOATS,
    ASSAY_FP8_CODES,
    ASSAY_INT4_CODES,
    ASSAY_MXFP4_CODES,
    ASSAY_NVFP4_CODES,
};

enum {
    ASSAY_WHOLE_SIDE = INT32_MAX, /* of a tile that spans its matrix */
    ASSAY_MAX_SCHEMES = 16,
};

struct assay_scheme {
    enum assay_codes codes;
    size_t tile[2]; /* the rows and columns that share a scale */
    bool has_zeros;
};

/* The schemes that the checkpoint may use. A tensor's type and its scales show which one it has, so
 * the settings' lists of modules are not read. Start from {0}. */
struct assay_quantization {
    struct assay_scheme schemes[ASSAY_MAX_SCHEMES];
    size_t count;
    bool stated; /* perhaps for the activations or the KV cache alone */
};

/* Adds the schemes of the member `name` of a config, and refuses any that is not supported. The
 * method mxfp4 is gpt-oss's, and needs `blocks_allowed`. */
int assay_read_quantization(struct assay_quantization *quantization, const json_t *json,
                            const char *name, bool blocks_allowed, struct assay_error *err);

/* The same for hf_quant_config.json, if `folder` has it. NVIDIA's Model Optimizer writes that file,
 * and may leave config.json as it was. */
int assay_read_quantization_file(struct assay_quantization *quantization, const char *folder,
                                 struct assay_error *err);

#endif
