#include "run/writing.h"

#include <omp.h>

#include "base/parallel.h"
#include "eval/reports/cells.h"
#include "gguf/writer.h"
#include "quantize/settings.h"

enum {
    MOST_STAGED_FILES = 4 /* an interruption costs their encoding */
};

/* The share of the weights that each type holds, the largest first. */
static json_t *types_json(const struct assay_source *content)
{
    uint64_t weights[ASSAY_TYPE_LIMIT] = {0};
    json_t *shares = json_object();
    for (const struct assay_tensor *t = content->tensors;
         t < content->tensors + content->tensor_count; t++)
        weights[t->type->id] += t->rows * t->cols;
    for (size_t most = 0;; weights[most] = 0) {
        for (size_t id = 0; id < ASSAY_TYPE_LIMIT; id++)
            most = weights[id] > weights[most] ? id : most;
        if (!weights[most])
            return shares;
        assay_result_set_real(shares, assay_types[most].name,
                              (double)weights[most] / (double)assay_source_weights(content));
    }
}

/* Writes the file into the staging folder, and lists its parts and then its recipe. */
static int stage_parts(const struct assay_run_state *run, struct assay_run_file *file,
                       struct assay_error *err)
{
    const struct assay_folder *folder = &run->folder;
    char path[PATH_MAX], recipe[PATH_MAX];
    struct assay_parts parts = {0};
    int status = -1;
    if (assay_path(path, err, "%s/%s.gguf", folder->staging, file->name) != 0 ||
        assay_path(recipe, err, "%s/%s.recipe", folder->staging, file->name) != 0 ||
        assay_parts_lay_out(&parts, file->output->content, path, file->output->params.split, err) !=
            0)
        goto done;
    parts.freed_bytes = file->output->parts.freed_bytes;
    if (assay_write_recipe(file->output, recipe, true, err) != 0 ||
        assay_gguf_write_parts(&parts, true, err) != 0)
        goto done;
    for (size_t i = 0; i < parts.count; i++)
        assay_buffer_printf(&file->staged_names, "%s%c", assay_base_name(parts.items[i].path), 0);
    assay_buffer_printf(&file->staged_names, "%s%c", assay_base_name(recipe), 0);
    status = assay_buffer_check(&file->staged_names, err);
done:
    assay_parts_free(&parts);
    return status;
}

/* Old and new parts must never load as one model. So all the old parts go first, unless one whole
 * file takes the place of another, and the first of the new parts comes last. */
static int install_parts(const json_t *record, const struct assay_run_state *run,
                         const struct assay_run_file *file, struct assay_error *err)
{
    const json_t *parts = json_object_get(record, "parts");
    const bool is_one_file = json_array_size(parts) == 2; /* with its recipe */
    const char *first = text_of(json_array_get(parts, 0), "name"),
               *recipe = text_of(json_array_get(parts, json_array_size(parts) - 1), "name");
    int status = -1;
    struct assay_buffer old_names = {0};
    if (assay_run_file_names(&old_names, file, err) != 0)
        goto done;
    for (const char *name = NULL; assay_next_word(&name, &old_names);) {
        if (strcmp(name, recipe) == 0 || (is_one_file && strcmp(name, first) == 0))
            continue;
        if (assay_folder_discard(&run->folder, name, err) != 0)
            goto done;
    }
    for (size_t i = json_array_size(parts); i-- > 0;)
        if (assay_install_part(&run->folder, json_array_get(parts, i), err) != 0)
            goto done;
    status = 0;
done:
    assay_buffer_free(&old_names);
    return status;
}

static int stage_file(const struct assay_run_state *run, struct assay_run_file *file,
                      struct assay_error *err)
{
    const struct assay_output *output = file->output;
    json_t *record = json_pack("{ss sO s{so}}", "weights", run->weights.text, "settings",
                               file->settings, "about", "types", types_json(output->content));
    if (!record)
        return assay_fail_machine(err, "out of memory");
    if (output->is_calibrated && json_object_size(run->overlaps))
        json_object_set(record, "overlaps", run->overlaps);

    assay_describe_output(json_object_get(record, "about"), output);
    json_object_del(json_object_get(record, "about"), "recipe"); /* a path */
    if (stage_parts(run, file, err) != 0) {
        json_decref(record);
        return -1;
    }
    file->staged = record;
    return 0;
}

bool assay_run_stage_file(struct assay_run_state *run, struct assay_run_file *file)
{
    struct assay_error problem;
    if (stage_file(run, file, &problem) != 0) {
        file->failure = problem;
        return false;
    }
    int waiting = 0;
    for (size_t i = 0; i < run->file_count; i++)
        waiting += run->files[i].staged != NULL;
    if (waiting >= MOST_STAGED_FILES || waiting >= omp_get_max_threads())
        assay_run_install_files(run);
    return true;
}

/* A failure stays with the file, and so does not stop the others. */
static int hash_parts(void *context, size_t index, void *scratch, struct assay_error *err)
{
    (void)scratch;
    const struct assay_run_state *run = context;
    struct assay_run_file *file = &run->files[index];
    for (const char *name = NULL; file->staged && assay_next_word(&name, &file->staged_names);)
        if (assay_add_part(file->staged, run->folder.staging, name, err) != 0) {
            file->failure = *err;
            break;
        }
    return 0;
}

static int install_file(const struct assay_run_state *run, struct assay_run_file *file,
                        struct assay_error *err)
{
    const struct assay_fingerprint print = assay_settings_fingerprint(file->settings);
    if (install_parts(file->staged, run, file, err) != 0 ||
        assay_folder_remember(&run->folder, file->name, &print, file->staged, err) != 0)
        return -1;
    file->made = json_incref(file->staged);
    return 0;
}

void assay_run_install_files(struct assay_run_state *run)
{
    struct assay_error problem;
    const bool is_hashed = assay_parallel(hash_parts, run, run->file_count, 0, &problem) == 0;
    for (struct assay_run_file *file = run->files; file < run->files + run->file_count; file++) {
        if (file->staged && !file->failure.status &&
            (!is_hashed || install_file(run, file, &problem) != 0))
            file->failure = problem;
        json_decref(file->staged);
        file->staged = NULL;
    }
}
