#include "run/measuring.h"

#include "base/blob.h"
#include "base/progress.h"
#include "engine/tokenizer/agreement.h"
#include "eval/drafts.h"
#include "eval/llama_engine/loading.h"
#include "eval/reports/cells.h"
#include "eval/saved/run_writer.h"
#include "eval/statistics.h"
#include "models/open.h"
#include "run/checking.h"
#include "run/overlaps.h"
#include "run/texts.h"

struct measuring {
    struct assay_run_state *run;
    struct assay_lexicon lexicon;
    struct assay_saved_run saved;
    struct assay_loaded *written; /* for each file */
    /* The base. Then, for each file that is loaded, an entry for each cache; and if llama.cpp's
     * activations are imitated, one more for each cache. */
    struct assay_entry *entries;
    size_t entry_count;
};

static struct assay_entry base_of(const struct assay_run_job *job)
{
    return (struct assay_entry){.model = job->model,
                                .engine = job->params.engine,
                                .kv = job->base_cache,
                                .exec = job->exec,
                                .wants_drafts = true};
}

static size_t count_unmeasured(const struct assay_run_state *run)
{
    size_t count = 0;
    for (size_t i = 0; i < run->file_count; i++)
        count += assay_is_unmeasured(&run->files[i]);
    return count;
}

static bool find_saved_base(char path[PATH_MAX], const struct assay_run_state *run)
{
    struct assay_error ignored;
    return assay_path(path, &ignored, "%s/%s" ASSAY_BASE_ENDING, run->folder.state,
                      run->base.text) == 0 &&
           assay_exists(path);
}

int assay_run_save_base(struct assay_run_state *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    struct assay_entry entry = base_of(job);
    char path[PATH_MAX];
    if (find_saved_base(path, run) || count_unmeasured(run) < 2 || job->chunks->picked)
        return 0;
    json_t *about = json_deep_copy(job->heading);
    entry.recorder = assay_saved_run_writer_open(path, true, job->model, job->chunks, about, err);
    json_decref(about);
    if (!entry.recorder)
        return -1;
    int status = assay_measure(&entry, 1, job->chunks, job->backend, err);
    if (status == 0 && entry.drafts)
        assay_saved_run_writer_set(
            entry.recorder, "mtp",
            assay_drafts_json(entry.drafts, assay_scored_total(job->chunks)));
    if (status == 0)
        status = entry.recorder->commit(entry.recorder, err);
    entry.recorder->close(entry.recorder);
    assay_entry_free(&entry);
    return entry.has_unusual_head ? 0 : status;
}

