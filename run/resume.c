/* Which of a run's work the folder already has, and whether the rest can be written. */
#include <sys/stat.h>

#include "base/output.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "eval/reports/cells.h"
#include "gguf/superseded.h"
#include "kernels/device.h"
#include "run/publication.h"
#include "run/state.h"

void assay_run_file_set_name(struct assay_run_file *file, struct assay_string name)
{
    snprintf(file->name, sizeof file->name, "%.*s", (int)name.size, name.data);
    snprintf(file->partial_name, sizeof file->partial_name, "%s.draft", file->name);
    snprintf(file->measured_name, sizeof file->measured_name, "%s" ASSAY_MEASURED_ENDING,
             file->name);
}

static void list_file(struct assay_run_state *run, size_t index)
{
    struct assay_run_file *file = &run->files[index];
    file->output = &run->quantize_job.outputs[index];
    file->wanted = run->job->stage != ASSAY_MAKE || index == run->job->file;
    assay_run_file_set_name(file, assay_string_of(assay_base_name(file->output->stem.data)));
}

/* --force forgets only at the start, so that a later task can still resume. A file's record stays,
 * without its fingerprint, for as long as the file does. */
static bool starts_afresh(const struct assay_run_state *run)
{
    return run->folder.replace && run->job->stage <= ASSAY_PREPARE;
}

static int open_file(struct assay_run_state *run, struct assay_run_file *file,
                     struct assay_error *err)
{
    if (!file->wanted)
        return 0;
    if (run->job->stage == ASSAY_MAKE &&
        assay_folder_lock(&run->folder, file->name, false, err) != 0)
        return -1;
    file->last_record = assay_folder_recall(&run->folder, file->name, NULL);
    if (file->last_record && starts_afresh(run))
        return assay_folder_remember(&run->folder, file->name, &(struct assay_fingerprint){0},
                                     file->last_record, err);
    return 0;
}

static void forget_shared_work(const struct assay_run_state *run)
{
    assay_folder_remove(&run->folder, ASSAY_MEASURED_ENDING ".record");
    assay_folder_remove(&run->folder, ".draft");
    assay_folder_remove(&run->folder, ".base");
    assay_folder_forget(&run->folder, ASSAY_OWN_TEXT_RECORD);
    if (assay_run_has_imatrix(run))
        assay_folder_forget(&run->folder, ASSAY_IMATRIX_NAME);
}

/* A measurement is of the bytes that it met. It is made again if it failed, or to check another
 * GPU. */
static bool still_holds(const json_t *measured, const struct assay_run_file *file,
                        const struct assay_run_job *job)
{
    const struct assay_backend *backend = job->backend;
    const char *device = assay_json_text(json_object_get(measured, "build"), "device", "");
    if (!json_equal(json_object_get(measured, "parts"), json_object_get(file->made, "parts")) ||
        json_array_size(json_object_get(measured, "files")) != job->cache_count)
        return false;
    return job->stage == ASSAY_REPORT ||
           (!json_object_get(measured, "failure") &&
            (assay_is_cpu(backend) || strcmp(device, backend->device) == 0));
}

static bool is_as_asked(const struct assay_run_file *file, const struct assay_run_state *run)
{
    char recipe[PATH_MAX];
    const json_t *parts = json_object_get(file->last_record, "parts");
    return assay_record_has_settings(file->last_record, file, run) &&
           assay_folder_find_part(recipe, &run->folder,
                                  json_array_get(parts, json_array_size(parts) - 1));
}

static int recall_file(void *context, size_t index, void *scratch, struct assay_error *err)
{
    (void)scratch;
    (void)err;
    const struct assay_run_state *run = context;
    struct assay_run_file *file = &run->files[index];
    if (file->last_record && (!file->output || is_as_asked(file, run)) &&
        assay_folder_has_parts(&run->folder, file->last_record)) {
        file->reused = true;
        file->made = json_incref(file->last_record);
        json_t *measured = assay_folder_recall(&run->folder, file->measured_name, &run->measuring);
        file->measured =
            measured && still_holds(measured, file, run->job) ? json_incref(measured) : NULL;
        json_decref(measured);
    }
    if (!file->output)
        file->wanted = file->made != NULL;
    return 0;
}

