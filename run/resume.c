#include "run/resume.h"

#include <sys/stat.h>

#include "base/output.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "base/scratch_file.h"

#include "kernels/device.h"
#include "run/earlier.h"
#include "run/fingerprints.h"
#include "run/publication.h"
#include "run/texts.h"

/* Until version 0.2.0, the name of a size's file ended with the size. */
static json_t *recall_former(const struct assay_run_state *run, const struct assay_run_file *file)
{
    char name[NAME_MAX];
    if (!assay_is_sized(file->output->params.recipe))
        return NULL;
    snprintf(name, sizeof name, "%.*s", (int)(strrchr(file->name, '-') - file->name), file->name);
    return assay_folder_recall(&run->folder, name, NULL);
}

static int list_files(struct assay_run_state *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    run->files = assay_alloc(job->file_count, sizeof *run->files, err);
    if (!run->files)
        return -1;
    run->file_count = job->file_count;
    for (size_t i = 0; i < job->file_count; i++) {
        struct assay_run_file *file = &run->files[i];
        file->output = &run->quantize_job.outputs[i];
        file->wanted = job->stage != ASSAY_MAKE || i == job->file;
        assay_run_file_set_name(file, assay_base_name(file->output->stem.data));
        file->former_record = recall_former(run, file);
    }
    return 0;
}

/* --force forgets only at the start, so that a later task can still resume. A file's record stays,
 * without its fingerprint, for as long as the file does. */
static bool starts_afresh(const struct assay_run_state *run)
{
    const enum assay_run_stage stage = run->job->stage;
    return run->folder.replace && (stage == ASSAY_WHOLE_RUN || stage == ASSAY_PREPARE);
}

static int read_last_record(struct assay_run_state *run, struct assay_run_file *file,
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
    assay_folder_remove(&run->folder, ASSAY_PARTIAL_MODEL_ENDING);
    assay_folder_remove(&run->folder, ASSAY_BASE_ENDING);
    assay_folder_forget(&run->folder, ASSAY_OWN_TEXT_RECORD);
    assay_folder_forget(&run->folder, ASSAY_ANSWERS_RECORD);
    if (assay_run_has_imatrix(run))
        assay_folder_forget(&run->folder, ASSAY_IMATRIX_NAME);
}

/* A measurement holds only for the bytes that were measured. It is made again if it failed, to
 * gain or lose its chat figures, or to check another GPU. */
static bool still_holds(const json_t *measured, const struct assay_run_file *file,
                        const struct assay_run_state *run)
{
    const struct assay_run_job *job = run->job;
    const struct assay_backend *backend = job->backend;
    const char *device = assay_json_text(json_object_get(measured, "build"), "device", "");
    if (!json_equal(json_object_get(measured, "parts"), json_object_get(file->made, "parts")) ||
        json_array_size(json_object_get(measured, "files")) != job->cache_count)
        return false;
    if (job->stage == ASSAY_REPORT)
        return true;
    if (json_object_get(measured, "failure") || !assay_record_has_chat(measured, run))
        return false;
    return assay_is_cpu(backend) || strcmp(device, backend->device) == 0;
}

/* Whether the folder has the file as its record describes it. One that the job asks for must also
 * have the job's settings, and its recipe beside it. */
static bool is_made(const struct assay_run_file *file, const struct assay_run_state *run)
{
    char path[PATH_MAX];
    const json_t *record = file->last_record, *parts = json_object_get(record, "parts"),
                 *recipe = json_array_get(parts, json_array_size(parts) - 1);
    if (!record)
        return false;
    if (!assay_is_earlier(file) && (!assay_record_has_settings(record, file, run) ||
                                    !assay_folder_find_part(path, &run->folder, recipe)))
        return false;
    return assay_folder_has_parts(&run->folder, record);
}

