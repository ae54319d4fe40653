/* Each file against the base, and the check of each. What is measured is the file as it was
 * written, read back like anyone else's. */
#include "base/blob.h"
#include "eval/check/local_link.h"
#include "eval/check/result.h"
#include "eval/check/sweeps.h"
#include "eval/saved/run_writer.h"
#include "pipeline/models.h"
#include "pipeline/run/running.h"

struct measuring {
    struct assay_running *run;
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
    return (struct assay_entry){.model = job->model, .kv = job->base_cache, .paths = job->paths};
}

static size_t unmeasured(const struct assay_running *run)
{
    size_t count = 0;
    for (size_t i = 0; i < run->job->file_count; i++)
        count += assay_is_unmeasured(&run->items[i]);
    return count;
}

static bool has_base(char path[PATH_MAX], const struct assay_running *run)
{
    struct assay_error ignored;
    return assay_path(path, &ignored, "%s/%s.base", run->folder.state, run->base.text) == 0 &&
           assay_exists(path);
}

int assay_run_save_base(struct assay_running *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    struct assay_entry entry = base_of(job);
    char path[PATH_MAX];
    if (has_base(path, run) || unmeasured(run) < 2)
        return 0;
    json_t *about = json_deep_copy(job->heading);
    entry.recorder = assay_run_writer_open(path, true, job->model, job->chunks, about, err);
    json_decref(about);
    if (!entry.recorder)
        return -1;
    const int status = assay_measure(&entry, 1, job->chunks, job->order.backend, err) != 0
                           ? -1
                           : entry.recorder->commit(entry.recorder, err);
    entry.recorder->close(entry.recorder);
    assay_entry_free(&entry);
    return status;
}

static int add_check(json_t *file, const struct assay_run_job *job, const struct assay_entry *entry,
                     struct assay_error *err)
{
    if (job->no_check) {
        assay_result_set_text(file, "check", "not-run");
        assay_result_set_text(file, "check_reason", job->no_check);
        return 0;
    }
    struct assay_setup setup = assay_setup_of(entry->kv, job->chunks->context, entry->paths);
    if (assay_fit_check(job->order.backend, entry->model, &setup, err) != 0)
        return -1;
    struct assay_local_link local;
    assay_local_link_open(&local, entry->model, job->order.backend, job->evidence);
    struct assay_check check = {
        .model = entry->model, .link = &local.link, .repeat = 1, .evidence = job->evidence};
    int status = assay_check_add(&check, setup, job->chunks, job->baseline, err) != 0
                     ? -1
                     : assay_check_run(&check, err);
    if (status == 0) {
        json_t *details = assay_check_json(&check);
        json_object_set(file, "check", json_object_get(details, "verdict"));
        json_object_set_new(file, "check_result", details);
    }
    assay_check_free(&check);
    assay_local_link_close(&local);
    return status;
}

/* Adds a file with one cache to the record. */
static int add_file(json_t *record, const struct measuring *job, const struct assay_entry *entry,
                    struct assay_error *err)
{
    const struct assay_run_job *asked = job->run->job;
    json_t *file = assay_entry_json(entry, asked->chunks, &job->lexicon),
           *scores = assay_blob_json(entry->scores,
                                     assay_scored_total(asked->chunks) * sizeof *entry->scores);
    if ((json_array_append_new(json_object_get(record, "files"), file) |
         json_array_append_new(json_object_get(record, "scores"), scores)) != 0)
        return assay_fail_machine(err, "out of memory");
    if (asked->imitation) {
        json_t *imitation =
            assay_scores_json(entry[asked->cache_count].scores, asked->chunks, &job->lexicon);
        assay_result_set_text(imitation, "activations", assay_activations_names[asked->imitation]);
        json_object_set_new(file, "llama", imitation);
    }
    if (add_check(file, asked, entry, err) != 0)
        return -1;
    if (!asked->no_check && strcmp(assay_json_text(file, "check", ""), "pass") != 0)
        assay_result_set_text(record, "failure",
                              "the GPU disagrees with the CPU, so its figures cannot be trusted");
    return 0;
}

static size_t entries_each(const struct assay_run_job *job)
{
    return job->cache_count * (job->imitation ? 2 : 1);
}

