#include "base/parallel.h"

#include <stdatomic.h>

#include "base/memory.h"

int assay_parallel(assay_task *task, void *context, size_t count, size_t scratch_bytes,
                   struct assay_error *err)
{
    atomic_size_t next = 0, first_failed = count;
#pragma omp parallel if (count > 1)
    {
        void *scratch = NULL;
        struct assay_error own;
        for (size_t index; (index = next++) < first_failed;) {
            if (!scratch)
                scratch = assay_alloc_aligned(scratch_bytes);
            if (!scratch)
                assay_fail_machine(&own, "out of memory: wanted %zu bytes", scratch_bytes);
            else if (task(context, index, scratch, &own) == 0)
                continue;
#pragma omp critical(assay_parallel)
            if (index < first_failed) {
                first_failed = index;
                *err = own;
            }
        }
        free(scratch);
    }
    return first_failed < count ? -1 : 0;
}
