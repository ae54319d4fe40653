/* Decides where the work of a run is done: in this process, in one for each model, on several
 * devices, or on Slurm. */
#include <omp.h>
#include <sys/wait.h>

#include "base/output.h"
#include "base/progress.h"
#include "base/replacing.h"
#include "api/run/model.h"
#include "api/run/stages.h"
#include "eval/reports/cells.h"
#include "run/publication.h"
#include "run/tasks.h"

static int run_here(const struct arguments *args, struct assay_error *err)
{
    json_t *result;
    int status = run_model(&result, args, (struct assay_run_job){0}, err);
    if (result && deliver(args, result, assay_report_run, err) != 0)
        status = -1;
    json_decref(result);
    return status;
}

/* Tasks get a copy of the plan, so that the user may go on to change it. */
static int add_plan(struct assay_buffer *words, const struct staging *run, struct assay_error *err)
{
    const struct assay_buffer *text = &run->model_list.plan.text;
    struct assay_fingerprint print = {0};
    char path[PATH_MAX];
    assay_fingerprint_add(&print, text->data, text->size);
    if (assay_path(path, err, "%s/%s.plan", run->folder.state, print.text) != 0)
        return -1;
    assay_buffer_printf(words, "--plan=%s%c", path, 0);
    return assay_write_file(path, text, true, err);
}

/* The arguments that every task has. `devices` is 0 for Slurm's. */
static int list_words(struct assay_buffer *words, const struct staging *run, size_t models,
                      size_t devices, struct assay_error *err)
{
    const struct arguments *args = run->args;
    if (devices > 1)
        assay_buffer_printf(words, "--threads=%zu%c",
                            assay_ceil_div((size_t)omp_get_max_threads(), devices), 0);
    for (const struct given *given = args->flags; given < args->flags + args->flag_count; given++) {
        const bool is_own = given->flag == FLAG_JSON || given->flag == FLAG_SLURM ||
                            given->flag == FLAG_PLAN || (given->flag == FLAG_DEVICE && devices) ||
                            (given->flag == FLAG_THREADS && devices > 1);
        if (!is_own)
            assay_buffer_printf(words, "%s%s%s%c", flag_name(given->flag), *given->value ? "=" : "",
                                given->value, 0);
    }
    if (args->values[FLAG_PLAN] && add_plan(words, run, err) != 0)
        return -1;
    assay_buffer_printf(words, "--%c", 0);
    for (size_t i = 0; i < models; i++)
        assay_buffer_printf(words, "%s%c", args->positionals[i], 0);
    return assay_buffer_check(words, err);
}

static int clear_outcomes(const struct staging *run, const struct assay_tasks *tasks,
                          struct assay_error *err)
{
    for (size_t i = 0; i < tasks->count; i++)
        if (set_outcome(run, tasks->stage, i, NULL, err) != 0)
            return -1;
    return 0;
}

static int run_stage(const struct staging *run, struct assay_tasks tasks,
                     const struct assay_buffer *devices, struct assay_error *err)
{
    int *ends = assay_alloc(tasks.count, sizeof *ends, err);
    int status = ends && clear_outcomes(run, &tasks, err) == 0
                     ? assay_tasks_run(ends, &tasks, devices, err)
                     : -1;
    for (size_t i = 0; i < tasks.count && status == 0; i++) {
        struct assay_error failure;
        if (!WIFSIGNALED(ends[i]))
            continue;
        assay_fail_machine(&failure, "its process was ended by signal %d (%s)", WTERMSIG(ends[i]),
                           strsignal(WTERMSIG(ends[i])));
        status = set_outcome(run, tasks.stage, i, &failure, err);
    }
    free(ends);
    return status;
}

/* On one device a model's files are made together, and share more. A crash still costs only that
 * model. */
static int run_stages(const struct staging *run, const struct assay_buffer *words,
                      const struct assay_buffer *devices, bool several, struct assay_error *err)
{
    const struct model_list *model_list = &run->model_list;
    if (run_stage(run,
                  (struct assay_tasks){several ? "prepare" : "model", model_list->count, words},
                  devices, err) != 0 ||
        (several &&
         run_stage(run, (struct assay_tasks){"make", model_list->files, words}, devices, err) != 0))
        return -1;
    return conclude(run, !several, err);
}

static void report_jobs(struct assay_document *document, const json_t *result)
{
    const json_t *job;
    size_t index;
    assay_table_begin(document, "lrr", "stage|job|tasks");
    json_array_foreach (json_object_get(result, "jobs"), index, job) {
        assay_cell(document, "%s", text_of(job, "stage"));
        number_cell(document, "%.0f", job, "id");
        number_cell(document, "%.0f", job, "tasks");
    }
    assay_table_end(document);
    assay_paragraph(
        document,
        "Submitted. The logs go to %s, and the last job fails if any part of the run did.",
        text_of(result, "logs"));
}

/* It needs no GPU, but some partitions take no job without one. */
static int submit_report(size_t *job, const struct assay_tasks *tasks,
                         const struct assay_slurm *slurm, size_t after, struct assay_error *err)
{
    struct assay_slurm modest = *slurm;
    modest.without_gpu = true;
    if (assay_tasks_submit(job, tasks, &modest, after, err) == 0)
        return 0;
    assay_note("submitting the report again, with the flags of the other stages");
    return assay_tasks_submit(job, tasks, slurm, after, err);
}

