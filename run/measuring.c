/* Each file against the base. What is measured is the file as it was written, read back like anyone
 * else's. */
#include "base/blob.h"
#include "base/progress.h"
#include "datasets/overlap.h"
#include "engine/tokenizer/agreement.h"
#include "eval/reports/cells.h"
#include "eval/saved/run_writer.h"
#include "models/open.h"
#include "run/state.h"

struct measuring {
    struct assay_run_state *run;
    struct assay_lexicon lexicon;
    struct assay_saved_run saved;
    struct assay_loaded *written; /* for each item */
    /* The base; then for each item that has a model, each cache, and those again as llama.cpp would
     * run them. */
    struct assay_entry *entries;
    size_t entry_count;
};

static struct assay_entry base_of(const struct assay_run_job *job)
{
    return (struct assay_entry){.model = job->model, .kv = job->base_cache, .exec = job->exec};
}

static size_t unmeasured(const struct assay_run_state *run)
{
    size_t count = 0;
    for (size_t i = 0; i < run->file_count; i++)
        count += assay_is_unmeasured(&run->files[i]);
    return count;
}

static bool has_base(char path[PATH_MAX], const struct assay_run_state *run)
{
    struct assay_error ignored;
    return assay_path(path, &ignored, "%s/%s.base", run->folder.state, run->base.text) == 0 &&
           assay_exists(path);
}

int assay_run_save_base(struct assay_run_state *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    struct assay_entry entry = base_of(job);
    char path[PATH_MAX];
    if (has_base(path, run) || unmeasured(run) < 2)
        return 0;
    json_t *about = json_deep_copy(job->heading);
    entry.recorder = assay_saved_run_writer_open(path, true, job->model, job->chunks, about, err);
    json_decref(about);
    if (!entry.recorder)
        return -1;
    const int status = assay_measure(&entry, 1, job->chunks, job->backend, err) != 0
                           ? -1
                           : entry.recorder->commit(entry.recorder, err);
    entry.recorder->close(entry.recorder);
    assay_entry_free(&entry);
    return status;
}

/* What a reader of the figures should know. Of another run's calibration only its name is known,
 * and the name of a test text that it overlapped. */
static json_t *caveats_of(const struct assay_run_state *run, const struct assay_run_file *file,
                          const struct assay_source *written)
{
    const struct assay_run_job *job = run->job;
    const json_t *settings = json_object_get(job->heading, "settings");
    const bool has_tokens = file->output && file->output->is_calibrated;
    json_t *caveats = json_array();
    struct assay_error difference;
    if (has_tokens && run->overlap >= ASSAY_NOTABLE_OVERLAP)
        json_array_append_new(caveats, json_sprintf("%.0f%% of the test text is in the calibration "
                                                    "text too, which flatters the figures.",
                                                    100 * run->overlap));
    else if (!has_tokens && json_equal(json_object_get(file->made, "overlapping_text"),
                                       json_object_get(settings, "text")))
        json_array_append_new(caveats, json_string("Some of the test text is in the calibration "
                                                   "text too, which flatters the figures."));
    else if (!has_tokens && assay_was_calibrated_on(&written->keys, text_of(settings, "text")))
        json_array_append_new(caveats, json_string("The calibration text has the test text's name; "
                                                   "any overlap flatters the figures."));
    if (assay_tokenizers_agree(&job->model->source->keys, &written->keys, job->text,
                               json_is_true(json_object_get(settings, "parse_special")),
                               &difference) != 0) {
        assay_note("%s: %s", file->name, difference.message);
        json_array_append_new(
            caveats,
            json_sprintf("The figures are for the original's tokens, but %s.", difference.message));
    }
    return caveats;
}

