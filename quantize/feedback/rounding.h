/* Rounding rows of a matrix against the Hessian of its input. */
#ifndef ASSAY_QUANTIZE_FEEDBACK_ROUNDING_H
#define ASSAY_QUANTIZE_FEEDBACK_ROUNDING_H

#include "gguf/source.h"
#include "quantize/feedback/factor.h"

/* Reads `to.rows` rows, from `first_row` on, and refuses a weight that is not finite. `to` has no
 * gaps between rows. */
int assay_read_weights(struct assay_matrix to, const struct assay_source *source,
                       const struct assay_tensor *tensor, size_t first_row,
                       struct assay_error *err);

/* Encodes the rows `w` as the quantized `type`, on the calling thread, and leaves their errors in
 * their place. Returns the loss. Without a factor, the Hessian is the identity. `shift`, unless it
 * has no data, is from assay_factor_solve. `spare` is as tall as `w`, and a panel wide. */
double assay_round_rows(char *out, const struct assay_type *type, struct assay_matrix w,
                        const struct assay_factor *factor, struct assay_matrix shift,
                        struct assay_matrix spare);

#endif
