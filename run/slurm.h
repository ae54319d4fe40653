/* A run on Slurm: three job arrays, to prepare each model, to make each file, and to report. Each
 * starts when the one before has ended, well or not. */
#ifndef ASSAY_RUN_SLURM_H
#define ASSAY_RUN_SLURM_H

#include "run/tasks.h"

/* `flags` are the user's, for sbatch. The result has `jobs` and `logs`. */
int assay_slurm_submit(json_t **result, const struct assay_tasks *tasks, const char *const *flags,
                       size_t flag_count, struct assay_error *err);

#endif
