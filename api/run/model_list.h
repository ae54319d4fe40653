/* The models of a run, from its positional arguments and its plan, each with the request that it
 * would have alone. */
#ifndef ASSAY_API_RUN_MODEL_LIST_H
#define ASSAY_API_RUN_MODEL_LIST_H

#include "api/arguments.h"
#include "run/plan_file.h"

struct assay_model_job {
    struct assay_arguments arguments; /* the run's, and then its line's */
    struct assay_request request;
    char folder[PATH_MAX];
    char real_folder[PATH_MAX]; /* the same for any spelling of it */
    size_t first_file, files;   /* numbered through the whole run */
};

/* Start from {0}, and free it whatever happens. */
struct assay_model_list {
    struct assay_plan_file plan;
    struct assay_model_job *jobs;
    size_t count, files;
    size_t named; /* how many of the models are positional arguments; they come first */
    bool lone;    /* one model and no plan, so its folder is the run's */
};

/* With several models, a mistake in any is found here, before the first is started. */
int assay_model_list_read(struct assay_model_list *list, const struct assay_request *run,
                          struct assay_error *err);
void assay_model_list_free(struct assay_model_list *list);

#endif
