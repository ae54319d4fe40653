/* What the check worker keeps from one request to the next, in the worker process. All of it can be
 * made again, so losing the process loses only the request in hand. */
#ifndef ASSAY_EVAL_CHECK_WORKER_STATE_H
#define ASSAY_EVAL_CHECK_WORKER_STATE_H

#include "eval/check/baseline.h"
#include "eval/check/worker/harness.h"

/* Set the first part, and leave the rest zeros. */
struct assay_check_worker {
    const struct assay_model *model;
    struct assay_backend *device;
    const char *evidence; /* the folder for saved operations */
    /* True during long work on the CPU, which the supervisor must not take for a hang. */
    volatile bool *watchdog_paused;

    struct assay_backend *cpu;
    struct assay_baseline baseline;
    struct assay_harness harness;
    struct assay_logits_provider plain; /* the device with every switch off */
    struct assay_setup plain_setup;
};

#endif
