/* The sums that GPTAQ fits a matrix by: (the original's result - the partial model's)^T x, where x
 * is the matrix's input in the partial model. If the result is added to the residual stream, the
 * matrix is thus asked to mend all that the stream has lost. */
#ifndef ASSAY_QUANTIZE_GPTQ_RESIDUALS_H
#define ASSAY_QUANTIZE_GPTQ_RESIDUALS_H

#include "engine/step.h"
#include "quantize/gptq/matrix.h"

/* Adds the tokens that both taps have stopped at the matrix `role` with, which are whole chunks of
 * `context`. `sums` has the shape of that matrix, or of its stack. The input of a single matrix is
 * in the main thread's `values`, as assay_hessian_add leaves it. */
int assay_add_residuals(struct assay_matrix sums, struct assay_pool_thread *main_thread,
                        const struct assay_tap *original, const struct assay_tap *partial,
                        enum assay_role role, size_t context, struct assay_error *err);

#endif