/* Hashing a file takes long, so several are done at once. */
static int find_finished_work(void *context, size_t index, void *scratch, struct assay_error *err)
{
    (void)scratch;
    (void)err;
    const struct assay_run_state *run = context;
    struct assay_run_file *file = &run->files[index];
    if (!is_made(file, run)) {
        if (assay_is_earlier(file))
            file->wanted = false;
        return 0;
    }
    file->reused = true;
    file->made = json_incref(file->last_record);
    json_t *measured = assay_folder_recall(&run->folder, file->measured_name, &run->measuring);
    if (measured && still_holds(measured, file, run))
        file->measured = json_incref(measured);
    json_decref(measured);
    return 0;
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

/* A dry run makes no folder, so the nearest one that exists stands for it. */
static bool has_holes(const struct assay_run_state *run)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", run->folder.path);
    for (char *slash; !assay_exists(path) && (slash = strrchr(path, '/'));)
        *slash = '\0';
    return assay_can_punch_holes(assay_exists(path) ? path : ".");
}

/* The partial models are all there at once, and each goes as its file is written; or
 * afterwards, if the file system has no holes. */
uint64_t assay_run_disk_bytes(const struct assay_run_state *run)
{
    struct assay_error ignored;
    const bool has_partials = run->quantize_job.shared_params.effort > ASSAY_FAST;
    uint64_t total = 0, largest = 0;
    for (const struct assay_run_file *file = run->files; file < run->files + run->job->file_count;
         file++) {
        char path[PATH_MAX];
        struct stat partial = {0};
        if (!assay_is_unmade(file))
            continue;
        if (has_partials &&
            assay_path(path, &ignored, "%s/%s", run->folder.state, file->partial_name) == 0)
            stat(path, &partial);
        const uint64_t bytes = assay_planned_bytes(file->output);
        total += bytes - assay_min(bytes, 512 * (uint64_t)partial.st_blocks);
        largest = assay_max(largest, bytes);
    }
    return total + (has_partials && !has_holes(run) ? largest : 0);
}

/* The user's imatrix gets a record, so that it stays among the sums, but no claim. */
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

/* The folder's imatrix.gguf may be the very file that --imatrix names. */
static int find_imatrix(struct assay_run_state *run, struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/" ASSAY_IMATRIX_NAME, run->folder.path) != 0)
        return -1;
    if (run->job->params.imatrix && assay_source_protect(run->job->model->source, path, err) != 0)
        return adopt_imatrix(run, err);
    json_t *record = assay_folder_recall(&run->folder, ASSAY_IMATRIX_NAME, &run->calibration);
    run->imatrix = assay_folder_has_parts(&run->folder, record) ? json_incref(record) : NULL;
    json_decref(record);
    return run->imatrix ? 0 : check_name(run, ASSAY_IMATRIX_NAME, err);
}

int assay_run_resume(struct assay_run_state *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    if (list_files(run, err) != 0 || assay_run_take_fingerprints(run, err) != 0 ||
        assay_run_add_earlier(run, err) != 0)
        return -1;
    for (const char *const *name = assay_report_names; *name; name++)
        if (check_name(run, *name, err) != 0)
            return -1;
    if (starts_afresh(run))
        forget_shared_work(run);
    for (size_t i = 0; i < job->file_count; i++)
        if (read_last_record(run, &run->files[i], err) != 0)
            return -1;
    if (assay_parallel(find_finished_work, run, run->file_count, 0, err) != 0)
        return -1;
    for (size_t i = 0; i < job->file_count; i++)
        if (assay_is_unmade(&run->files[i]) && check_file_names(run, &run->files[i], err) != 0)
            return -1;
    if (assay_run_has_imatrix(run) && find_imatrix(run, err) != 0)
        return -1;
    if (job->stage == ASSAY_REPORT)
        return 0;
    return assay_require_room(run->folder.path, assay_run_disk_bytes(run), err);
}

int assay_run_survey(struct assay_run_state *run, struct assay_error *err)
{
    if (list_files(run, err) != 0)
        return -1;
    if (run->folder.replace || !assay_exists(run->folder.state))
        return 0;
    if (assay_run_take_fingerprints(run, err) != 0)
        return -1;
    for (size_t i = 0; i < run->file_count; i++)
        run->files[i].last_record = assay_folder_recall(&run->folder, run->files[i].name, NULL);
    run->imatrix = assay_folder_recall(&run->folder, ASSAY_IMATRIX_NAME, &run->calibration);
    return assay_parallel(find_finished_work, run, run->file_count, 0, err);
}