/* The output was planned before the folder was locked, so its old parts are looked for again. */
int assay_run_file_names(struct assay_buffer *names, const struct assay_run_file *file,
                         struct assay_error *err)
{
    struct assay_parts parts = file->output->parts;
    parts.superseded = (struct assay_buffer){0};
    const int status = assay_superseded_find(&parts, err);
    for (const char *path = NULL; assay_next_word(&path, &parts.superseded);)
        assay_buffer_printf(names, "%s%c", assay_base_name(path), 0);
    assay_buffer_free(&parts.superseded);
    if (status != 0)
        return -1;
    for (size_t i = 0; i < parts.count; i++)
        assay_buffer_printf(names, "%s%c", assay_base_name(parts.items[i].path), 0);
    assay_buffer_printf(names, "%s.recipe%c", file->name, 0);
    return assay_buffer_check(names, err);
}

static int check_name(const struct assay_run_state *run, const char *name, struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/%s", run->folder.path, name) != 0 ||
        assay_source_protect(run->job->model->source, path, err) != 0)
        return -1;
    return assay_folder_check(&run->folder, name, err);
}

static int check_file_names(const struct assay_run_state *run, const struct assay_run_file *file,
                            struct assay_error *err)
{
    struct assay_buffer names = {0};
    int status = assay_run_file_names(&names, file, err);
    for (const char *name = NULL; status == 0 && assay_next_word(&name, &names);)
        status = check_name(run, name, err);
    assay_buffer_free(&names);
    return status;
}

/* The partial models are all there at once, and each goes when its file is whole. */
static int check_room(const struct assay_run_state *run, struct assay_error *err)
{
    const bool encoded = run->quantize_job.shared_params.effort > ASSAY_FAST;
    uint64_t total = 0, largest = 0;
    for (const struct assay_run_file *file = run->files; file < run->files + run->job->file_count;
         file++) {
        const struct assay_budget *budget = &file->output->params.recipe->budget;
        char path[PATH_MAX];
        struct stat partial = {0};
        if (!assay_is_unmade(file))
            continue;
        if (encoded && assay_path(path, err, "%s/%s", run->folder.state, file->partial_name) == 0)
            stat(path, &partial);
        const uint64_t bytes = assay_max(file->output->parts.bytes,
                                         assay_budget_bytes(budget, run->quantize_job.source));
        total += bytes - assay_min(bytes, 512 * (uint64_t)partial.st_blocks);
        largest = assay_max(largest, bytes);
    }
    return assay_require_room(run->folder.path, total + (encoded ? largest : 0), err);
}

/* It gets a record, so that it stays among the sums, but no claim. */
static int adopt_imatrix(struct assay_run_state *run, struct assay_error *err)
{
    json_t *record = assay_folder_recall(&run->folder, ASSAY_IMATRIX_NAME, NULL);
    run->imatrix = json_pack("{ss}", "weights", run->weights.text);
    int status = assay_add_part(run->imatrix, run->folder.path, ASSAY_IMATRIX_NAME, err);
    if (status == 0 &&
        !json_equal(json_object_get(record, "parts"), json_object_get(run->imatrix, "parts")))
        status = assay_folder_remember(&run->folder, ASSAY_IMATRIX_NAME, NULL, run->imatrix, err);
    json_decref(record);
    return status;
}

/* An imatrix that was given may be in the folder already. */
static int find_imatrix(struct assay_run_state *run, struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/" ASSAY_IMATRIX_NAME, run->folder.path) != 0)
        return -1;
    if (run->job->params.imatrix && assay_source_protect(run->job->model->source, path, err) != 0) {
        return adopt_imatrix(run, err);
    }
    json_t *record = assay_folder_recall(&run->folder, ASSAY_IMATRIX_NAME, &run->calibration);
    run->imatrix = assay_folder_has_parts(&run->folder, record) ? json_incref(record) : NULL;
    json_decref(record);
    return run->imatrix ? 0 : check_name(run, ASSAY_IMATRIX_NAME, err);
}

int assay_run_resume(struct assay_run_state *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    for (size_t i = 0; i < job->file_count; i++)
        list_file(run, i);
    if (assay_run_take_fingerprints(run, err) != 0 || assay_run_add_earlier(run, err) != 0)
        return -1;
    for (const char *const *name = assay_report_names; *name; name++)
        if (check_name(run, *name, err) != 0)
            return -1;
    if (starts_afresh(run))
        forget_shared_work(run);
    for (size_t i = 0; i < job->file_count; i++)
        if (open_file(run, &run->files[i], err) != 0)
            return -1;
    if (assay_parallel(recall_file, run, run->file_count, 0, err) != 0)
        return -1;
    for (size_t i = 0; i < job->file_count; i++)
        if (assay_is_unmade(&run->files[i]) && check_file_names(run, &run->files[i], err) != 0)
            return -1;
    if (assay_run_has_imatrix(run) && find_imatrix(run, err) != 0)
        return -1;
    return job->stage == ASSAY_REPORT ? 0 : check_room(run, err);
}
