#include "api/run/stages.h"

#include "api/run/model.h"
#include "eval/reports/cells.h"
#include "eval/reports/failures.h"
#include "run/public.h"
#include "run/publication.h"

static const struct assay_fingerprint always;

static const char *outcome_name(char out[64], const char *stage, size_t index)
{
    snprintf(out, 64, "task-%s-%zu", stage, index);
    return out;
}

static int store(const struct staging *run, const char *stage, size_t index,
                 const struct assay_error *end, json_t *result, struct assay_error *err)
{
    char name[64];
    json_t *record = end ? json_pack("{si ss sO?}", "status", (int)end->status, "error",
                                     end->message, "result", result)
                         : json_object();
    const int status =
        assay_folder_remember(&run->folder, outcome_name(name, stage, index), &always, record, err);
    json_decref(record);
    return status;
}

static json_t *recall(const struct staging *run, const char *stage, size_t index)
{
    char name[64];
    return assay_folder_recall(&run->folder, outcome_name(name, stage, index), &always);
}

int set_outcome(const struct staging *run, const char *stage, size_t index,
                const struct assay_error *failure, struct assay_error *err)
{
    return store(run, stage, index, failure, NULL, err);
}

/* Either gives the model's result, if it has one, and leaves `failure` without a status if all went
 * well. */
static json_t *recalled_result(struct assay_error *failure, const struct staging *run, size_t model)
{
    json_t *record = recall(run, "model", model),
           *result = json_incref(assay_json_member(record, "result"));
    *failure = assay_failure_in(record);
    if (!result && !failure->status)
        assay_fail_machine(failure, "its task did not finish");
    json_decref(record);
    return result;
}

static json_t *reported_result(struct assay_error *failure, const struct staging *run, size_t model)
{
    const struct model_job *model_job = &run->model_list.model_jobs[model];
    struct assay_error task_errors[MAX_FILES];
    json_t *result;
    for (size_t i = 0; i < model_job->files; i++) {
        json_t *record = recall(run, "make", model_job->first_file + i);
        task_errors[i] = assay_failure_in(record);
        json_decref(record);
    }
    if (run_model(&result, &model_job->args,
                  (struct assay_run_job){.stage = ASSAY_REPORT, .task_errors = task_errors},
                  failure) == 0)
        failure->status = ASSAY_PASSED;
    return result;
}

static void add_model(json_t *summary, const struct model_job *model_job, const json_t *result,
                      const struct assay_error *failure)
{
    json_t *model = json_object(), *file;
    size_t index, files = 0;
    const char *last = "";
    json_array_foreach (json_object_get(result, "files"), index, file) {
        assay_result_set_text(file, "model", model_job->args.positionals[0]);
        json_array_append(json_object_get(summary, "files"), file);
        files += strcmp(last, text_of(file, "name")) != 0;
        last = text_of(file, "name");
    }
    assay_result_set_text(model, "model", model_job->args.positionals[0]);
    assay_result_set_text(model, "folder", model_job->folder);
    assay_result_set_count(model, "files", files);
    assay_result_set_count(model, "status", failure->status);
    json_array_append_new(json_object_get(summary, "models"), model);
    if (result)
        json_object_set(summary, "build", json_object_get(result, "build"));
    if (length_of(result, "failures"))
        json_array_extend(json_object_get(summary, "failures"),
                          json_object_get(result, "failures"));
    else if (failure->status)
        assay_add_failure(summary, model_job->args.positionals[0], failure);
}

static int write_summary(const struct staging *run, const json_t *summary, struct assay_error *err)
{
    struct assay_buffer local_paths = {0};
    for (size_t i = 0; i < run->model_list.count; i++)
        list_local_paths(&local_paths, &run->model_list.model_jobs[i].args);
    json_t *public = assay_public_result(summary, run->folder.path, &local_paths);
    int status = assay_folder_write_report(&run->folder, "summary.json", public, err);
    if (status == 0)
        status = assay_folder_write_report(&run->folder, "summary.md", public, err);
    json_decref(public);
    assay_buffer_free(&local_paths);
    return status;
}

static int summarize(const struct staging *run, bool whole, struct assay_error *err)
{
    json_t *summary = assay_result_new("run", NULL);
    char title[48];
    snprintf(title, sizeof title, "%zu model(s)", run->model_list.count);
    int status = assay_result_merge(
        summary, json_pack("{ss s[] s[] s[]}", "title", title, "models", "files", "failures"), err);
    for (size_t i = 0; i < run->model_list.count && status == 0; i++) {
        struct assay_error failure;
        json_t *result = (whole ? recalled_result : reported_result)(&failure, run, i);
        add_model(summary, &run->model_list.model_jobs[i], result, &failure);
        json_decref(result);
    }
    /* A disk that is full must not cost the summary on stdout. */
    if (status == 0)
        status = deliver(run->args, summary, assay_report_run, err);
    if (status == 0)
        status = write_summary(run, summary, err) != 0 ? -1 : assay_require_success(summary, err);
    json_decref(summary);
    return status;
}

int conclude(const struct staging *run, bool whole, struct assay_error *err)
{
    if (!run->model_list.lone)
        return summarize(run, whole, err);
    struct assay_error failure;
    json_t *result = reported_result(&failure, run, 0);
    const int status = result ? deliver(run->args, result, assay_report_run, err) : 0;
    json_decref(result);
    if (status == 0 && failure.status)
        *err = failure;
    return status != 0 || failure.status ? -1 : 0;
}

int do_task(const struct staging *run, struct assay_error *err)
{
    static const char *const names[] = {[ASSAY_WHOLE_RUN] = "model",
                                        [ASSAY_PREPARE] = "prepare",
                                        [ASSAY_MAKE] = "make",
                                        [ASSAY_REPORT] = "report"};
    const char *task = run->args->values[FLAG_TASK], *colon = strchr(task, ':');
    struct assay_run_job job = {0};
    size_t index = 0;
    while (colon && job.stage <= ASSAY_REPORT &&
           !assay_string_is((struct assay_string){task, (size_t)(colon - task)}, names[job.stage]))
        job.stage++;
    if (!colon || job.stage > ASSAY_REPORT)
        return assay_fail(err, "--task takes prepare:N, make:N, report:0 or model:N, not '%s'",
                          task);
    if (parse_count(&index, colon + 1, FLAG_TASK, 0,
                    (job.stage == ASSAY_MAKE ? run->model_list.files : run->model_list.count) - 1,
                    err) != 0)
        return -1;
    if (job.stage == ASSAY_REPORT)
        return conclude(run, false, err);

    const struct model_job *model_job =
        run->model_list.model_jobs + (job.stage == ASSAY_MAKE ? 0 : index);
    while (job.stage == ASSAY_MAKE && index >= model_job->first_file + model_job->files)
        model_job++;
    job.file = job.stage == ASSAY_MAKE ? index - model_job->first_file : 0;
    json_t *result;
    struct assay_error unsaved;
    int status = run_model(&result, &model_job->args, job, err);
    if (store(run, names[job.stage], index, status == 0 ? &(struct assay_error){0} : err, result,
              &unsaved) != 0 &&
        status == 0) {
        *err = unsaved;
        status = -1;
    }
    json_decref(result);
    return status;
}
