/* The check of the GPU against the CPU: on the original before calibrating, and on each file
 * before it is measured. It runs in a worker process under the watchdog, so that a kernel that
 * crashes or hangs is named there and never reaches this process. */
#ifndef ASSAY_RUN_CHECKING_H
#define ASSAY_RUN_CHECKING_H

#include "run/file.h"
#include "run/job.h"

/* A full check runs the whole text, and a context in which a window or an indexer drops keys. A
 * brief check runs one short chunk, and replays each kind of layer on the CPU. That covers the
 * kernels for the file's own types, and all other kernels are the same for every file of a model.
 */
enum assay_check_extent {
    ASSAY_FULL_CHECK,
    ASSAY_BRIEF_CHECK
};

static inline size_t assay_brief_check_context(const struct assay_run_job *job)
{
    return assay_min(job->chunks->context, 128);
}

/* Sets the file's `checks`. `model` is the file as it was loaded from `path`. Fails if a kernel
 * crashed or hung. */
int assay_run_check_file(struct assay_run_file *file, const struct assay_run_job *job,
                         const struct assay_model *model, const char *path,
                         enum assay_check_extent extent, struct assay_error *err);

/* Computes the baselines of that check ahead of it, but for the longer context's. Prints nothing.
 */
int assay_run_cache_baselines(const struct assay_run_job *job, const struct assay_model *model,
                              enum assay_check_extent extent, struct assay_error *err);

/* Whether the file was checked with every cache, and passed. */
bool assay_run_file_passed(const struct assay_run_file *file, const struct assay_run_job *job);

/* Checks the original on one chunk of each length that `params` calibrate on. Fails unless it
 * passes; `*result` is set if the check was run. */
int assay_run_check_original(json_t **result, const struct assay_run_job *job,
                             const struct assay_quantize_params *params, struct assay_error *err);

#endif
