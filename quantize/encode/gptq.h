/* Encoding with GPTQ: each value's residual, which is what rounding leaves of it, updates the
 * values after it so that they make up for it (Frantar, Ashkboos, Hoefler and Alistarh, 2022).
 *
 * A scale that suits a sub-block's values as they stand is no longer the best once they are
 * updated. So each sub-block tries several stored scales near the fitted one, with the updates, and
 * keeps the one that loses least. */
#ifndef ASSAY_QUANTIZE_ENCODE_GPTQ_H
#define ASSAY_QUANTIZE_ENCODE_GPTQ_H

#include <stdalign.h>

#include "quantize/encode/search.h"

enum {
    ASSAY_PANEL = 256 /* columns that are encoded together; a multiple of every block */
};

struct assay_any_block {
    alignas(16) char bytes[210];
};

struct assay_panel {
    float x[ASSAY_PANEL];
    int count; /* a whole number of blocks */
    int block_weights, block_bytes;
    const float *w; /* the importance of each value's residual */
    /* [count][ASSAY_PANEL]: the residual of x[j], times coefficients[j][k], is subtracted from
     * x[k]. */
    const float *coefficients;

    /* The encoder's own: the block at hand, and the residuals of a sub-block that has a next. */
    struct assay_any_block block;
    float residuals[ASSAY_PANEL / 2];
};

/* A sub-block's values are scale * level + offset. */
struct assay_grid {
    float scale, offset;
};

struct assay_steps {
    int scale, offset;
    bool is_trial; /* the block is left as it is */
};

/* How a type's blocks divide into sub-blocks that have a scale of their own. */
struct assay_sub_block_form {
    int length;
    /* Moves the scale and offset of sub-block `s` as far as they will go, and returns them as
     * stored. A codebook type returns zeros. */
    struct assay_grid (*move)(void *block, int s, struct assay_steps by);
    struct levels levels;
    bool has_offset;
    /* Of a codebook type alone: the values in a point, and the decoder of 8 values. */
    int dims;
    void (*decode)(float *out, const void *block, int g);
};

/* The three kinds of form, as list.h writes them. */
/* clang-format off */
#define SCALED(length, move, kind, low, high) {length, move, {kind, low, high}, false, 0, NULL}
#define SHIFTED(length, move, kind, low, high) {length, move, {kind, low, high}, true, 0, NULL}
#define POINTS(length, move, dims, decode) {length, move, {EVEN, 0, 0}, false, dims, decode}
/* clang-format on */

#endif
