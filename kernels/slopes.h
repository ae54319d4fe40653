/* The derivatives of the activations in ops.h, for C and CUDA. */
#ifndef ASSAY_KERNELS_SLOPES_H
#define ASSAY_KERNELS_SLOPES_H

#include "kernels/exponential.h"
#include "kernels/ops.h"

/* Of x sigmoid(linear x + cubic x^3), which SiLU and GELU both are. */
ASSAY_PORTABLE float assay_swish_slope(float x, float linear, float cubic)
{
    const float s = assay_sigmoid(x * (linear + cubic * x * x));
    return s + x * s * (1 - s) * (linear + 3 * cubic * x * x);
}

/* At `x`, where the activation's value is `y`. */
ASSAY_PORTABLE float assay_activation_slope(enum assay_activation activation, float scale, float x,
                                            float y)
{
    switch (activation) {
    case ASSAY_SILU:
        return assay_swish_slope(x, 1, 0);
    case ASSAY_GELU:
        return assay_swish_slope(x, 1.5957691216f, 0.0713548163f);
    case ASSAY_IDENTITY:
        break;
    case ASSAY_SIGMOID:
        return y * (1 - y);
    case ASSAY_SOFT_CAP:
        return 1 - (y / scale) * (y / scale);
    case ASSAY_CLAMPED:
        return x > 7 ? 0 : assay_swish_slope(x, 1.702f, 0);
    case ASSAY_SOFTPLUS:
        return assay_sigmoid(scale * x);
    case ASSAY_CLAMPED_SILU:
        return y >= scale ? 0 : assay_swish_slope(x, 1, 0);
    }
    return 1;
}

/* Adds to the gradients of in[row][col] of an ACTIVATE, and of the factors that its activation `y`
 * multiplies. */
ASSAY_PORTABLE void assay_activate_backward_at(const struct assay_op *op, const struct assay_op *d,
                                               size_t row, size_t col, float y)
{
    const bool is_clamped = op->activation == ASSAY_CLAMPED;
    float limit = is_clamped ? 7 : INFINITY, sum = 0; /* the limit is of a factor's magnitude */
    if (op->activation == ASSAY_CLAMPED_SILU)
        limit = op->scale;
    const float *dy = assay_floats_at(&d->out, row);
    const size_t share = op->head_dim ? op->head_dim : 1;
    for (size_t i = col * share; i < (col + 1) * share; i++) {
        if (!op->factor.data) {
            sum += dy[i];
            continue;
        }
        const float factor = assay_floats_at(&op->factor, row)[i];
        const bool is_held = fabsf(factor) > limit;
        sum += dy[i] * ((is_held ? copysignf(limit, factor) : factor) + (float)is_clamped);
        if (d->factor.data && !is_held)
            assay_floats_at(&d->factor, row)[i] += dy[i] * y;
    }
    const float x = assay_floats_at(&op->in, row)[col];
    assay_floats_at(&d->in, row)[col] +=
        sum * assay_activation_slope(op->activation, op->scale, x, y);
}

#endif