static int record_item(const struct measuring *job, struct assay_item *item,
                       const struct assay_entry *entries, struct assay_error *err)
{
    const struct assay_run_job *asked = job->run->job;
    struct assay_entry base = base_of(asked);
    struct assay_error broken;
    base.scores = job->entries->scores;
    json_t *record =
        json_pack("{sO sO sO so s[] s[]}", "parts", json_object_get(item->made, "parts"), "build",
                  json_object_get(asked->heading, "build"), "device",
                  json_object_get(json_object_get(asked->heading, "settings"), "device"), "base",
                  assay_entry_json(&base, asked->chunks, NULL), "files", "scores");
    int status = record ? 0 : assay_fail_machine(err, "out of memory");
    for (size_t c = 0; c < asked->cache_count && status == 0; c++)
        status = add_file(record, job, &entries[c], err);
    if (assay_require_finite(&base, 1, asked->chunks, &broken) != 0 ||
        assay_require_finite(entries, entries_each(asked), asked->chunks, &broken) != 0)
        assay_result_set_text(record, "failure", broken.message);
    if (asked->order.backend->memory_limit)
        assay_result_set_count(record, "gpu_memory_peak", asked->order.backend->memory_peak);
    if (status == 0 && assay_folder_remember(&job->run->folder, item->measured_name,
                                             &item->measuring, record, err) == 0)
        item->measured = json_incref(record);
    json_decref(record);
    return item->measured ? 0 : -1;
}

static int add_entries(struct measuring *job, size_t index, struct assay_error *err)
{
    const struct assay_run_job *asked = job->run->job;
    const json_t *first = json_array_get(json_object_get(job->run->items[index].made, "parts"), 0);
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/%s", job->run->folder.path, assay_json_text(first, "name", "")) !=
            0 ||
        assay_load(&job->written[index], path, err) != 0)
        return -1;
    for (size_t i = 0; i < entries_each(asked); i++) {
        struct assay_entry *entry = &job->entries[job->entry_count++];
        *entry = (struct assay_entry){
            .model = job->written[index].model,
            .kv = asked->caches[i < asked->cache_count ? i : i - asked->cache_count],
            .paths = asked->paths};
        entry->paths.activations =
            i < asked->cache_count ? ASSAY_EXACT_ACTIVATIONS : asked->imitation;
    }
    return 0;
}

/* The items from `first` up to `end`, against one pass of the base. Fails only if that pass does.
 */
static int measure_items(struct measuring *job, struct assay_entry base, size_t first, size_t end,
                         struct assay_error *err)
{
    const struct assay_run_job *asked = job->run->job;
    struct assay_item *items = job->run->items;
    job->entries[0] = base;
    job->entry_count = 1;
    for (size_t i = first; i < end; i++)
        if (assay_is_unmeasured(&items[i]) && add_entries(job, i, err) != 0)
            items[i].failure = *err;
    const int status = job->entry_count > 1
                           ? assay_measure(job->entries, job->entry_count, asked->chunks,
                                           asked->order.backend, err)
                           : 0;
    const struct assay_entry *next = job->entries + 1;
    for (size_t i = first; i < end; i++) {
        if (status == 0 && job->written[i].model && record_item(job, &items[i], next, err) != 0)
            items[i].failure = *err;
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
    struct assay_running *run = job->run;
    struct assay_error problem;
    char path[PATH_MAX];
    const bool saved = has_base(path, run) && assay_run_open(&job->saved, path, &problem) == 0 &&
                       assay_same_chunks(run->job->chunks, &job->saved.chunks, &problem) == 0;
    if ((saved || unmeasured(run) > 1) &&
        measure_items(job, saved ? (struct assay_entry){.run = &job->saved} : base_of(run->job), 0,
                      run->job->file_count, &problem) != 0)
        assay_note("%s; measuring each file alone", problem.message);
    for (size_t i = 0; i < run->job->file_count; i++)
        if (measure_items(job, base_of(run->job), i, i + 1, &problem) != 0)
            run->items[i].failure = problem;
}

int assay_run_measure(struct assay_running *run, struct assay_error *err)
{
    const struct assay_run_job *asked = run->job;
    struct measuring job = {.run = run,
                            .written = assay_alloc(asked->file_count, sizeof *job.written, err),
                            .entries = assay_alloc(1 + asked->file_count * entries_each(asked),
                                                   sizeof *job.entries, err)};
    const int status = job.written && job.entries
                           ? assay_lexicon_make(&job.lexicon, &asked->model->source->keys, err)
                           : -1;
    if (status == 0)
        measure_all(&job);
    assay_run_close(&job.saved);
    assay_buffer_free(&job.lexicon.bytes);
    free(job.entries);
    free(job.written);
    return status;
}
