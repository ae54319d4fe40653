/* How far a right kernel's result can be from the reference, beyond the rounding to its own type.
 * Each bound follows from the arithmetic, and from the inputs at hand. */
#ifndef ASSAY_EVAL_AUDIT_BOUNDS_H
#define ASSAY_EVAL_AUDIT_BOUNDS_H

#include "eval/audit/reference.h"

struct assay_bounds {
    const struct assay_snapshot *snapshot;
    const struct assay_reference *reference;
    size_t segment;                    /* values that are judged together: a head, or a row */
    double weight_size, other_size;    /* of a matmul: the root mean square */
    double longest_key, longest_value; /* of attention; of DELTA, with its state */
};

struct assay_bounds assay_bounds_of(const struct assay_snapshot *snapshot,
                                    const struct assay_reference *reference);

/* On the length of the error in the segment of row `row` (of the window) that starts at `col`. */
double assay_bound(const struct assay_bounds *bounds, size_t row, size_t col);

/* The same for the state that is left: of one head of a DELTA, or all of a CONVOLVE. */
double assay_state_bound(const struct assay_bounds *bounds, const float *exact, size_t count);

/* The Euclidean length of the finite ones among `count` values. */
double assay_length(const float *x, size_t count);

#endif
