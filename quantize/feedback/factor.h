/* A Hessian in the form that rounding with feedback needs (LDLQ; Chee, Cai, Kuleshov and De Sa,
 * 2023). With its columns cut into panels, H = (I + M) D (I + M)^T, where M lies above the diagonal
 * panels and D is on them. Each panel of D is (U^T U)^-1, with U upper triangular.
 *
 * The loss of a row with errors e is e H e^T. It is the sum over columns of `weights` times the
 * square of what rounding leaves of each value, once the errors before it have been made up for. */
#ifndef ASSAY_QUANTIZE_FEEDBACK_FACTOR_H
#define ASSAY_QUANTIZE_FEEDBACK_FACTOR_H

#include "quantize/encode/feedback.h"
#include "quantize/feedback/algebra.h"

/* Start from {0}, and free it whatever happens. */
struct assay_factor {
    struct assay_matrix parts; /* M, and U on the diagonal */
    struct assay_matrix pulls; /* [cols][ASSAY_PANEL]: each row of U over its diagonal value */
    float *weights;            /* at most 1 */
    double unit;               /* of loss, that a weight of 1 stands for */
};

/* Factors the upper triangle of `hessian`, with `damping` added to its diagonal: a positive value
 * for each column. Where that leaves it singular, it adds more. */
int assay_factor_make(struct assay_factor *factor, struct assay_matrix hessian,
                      const float *damping, struct assay_error *err);
void assay_factor_free(struct assay_factor *factor);

/* Replaces the rows c by c H^-1 (I + M): how far each panel's values move, before feedback, if
 * c H^-1 is added to the weights. `spare` is as tall, and a panel wide. */
void assay_factor_solve(struct assay_matrix c, const struct assay_factor *factor,
                        struct assay_matrix spare);

#endif
