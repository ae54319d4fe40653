/* A run in several processes. A task is one stage of one model or of one file: the assay program,
 * started with the run's arguments and --task STAGE:INDEX. Each task leaves its outcome as a record
 * in the run's folder. This file starts tasks here, one to a device; slurm.h submits them. */
#ifndef ASSAY_RUN_TASKS_H
#define ASSAY_RUN_TASKS_H

#include "run/folder.h"
#include "run/run.h"

/* As --task spells them. */
extern const char *const assay_stage_names[ASSAY_REPORT + 1];

/* What the tasks of a run share. Everything is borrowed. */
struct assay_tasks {
    const struct assay_folder *folder;
    const struct assay_buffer *words; /* the arguments after "assay run", each with a terminator */
    size_t models, files;
};

size_t assay_task_count(const struct assay_tasks *tasks, enum assay_run_stage stage);

/* Runs the tasks of a stage, each on the first of `devices` that is free. A task that fails or dies
 * is no failure of this call: its record tells. No task outlives the call. */
int assay_tasks_run(const struct assay_tasks *tasks, enum assay_run_stage stage,
                    const char *const *devices, size_t device_count, struct assay_error *err);

/* In a process that was started so: ends it when its parent does. */
void assay_task_follow_parent(void);

/* Forgets what a stage's tasks did in an earlier run. */
int assay_tasks_reset(const struct assay_tasks *tasks, enum assay_run_stage stage,
                      struct assay_error *err);

/* Records how a task ended. `outcome` has no status if it went well, and `result` may be NULL. */
int assay_task_record(const struct assay_folder *folder, enum assay_run_stage stage, size_t index,
                      const struct assay_error *outcome, json_t *result, struct assay_error *err);

/* Reads that back, and returns the result or NULL. A task that left no record has no status. */
json_t *assay_task_recall(struct assay_error *outcome, const struct assay_folder *folder,
                          enum assay_run_stage stage, size_t index);

#endif
