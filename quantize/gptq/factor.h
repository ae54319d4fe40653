/* A Hessian in the form that GPTQ needs (LDLQ; Chee, Cai, Kuleshov and De Sa,
 * 2023). With its columns cut into panels, H = (I + M) D (I + M)^T, where M lies above the diagonal
 * panels and D is on them. Each panel of D is (U^T U)^-1, with U upper triangular.
 *
 * The loss of a row with errors e is e H e^T. It is the sum over columns of `weights` times the
 * square of what rounding leaves of each value, once the errors before it have been made up for. */
#ifndef ASSAY_QUANTIZE_GPTQ_FACTOR_H
#define ASSAY_QUANTIZE_GPTQ_FACTOR_H

#include "quantize/encode/gptq.h"
#include "quantize/gptq/matrix.h"

/* A factor lies in the memory of the pool thread that made it, until that thread makes another. */
struct assay_factor {
    struct assay_matrix parts; /* M, and U on the diagonal; without data for the identity */
    struct assay_matrix
        coefficients; /* [cols][ASSAY_PANEL]: each row of U over its diagonal value */
    float *weights;   /* at most 1 */
    double unit;      /* of loss, that a weight of 1 stands for */
};

/* Factors the upper triangle of `hessian`, with `damping` times the median of its diagonal added to
 * that. Where this leaves it singular, it adds more. */
int assay_factor_make(struct assay_factor *factor, struct assay_pool_thread *thread,
                      struct assay_matrix hessian, float damping, struct assay_error *err);

int assay_factor_identity(struct assay_factor *factor, struct assay_pool_thread *thread,
                          size_t cols, struct assay_error *err);

/* Replaces the rows c by c H^-1 (I + M): how far each panel's values move, before any rounding, if
 * c H^-1 is added to the weights. */
int assay_factor_solve(struct assay_pool_thread *thread, struct assay_matrix c,
                       const struct assay_factor *factor, struct assay_error *err);

/* What assay_factor_make reserves in the thread's `factor`. */
size_t assay_factor_bytes(size_t cols);

#endif
