/* The main job on one model. */
#ifndef ASSAY_API_RUN_MODEL_H
#define ASSAY_API_RUN_MODEL_H

#include "api/shared/eval_context.h"
#include "api/shared/writing.h"
#include "run/run.h"

/* Those that may differ from one model of a run to the next. */
#define MODEL_FLAGS                                                                                \
    WRITING_FLAGS, QUANTIZING_FLAGS, EVAL_FLAGS, SCORING_FLAGS, GATE_FLAGS, FLAG_BASE_KV,          \
        FLAG_BASELINE, FLAG_TIMEOUT

#define MODEL_LISTS FLAG_TYPE, FLAG_SIZE, FLAG_BPW

#define DEFAULT_MIXES "Q8_0,Q6_K,Q5_K_M,Q4_K_M,IQ4_XS"

enum {
    MAX_FILES = 64
};

/* Counts the files that the flags ask for. If `thoroughly`, it reads all the other flags too. */
int count_files(size_t *count, const struct arguments *args, bool thoroughly,
                struct assay_error *err);

/* Appends whatever of the arguments may be a path, each with a terminator. */
void list_local_paths(struct assay_buffer *paths, const struct arguments *args);

/* `stage` is a job with only its first three members set. The result is as assay_run_job's. */
int run_model(json_t **result, const struct arguments *args, struct assay_run_job stage,
              struct assay_error *err);

#endif
