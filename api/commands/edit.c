/* Every file is checked before the first is written, and only one model is open at a time. */
#include <string.h>

#include "api/commands.h"
#include "api/shared/copying.h"
#include "api/shared/edits.h"
#include "base/output.h"
#include "base/progress.h"
#include "base/replacing.h"
#include "gguf/reader.h"
#include "gguf/superseded.h"
#include "gguf/writer.h"
#include "run/editing.h"

/* A whole file, or the first part of a split model, which has all its metadata. */
struct model {
    char *path; /* as it was named */
    char *real; /* absolute, and behind any symbolic links */
    struct stat info;
    /* The first model that is this file, perhaps through a hard link; and, in that one, their
     * number. */
    struct model *first_name;
    size_t names;
    struct assay_file_part written; /* its counts, once it is edited in place */
};

struct editing {
    const struct assay_request *request;
    json_t *edits;
    bool in_place;
    struct model *models; /* each once, however often it was named */
    size_t count;
    struct assay_file_set inputs; /* every part of each */
    json_t *listing;              /* of the folder for copies */
    json_t *files;                /* for the result */
};

/* Of a file that is not a part, 0 and 0. */
static int read_part_number(double *index, double *count, const char *path, struct assay_error *err)
{
    struct assay_source *source = assay_gguf_open_alone(path, err);
    if (!source)
        return -1;
    *index = assay_keys_number(&source->keys, "split.no", 0);
    *count = assay_keys_number(&source->keys, "split.count", 0);
    assay_source_close(source);
    return 0;
}

/* A later part stands for its model, which is looked for beside it, and then beside its target. */
static int find_model(char out[PATH_MAX], const char *positional, struct assay_error *err)
{
    char real[PATH_MAX];
    double index, count, first_count;
    if (read_part_number(&index, &count, positional, err) != 0)
        return -1;
    if (index == 0)
        return assay_path(out, err, "%s", positional);
    if (assay_real_path(real, positional, err) != 0)
        return -1;
    const char *const paths[] = {positional, real};
    for (size_t i = 0; i < ASSAY_COUNT(paths); i++) {
        struct assay_part_name name;
        if (assay_parse_part_path(&name, paths[i]) &&
            assay_part_path(out, name.prefix, 0, name.count, err) == 0 &&
            read_part_number(&index, &first_count, out, err) == 0 && index == 0 &&
            first_count == count)
            return 0;
    }
    return assay_fail(
        err, "%s is a later part; the first, which has the metadata, is missing or damaged",
        positional);
}

static int add_inputs(struct editing *job, const char *path, struct assay_error *err)
{
    struct assay_part_name name;
    char part[PATH_MAX];
    const size_t count = assay_parse_part_path(&name, path) ? name.count : 0;
    for (size_t i = 0; i < count; i++)
        if (assay_part_path(part, name.prefix, i, count, err) != 0 ||
            assay_file_set_add(&job->inputs, part, err) != 0)
            return -1;
    return assay_file_set_add(&job->inputs, path, err);
}

/* `seen` has a key for each model so far. Links of two names to one file are one model in place,
 * but give two copies. */
static int add_model(struct editing *job, json_t *seen, const char *positional,
                     struct assay_error *err)
{
    char path[PATH_MAX], real[PATH_MAX], key[PATH_MAX];
    if (find_model(path, positional, err) != 0 || assay_real_path(real, path, err) != 0 ||
        assay_path(key, err, "%s/%s", real, job->in_place ? "" : assay_base_name(path)) != 0)
        return -1;
    if (json_object_get(seen, key))
        return 0;
    struct model *model = &job->models[job->count++];
    model->path = assay_copy_string(path, err);
    model->real = assay_copy_string(real, err);
    if (!model->path || !model->real || json_object_set_new_nocheck(seen, key, json_true()) != 0)
        return assay_fail_machine(err, "out of memory");
    if (stat(real, &model->info) != 0)
        return assay_fail_errno(err, "%s", path);
    return add_inputs(job, path, err);
}

static int find_hard_links(struct editing *job, struct assay_error *err)
{
    struct assay_file_set seen = {0};
    int status = 0;
    for (size_t i = 0; i < job->count && status == 0; i++) {
        struct model *model = &job->models[i];
        model->first_name = model;
        if (model->info.st_nlink > 1 && assay_file_set_has(&seen, model->real))
            model->first_name = &job->models[assay_file_set_index(&seen, model->real)];
        model->first_name->names++;
        status = assay_file_set_add(&seen, model->real, err);
    }
    assay_file_set_free(&seen);
    return status;
}

static int list_models(struct editing *job, struct assay_error *err)
{
    const struct assay_request *request = job->request;
    job->models = assay_alloc(request->positional_count, sizeof *job->models, err);
    if (!job->models)
        return -1;
    json_t *seen = json_object();
    int status = 0;
    for (size_t i = 0; i < request->positional_count && status == 0; i++)
        status = add_model(job, seen, request->positionals[i], err);
    json_decref(seen);
    if (status != 0)
        return -1;
    return find_hard_links(job, err);
}