static int submit(const struct staging *run, const struct assay_buffer *words,
                  struct assay_error *err)
{
    const struct arguments *args = run->args;
    const struct assay_tasks stages[] = {{"prepare", run->model_list.count, words},
                                         {"make", run->model_list.files, words},
                                         {"report", 1, words}};
    const struct assay_slurm slurm = {.folder = run->folder.state,
                                      .flags = args->positionals + args->positional_count -
                                               args->after_dashes,
                                      .flag_count = args->after_dashes};
    json_t *result = assay_result_new("run", NULL), *jobs = json_array();
    int status = clear_outcomes(run, &stages[1], err);
    for (size_t i = 0, job = 0; i < ASSAY_COUNT(stages) && status == 0; i++) {
        const size_t before = job;
        status = (i + 1 < ASSAY_COUNT(stages) ? assay_tasks_submit : submit_report)(
            &job, &stages[i], &slurm, before, err);
        if (status != 0 && before)
            assay_describe(err, err->status,
                           "%s for the stage %s; job %zu, the stage before, is still queued",
                           err->message, stages[i].stage, before);
        json_array_append_new(jobs,
                              json_pack("{ss sI sI}", "stage", stages[i].stage, "id",
                                        (json_int_t)job, "tasks", (json_int_t)stages[i].count));
    }
    json_object_set_new(result, "jobs", jobs);
    assay_result_set_text(result, "logs", run->folder.state);
    status = status != 0 ? -1 : deliver(args, result, report_jobs, err);
    json_decref(result);
    return status;
}

static int open_folder(struct staging *run, struct assay_error *err)
{
    const struct arguments *args = run->args;
    size_t files;
    if (check_result_paths(args, NULL, err) != 0 ||
        (run->model_list.lone &&
         count_files(&files, &run->model_list.model_jobs->args, true, err) != 0) ||
        assay_folder_open(&run->folder, args->values[FLAG_OUTPUT], forced(args), err) != 0)
        return -1;
    if (!run->model_list.lone && (assay_folder_check(&run->folder, "summary.json", err) != 0 ||
                                  assay_folder_check(&run->folder, "summary.md", err) != 0))
        return -1;
    return args->values[FLAG_TASK] ? 0 : assay_folder_lock(&run->folder, "tasks", false, err);
}

static int share_out(struct staging *run, size_t models, const struct assay_buffer *devices,
                     struct assay_error *err)
{
    const struct arguments *args = run->args;
    const bool on_slurm = args->values[FLAG_SLURM] != NULL;
    size_t count = 0;
    for (const char *device = NULL; assay_next_word(&device, devices);)
        count++;
    if (count > 1 && (on_slurm || args->values[FLAG_TASK]))
        return assay_fail(
            err, "a task has one device; on Slurm, ask for it after --, as in --gres=gpu:1");
    if (run->model_list.lone && count == 1 && !on_slurm && !args->values[FLAG_TASK])
        return run_here(&run->model_list.model_jobs->args, err);
    if (open_folder(run, err) != 0)
        return -1;
    if (args->values[FLAG_TASK])
        return do_task(run, err);
    struct assay_buffer words = {0};
    int status = list_words(&words, run, models, on_slurm ? 0 : count, err);
    if (status == 0)
        status =
            on_slurm ? submit(run, &words, err) : run_stages(run, &words, devices, count > 1, err);
    assay_buffer_free(&words);
    return status;
}

/* The folders of several models are inside the run's. */
static int check_json_path(const struct arguments *args, struct assay_error *err)
{
    const char *path = args->values[FLAG_JSON];
    char real[PATH_MAX], folder[PATH_MAX];
    if (!path || !realpath(args->values[FLAG_OUTPUT], folder) ||
        assay_real_path(real, path, err) != 0)
        return 0;
    if (assay_starts_with(real, folder) && real[strlen(folder)] == '/' &&
        assay_is_published_name(assay_base_name(real)))
        return assay_fail(
            err,
            "--json %s would take the place of one of the run's own files; choose another name",
            path);
    return 0;
}

static int run(const struct arguments *args, struct assay_error *err)
{
    if (!args->values[FLAG_OUTPUT])
        return assay_fail(err, "run needs a folder for its files: -o DIR");
    if (args->values[FLAG_TASK])
        assay_task_follow_parent();
    const size_t models =
        args->positional_count - (args->values[FLAG_SLURM] ? args->after_dashes : 0);
    struct staging staging = {.args = args};
    struct assay_buffer devices = {0};
    int status = -1;
    if (check_json_path(args, err) == 0 &&
        flag_list(&devices, args, FLAG_DEVICE, "auto", err) == 0 &&
        model_list_read(&staging.model_list, args, models, err) == 0)
        status = share_out(&staging, models, &devices, err);
    assay_buffer_free(&devices);
    assay_folder_close(&staging.folder);
    model_list_free(&staging.model_list);
    return status;
}

const struct command command_run = {
    .name = "run",
    .usage =
        "MODEL... [-t TYPE,TYPE...] -o DIR, or --plan FILE -o DIR; either with --slurm [-- FLAGS]",
    .details =
        "Without -t it makes " DEFAULT_MIXES ".\n"
        "Every type below 8 bits is calibrated, at the normal effort and on text that the model\n"
        "writes; --effort fast does without.",
    .summary = "Convert, quantize, measure, check and report; run again, it resumes",
    .example =
        "hf:HuggingFaceTB/SmolLM2-135M-Instruct -t Q8_0,IQ4_NL --kv f16,int8 -o out\n"
        "a.gguf b.gguf -t Q4_K_M,3.2bpw --calib calibration.txt --device cuda:0,cuda:1 -o out\n"
        "--plan models.plan -o out --slurm -- --gres=gpu:1 --time=2:00:00",
    .flags = (const enum flag[]){MODEL_FLAGS, FLAG_PLAN, FLAG_SLURM, FLAG_TASK, FLAG_END},
    .lists = (const enum flag[]){MODEL_LISTS, FLAG_END},
    .least_positionals = 0,
    .most_positionals = SIZE_MAX,
    .run = run,
};
