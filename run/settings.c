/* What each piece of work depends on. Fingerprints are made of content and settings. No path enters
 * one, and no device: the work of one serves another. */
#include "base/version.h"
#include "eval/identity.h"
#include "quantize/calibration.h"
#include "run/state.h"

static void add_numbers(struct assay_fingerprint *print, const uint64_t *numbers, size_t count)
{
    assay_fingerprint_add(print, numbers, count * sizeof *numbers);
}

static void add_keys(struct assay_fingerprint *print, const struct assay_keys *keys)
{
    for (const struct assay_key *key = keys->items; key < keys->items + keys->count; key++) {
        assay_fingerprint_add_text(print, key->name);
        assay_fingerprint_add(print, key->bytes.data, key->bytes.size);
    }
}

/* The names of the texts count, since a file records them. */
static void add_calibration(struct assay_fingerprint *print,
                            const struct assay_quantize_job *quantize_job)
{
    const struct assay_quantize_request *request = &quantize_job->request;
    const struct assay_imatrix *imatrix =
        request->params.imatrix ? request->params.imatrix : &quantize_job->imatrix;
    assay_fingerprint_add_text(print, request->params.imatrix_name);
    assay_fingerprint_add(print, imatrix->datasets.bytes.data, imatrix->datasets.bytes.size);
    add_numbers(print, (const uint64_t[]){imatrix->chunk_count, imatrix->chunk_size}, 2);
    for (const struct assay_importance *entry = imatrix->entries;
         entry < imatrix->entries + imatrix->count; entry++) {
        assay_fingerprint_add_text(print, entry->name);
        assay_fingerprint_add(print, entry->sums,
                              entry->matrices * (entry->cols + 1) * sizeof *entry->sums);
    }
    if (assay_samples_own_text(quantize_job))
        add_numbers(print,
                    (const uint64_t[]){request->seed, assay_calibration_chunks(quantize_job),
                                       request->context},
                    3);
    else if (quantize_job->model)
        assay_fingerprint_add_chunks(print, &quantize_job->chunks);
}

static void add_base(struct assay_fingerprint *print, const struct assay_run_job *job)
{
    char kv[ASSAY_KV_NAME];
    assay_fingerprint_add_chunks(print, job->chunks);
    assay_fingerprint_add_text(print, assay_kv_name(kv, job->base_cache));
    add_numbers(print, (const uint64_t[]){job->exec.ubatch, job->exec.sequences, job->exec.off}, 3);
}

static void add_measuring(struct assay_fingerprint *print, const struct assay_run_job *job)
{
    char kv[ASSAY_KV_NAME];
    for (size_t i = 0; i < job->cache_count; i++)
        assay_fingerprint_add_text(print, assay_kv_name(kv, job->caches[i]));
    add_numbers(
        print, (const uint64_t[]){job->imitation, assay_min(job->baseline, job->chunks->count)}, 2);
}

/* The members' names are shown to the user. */
static json_t *settings_of(const struct assay_output *output, const struct assay_run_state *run)
{
    const struct assay_quantize_request *request = &run->quantize_job.request;
    const struct assay_recipe *asked = output->asked;
    const bool sees_roundings = asked->budget.name[0] || output->params.effort == ASSAY_BEST;
    struct assay_buffer types = {0};
    assay_buffer_puts(&types, asked->budget.name);
    assay_recipe_print(&types, asked);
    json_t *settings = json_pack(
        "{s[ss?] ss ss ss? so ss? s[II] so}", "build of assay", assay_version_text, assay_commit,
        "metadata of the model", run->model.text, "effort",
        assay_effort_names[output->params.effort], "calibration",
        output->params.imatrix ? run->calibration.text : NULL, "recipe",
        types.failed ? NULL : assay_json_string((struct assay_string){types.data, types.size}),
        "activations", sees_roundings ? assay_activations_names[request->activations] : NULL,
        "split", (json_int_t)request->split.most_bytes, (json_int_t)request->split.most_tensors,
        "metadata", json_deep_copy(request->edits));
    assay_buffer_free(&types);
    return settings;
}

int assay_run_take_fingerprints(struct assay_run_state *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    if (assay_weights_identity(&run->weights, job->model->source, err) != 0)
        return -1;
    run->model = run->weights;
    add_keys(&run->model, &job->model->source->keys);

    run->base = run->model;
    assay_fingerprint_add_text(&run->base, assay_version_text);
    assay_fingerprint_add_text(&run->base, assay_commit);
    run->calibration = run->base;
    add_calibration(&run->calibration, &run->quantize_job);
    add_base(&run->base, job);
    run->measuring = run->base;
    add_measuring(&run->measuring, job);

    for (size_t i = 0; i < job->file_count; i++) {
        run->items[i].settings = settings_of(&run->quantize_job.outputs[i], run);
        if (!run->items[i].settings)
            return assay_fail_machine(err, "out of memory");
    }
    return 0;
}

struct assay_fingerprint assay_settings_fingerprint(const json_t *settings)
{
    struct assay_fingerprint print = {0};
    char *text = json_dumps(settings, JSON_COMPACT);
    assay_fingerprint_add_text(&print, text);
    free(text);
    return print;
}

static bool is_under(const json_t *record, const json_t *settings)
{
    const struct assay_fingerprint print = assay_settings_fingerprint(settings);
    return strcmp(assay_json_text(record, "fingerprint", ""), print.text) == 0;
}

/* The default effort depends on the device's memory. A small device keeps the better file of a
 * large one, and the report, which has no device, takes either. */
bool assay_has_settings(const json_t *record, const struct assay_run_file *item,
                        const struct assay_run_state *run)
{
    const bool is_fast = run->quantize_job.effort == ASSAY_FAST;
    if (is_under(record, item->settings))
        return true;
    if (!run->quantize_job.has_default_effort || !item->output->calibrated ||
        (!is_fast && run->job->stage != ASSAY_REPORT))
        return false;
    json_t *other = json_copy(item->settings);
    assay_result_set_text(other, "effort", assay_effort_names[is_fast ? ASSAY_NORMAL : ASSAY_FAST]);
    const bool has = is_under(record, other);
    json_decref(other);
    return has;
}

const char *assay_changed_setting(const json_t *record, const struct assay_run_file *item)
{
    const char *name;
    json_t *value;
    json_object_foreach (item->settings, name, value)
        if (!json_equal(value, json_object_get(json_object_get(record, "settings"), name)))
            return name;
    return NULL;
}