/* What a reader of the figures should know. */
static json_t *caveats_of(const struct assay_run_state *run, const struct assay_run_file *file,
                          const struct assay_source *written)
{
    const struct assay_run_job *job = run->job;
    const json_t *settings = json_object_get(job->heading, "settings");
    json_t *caveats = json_array();
    struct assay_error difference;
    assay_add_overlap_caveats(caveats, run, file, &written->keys);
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

/* The rounding's share of the KLD varies far less between chunks than the KLD does. So the KLD of
 * the whole text is estimated as the exact one, times the ratio on the sample. */
static json_t *imitation_json(const struct measuring *measuring, const struct assay_entry *exact,
                              const struct assay_entry *rounded)
{
    const struct assay_run_job *job = measuring->run->job;
    const struct assay_chunks sample = assay_chunks_part(*job->chunks, 0, rounded->most_chunks);
    json_t *figures = assay_scores_json(rounded->scores, &sample, &measuring->lexicon);
    assay_result_set_text(figures, "activations", assay_activations_names[job->params.activations]);
    if (sample.count == job->chunks->count)
        return figures;
    const size_t scored = assay_scored_total(&sample);
    const double on_sample = assay_means(exact->scores, scored).kld,
                 scale = on_sample > 0
                             ? assay_means(exact->scores, assay_scored_total(job->chunks)).kld /
                                   on_sample
                             : 1;
    assay_result_set_real(figures, "whole_text_kld",
                          scale * assay_means(rounded->scores, scored).kld);
    return figures;
}

/* Adds the file's figures with cache number `cache` to the record. */
static int add_figures(json_t *record, const struct measuring *measuring,
                       const struct assay_run_file *file, const struct assay_entry *entry,
                       size_t cache, struct assay_error *err)
{
    const struct assay_run_job *job = measuring->run->job;
    json_t *figures = assay_entry_json(entry, job->chunks, &measuring->lexicon),
           *check = json_array_get(file->checks, cache),
           *scores = assay_blob_json(entry->scores,
                                     assay_scored_total(job->chunks) * sizeof *entry->scores);
    if ((json_array_append_new(json_object_get(record, "files"), figures) |
         json_array_append_new(json_object_get(record, "scores"), scores)) != 0)
        return assay_fail_machine(err, "out of memory");
    assay_result_set_text(figures, "name", assay_base_name(assay_entry_name(entry)));
    if (assay_imitates_llama(job))
        json_object_set_new(figures, "llama",
                            imitation_json(measuring, entry, entry + job->cache_count));
    if (job->no_check) {
        assay_result_set_text(figures, "check", "not-run");
        assay_result_set_text(figures, "check_reason", job->no_check);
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
    return job->cache_count * (assay_imitates_llama(job) ? 2 : 1);
}

static int record_measurement(const struct measuring *measuring, struct assay_run_file *file,
                              const struct assay_entry *entries, struct assay_error *err)
{
    const struct assay_run_job *job = measuring->run->job;
    struct assay_entry base = base_of(job);
    struct assay_error broken;
    base.scores = measuring->entries->scores;
    base.drafts = measuring->entries->drafts;
    json_t *record =
        json_pack("{sO sO sO so s[] s[]}", "parts", json_object_get(file->made, "parts"), "build",
                  json_object_get(job->heading, "build"), "device",
                  json_object_get(json_object_get(job->heading, "settings"), "device"), "base",
                  assay_entry_json(&base, job->chunks, NULL), "files", "scores");
    if (!record)
        return assay_fail_machine(err, "out of memory");
    if (measuring->entries->run)
        json_object_set(json_object_get(record, "base"), "mtp",
                        json_object_get(measuring->entries->run->about, "mtp"));
    int status = -1;
    for (size_t c = 0; c < job->cache_count; c++)
        if (add_figures(record, measuring, file, &entries[c], c, err) != 0)
            goto done;
    json_object_set_new(record, "caveats",
                        caveats_of(measuring->run, file, entries->model->source));
    assay_result_set_text(json_object_get(record, "base"), "name", "");
    if (assay_require_finite(&base, 1, job->chunks, &broken) != 0 ||
        assay_require_finite(entries, entries_each(job), job->chunks, &broken) != 0)
        assay_result_set_text(record, "failure", broken.message);
    if (assay_run_measure_texts(record, measuring->run, entries->model, &measuring->lexicon, err) !=
        0)
        goto done;
    if (job->backend->memory_limit)
        assay_result_set_count(record, "gpu_memory_peak", job->backend->memory_peak);
    status = assay_folder_remember(&measuring->run->folder, file->measured_name,
                                   &measuring->run->measuring, record, err);
    if (status == 0)
        file->measured = json_incref(record);
done:
    json_decref(record);
    return status;
}

static int file_path(char path[PATH_MAX], const struct assay_run_state *run,
                     const struct assay_run_file *file, struct assay_error *err)
{
    const json_t *first = json_array_get(json_object_get(file->made, "parts"), 0);
    return assay_path(path, err, "%s/%s", run->folder.path, text_of(first, "name"));
}

static int load_file(struct assay_loaded *loaded, char path[PATH_MAX],
                     const struct assay_run_state *run, const struct assay_run_file *file,
                     struct assay_error *err)
{
    if (file_path(path, run, file, err) != 0)
        return -1;
    return assay_engine_load(loaded, run->job->params.engine, path, err);
}

void assay_run_start_baseline(struct assay_run_state *run, size_t first,
                              enum assay_check_extent extent)
{
    struct assay_early_baseline *early = &run->early_baseline;
    struct assay_error ignored;
    while (first < run->file_count && !assay_is_measured_here(run, &run->files[first]))
        first++;
    if (early->has_started || run->job->no_check || first == run->file_count ||
        !run->files[first].made || file_path(early->path, run, &run->files[first], &ignored) != 0)
        return;
    early->job = run->job;
    early->extent = extent;
    assay_early_baseline_start(early);
}

static void check_file(const struct assay_run_state *run, struct assay_run_file *file,
                       enum assay_check_extent extent)
{
    struct assay_loaded loaded = {0};
    struct assay_error problem;
    char path[PATH_MAX];
    if (run->job->no_check || !assay_is_measured_here(run, file))
        return;
    if (load_file(&loaded, path, run, file, &problem) != 0 ||
        assay_run_check_file(file, run->job, loaded.model, path, extent, &problem) != 0)
        file->failure = problem;
    assay_unload(&loaded);
}

static void add_cache_entries(struct measuring *measuring, const struct assay_model *model,
                              enum assay_activation_rounding activations)
{
    const struct assay_run_job *job = measuring->run->job;
    for (size_t i = 0; i < job->cache_count; i++) {
        struct assay_entry *entry = &measuring->entries[measuring->entry_count++];
        *entry = (struct assay_entry){
            .model = model, .engine = job->params.engine, .kv = job->caches[i], .exec = job->exec};
        entry->exec.activations = activations;
        entry->wants_drafts = activations == ASSAY_EXACT_ACTIVATIONS;
        entry->most_chunks =
            activations == ASSAY_EXACT_ACTIVATIONS ? 0 : assay_imitated_chunks(job);
    }
}

static int add_entries(struct measuring *measuring, size_t index, struct assay_error *err)
{
    const struct assay_run_job *job = measuring->run->job;
    char path[PATH_MAX];
    if (load_file(&measuring->written[index], path, measuring->run, &measuring->run->files[index],
                  err) != 0)
        return -1;
    add_cache_entries(measuring, measuring->written[index].model, ASSAY_EXACT_ACTIVATIONS);
    if (assay_imitates_llama(job))
        add_cache_entries(measuring, measuring->written[index].model, job->params.activations);
    return 0;
}

/* Measures the files from `first` up to `end` against one pass of the base. Fails only if that pass
 * does.
 */
static int measure_files(struct measuring *measuring, struct assay_entry base, size_t first,
                         size_t end, struct assay_error *err)
{
    const struct assay_run_job *job = measuring->run->job;
    struct assay_run_file *files = measuring->run->files;
    measuring->entries[0] = base;
    measuring->entry_count = 1;
    for (size_t i = first; i < end; i++)
        if (assay_is_measured_here(measuring->run, &files[i]) &&
            add_entries(measuring, i, err) != 0)
            files[i].failure = *err;
    int status = 0;
    if (measuring->entry_count > 1)
        status = assay_measure(measuring->entries, measuring->entry_count, job->chunks,
                               job->backend, err);
    const struct assay_entry *next = measuring->entries + 1;
    for (size_t i = first; i < end; i++) {
        if (measuring->written[i].model) {
            if (status == 0 && record_measurement(measuring, &files[i], next, err) != 0)
                files[i].failure = *err;
            next += entries_each(job);
        }
        assay_unload(&measuring->written[i]);
    }
    for (size_t i = 0; i < measuring->entry_count; i++)
        assay_entry_free(&measuring->entries[i]);
    return status;
}

/* Each file is checked, measured and recorded before the next, so that an interruption costs one
 * file's work. They share a saved run of the base; if that fails, the base runs again. */
static void measure_all(struct measuring *measuring)
{
    struct assay_run_state *run = measuring->run;
    struct assay_error problem;
    char path[PATH_MAX];
    if (run->job->stage == ASSAY_WHOLE_RUN && assay_run_save_base(run, &problem) != 0)
        assay_note("%s; the original runs again for each file", problem.message);
    const bool saved = find_saved_base(path, run) &&
                       assay_saved_run_open(&measuring->saved, path, &problem) == 0 &&
                       assay_same_chunks(run->job->chunks, &measuring->saved.chunks, &problem) == 0;
    enum assay_check_extent extent = ASSAY_FULL_CHECK;
    for (size_t i = 0; i < run->file_count; i++) {
        assay_early_baseline_wait(&run->early_baseline);
        check_file(run, &run->files[i], extent);
        if (!run->job->checks_all_in_full && assay_run_file_passed(&run->files[i], run->job))
            extent = ASSAY_BRIEF_CHECK;
        if (extent == ASSAY_BRIEF_CHECK && assay_is_measured_here(run, &run->files[i]))
            assay_run_start_baseline(run, i + 1, extent);
        if (saved && measure_files(measuring, (struct assay_entry){.run = &measuring->saved}, i,
                                   i + 1, &problem) != 0)
            assay_note("%s; measuring against the original itself", problem.message);
        if (measure_files(measuring, base_of(run->job), i, i + 1, &problem) != 0)
            run->files[i].failure = problem;
    }
}

int assay_run_measure(struct assay_run_state *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    struct measuring measuring = {
        .run = run,
        .written = assay_alloc(run->file_count, sizeof *measuring.written, err),
        .entries =
            assay_alloc(1 + run->file_count * entries_each(job), sizeof *measuring.entries, err)};
    int status = -1;
    if (!measuring.written || !measuring.entries ||
        assay_lexicon_make(&measuring.lexicon, &job->model->source->keys, err) != 0)
        goto done;
    measure_all(&measuring);
    status = 0;
done:
    assay_saved_run_close(&measuring.saved);
    assay_buffer_free(&measuring.lexicon.bytes);
    free(measuring.entries);
    free(measuring.written);
    return status;
}
