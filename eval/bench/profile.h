/* Where the time of some work goes, operation by operation, by the device's own clock. */
#ifndef ASSAY_EVAL_BENCH_PROFILE_H
#define ASSAY_EVAL_BENCH_PROFILE_H

#include "base/json.h"
#include "kernels/backend.h"

typedef int assay_workload(void *context, struct assay_error *err);

/* An operation that was launched. */
struct assay_call {
    const struct assay_kernel_entry *kernel;
    const char *name; /* of the weight or the step; empty for DECODE */
    size_t matmuls;
    size_t rows, outputs, inputs; /* of each, with a row for each pick of an expert */
};

/* Does the work, and makes `calls` the list of its operations. */
int assay_list_calls(struct assay_buffer *calls, struct assay_backend *backend,
                     assay_workload *work, void *context, struct assay_error *err);

/* Does the work again with a stopwatch, which keeps operations from overlapping. Sets `operations`,
 * the slowest first, and `product_seconds`, the time in matmuls, in `result`. */
int assay_profile(json_t *result, const struct assay_buffer *calls, struct assay_backend *backend,
                  assay_workload *work, void *context, struct assay_error *err);

#endif