static int plan_in_place(struct assay_copy *copy, const struct editing *job, const char *path,
                         struct assay_error *err)
{
    copy->source = assay_gguf_open_alone(path, err);
    if (!copy->source)
        return -1;
    copy->source->files.size = 0; /* this once, the input is the output */
    return assay_copy_plan(copy, job->request, job->edits, job->request->params.split, path, err);
}

static int check_in_place(const struct editing *job, const struct model *model,
                          struct assay_error *err)
{
    struct assay_copy copy = {0};
    struct assay_output *output = NULL;
    int status = -1;
    if (plan_in_place(&copy, job, model->path, err) != 0 ||
        assay_gguf_check(&copy.parts, true, err) != 0)
        goto done;
    if (model->first_name->names < model->info.st_nlink) {
        assay_fail(err,
                   "%s has %zu hard links, and those not named would miss the edit; name them all, "
                   "or write a copy with -o",
                   model->path, (size_t)model->info.st_nlink);
        goto done;
    }
    output = assay_output_open(model->path, true, err);
    if (output)
        status = assay_output_base_on(output, &model->info, err);
done:
    assay_output_close(output);
    assay_copy_close(&copy);
    return status;
}

/* Sets `overtaken` if it failed because another file took that name meanwhile. The old one is held
 * open, so that no new file can have its inode. */
static int rewrite(bool *overtaken, const struct editing *job, struct model *model,
                   struct assay_error *err)
{
    struct assay_input held = {0};
    struct assay_copy copy = {0};
    struct stat before, after;
    int status = -1;
    *overtaken = false;
    if (assay_input_open(&held, model->real, err) != 0)
        goto done;
    if (fstat(held.fd, &before) != 0) {
        assay_fail_errno(err, "%s", model->path);
        goto done;
    }
    if (plan_in_place(&copy, job, model->real, err) != 0 ||
        assay_gguf_rewrite(&copy.parts, &before, err) != 0) {
        *overtaken = stat(model->real, &after) == 0 && after.st_ino != before.st_ino;
        goto done;
    }
    model->written = (struct assay_file_part){.count = copy.parts.items->count,
                                              .bytes = copy.parts.items->bytes};
    status = 0;
done:
    assay_copy_close(&copy);
    assay_input_close(&held);
    return status;
}

/* A further hard link follows the first to the new file. If another writer gets there first, the
 * edit is made again on its file, so that both count. */
static int replace_file(const struct editing *job, struct model *model, struct assay_error *err)
{
    struct stat now;
    if (model->first_name != model && stat(model->real, &now) == 0 &&
        assay_is_unchanged(&model->info, &now)) {
        model->written = model->first_name->written;
        return assay_replace_with_link(model->real, model->first_name->real, err);
    }
    bool overtaken;
    while (rewrite(&overtaken, job, model, err) != 0)
        if (!overtaken)
            return -1;
    return 0;
}

/* A run's folder may have the file, or a link to it. */
static int edit_in_place(struct editing *job, struct model *model, struct assay_error *err)
{
    struct assay_folder_edit edit = {0};
    int status = -1;
    if (assay_folder_edit_begin(&edit, model->real, err) == 0 &&
        (edit.path || assay_folder_edit_begin(&edit, model->path, err) == 0) &&
        replace_file(job, model, err) == 0)
        status = assay_folder_edit_end(&edit, err);
    assay_folder_edit_close(&edit);
    if (status != 0)
        return -1;
    return assay_list_written(job->files, model->path, &model->written, err);
}

/* A split input is written whole, or split anew, so its part number is dropped. */
static int name_copy(char out[PATH_MAX], const char *where, const char *input,
                     struct assay_error *err)
{
    struct assay_part_name name;
    if (!assay_is_folder(where))
        return assay_path(out, err, "%s", where);
    if (assay_parse_part_path(&name, assay_base_name(input)))
        return assay_path(out, err, "%s/%.*s.gguf", where, (int)name.prefix.size, name.prefix.data);
    return assay_path(out, err, "%s/%s", where, assay_base_name(input));
}

static int plan_copy(struct assay_copy *copy, struct editing *job, const struct model *model,
                     struct assay_error *err)
{
    char out[PATH_MAX];
    if (name_copy(out, job->request->output, model->path, err) != 0)
        return -1;
    copy->source = assay_gguf_open(model->path, err);
    if (!copy->source ||
        assay_copy_plan(copy, job->request, job->edits, job->request->params.split, out, err) != 0)
        return -1;
    return assay_superseded_find_among(&copy->parts, &job->listing, &job->inputs, err);
}

