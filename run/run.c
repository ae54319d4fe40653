#include "run/run.h"

#include <math.h>
#include <strings.h>

#include "base/progress.h"
#include "run/estimate.h"
#include "run/measuring.h"
#include "run/overlaps.h"
#include "run/preview.h"
#include "run/projector.h"
#include "run/quantizing.h"
#include "run/reporting.h"
#include "run/resume.h"
#include "run/texts.h"
#include "run/upgrade.h"

static int check_caches(const struct assay_run_job *job, struct assay_error *err)
{
    struct assay_entry entry = {.model = job->model, .engine = job->params.engine};
    for (size_t i = 0; i <= job->cache_count; i++) {
        entry.kv = i < job->cache_count ? job->caches[i] : job->base_cache;
        if (assay_entry_check(&entry, job->chunks->context, err) != 0)
            return -1;
    }
    return 0;
}

/* Letter case is ignored, as the hub's tags and some file systems ignore it. */
static int check_names(const struct assay_quantize_job *job, struct assay_error *err)
{
    for (const struct assay_output *a = job->outputs; a < job->outputs + job->count; a++)
        for (const struct assay_output *b = job->outputs; b < a; b++)
            if (strcasecmp(a->stem.data, b->stem.data) == 0)
                return assay_fail(err, "two of the files would be named %s.gguf",
                                  assay_base_name(a->stem.data));
    return 0;
}

/* `path` is given the folder's path with its final slash, and must last as long as the run. */
static int plan_files(struct assay_run_state *run, char path[PATH_MAX], struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    const char *slash = assay_ends_with(job->folder, "/") ? "" : "/";
    if (assay_path(path, err, "%s%s", job->folder, slash) != 0)
        return -1;
    const struct assay_quantize_request request = {
        .params = job->params,
        .policy = ASSAY_CALIBRATE_BELOW_8_BITS,
        .path = path,
        .replace = true, /* the folder's claims decide what may be replaced */
        .with_recipes = true,
        .dry_run = job->dry_run,
        .backend = job->backend,
    };
    if (assay_quantize_plan(&run->quantize_job, job->model->source, &request, job->files,
                            job->file_count, err) != 0 ||
        check_names(&run->quantize_job, err) != 0)
        return -1;
    return assay_run_find_overlaps(run, err);
}

/* The files of one run are made side by side, but nothing else may happen in the folder meanwhile.
 */
static int open_folder(struct assay_run_state *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    if (assay_folder_open(&run->folder, job->folder, job->replace, err) != 0 ||
        assay_folder_lock(&run->folder, "folder", job->stage == ASSAY_MAKE, err) != 0)
        return -1;
    if (job->stage != ASSAY_MAKE)
        assay_folder_clear_staging(&run->folder);
    return 0;
}

/* A build that cannot run the original says so before any file is made. */
static int try_engine(const struct assay_run_state *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    if (!job->params.engine || job->stage == ASSAY_MAKE || job->stage == ASSAY_REPORT)
        return 0;
    for (size_t i = 0; i < run->file_count; i++)
        if (assay_is_unmade(&run->files[i]))
            return assay_session_try(job->params.engine, job->model->source, job->base_cache,
                                     job->chunks, err);
    return 0;
}

static int run_stages(json_t **result, struct assay_run_state *run, struct assay_error *err)
{
    const enum assay_run_stage stage = run->job->stage;
    if (open_folder(run, err) != 0 || assay_run_resume(run, err) != 0 || try_engine(run, err) != 0)
        return -1;
    if (stage != ASSAY_MAKE && assay_run_make_projector(run, err) != 0)
        return -1;
    if (stage == ASSAY_REPORT)
        return assay_run_report(result, run, err);

    assay_run_note_estimate(run);
    if (assay_run_quantize(run, err) != 0)
        return -1;
    if (stage == ASSAY_PREPARE && assay_run_save_base(run, err) != 0)
        return -1;
    if (assay_run_measure(run, err) != 0)
        return -1;

    if (stage == ASSAY_PREPARE)
        return 0;
    if (stage == ASSAY_MAKE)
        return assay_run_file_status(run, run->job->file, err);
    return assay_run_report(result, run, err);
}

int assay_run_job(json_t **result, const struct assay_run_job *job, struct assay_error *err)
{
    int status = -1;
    char path[PATH_MAX];
    struct assay_run_state run = {.job = job};
    *result = NULL;
    if (check_caches(job, err) != 0 || plan_files(&run, path, err) != 0)
        goto done;
    assay_run_plan_chat(&run);
    if (job->dry_run)
        status = assay_run_preview(result, &run, err);
    else
        status = run_stages(result, &run, err);
done:
    assay_early_baseline_wait(&run.early_baseline);
    for (size_t i = 0; i < run.file_count; i++)
        assay_run_file_free(&run.files[i]);
    free(run.files);
    assay_examples_free(&run.chat.prompts);
    free(run.chat.answers.tokens);
    json_decref(run.overlaps);
    json_decref(run.imatrix);
    json_decref(run.projector);
    assay_quantize_job_free(&run.quantize_job);
    assay_folder_close(&run.folder);
    return status;
}
