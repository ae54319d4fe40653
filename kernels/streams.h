/* The gates of INJECT, which works on a model's several residual streams, for C and CUDA. */
#ifndef ASSAY_KERNELS_STREAMS_H
#define ASSAY_KERNELS_STREAMS_H

#include "kernels/exponential.h"
#include "kernels/ops.h"

#define ASSAY_LEAST_UNDER_ROOT 1e-6f

/* The sigmoid by which an INJECT multiplies one part of a row. */
ASSAY_PORTABLE float assay_inject_gate(const struct assay_op *op, size_t row, size_t part)
{
    const float logit = assay_floats_at(&op->factor, row)[part], size = fabsf(logit);
    if (!op->signed_root || logit == 0)
        return assay_sigmoid(logit);
    const float root = sqrtf(size < ASSAY_LEAST_UNDER_ROOT ? ASSAY_LEAST_UNDER_ROOT : size);
    return assay_sigmoid(logit < 0 ? -root : root);
}

/* That gate's derivative by its value of `factor`. */
ASSAY_PORTABLE float assay_inject_slope(const struct assay_op *op, size_t row, size_t part)
{
    const float gate = assay_inject_gate(op, row, part),
                size = fabsf(assay_floats_at(&op->factor, row)[part]);
    if (!op->signed_root)
        return gate * (1 - gate);
    return size < ASSAY_LEAST_UNDER_ROOT ? 0 : gate * (1 - gate) * (0.5f / sqrtf(size));
}

#endif
