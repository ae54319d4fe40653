/* A model's sizes and constants, and the GGUF keys that hold them. */
#ifndef ASSAY_ENGINE_SHAPE_H
#define ASSAY_ENGINE_SHAPE_H

#include "engine/family.h"
#include "gguf/keys.h"

enum assay_rope_scaling {
    ASSAY_UNSCALED,
    ASSAY_LINEAR,
    ASSAY_YARN,
};

struct assay_rope {
    size_t dims; /* rotated, of each head */
    double base;
    enum assay_rope_scaling scaling;
    double factor;
    size_t original_context; /* for YaRN */
};

/* Multipliers that are not folded into the weights. */
struct assay_scales {
    double embedding;
    double residual; /* of each branch, before it is added */
    double attention;
    double logit_divisor;
};

struct assay_shape {
    const struct assay_family *family;
    size_t layers, width, ffn_width;
    size_t heads, kv_heads, head_size;
    size_t vocabulary, context;
    size_t experts, experts_used; /* 0 in a dense model; each expert has the feed-forward width */
    struct assay_scales scales;   /* only in a family that is `scaled` */
    double epsilon;
    struct assay_rope rope;
};

size_t assay_shape_dim(const struct assay_shape *shape, enum assay_dim dim);

/* Refuses sizes that contradict each other or that the engine cannot run. */
int assay_shape_check(const struct assay_shape *shape, struct assay_error *err);

/* Reads and checks a shape. */
int assay_shape_read(struct assay_shape *shape, const struct assay_keys *keys,
                     struct assay_error *err);

/* Sets general.architecture and the family's own keys, with the types that llama.cpp demands. */
void assay_shape_write(struct assay_keys *keys, const struct assay_shape *shape);

#endif
