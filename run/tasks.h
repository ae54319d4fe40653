/* The stages of a run as processes of their own: here, one to a device; or on Slurm. Each is this
 * program again, with the run's arguments and --task STAGE:INDEX. */
#ifndef ASSAY_RUN_TASKS_H
#define ASSAY_RUN_TASKS_H

#include "base/memory.h"

struct assay_tasks {
    const char *stage;
    size_t count;
    const struct assay_buffer *words; /* the arguments after "assay run", each with a terminator */
};

/* Runs them all, each on the first of `devices` (a list like `words`) that is free. `ends` gets how
 * each ended, as waitpid tells it. */
int assay_tasks_run(int *ends, const struct assay_tasks *tasks, const struct assay_buffer *devices,
                    struct assay_error *err);

/* In a process that was started so: ends it when its parent does. */
void assay_task_follow_parent(void);

struct assay_slurm {
    const char *folder;       /* for the scripts and the logs */
    const char *const *flags; /* the user's, for sbatch */
    size_t flag_count;
    bool without_gpu; /* leaves out those that ask for one */
};

/* Submits them as one job array, to start when the job `after` has ended, well or not. That may be
 * 0. */
int assay_tasks_submit(size_t *job, const struct assay_tasks *tasks,
                       const struct assay_slurm *slurm, size_t after, struct assay_error *err);

#endif
