#include "run/projector.h"

#include "base/progress.h"
#include "base/version.h"
#include "eval/identity.h"
#include "eval/reports/cells.h"
#include "eval/results.h"
#include "models/hf/mmproj/projector.h"
#include "run/fingerprints.h"

static const char record_name[] = "projector";

/* The edits of the model's name, licence and the like. All others are of the text model. */
static json_t *general_edits(const json_t *edits)
{
    static const char *const own[] = {"general.architecture", "general.type", "general.file_type",
                                      NULL};
    json_t *general = json_object(), *value;
    const char *key;
    json_object_foreach ((json_t *)edits, key, value)
        if (assay_starts_with(key, "general.") && !assay_starts_with(key, "general.sampling.") &&
            !assay_listed(key, own))
            json_object_set(general, key, value);
    return general;
}

static const json_t *file_of(const json_t *record)
{
    return json_array_get(json_object_get(record, "parts"), 0);
}

/* Takes a failure to convert, which does not fail the run unless it is the machine's. */
static int go_without(struct assay_run_state *run, const struct assay_error *err)
{
    if (err->status != ASSAY_BAD_INPUT)
        return -1;
    assay_note("no projector is written: %s", err->message);
    run->projector = json_object();
    assay_result_set_text(run->projector, "error", err->message);
    return 0;
}

static int write_file(struct assay_run_state *run, struct assay_quantize_job *job,
                      const struct assay_fingerprint *print, struct assay_error *err)
{
    const struct assay_output *output = job->outputs;
    const struct assay_folder *folder = &run->folder;
    const char *name = assay_base_name(output->parts.items[0].path);
    if (assay_folder_check(folder, name, err) != 0)
        return -1;
    if (assay_quantize_run(job, NULL, err) != 0)
        return go_without(run, err);

    run->projector = json_pack(
        "{ss ss sI sb}", "weights", run->weights.text, "type",
        assay_plan_label(&output->plan)->name, "bytes", (json_int_t)output->parts.bytes,
        "has_audio", assay_keys_find(&output->content->keys, "clip.has_audio_encoder") != NULL);
    if (assay_add_part(run->projector, folder->staging, name, err) != 0 ||
        assay_install_part(folder, file_of(run->projector), err) != 0)
        return -1;
    return assay_folder_remember(folder, record_name, print, run->projector, err);
}

static int reuse_or_write(struct assay_run_state *run, struct assay_quantize_job *job,
                          struct assay_error *err)
{
    const bool reports = run->job->stage == ASSAY_REPORT; /* after the task that prepares */
    struct assay_fingerprint print;
    if (assay_weights_identity(&print, job->source, err) != 0)
        return -1;
    assay_fingerprint_add_keys(&print, &job->outputs->content->keys);
    assay_fingerprint_add_text(&print, run->weights.text);
    assay_fingerprint_add_text(&print, assay_version_text);
    assay_fingerprint_add_text(&print, assay_commit);

    json_t *record = assay_folder_recall(&run->folder, record_name, &print);
    if ((run->folder.replace && !reports) || !assay_folder_has_parts(&run->folder, record)) {
        json_decref(record);
        return write_file(run, job, &print, err);
    }
    if (!reports)
        assay_note("%s is already made", text_of(file_of(record), "name"));
    run->projector = record;
    return 0;
}

static int make(struct assay_run_state *run, const struct assay_source *source,
                struct assay_error *err)
{
    json_t *edits = general_edits(run->job->params.edits);
    const struct assay_recipe copy = {.copy = true};
    const struct assay_quantize_request request = {
        .params = {.edits = edits}, .path = run->folder.staging, .replace = true};
    struct assay_quantize_job job = {0};
    int status = assay_quantize_plan(&job, source, &request, &copy, 1, err);
    if (status == 0)
        status = reuse_or_write(run, &job, err);
    assay_quantize_job_free(&job);
    json_decref(edits);
    return status;
}

/* An earlier run's projector stays in the card and among the sums. */
static json_t *earlier_projector(const struct assay_run_state *run)
{
    json_t *record = assay_folder_recall(&run->folder, record_name, NULL);
    if (strcmp(text_of(record, "weights"), run->weights.text) == 0 &&
        assay_folder_has_parts(&run->folder, record))
        return record;
    json_decref(record);
    return NULL;
}

int assay_run_make_projector(struct assay_run_state *run, struct assay_error *err)
{
    if (run->job->no_projector || !assay_comes_with_projector(run->job->model->source)) {
        run->projector = earlier_projector(run);
        return 0;
    }
    struct assay_source *source = assay_projector_of(run->job->model->source, err);
    if (!source)
        return go_without(run, err);
    const int status = make(run, source, err);
    assay_source_close(source);
    return status;
}
