#include "run/checking.h"

#include "base/progress.h"
#include "eval/check/controller/result.h"
#include "eval/check/controller/sweeps.h"
#include "eval/check/worker/local_link.h"
#include "eval/reports/cells.h"
#include "eval/supervisor/supervisor.h"

/* What one check is of. */
struct subject {
    const struct assay_model *model;
    const char *path; /* for the worker to load the model from */
    const struct assay_chunks *chunks;
    size_t baseline; /* how many of the chunks the CPU runs too */
    /* If set, gives a further context in which a window or an indexer drops keys. */
    const struct assay_chunks *dropping_text;
    struct assay_check_savings savings;
};

static json_t *check_through(struct assay_link *link, const struct assay_run_job *job,
                             const struct subject *subject, struct assay_setup setup,
                             struct assay_error *err)
{
    struct assay_check check = {.model = subject->model,
                                .link = link,
                                .repeat = 1,
                                .evidence = job->evidence,
                                .savings = subject->savings};
    json_t *result = NULL;
    if (assay_check_add(&check, setup, subject->chunks, subject->baseline, err) == 0 &&
        (!subject->dropping_text ||
         assay_check_add_dropping(&check, subject->dropping_text, err) == 0) &&
        assay_check_run(&check, err) == 0) {
        result = assay_check_json(&check);
        if (!result)
            assay_fail_machine(err, "out of memory");
    }
    assay_check_free(&check);
    return result;
}

static json_t *check_in_worker(const struct assay_run_job *job, const struct subject *subject,
                               struct assay_setup setup, struct assay_error *err)
{
    struct assay_supervisor supervisor = {.config = {.gpu_memory = job->gpu_memory, .setup = setup},
                                          .timeout = job->timeout};
    struct assay_worker_config *config = &supervisor.config;
    json_t *result = NULL;
    snprintf(config->device, sizeof config->device, "%s", job->backend->name);
    if (assay_path(config->model, err, "%s", subject->path) == 0 &&
        assay_path(config->evidence, err, "%s", job->evidence) == 0 &&
        assay_supervisor_open(&supervisor, err) == 0)
        result = check_through(&supervisor.link, job, subject, setup, err);
    assay_supervisor_close(&supervisor);
    return result;
}

static json_t *check_here(const struct assay_run_job *job, const struct subject *subject,
                          struct assay_setup setup, struct assay_error *err)
{
    struct assay_backend *backend = job->backend;
    struct assay_local_link local;
    assay_note("%s admits one process at a time, so the check has no watchdog; assay check has one",
               backend->name);
    if (assay_fit_check(backend, subject->model, &setup, err) != 0)
        return NULL;
    assay_local_link_open(&local, subject->model, backend, job->evidence);
    json_t *result = check_through(&local.link, job, subject, setup, err);
    assay_local_link_close(&local);
    return result;
}

static json_t *check_model(const struct assay_run_job *job, const struct subject *subject,
                           struct assay_kv cache, struct assay_error *err)
{
    const struct assay_setup setup = assay_setup_of(cache, subject->chunks->context, job->exec);
    if (job->backend->exclusive)
        return check_here(job, subject, setup, err);
    return check_in_worker(job, subject, setup, err);
}

static bool has_passed(const json_t *result)
{
    return strcmp(text_of(result, "verdict"), "pass") == 0;
}

int assay_run_check_original(json_t **result, const struct assay_run_job *job,
                             const struct assay_quantize_params *params, struct assay_error *err)
{
    const size_t context = assay_min(params->context, job->chunks->context);
    struct assay_chunks first;
    if (assay_chunks_recut(&first, job->chunks, context, 1, err) != 0)
        return -1;
    const struct subject subject = {.model = job->model,
                                    .path = job->model_path,
                                    .chunks = &first,
                                    .baseline = 1,
                                    .dropping_text = params->joined_context ? job->chunks : NULL,
                                    .savings.skips_repeated_layers = !job->checks_all_in_full};
    *result = check_model(job, &subject, job->base_cache, err);
    free(first.tokens);
    if (!*result)
        return -1;
    if (has_passed(*result))
        return 0;
    return assay_fail_check(
        err, "%s failed its check on the original, so it may not calibrate: %s", job->backend->name,
        text_of(json_array_get(json_object_get(*result, "findings"), 0), "summary"));
}

static int require_no_crash(const json_t *result, struct assay_error *err)
{
    const json_t *finding;
    size_t index;
    json_array_foreach (json_object_get(result, "findings"), index, finding)
        if (assay_listed(text_of(finding, "cause"), (const char *const[]){"crash", "hang", NULL}))
            return assay_fail_check(err, "%s", text_of(finding, "summary"));
    return 0;
}

static int check_with_each_cache(struct assay_run_file *file, const struct assay_run_job *job,
                                 const struct subject *subject, struct assay_error *err)
{
    file->checks = json_array();
    for (size_t c = 0; c < job->cache_count; c++) {
        json_t *result = check_model(job, subject, job->caches[c], err);
        if (!result)
            return -1;
        if (json_array_append_new(file->checks, result) != 0)
            return assay_fail_machine(err, "out of memory");
        if (require_no_crash(result, err) != 0)
            return -1;
    }
    return 0;
}

/* `chunks` is for the subject to point to. Free its tokens. */
static int plan_file_check(struct subject *subject, struct assay_chunks *chunks,
                           const struct assay_run_job *job, enum assay_check_extent extent,
                           struct assay_error *err)
{
    subject->chunks = chunks;
    if (extent == ASSAY_BRIEF_CHECK) {
        subject->baseline = 1;
        subject->savings.skips_repeated_layers = true;
        return assay_chunks_recut(chunks, job->chunks, assay_brief_check_context(job), 1, err);
    }
    subject->baseline = job->baseline;
    subject->dropping_text = chunks;
    subject->savings.tries_fp16_first = !job->checks_all_in_full;
    return assay_chunks_recut(chunks, job->chunks, job->chunks->context, job->chunks->count, err);
}

int assay_run_check_file(struct assay_run_file *file, const struct assay_run_job *job,
                         const struct assay_model *model, const char *path,
                         enum assay_check_extent extent, struct assay_error *err)
{
    struct assay_chunks chunks;
    struct subject subject = {.model = model, .path = path};
    if (plan_file_check(&subject, &chunks, job, extent, err) != 0)
        return -1;
    const int status = check_with_each_cache(file, job, &subject, err);
    free(chunks.tokens);
    return status;
}

int assay_run_cache_baselines(const struct assay_run_job *job, const struct assay_model *model,
                              enum assay_check_extent extent, struct assay_error *err)
{
    struct assay_chunks chunks;
    struct subject subject = {.model = model};
    if (plan_file_check(&subject, &chunks, job, extent, err) != 0)
        return -1;
    struct assay_check check = {.model = model};
    int status = 0;
    for (size_t c = 0; status == 0 && c < job->cache_count; c++)
        status = assay_check_add(&check, assay_setup_of(job->caches[c], chunks.context, job->exec),
                                 &chunks, subject.baseline, err);
    if (status == 0)
        status = assay_check_cache_baselines(&check, err);
    assay_check_free(&check);
    free(chunks.tokens);
    return status;
}

bool assay_run_file_passed(const struct assay_run_file *file, const struct assay_run_job *job)
{
    for (size_t c = 0; c < job->cache_count; c++)
        if (!has_passed(json_array_get(file->checks, c)))
            return false;
    return true;
}
