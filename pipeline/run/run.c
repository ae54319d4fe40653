#include "pipeline/run/running.h"

static int plan_files(struct assay_running *run, char where[PATH_MAX], struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    for (size_t i = 0; i <= job->cache_count; i++)
        if (assay_pass_check(job->model, i < job->cache_count ? job->caches[i] : job->base_cache,
                             job->chunks->context, err) != 0)
            return -1;
    struct assay_order order = job->order;
    if (assay_path(where, err, "%s%s", order.where, assay_ends_with(order.where, "/") ? "" : "/") !=
        0)
        return -1;
    order.where = where;
    order.test = job->chunks;
    order.with_recipes = true;
    order.replace = true; /* the folder knows which files may be */
    return assay_batch_plan(&run->batch, job->model->source, &order, job->files, job->file_count,
                            err);
}

/* The files of one run are made side by side, but nothing else may happen in the folder meanwhile.
 * --force forgets only at the start, so that a later task can still resume. */
static int open_folder(struct assay_running *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    if (assay_folder_open(&run->folder, job->order.where, job->order.replace, err) != 0 ||
        assay_folder_lock(&run->folder, "folder", job->stage == ASSAY_MAKE, err) != 0)
        return -1;
    if (job->order.replace && job->stage <= ASSAY_PREPARE) {
        assay_folder_remove(&run->folder, ".record");
        assay_folder_remove(&run->folder, ".draft");
        assay_folder_remove(&run->folder, ".base");
    }
    return 0;
}

static int carry_out(json_t **result, struct assay_running *run, struct assay_error *err)
{
    const enum assay_run_stage stage = run->job->stage;
    if (stage != ASSAY_REPORT &&
        (assay_run_make(run, err) != 0 ||
         (stage == ASSAY_PREPARE ? assay_run_save_base : assay_run_measure)(run, err) != 0))
        return -1;
    if (stage == ASSAY_WHOLE_RUN || stage == ASSAY_REPORT)
        return assay_run_report(result, run, err);
    return stage == ASSAY_MAKE ? assay_item_outcome(run, run->job->file, err) : 0;
}

int assay_run_job(json_t **result, const struct assay_run_job *job, struct assay_error *err)
{
    char where[PATH_MAX];
    struct assay_running run = {.job = job,
                                .items = assay_alloc(job->file_count, sizeof *run.items, err)};
    int status = -1;
    *result = NULL;
    if (run.items && plan_files(&run, where, err) == 0 && open_folder(&run, err) == 0 &&
        assay_run_survey(&run, err) == 0)
        status = carry_out(result, &run, err);
    for (size_t i = 0; run.items && i < job->file_count; i++) {
        json_decref(run.items[i].made);
        json_decref(run.items[i].measured);
    }
    free(run.items);
    json_decref(run.imatrix);
    assay_batch_free(&run.batch);
    assay_folder_close(&run.folder);
    return status;
}
