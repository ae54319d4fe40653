/* An imitation of how llama.cpp rounds the activations of its matmuls, which depends on its back
 * end and on the type of the weights. */
#ifndef ASSAY_ENGINE_ACTIVATIONS_H
#define ASSAY_ENGINE_ACTIVATIONS_H

#include "base/error.h"
#include "kernels/ops.h"

enum assay_activation_rounding {
    ASSAY_EXACT_ACTIVATIONS,
    ASSAY_LLAMA_CPU,
    ASSAY_LLAMA_CUDA,
};

/* "exact", "llama-cpu" and "llama-cuda". */
extern const char *const assay_activations_names[];

int assay_activations_parse(enum assay_activation_rounding *kind, const char *name,
                            struct assay_error *err);

/* For the input of a matrix, and for queries. */
enum assay_rounding assay_input_rounding(enum assay_activation_rounding kind,
                                         const struct assay_type *weights);
enum assay_rounding assay_query_rounding(enum assay_activation_rounding kind,
                                         const struct assay_type *keys);

#endif
