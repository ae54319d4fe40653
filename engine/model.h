/* A source seen as a model that the engine can run: its shape, and its tensors by role. */
#ifndef ASSAY_ENGINE_MODEL_H
#define ASSAY_ENGINE_MODEL_H

#include "engine/shape.h"
#include "gguf/source.h"

/* The tensors that are needed together. NULL where there is none. */
struct assay_stage {
    long layer; /* -1 for the embedding and the head */
    const struct assay_tensor *weights[ASSAY_ROLE_LIMIT], *biases[ASSAY_ROLE_LIMIT];
};

struct assay_model {
    const struct assay_source *source; /* borrowed */
    struct assay_shape shape;
    const struct assay_tensor *rope_freqs; /* or NULL */
    struct assay_stage embedding, head;
    struct assay_stage layers[];
};

/* Fails, naming the tensor, if one is missing, has the wrong shape or has no use in the family.
 * Release the result with free(). */
struct assay_model *assay_model_open(const struct assay_source *source, struct assay_error *err);

#endif
