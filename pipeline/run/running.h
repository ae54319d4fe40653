/* What the parts of the main job share. */
#ifndef ASSAY_PIPELINE_RUN_RUNNING_H
#define ASSAY_PIPELINE_RUN_RUNNING_H

#include "pipeline/run/folder.h"
#include "pipeline/run/run.h"

#define ASSAY_IMATRIX_NAME "imatrix.gguf"

/* One of the files. */
struct assay_item {
    struct assay_product *product;
    char name[NAME_MAX], draft_name[NAME_MAX + 16], measured_name[NAME_MAX + 16]; /* in .assay/ */
    bool wanted; /* by this process */
    struct assay_fingerprint making, measuring;
    json_t *made, *measured;    /* the records, if that work is finished */
    bool reused;                /* it was made before */
    struct assay_error failure; /* its status is 0 if there is none */
};

struct assay_running {
    const struct assay_run_job *job;
    struct assay_folder folder;
    struct assay_batch batch;
    struct assay_item *items;
    struct assay_fingerprint calibration, base;
    json_t *imatrix; /* the record of the published one */
};

static inline bool assay_is_unmade(const struct assay_item *item)
{
    return item->wanted && !item->made && !item->failure.status;
}

static inline bool assay_is_unmeasured(const struct assay_item *item)
{
    return item->wanted && !item->measured && !item->failure.status;
}

/* survey.c: finds what is finished, and refuses a job whose rest cannot be written. */
int assay_run_survey(struct assay_running *run, struct assay_error *err);

/* Checks, or claims, the names of a file's parts and its recipe. */
int assay_item_places(const struct assay_running *run, const struct assay_item *item, bool claim,
                      struct assay_error *err);

/* making.c. A failure of one file goes to its item, as it does in the next. */
int assay_run_make(struct assay_running *run, struct assay_error *err);

/* measuring.c */
int assay_run_save_base(struct assay_running *run, struct assay_error *err);
int assay_run_measure(struct assay_running *run, struct assay_error *err);

/* reporting.c */
extern const char *const assay_report_names[]; /* ends with NULL */
int assay_item_outcome(const struct assay_running *run, size_t index, struct assay_error *err);
int assay_run_report(json_t **result, struct assay_running *run, struct assay_error *err);

/* card.c: the model card, the sums and the Modelfile. */
int assay_run_publish(const struct assay_running *run, const json_t *result,
                      struct assay_error *err);

#endif
