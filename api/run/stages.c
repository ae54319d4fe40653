#include "api/run/stages.h"

#include "api/run/model.h"
#include "eval/reports/failures.h"
#include "run/summary.h"
#include "run/tasks.h"

static int report_on_model(json_t **result, const struct assay_model_job *job,
                           const struct assay_folder *folder, struct assay_error *err)
{
    struct assay_error task_errors[ASSAY_MAX_RUN_FILES];
    for (size_t i = 0; i < job->files; i++)
        json_decref(assay_task_recall(&task_errors[i], folder, ASSAY_MAKE, job->first_file + i));
    const struct assay_model_stage stage = {.stage = ASSAY_REPORT, .task_errors = task_errors};
    return assay_run_model(result, &job->request, stage, err);
}

static void add_to_summary(json_t *summary, enum assay_run_stage last,
                           const struct assay_model_list *list, size_t index,
                           const struct assay_folder *folder)
{
    const struct assay_model_job *job = &list->jobs[index];
    struct assay_error outcome;
    json_t *result;
    if (last == ASSAY_WHOLE_RUN) {
        result = assay_task_recall(&outcome, folder, last, index);
        if (!result && !outcome.status)
            assay_fail_machine(&outcome, "its task did not finish");
    } else if (report_on_model(&result, job, folder, &outcome) == 0) {
        outcome.status = ASSAY_PASSED;
    }
    assay_summary_add(summary, job->request.positionals[0], job->folder, result, &outcome);
    json_decref(result);
}

int assay_conclude_run(json_t **result, enum assay_run_stage last,
                       const struct assay_model_list *list, const struct assay_folder *folder,
                       struct assay_error *err)
{
    if (list->lone)
        return report_on_model(result, list->jobs, folder, err);

    /* It is the result from the start, since a disk that is full must not cost the summary. */
    *result = assay_summary_new(list->count, err);
    if (!*result)
        return -1;
    struct assay_buffer local_paths = {0};
    for (size_t i = 0; i < list->count; i++)
        add_to_summary(*result, last, list, i, folder);
    for (size_t i = 0; i < list->count; i++)
        assay_list_local_paths(&local_paths, &list->jobs[i].request);
    const int status = assay_summary_write(folder, *result, &local_paths, err);
    assay_buffer_free(&local_paths);
    if (status != 0)
        return -1;
    return assay_require_success(*result, err);
}

/* The tasks that make files are numbered by file, and the others by model. */
static int run_task(json_t **result, enum assay_run_stage stage, size_t index,
                    const struct assay_model_list *list, struct assay_error *err)
{
    if (stage != ASSAY_MAKE)
        return assay_run_model(result, &list->jobs[index].request,
                               (struct assay_model_stage){.stage = stage}, err);
    const struct assay_model_job *job = list->jobs;
    while (index >= job->first_file + job->files)
        job++;
    return assay_run_model(
        result, &job->request,
        (struct assay_model_stage){.stage = stage, .file = index - job->first_file}, err);
}

int assay_do_task(json_t **result, struct assay_task_option task,
                  const struct assay_model_list *list, const struct assay_folder *folder,
                  struct assay_error *err)
{
    const size_t count = task.stage == ASSAY_MAKE ? list->files : list->count;
    size_t index;
    if (assay_parse_count(&index, task.number, "--task", 0, count - 1, err) != 0)
        return -1;
    if (task.stage == ASSAY_REPORT)
        return assay_conclude_run(result, ASSAY_MAKE, list, folder, err);

    json_t *of_the_model;
    struct assay_error outcome;
    if (run_task(&of_the_model, task.stage, index, list, &outcome) == 0)
        outcome = (struct assay_error){0};
    const int status = assay_task_record(folder, task.stage, index, &outcome, of_the_model, err);
    json_decref(of_the_model);
    if (!outcome.status)
        return status;
    *err = outcome;
    return -1;
}
