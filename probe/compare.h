/* Compares whole tensors, row by row. */
#ifndef ASSAY_PROBE_COMPARE_H
#define ASSAY_PROBE_COMPARE_H

#include "probe/deviation.h"
#include "probe/tensor.h"

/* Inputs are perturbed by the tolerance over this factor, so a row may be off by this many times
 * the perturbation's effect. */
#define PROBE_PERTURBATION_FACTOR 5.0

/* The relative error that storing a row in `type` may add, where two kernels round differently. */
double probe_storage_tolerance(const struct probe_type *type);

/* A row's bound is `tolerance` of its length, or of a typical row's if that is longer. `perturbed`
 * may be NULL; else it is the reference from slightly other inputs, and shows how far the operation
 * magnifies an error. All three have one layout. */
struct probe_deviation probe_compare(const struct probe_tensor *result,
                                     const struct probe_tensor *reference,
                                     const struct probe_tensor *perturbed, double tolerance);

/* For indices into the rows of `scores`, which pass if they pick scores that nearly tie with the
 * reference's. If they are not `ordered`, any order passes. */
struct probe_deviation probe_compare_picks(const struct probe_tensor *result,
                                           const struct probe_tensor *reference,
                                           const struct probe_tensor *scores, bool ordered);

/* The tensor's type must have a decoder. */
bool probe_is_finite(const struct probe_tensor *tensor);

#endif
