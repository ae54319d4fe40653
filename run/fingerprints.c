#include "run/fingerprints.h"

#include "base/version.h"
#include "eval/identity.h"
#include "eval/llama_engine/identity.h"
#include "quantize/defaults.h"
#include "quantize/settings.h"

static void add_numbers(struct assay_fingerprint *print, const uint64_t *numbers, size_t count)
{
    assay_fingerprint_add(print, numbers, count * sizeof *numbers);
}

void assay_fingerprint_add_keys(struct assay_fingerprint *print, const struct assay_keys *keys)
{
    for (const struct assay_key *key = keys->items; key < keys->items + keys->count; key++) {
        assay_fingerprint_add_text(print, key->name);
        assay_fingerprint_add(print, key->bytes.data, key->bytes.size);
    }
}

static void add_base(struct assay_fingerprint *print, const struct assay_run_job *job)
{
    char kv[ASSAY_KV_NAME];
    assay_fingerprint_add_chunks(print, job->chunks);
    assay_fingerprint_add_text(print, assay_kv_name(kv, job->base_cache));
    add_numbers(print, (const uint64_t[]){job->exec.ubatch, job->exec.sequences, job->exec.off}, 3);
    if (job->params.engine) {
        const struct assay_fingerprint engine = assay_engine_fingerprint(job->params.engine);
        assay_fingerprint_add_text(print, engine.text);
    }
}

static void add_measuring(struct assay_fingerprint *print, const struct assay_run_job *job)
{
    char kv[ASSAY_KV_NAME];
    for (size_t i = 0; i < job->cache_count; i++)
        assay_fingerprint_add_text(print, assay_kv_name(kv, job->caches[i]));
    for (size_t i = 0; i < job->later_text_count; i++) {
        assay_fingerprint_add_text(print, assay_base_name(job->later_texts[i].name));
        assay_fingerprint_add_chunks(print, &job->later_texts[i].chunks);
    }
    const size_t baseline = assay_min(job->baseline, job->chunks->count);
    add_numbers(print,
                (const uint64_t[]){job->params.activations, baseline, job->checks_all_in_full}, 3);
}

int assay_run_take_fingerprints(struct assay_run_state *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    if (assay_weights_identity(&run->weights, job->model->source, err) != 0)
        return -1;
    struct assay_file_inputs inputs = {.source = job->model->source,
                                       .model = run->weights,
                                       .text = &run->quantize_job.calibration.chunks};
    assay_fingerprint_add_keys(&inputs.model, &job->model->source->keys);

    run->base = inputs.model;
    assay_fingerprint_add_text(&run->base, assay_version_text);
    assay_fingerprint_add_text(&run->base, assay_commit);
    add_base(&run->base, job);
    run->measuring = run->base;
    add_measuring(&run->measuring, job);

    run->calibration = assay_calibration_fingerprint(&run->quantize_job.shared_params, &inputs);
    for (size_t i = 0; i < job->file_count; i++) {
        run->files[i].settings = assay_file_settings(&run->quantize_job.outputs[i].params, &inputs);
        if (!run->files[i].settings)
            return assay_fail_machine(err, "out of memory");
    }
    return 0;
}

static bool has_fingerprint_of(const json_t *record, const json_t *settings)
{
    const struct assay_fingerprint print = assay_settings_fingerprint(settings);
    return strcmp(assay_json_text(record, "fingerprint", ""), print.text) == 0;
}

/* The default effort depends on the device's memory. A small device keeps the better file of a
 * large one, and the report, which has no device, takes either. */
bool assay_record_has_settings(const json_t *record, const struct assay_run_file *file,
                               const struct assay_run_state *run)
{
    const bool is_fast = file->output->params.effort == ASSAY_FAST;
    if (has_fingerprint_of(record, file->settings))
        return true;
    if (!assay_device_decides_effort(&run->quantize_job.request) || !file->output->is_calibrated)
        return false;
    if (!is_fast && run->job->stage != ASSAY_REPORT)
        return false;
    json_t *other = json_copy(file->settings);
    assay_result_set_text(other, "effort", assay_effort_names[is_fast ? ASSAY_NORMAL : ASSAY_FAST]);
    const bool has = has_fingerprint_of(record, other);
    json_decref(other);
    return has;
}
