#include "run/quantizing.h"

#include "base/blob.h"
#include "base/progress.h"
#include "eval/reports/cells.h"
#include "quantize/imatrix/file.h"
#include "quantize/settings.h"
#include "run/checking.h"
#include "run/measuring.h"
#include "run/writing.h"

static bool are_in_vocabulary(const uint32_t *tokens, size_t count, const struct assay_model *model)
{
    for (size_t i = 0; i < count; i++)
        if (tokens[i] >= model->hparams.vocab_size)
            return false;
    return true;
}

/* A record that is damaged counts as none. */
static bool load_text(void *context, struct assay_calibration *calibration)
{
    const struct assay_run_state *run = context;
    struct assay_buffer bytes = {0};
    struct assay_error ignored;
    json_t *record = assay_folder_recall(&run->folder, ASSAY_OWN_TEXT_RECORD, &run->calibration);
    const size_t count = assay_json_size(record, "chunks", 1 << 20),
                 length = run->quantize_job.shared_params.context;
    const bool is_read = count && assay_blob_read(&bytes, json_object_get(record, "tokens"),
                                                  count * length * sizeof(int32_t), &ignored) == 0;
    calibration->has_chat = assay_json_flag(record, "chat", false);
    json_decref(record);
    if (!is_read ||
        !are_in_vocabulary((const uint32_t *)bytes.data, count * length, run->job->model)) {
        assay_buffer_free(&bytes);
        return false;
    }
    calibration->chunks = assay_chunks_of((int32_t *)bytes.data, count, length, -1);
    return true;
}

static int save_text(void *context, const struct assay_calibration *calibration,
                     struct assay_error *err)
{
    const struct assay_run_state *run = context;
    const struct assay_chunks *chunks = &calibration->chunks;
    json_t *record = json_pack(
        "{sI sb so}", "chunks", (json_int_t)chunks->count, "chat", calibration->has_chat, "tokens",
        assay_blob_json(chunks->tokens, chunks->count * chunks->context * sizeof *chunks->tokens));
    const int status =
        assay_folder_remember(&run->folder, ASSAY_OWN_TEXT_RECORD, &run->calibration, record, err);
    json_decref(record);
    return status;
}

/* The imatrix is published with the files, even if they were made with Hessians instead. */
static int save_imatrix(void *context, const struct assay_imatrix *imatrix, struct assay_error *err)
{
    struct assay_run_state *run = context;
    char path[PATH_MAX], staged[PATH_MAX];
    if (assay_path(path, err, "%s/" ASSAY_IMATRIX_NAME, run->folder.path) != 0)
        return -1;
    if (assay_exists(path) && !run->folder.replace)
        assay_note("%s is replaced by that of this run's calibration", path);
    run->imatrix = json_pack("{ss}", "weights", run->weights.text);
    if (assay_path(staged, err, "%s/" ASSAY_IMATRIX_NAME, run->folder.staging) != 0 ||
        assay_imatrix_write(imatrix, staged, true, err) != 0 ||
        assay_add_part(run->imatrix, run->folder.staging, ASSAY_IMATRIX_NAME, err) != 0 ||
        assay_install_part(&run->folder, json_array_get(json_object_get(run->imatrix, "parts"), 0),
                           err) != 0)
        return -1;
    return assay_folder_remember(&run->folder, ASSAY_IMATRIX_NAME, &run->calibration, run->imatrix,
                                 err);
}

static void note_earlier_file(const struct assay_run_file *file)
{
    if (!file->made)
        assay_note("%s has changed since it was made, so the card and the sums leave it out",
                   file->name);
    else if (!file->measured)
        assay_note("%s, of an earlier run, is measured too, so that the card can list it",
                   file->name);
}

static void note_asked_file(const struct assay_run_state *run, const struct assay_run_file *file)
{
    if (file->reused) {
        assay_note("%s is already made%s", file->name, file->measured ? " and measured" : "");
        return;
    }
    char path[PATH_MAX];
    const json_t *first_part = json_array_get(json_object_get(file->last_record, "parts"), 0);
    if (assay_folder_find_part(path, &run->folder,
                               json_array_get(json_object_get(file->former_record, "parts"), 0)))
        assay_note("%s is replaced by %s, whose name the hub recognizes", path, file->name);
    const char *changed =
        assay_changed_setting(json_object_get(file->last_record, "settings"), file->settings);
    if (changed && assay_folder_find_part(path, &run->folder, first_part))
        assay_note("%s is replaced, since the %s is not the same", path, changed);
}

/* A calibration is kept for later runs, so no GPU makes one before it has passed a check. If the
 * GPU fails the check, so do the files that wait for the calibration. */
static int check_gpu(struct assay_run_state *run, struct assay_error *err)
{
    if (run->job->no_check)
        return 0;
    json_t *result = NULL;
    const int status =
        assay_run_check_original(&result, run->job, &run->quantize_job.shared_params, err);
    for (size_t i = 0; i < run->file_count; i++) {
        struct assay_run_file *file = &run->files[i];
        if (status != 0 && assay_awaits_calibration(file)) {
            file->failure = *err;
            file->checks = json_pack("[O*]", result);
        }
    }
    json_decref(result);
    return status;
}

static bool wants_output(void *context, size_t index, struct assay_partial_place *place)
{
    const struct assay_run_state *run = context;
    const struct assay_run_file *file = &run->files[index];
    *place = (struct assay_partial_place){.folder = run->folder.state,
                                          .name = file->partial_name,
                                          .stamp = assay_settings_fingerprint(file->settings)};
    return assay_is_unmade(file);
}

static bool write_output(void *context, size_t index)
{
    struct assay_run_state *run = context;
    assay_run_start_baseline(run, 0, ASSAY_FULL_CHECK); /* once there is a file to check */
    return assay_run_stage_file(run, &run->files[index]);
}

int assay_run_quantize(struct assay_run_state *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    const bool prepares = job->stage == ASSAY_PREPARE;
    for (size_t i = 0; i < run->file_count; i++) {
        if (assay_is_earlier(&run->files[i]))
            note_earlier_file(&run->files[i]);
        else if (!prepares)
            note_asked_file(run, &run->files[i]);
    }

    const bool publishes_imatrix =
        assay_run_has_imatrix(run) && !run->imatrix && job->stage != ASSAY_MAKE;
    if (publishes_imatrix && job->params.imatrix &&
        save_imatrix(run, job->params.imatrix, err) != 0)
        return -1;

    const bool files_need_calibration = assay_run_needs_calibration(run);
    bool collects_imatrix = publishes_imatrix && run->quantize_job.calibrates;
    if ((files_need_calibration || collects_imatrix) && check_gpu(run, err) != 0) {
        if (!files_need_calibration)
            return -1;
        if (prepares)
            assay_note("%s", err->message);
        collects_imatrix = false;
    }

    char imatrix_path[PATH_MAX];
    if (assay_path(imatrix_path, err, "%s/" ASSAY_IMATRIX_NAME, run->folder.path) != 0)
        return -1;
    const struct assay_quantize_store store = {
        .context = run,
        .prepares_only = prepares,
        .wants_output = wants_output,
        .load_text = load_text,
        .save_text = save_text,
        .imatrix_path = run->imatrix ? imatrix_path : NULL,
        .save_imatrix = collects_imatrix ? save_imatrix : NULL,
        .write_output = write_output,
    };
    const int status = assay_quantize_run(&run->quantize_job, &store, err);
    assay_run_install_files(run);
    return status;
}
