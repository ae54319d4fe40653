/* The models of a run, from its operands and its plan, each with the arguments that it would have
 * alone. */
#ifndef ASSAY_API_RUN_MODEL_LIST_H
#define ASSAY_API_RUN_MODEL_LIST_H

#include "base/file.h"
#include "api/options.h"
#include "run/plan_file.h"

struct model_job {
    struct arguments args;
    char folder[PATH_MAX];
    char real_folder[PATH_MAX]; /* the same for any spelling of it */
    size_t first_file, files;   /* numbered through the whole run */
};

/* Start from {0}, and free it whatever happens. */
struct model_list {
    struct assay_plan_file plan;
    struct model_job *model_jobs;
    size_t count, files;
    bool lone; /* one model and no plan, so its folder is the run's */
};

/* `models` is how many of the operands are. Unless this is a task, every flag of every model is
 * checked. */
int model_list_read(struct model_list *model_list, const struct arguments *args, size_t models,
                    struct assay_error *err);
void model_list_free(struct model_list *model_list);

#endif