/* Adds a file with cache number `cache` to the record. */
static int add_figures(json_t *record, const struct measuring *job,
                       const struct assay_run_file *file, const struct assay_entry *entry,
                       size_t cache, struct assay_error *err)
{
    const struct assay_run_job *asked = job->run->job;
    json_t *figures = assay_entry_json(entry, asked->chunks, &job->lexicon),
           *check = json_array_get(file->checks, cache),
           *scores = assay_blob_json(entry->scores,
                                     assay_scored_total(asked->chunks) * sizeof *entry->scores);
    if ((json_array_append_new(json_object_get(record, "files"), figures) |
         json_array_append_new(json_object_get(record, "scores"), scores)) != 0)
        return assay_fail_machine(err, "out of memory");
    assay_result_set_text(figures, "name", assay_base_name(assay_entry_name(entry)));
    if (asked->imitation) {
        json_t *imitation =
            assay_scores_json(entry[asked->cache_count].scores, asked->chunks, &job->lexicon);
        assay_result_set_text(imitation, "activations", assay_activations_names[asked->imitation]);
        json_object_set_new(figures, "llama", imitation);
    }
    if (asked->no_check) {
        assay_result_set_text(figures, "check", "not-run");
        assay_result_set_text(figures, "check_reason", asked->no_check);
        return 0;
    }
    json_object_set(figures, "check", json_object_get(check, "verdict"));
    json_object_set(figures, "check_result", check);
    if (strcmp(text_of(check, "verdict"), "pass") != 0)
        assay_result_set_text(record, "failure",
                              "the GPU disagrees with the CPU, so its figures cannot be trusted");
    return 0;
}

static size_t entries_each(const struct assay_run_job *job)
{
    return job->cache_count * (job->imitation ? 2 : 1);
}

static int record_measurement(const struct measuring *job, struct assay_run_file *file,
                              const struct assay_entry *entries, struct assay_error *err)
{
    const struct assay_run_job *asked = job->run->job;
    struct assay_entry base = base_of(asked);
    struct assay_error broken;
    base.scores = job->entries->scores;
    json_t *record =
        json_pack("{sO sO sO so s[] s[]}", "parts", json_object_get(file->made, "parts"), "build",
                  json_object_get(asked->heading, "build"), "device",
                  json_object_get(json_object_get(asked->heading, "settings"), "device"), "base",
                  assay_entry_json(&base, asked->chunks, NULL), "files", "scores");
    int status = record ? 0 : assay_fail_machine(err, "out of memory");
    for (size_t c = 0; c < asked->cache_count && status == 0; c++)
        status = add_figures(record, job, file, &entries[c], c, err);
    json_object_set_new(record, "caveats", caveats_of(job->run, file, entries->model->source));
    assay_result_set_text(json_object_get(record, "base"), "name", "");
    if (assay_require_finite(&base, 1, asked->chunks, &broken) != 0 ||
        assay_require_finite(entries, entries_each(asked), asked->chunks, &broken) != 0)
        assay_result_set_text(record, "failure", broken.message);
    if (asked->backend->memory_limit)
        assay_result_set_count(record, "gpu_memory_peak", asked->backend->memory_peak);
    if (status == 0 && assay_folder_remember(&job->run->folder, file->measured_name,
                                             &job->run->measuring, record, err) == 0)
        file->measured = json_incref(record);
    json_decref(record);
    return file->measured ? 0 : -1;
}

static int load_file(struct assay_loaded *loaded, char path[PATH_MAX],
                     const struct assay_run_state *run, const struct assay_run_file *file,
                     struct assay_error *err)
{
    const json_t *first = json_array_get(json_object_get(file->made, "parts"), 0);
    if (assay_path(path, err, "%s/%s", run->folder.path, text_of(first, "name")) != 0)
        return -1;
    return assay_load(loaded, path, err);
}

