/* The main job on one model. Its request has that model alone, and its `output` is the model's
 * folder. */
#ifndef ASSAY_API_RUN_MODEL_H
#define ASSAY_API_RUN_MODEL_H

#include "api/request.h"

enum {
    ASSAY_MAX_RUN_FILES = 64
};

/* Counts the different files that the request asks for. */
int assay_count_run_files(size_t *count, const struct assay_request *request,
                          struct assay_error *err);

/* Finds whatever is wrong with the request and the files that it names, short of opening the model.
 */
int assay_check_model_request(const struct assay_request *request, struct assay_error *err);

/* Appends whatever of the arguments may be a path, each with a terminator. */
void assay_list_local_paths(struct assay_buffer *paths, const struct assay_request *request);

/* How much of the job is to be done. */
struct assay_model_stage {
    enum assay_run_stage stage;
    size_t file;                           /* for ASSAY_MAKE: which of the model's files */
    const struct assay_error *task_errors; /* for ASSAY_REPORT: why each file may be missing */
};

/* The result is as assay_run_job's. */
int assay_run_model(json_t **result, const struct assay_request *request,
                    struct assay_model_stage stage, struct assay_error *err);

#endif
