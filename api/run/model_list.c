#include "api/run/model_list.h"

#include <string.h>

#include "api/run/model.h"

/* A line that has one flag of a group gets none of that group from the command line. */
static bool overrides(const struct arguments *line, enum flag flag)
{
    static const enum flag groups[][3] = {{FLAG_TYPE, FLAG_SIZE, FLAG_BPW},
                                          {FLAG_CALIB, FLAG_IMATRIX, FLAG_CALIB}};
    for (size_t g = 0; g < ASSAY_COUNT(groups); g++)
        for (size_t i = 0; i < ASSAY_COUNT(groups[g]); i++)
            if (groups[g][i] == flag)
                return line->values[groups[g][0]] || line->values[groups[g][1]] ||
                       line->values[groups[g][2]];
    return line->values[flag] && flag != FLAG_SET && flag != FLAG_REMOVE;
}

static void give(struct arguments *args, struct given given)
{
    args->values[given.flag] = given.value;
    args->flags[args->flag_count++] = given;
}

/* The model's name, without its owner, its revision or its ending. */
static int name_folder(char folder[PATH_MAX], const char *parent, const char *model,
                       struct assay_error *err)
{
    char whole[PATH_MAX];
    const bool on_hub = assay_starts_with(model, "hf:");
    if (!assay_is_folder(model) || !realpath(model, whole))
        snprintf(whole, sizeof whole, "%.*s", (int)strcspn(model, on_hub ? "@" : ""), model);
    char *snapshot = strstr(whole, "/snapshots/");
    if (snapshot && strstr(whole, "/models--"))
        *snapshot = '\0';
    const char *name = assay_base_name(whole);
    name += strspn(name, ".");
    const int size = (int)(strlen(name) - (assay_ends_with(name, ".gguf") ? strlen(".gguf") : 0));
    return assay_path(folder, err, "%s/%.*s", parent, size ? size : -1, size ? name : "model");
}

/* One spelling for a folder, which need not exist yet. Links are followed as far as there are any.
 */
static void spell_out(char out[PATH_MAX], const char *folder)
{
    char next[PATH_MAX];
    struct assay_error ignored;
    if (!realpath(*folder == '/' ? "/" : ".", out))
        *out = '\0';
    for (size_t size; *(folder += strspn(folder, "/")); folder += size) {
        size = strcspn(folder, "/");
        const struct assay_string part = {folder, size};
        if (assay_string_is(part, "..") && strrchr(out, '/'))
            *strrchr(out, '/') = '\0';
        else if (!assay_string_is(part, ".") &&
                 assay_path(next, &ignored, "%s/%.*s", out, (int)size, folder) == 0 &&
                 !realpath(next, out))
            memcpy(out, next, sizeof next);
    }
}

static int place(struct model_list *model_list, struct model_job *model_job, const char *parent,
                 const struct arguments *line, struct assay_error *err)
{
    const char *own = line->values[FLAG_OUTPUT];
    if (own && !assay_is_inner_path(own))
        return assay_fail(err, "-o in a plan names a folder inside the run's, and %s is not", own);
    if ((model_list->lone ? assay_path(model_job->folder, err, "%s", parent)
         : own            ? assay_path(model_job->folder, err, "%s/%s", parent, own)
                          : name_folder(model_job->folder, parent, line->positionals[0], err)) != 0)
        return -1;
    spell_out(model_job->real_folder, model_job->folder);
    for (const struct model_job *other = model_list->model_jobs; other < model_job; other++)
        if (strcmp(other->real_folder, model_job->real_folder) == 0)
            return assay_fail(
                err, "%s and %s would share the folder %s; in a plan, -o NAME gives one another",
                other->args.positionals[0], line->positionals[0], model_job->folder);
    return 0;
}

static int add_model_job(struct model_list *model_list, const struct arguments *args,
                         const struct arguments *line, struct assay_error *err)
{
    struct model_job *model_job = &model_list->model_jobs[model_list->count++];
    struct arguments *own = &model_job->args;
    own->flags = assay_alloc(args->flag_count + line->flag_count, sizeof *own->flags, err);
    own->positionals = assay_alloc(1, sizeof *own->positionals, err);
    if (!own->flags || !own->positionals ||
        place(model_list, model_job, args->values[FLAG_OUTPUT], line, err) != 0)
        return -1;
    own->positionals[own->positional_count++] = line->positionals[0];
    for (size_t i = 0; i < args->flag_count; i++)
        if (!overrides(line, args->flags[i].flag))
            give(own, args->flags[i]);
    for (size_t i = 0; i < line->flag_count; i++)
        give(own, line->flags[i]);
    own->values[FLAG_OUTPUT] = model_job->folder;
    model_job->first_file = model_list->files;
    const int status =
        count_files(&model_job->files, own, !args->values[FLAG_TASK] && !model_list->lone, err);
    model_list->files += model_job->files;
    return status;
}

static int add_line(struct model_list *model_list, const struct arguments *args,
                    const struct assay_plan_line *line, struct assay_error *err)
{
    static const enum flag allowed[] = {MODEL_FLAGS, FLAG_END},
                           of_the_run[] = {FLAG_DEVICE, FLAG_THREADS, FLAG_JSON, FLAG_HELP,
                                           FLAG_END},
                           lists[] = {MODEL_LISTS, FLAG_END};
    char **words = assay_alloc(line->count + 1, sizeof *words, err);
    if (!words)
        return -1;
    words[0] = "run";
    for (size_t i = 0, at = line->start; i < line->count; at += strlen(words[++i]) + 1)
        words[i + 1] = model_list->plan.words.data + at;
    struct arguments own;
    int status = parse_arguments(&own, (int)line->count + 1, words, allowed, err);
    if (status == 0 && own.positional_count != 1)
        status =
            assay_fail(err, "a line has one model and its flags; put a name with spaces in quotes");
    if (status == 0)
        status = refuse_repeats(&own, lists, err);
    if (status == 0)
        status = refuse_flags(&own, of_the_run, "one model of a plan", err) != 0
                     ? -1
                     : add_model_job(model_list, args, &own, err);
    free_arguments(&own);
    free((void *)words);
    return status == 0
               ? 0
               : assay_failure(assay_describe(err, err->status, "%s, line %zu: %s",
                                              args->values[FLAG_PLAN], line->number, err->message));
}

int model_list_read(struct model_list *model_list, const struct arguments *args, size_t models,
                    struct assay_error *err)
{
    const char *plan = args->values[FLAG_PLAN];
    if (!plan && !models)
        return assay_fail(err, "run needs a MODEL, or --plan FILE");
    if (plan && assay_plan_file_read(&model_list->plan, plan, err) != 0)
        return -1;
    const struct assay_plan_line *lines =
        (const struct assay_plan_line *)model_list->plan.lines.data;
    const size_t line_count = model_list->plan.lines.size / sizeof *lines;
    model_list->lone = !plan && models == 1;
    model_list->model_jobs = assay_alloc(models + line_count, sizeof *model_list->model_jobs, err);
    int status = model_list->model_jobs ? 0 : -1;
    for (size_t i = 0; i < models && status == 0; i++)
        status = add_model_job(model_list, args,
                               &(struct arguments){.positionals = args->positionals + i}, err);
    for (size_t i = 0; i < line_count && status == 0; i++)
        status = add_line(model_list, args, &lines[i], err);
    return status;
}

void model_list_free(struct model_list *model_list)
{
    for (size_t i = 0; i < model_list->count; i++)
        free_arguments(&model_list->model_jobs[i].args);
    free(model_list->model_jobs);
    assay_plan_file_free(&model_list->plan);
}