static void check_all(const struct assay_run_state *run)
{
    for (struct assay_run_file *file = run->files; file < run->files + run->file_count; file++) {
        struct assay_loaded loaded = {0};
        struct assay_error problem;
        char path[PATH_MAX];
        if (assay_is_measured_here(run, file) &&
            (load_file(&loaded, path, run, file, &problem) != 0 ||
             assay_run_check_file(file, run->job, loaded.model, path, &problem) != 0))
            file->failure = problem;
        assay_unload(&loaded);
    }
}

static int add_entries(struct measuring *job, size_t index, struct assay_error *err)
{
    const struct assay_run_job *asked = job->run->job;
    char path[PATH_MAX];
    if (load_file(&job->written[index], path, job->run, &job->run->files[index], err) != 0)
        return -1;
    for (size_t i = 0; i < entries_each(asked); i++) {
        struct assay_entry *entry = &job->entries[job->entry_count++];
        *entry = (struct assay_entry){
            .model = job->written[index].model,
            .kv = asked->caches[i < asked->cache_count ? i : i - asked->cache_count],
            .exec = asked->exec};
        entry->exec.activations =
            i < asked->cache_count ? ASSAY_EXACT_ACTIVATIONS : asked->imitation;
    }
    return 0;
}

/* The items from `first` up to `end`, against one pass of the base. Fails only if that pass does.
 */
static int measure_files(struct measuring *job, struct assay_entry base, size_t first, size_t end,
                         struct assay_error *err)
{
    const struct assay_run_job *asked = job->run->job;
    struct assay_run_file *files = job->run->files;
    job->entries[0] = base;
    job->entry_count = 1;
    for (size_t i = first; i < end; i++)
        if (assay_is_measured_here(job->run, &files[i]) && add_entries(job, i, err) != 0)
            files[i].failure = *err;
    const int status = job->entry_count > 1 ? assay_measure(job->entries, job->entry_count,
                                                            asked->chunks, asked->backend, err)
                                            : 0;
    const struct assay_entry *next = job->entries + 1;
    for (size_t i = first; i < end; i++) {
        if (status == 0 && job->written[i].model &&
            record_measurement(job, &files[i], next, err) != 0)
            files[i].failure = *err;
        next += job->written[i].model ? entries_each(asked) : 0;
        assay_unload(&job->written[i]);
    }
    for (size_t i = 0; i < job->entry_count; i++)
        assay_entry_free(&job->entries[i]);
    return status;
}

/* If they fail together, or against a saved base, each is tried alone with the model itself. */
static void measure_all(struct measuring *job)
{
    struct assay_run_state *run = job->run;
    struct assay_error problem;
    char path[PATH_MAX];
    const bool saved = has_base(path, run) &&
                       assay_saved_run_open(&job->saved, path, &problem) == 0 &&
                       assay_same_chunks(run->job->chunks, &job->saved.chunks, &problem) == 0;
    if ((saved || unmeasured(run) > 1) &&
        measure_files(job, saved ? (struct assay_entry){.run = &job->saved} : base_of(run->job), 0,
                      run->file_count, &problem) != 0)
        assay_note("%s; measuring each file alone", problem.message);
    for (size_t i = 0; i < run->file_count; i++)
        if (measure_files(job, base_of(run->job), i, i + 1, &problem) != 0)
            run->files[i].failure = problem;
}

int assay_run_measure(struct assay_run_state *run, struct assay_error *err)
{
    const struct assay_run_job *asked = run->job;
    struct measuring job = {.run = run,
                            .written = assay_alloc(run->file_count, sizeof *job.written, err),
                            .entries = assay_alloc(1 + run->file_count * entries_each(asked),
                                                   sizeof *job.entries, err)};
    const int status = job.written && job.entries
                           ? assay_lexicon_make(&job.lexicon, &asked->model->source->keys, err)
                           : -1;
    if (status == 0 && !asked->no_check)
        check_all(run);
    if (status == 0)
        measure_all(&job);
    assay_saved_run_close(&job.saved);
    assay_buffer_free(&job.lexicon.bytes);
    free(job.entries);
    free(job.written);
    return status;
}