/* `taken` has a key for the real path of each output so far. */
static int take_path(json_t *taken, const char *path, struct assay_error *err)
{
    char real[PATH_MAX];
    if (assay_real_path(real, path, err) != 0)
        return -1;
    if (json_object_get(taken, real))
        return assay_fail(err, "two files would be written to %s", path);
    if (json_object_set_new_nocheck(taken, real, json_true()) != 0)
        return assay_fail_machine(err, "out of memory");
    return 0;
}

/* No copy may land on another's input or output, or have another's name. */
static int check_copy(struct editing *job, json_t *taken, const struct model *model,
                      struct assay_error *err)
{
    struct assay_copy copy = {0};
    const struct assay_parts *parts = &copy.parts;
    int status = -1;
    if (plan_copy(&copy, job, model, err) != 0 ||
        assay_gguf_protect(parts, &job->inputs, err) != 0 ||
        assay_gguf_check(parts, job->request->force, err) != 0 ||
        take_path(taken, parts->name, err) != 0)
        goto done;
    for (size_t i = 0; i < parts->count && parts->count > 1; i++)
        if (take_path(taken, parts->items[i].path, err) != 0)
            goto done;
    status = 0;
done:
    assay_copy_close(&copy);
    return status;
}

static int write_copy(struct editing *job, const struct model *model, struct assay_error *err)
{
    struct assay_copy copy = {0};
    int status = -1;
    if (plan_copy(&copy, job, model, err) == 0 &&
        assay_gguf_write_parts(&copy.parts, job->request->force, err) == 0)
        status = assay_list_copy(job->files, &copy, err);
    assay_copy_close(&copy);
    return status;
}

static int check_result(const struct editing *job, json_t *taken, struct assay_error *err)
{
    const char *path = job->request->json;
    if (assay_check_result_paths(job->request, NULL, err) != 0)
        return -1;
    if (!path || assay_is_stream(path))
        return 0;
    if (assay_file_set_has(&job->inputs, path))
        return assay_fail(err, "the output %s is also an input; choose another name", path);
    return take_path(taken, path, err);
}

static int check_all(struct editing *job, struct assay_error *err)
{
    json_t *taken = json_object();
    int status = check_result(job, taken, err);
    assay_silence_notes(true); /* they come as each file is written */
    for (const struct model *model = job->models; model < job->models + job->count && status == 0;
         model++)
        status =
            job->in_place ? check_in_place(job, model, err) : check_copy(job, taken, model, err);
    assay_silence_notes(false);
    json_decref(taken);
    return status;
}

static int write_all(struct editing *job, struct assay_error *err)
{
    for (size_t i = 0; i < job->count; i++) {
        struct model *model = &job->models[i];
        const int status =
            job->in_place ? edit_in_place(job, model, err) : write_copy(job, model, err);
        if (status == 0)
            continue;
        if (i > 0)
            assay_note("the %zu file(s) before %s were written", i, model->path);
        return -1;
    }
    return 0;
}

static int check_request(const struct editing *job, struct assay_error *err)
{
    const struct assay_request *request = job->request;
    const struct assay_split *split = &request->params.split;
    const char *out = request->output;
    if (json_object_size(job->edits) == 0)
        return assay_fail(err,
                          "nothing to change: give --set, --remove, --chat-template or --metadata");
    if (job->in_place == (out != NULL))
        return assay_fail(err, "edit needs either -o OUT, for copies, or --in-place");
    if (job->in_place && (split->most_bytes || split->most_tensors))
        return assay_fail(err, "a file cannot be split --in-place");
    if (out && (assay_ends_with(out, "/") ||
                (request->positional_count > 1 && !assay_ends_with(out, ".gguf"))))
        return assay_make_folder(out, err);
    return 0;
}

static int run(json_t **result, const struct assay_request *request, struct assay_error *err)
{
    struct editing job = {.request = request,
                          .edits = assay_request_edits(request, err),
                          .in_place = request->in_place || (request->force && !request->output),
                          .files = json_array()};
    int status = -1;
    if (!job.edits || check_request(&job, err) != 0 || list_models(&job, err) != 0 ||
        check_all(&job, err) != 0 || write_all(&job, err) != 0)
        goto done;
    status = assay_written_result(result, request, job.files, err);
done:
    for (size_t i = 0; i < job.count; i++) {
        free(job.models[i].path);
        free(job.models[i].real);
    }
    free(job.models);
    assay_file_set_free(&job.inputs);
    json_decref(job.listing);
    json_decref(job.files);
    json_decref(job.edits);
    return status;
}

const struct assay_command assay_command_edit = {
    .name = "edit",
    .usage = "FILE... --set KEY=VALUE (--in-place | -o OUT)",
    .bit = ASSAY_IN_EDIT,
    .least_positionals = 1,
    .most_positionals = SIZE_MAX,
    .run = run,
};
