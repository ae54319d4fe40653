/* The table of GPU encoders that the CUDA module exports. They write the CPU's bytes. */
#ifndef ASSAY_QUANTIZE_CUDA_ENCODERS_H
#define ASSAY_QUANTIZE_CUDA_ENCODERS_H

#include "quantize/distil/block_scales.h"
#include "quantize/gptq/algebra.h"

/* Raise the number whenever a structure that crosses this line changes. */
#define ASSAY_ENCODERS_SYMBOL "assay_cuda_encoders_5"

/* All of it is in the back end's memory. */
struct assay_encoding {
    struct assay_view out;   /* without padding */
    struct assay_view in;    /* F32 */
    const float *importance; /* [in.cols], or NULL for equal ones */
    uint32_t *unusable;      /* zero beforehand; set if a value is not finite */
    bool quick;
};

struct assay_cuda_encoders {
    /* Lets the calling thread use `backend`. Only one may at a time. */
    void (*enter)(struct assay_backend *backend);
    /* Gives the GPU one lattice's struct assay_neighbours, and waits until it has them. */
    void (*load_neighbours)(struct assay_backend *backend, int lattice, const void *neighbours);
    void (*encode)(struct assay_backend *backend, const struct assay_encoding *encoding);
    void (*scale_blocks)(struct assay_backend *backend, const struct assay_block_scaling *job);
    const struct assay_algebra *algebra;
};

#endif
