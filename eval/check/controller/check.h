/* The check of a device against the CPU baseline, chunk by chunk. This is the controller, in the
 * user's process: it decides what to run and keeps the results. The device's work is done by the
 * check worker (eval/check/worker/), at the other end of a link (eval/supervisor/), so a crash or a
 * hang loses only one batch. */
#ifndef ASSAY_EVAL_CHECK_CONTROLLER_CHECK_H
#define ASSAY_EVAL_CHECK_CONTROLLER_CHECK_H

#include "eval/check/sweep.h"
#include "eval/supervisor/link.h"

/* Set the first part, and leave the rest zeros. */
struct assay_check {
    const struct assay_model *model;
    struct assay_link *link;
    size_t repeat;        /* runs of each batch whose bits must agree */
    const char *evidence; /* the folder in which the check worker saves operations */
    struct assay_check_savings savings;

    struct assay_buffer
        sweeps; /* struct assay_sweep; the first is the one that the user asked for */
    size_t kernel_runs[ASSAY_MAX_KERNELS];
    enum assay_check_verdict verdict;
};

static inline struct assay_sweep *assay_sweeps(const struct assay_check *check)
{
    return (struct assay_sweep *)check->sweeps.data;
}

static inline size_t assay_sweep_count(const struct assay_check *check)
{
    return check->sweeps.size / sizeof(struct assay_sweep);
}

/* Runs the sweeps, judges their chunks, and seeks a workaround for what failed. If it fails, the
 * verdict is no pass, and what was finished has been judged. */
int assay_check_run(struct assay_check *check, struct assay_error *err);

/* Only puts the sweeps' baselines into the cache, and prints nothing. It needs no `link`. */
int assay_check_cache_baselines(const struct assay_check *check, struct assay_error *err);

void assay_check_free(struct assay_check *check);

#endif
