/* The main job on one model. */
#ifndef ASSAY_CLI_RUN_MODEL_H
#define ASSAY_CLI_RUN_MODEL_H

#include "cli/trial.h"
#include "cli/writing.h"
#include "pipeline/run/run.h"

/* Those that may differ from one model of a run to the next. */
#define MODEL_FLAGS                                                                                \
    WRITING_FLAGS, QUANTIZING_FLAGS, TRIAL_FLAGS, SCORING_FLAGS, GATE_FLAGS, FLAG_BASE_KV,         \
        FLAG_BASELINE

enum {
    MAX_FILES = 64
};

/* Counts the files that the flags ask for. If `thoroughly`, it reads all the other flags too. */
int count_files(size_t *count, const struct arguments *args, bool thoroughly,
                struct assay_error *err);

/* `stage` is a job with only its first three members set. The result is as assay_run_job's. */
int run_model(json_t **result, const struct arguments *args, struct assay_run_job stage,
              struct assay_error *err);

#endif
