/* Rounding rows of a matrix against the Hessian of its input. */
#ifndef ASSAY_QUANTIZE_GPTQ_ROUNDING_H
#define ASSAY_QUANTIZE_GPTQ_ROUNDING_H

#include "quantize/gptq/factor.h"

struct assay_rows {
    const struct assay_tensor *tensor;     /* for messages */
    const struct assay_type *const *types; /* quantized; each takes an equal share of the rows */
    size_t type_count;
    struct assay_matrix w; /* the weights; their errors take their place */
    const struct assay_factor *factor;
    struct assay_matrix shift; /* from assay_factor_solve, or without data */
};

/* Sets the loss of each type, and refuses a weight that is not finite. The rows of a lone type are
 * left in `thread->blocks`, without gaps. */
int assay_round_rows(double *losses, struct assay_pool_thread *thread,
                     const struct assay_rows *rows, struct assay_error *err);

/* Nearly the same losses, from all panels at once. It leaves out how the errors of one panel move
 * the weights of the next, so a coarse type's loss is a little too low. It takes no shift. */
int assay_estimate_losses(double *losses, struct assay_pool_thread *thread,
                          const struct assay_rows *rows, struct assay_error *err);

#endif
