/* The CPU's share of a file's check, done while other files are written or measured. It only fills
 * the cache of baselines. If it fails, the check does the work again and reports what went wrong.
 */
#ifndef ASSAY_RUN_EARLY_BASELINE_H
#define ASSAY_RUN_EARLY_BASELINE_H

#include <limits.h>
#include <pthread.h>

#include "run/checking.h"

/* Set the first part, and leave the rest zeros. */
struct assay_early_baseline {
    const struct assay_run_job *job;
    char path[PATH_MAX]; /* of the file */
    enum assay_check_extent extent;

    pthread_t thread;
    int threads;
    bool has_started;
};

void assay_early_baseline_start(struct assay_early_baseline *early);

/* Does nothing if it has not started. */
void assay_early_baseline_wait(struct assay_early_baseline *early);

#endif
