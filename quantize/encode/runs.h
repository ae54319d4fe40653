/* How each type's blocks divide into runs that have a scale of their own, and how to step a stored
 * scale up or down. */
#ifndef ASSAY_QUANTIZE_ENCODE_RUNS_H
#define ASSAY_QUANTIZE_ENCODE_RUNS_H

#include "gguf/types.h"
#include "quantize/encode/search.h"

/* A run's values are scale * level + offset. */
struct assay_grid {
    float scale, offset;
};

struct assay_steps {
    int scale, offset;
};

struct assay_run_form {
    int length;
    /* Moves the scale and offset of run `s` as far as they will go, and returns them as stored. A
     * codebook type returns zeros. */
    struct assay_grid (*move)(void *block, int s, struct assay_steps by);
    struct levels levels;
    bool has_offset;
    /* Of a codebook type alone: the values in a point, and the decoder of 8 values. */
    int dims;
    void (*decode)(float *out, const void *block, int g);
};

/* It has a row for every type that has an encoder. */
extern const struct assay_run_form assay_run_forms[ASSAY_TYPE_LIMIT];

#endif
