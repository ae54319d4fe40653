#include "api/run/model_list.h"

#include <string.h>

#include "api/parse.h"
#include "api/run/model.h"
#include "run/model_folder.h"

/* Call it while the job has only its own arguments. */
static int choose_folder(struct assay_model_job *job, const struct assay_model_list *list,
                         const char *parent, struct assay_error *err)
{
    const struct assay_given *own =
        assay_find_given(&job->arguments, (struct assay_field)ASSAY_FIELD(output));
    if (list->lone)
        return assay_path(job->folder, err, "%s", parent);
    if (!own)
        return assay_name_model_folder(job->folder, parent, job->arguments.positionals[0], err);
    if (!assay_is_inner_path(own->text))
        return assay_fail(err, "-o in a plan names a folder inside the run's, and %s is not",
                          own->text);
    return assay_path(job->folder, err, "%s/%s", parent, own->text);
}

static int refuse_shared_folder(const struct assay_model_job *job,
                                const struct assay_model_list *list, struct assay_error *err)
{
    for (const struct assay_model_job *other = list->jobs; other < job; other++)
        if (strcmp(other->real_folder, job->real_folder) == 0)
            return assay_fail(
                err, "%s and %s would share the folder %s; in a plan, -o NAME gives one another",
                other->arguments.positionals[0], job->arguments.positionals[0], job->folder);
    return 0;
}

/* `words` are a model and its own flags. */
static int read_own_arguments(struct assay_arguments *arguments, const char *const *words,
                              size_t count, struct assay_error *err)
{
    static const struct assay_field of_the_run[] = {
        ASSAY_FIELD(run.devices), ASSAY_FIELD(threads), ASSAY_FIELD(json), ASSAY_FIELD(help), {0}};
    if (assay_arguments_read(arguments, "run", ASSAY_IN_PLAN, words, count, err) != 0)
        return -1;
    if (arguments->positional_count != 1)
        return assay_fail(err,
                          "a line has one model and its flags; put a name with spaces in quotes");
    if (assay_refuse_repeats(arguments, err) != 0)
        return -1;
    return assay_refuse(arguments, of_the_run, "one model of a plan", err);
}

static int add_job(struct assay_model_list *list, const struct assay_request *run,
                   const char *const *words, size_t count, struct assay_error *err)
{
    struct assay_model_job *job = &list->jobs[list->count++];
    if (read_own_arguments(&job->arguments, words, count, err) != 0 ||
        choose_folder(job, list, run->output, err) != 0)
        return -1;
    assay_canonical_folder(job->real_folder, job->folder);
    if (refuse_shared_folder(job, list, err) != 0 ||
        assay_arguments_inherit(&job->arguments, run->arguments, err) != 0 ||
        assay_request_parse(&job->request, run->command, &job->arguments, err) != 0)
        return -1;
    job->request.output = job->folder;
    job->request.device = run->run.devices.items[0]; /* a process that runs a model has only one */

    if (assay_count_run_files(&job->files, &job->request, err) != 0)
        return -1;
    job->first_file = list->files;
    list->files += job->files;
    /* A task's parent has done this, and a lone model is about to. */
    if (list->lone || ASSAY_GIVEN(run, run.task))
        return 0;
    return assay_check_model_request(&job->request, err);
}

static int add_line(struct assay_model_list *list, const struct assay_request *run,
                    const struct assay_plan_line *line, struct assay_error *err)
{
    const char **words = assay_alloc(line->count, sizeof *words, err);
    if (!words)
        return -1;
    const char *word = list->plan.words.data + line->start;
    for (size_t i = 0; i < line->count; i++) {
        words[i] = word;
        word += strlen(word) + 1;
    }
    const int status = add_job(list, run, words, line->count, err);
    free((void *)words);
    if (status != 0)
        assay_describe(err, err->status, "%s, line %zu: %s", run->run.plan, line->number,
                       err->message);
    return status;
}

int assay_model_list_read(struct assay_model_list *list, const struct assay_request *run,
                          struct assay_error *err)
{
    const char *plan = run->run.plan;
    /* With --slurm, what follows "--" is for sbatch. */
    list->named = run->positional_count - (run->run.slurm ? run->after_dashes : 0);
    list->lone = !plan && list->named == 1;
    if (!plan && !list->named)
        return assay_fail(err, "run needs a MODEL, or --plan FILE");
    if (plan && assay_plan_file_read(&list->plan, plan, err) != 0)
        return -1;

    const struct assay_plan_line *lines = (const struct assay_plan_line *)list->plan.lines.data;
    const size_t line_count = list->plan.lines.size / sizeof *lines;
    list->jobs = assay_alloc(list->named + line_count, sizeof *list->jobs, err);
    if (!list->jobs)
        return -1;
    for (size_t i = 0; i < list->named; i++)
        if (add_job(list, run, (const char *const[]){"--", run->positionals[i]}, 2, err) != 0)
            return -1;
    for (size_t i = 0; i < line_count; i++)
        if (add_line(list, run, &lines[i], err) != 0)
            return -1;
    return 0;
}

void assay_model_list_free(struct assay_model_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        assay_request_free(&list->jobs[i].request);
        assay_arguments_free(&list->jobs[i].arguments);
    }
    free(list->jobs);
    assay_plan_file_free(&list->plan);
}
