/* What the hardware allows, measured on the spot. */
#ifndef ASSAY_EVAL_BENCH_LIMITS_H
#define ASSAY_EVAL_BENCH_LIMITS_H

#include "engine/model.h"
#include "eval/bench/profile.h"

/* The time that the vendor's library takes for the matmuls among `calls` alone, in their order and
 * on random values. If the library is missing, that is NaN and `*library` is NULL. */
int assay_matmul_limit(double *seconds, const char **library, const struct assay_buffer *calls,
                       struct assay_backend *backend, struct assay_error *err);

/* Bytes read and written in a second, by a large copy in the back end's memory. */
int assay_copy_bandwidth(double *bandwidth, struct assay_backend *backend, struct assay_error *err);

/* The stored weights that a decoding step reads: neither the experts that the token does not use,
 * nor the tables in which it is only looked up. */
double assay_bytes_per_token(const struct assay_model *model);

#endif
