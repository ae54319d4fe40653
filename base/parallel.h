/* Tasks that can fail, spread over OpenMP's threads. */
#ifndef ASSAY_BASE_PARALLEL_H
#define ASSAY_BASE_PARALLEL_H

#include <stddef.h>

#include "base/error.h"

/* `scratch` is the calling thread's own, aligned for vector code. */
typedef int assay_task(void *context, size_t index, void *scratch, struct assay_error *err);

/* Runs tasks 0 to `count` - 1. After a failure, later tasks are skipped; the error reported is that
 * of the lowest index, so it does not depend on the threads. */
int assay_parallel(assay_task *task, void *context, size_t count, size_t scratch_bytes,
                   struct assay_error *err);

#endif
