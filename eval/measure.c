#include "eval/measure.h"

#include <unistd.h>

#include "engine/fit.h"
#include "eval/llama_engine/files.h"
#include "eval/saved/run_writer.h"

struct measurement {
    struct assay_entry *entries;
    size_t count;
    size_t group; /* entries that are scored together */
    struct assay_backend *backend;
    struct assay_logits_provider *providers, *drafters; /* for each entry */
    struct assay_build_logits *builds;                  /* likewise */
    struct assay_provider_pair *pairs;
    struct assay_progress progress;
};

static bool is_run_by_build(const struct assay_entry *entry)
{
    return entry->model && entry->engine;
}

static size_t measured_chunks(const struct assay_entry *entry, const struct assay_chunks *chunks)
{
    return entry->most_chunks ? assay_min(entry->most_chunks, chunks->count) : chunks->count;
}

static void prepare_build(struct measurement *job, size_t index)
{
    const struct assay_entry *entry = &job->entries[index];
    struct assay_build_logits *build = job->providers[index].build = &job->builds[index];
    *build = (struct assay_build_logits){.engine = entry->engine,
                                         .model = entry->model,
                                         .kv = entry->kv,
                                         .progress = &job->progress};
    for (const struct assay_recorder *at = entry->recorder; at; at = at->next)
        build->wants_head |= at->needs_head;
}

static int run_forward(struct measurement *job, size_t index, const struct assay_chunks *wave,
                       struct assay_error *err)
{
    const struct assay_entry *entry = &job->entries[index];
    struct assay_logits_provider *provider = &job->providers[index];
    provider->run = entry->run;
    provider->file = entry->file;
    provider->backend = job->backend;
    provider->recorder = entry->recorder;
    if (!entry->model) {
        assay_progress_add(&job->progress, (double)wave->count);
        return 0;
    }
    if (entry->engine) {
        prepare_build(job, index);
        return 0;
    }
    if (!provider->pass)
        provider->pass =
            assay_pass_open(entry->model, job->backend, entry->kv, wave->context, entry->exec, err);
    if (!provider->pass)
        return -1;
    return assay_pass_forward(provider->pass, wave->tokens, wave->first, wave->count,
                              &job->progress, err);
}

/* The MTP layer takes whole waves, even after micro-batches. */
static int run_drafter(struct measurement *job, size_t index, const struct assay_chunks *wave,
                       struct assay_error *err)
{
    const struct assay_entry *entry = &job->entries[index];
    struct assay_logits_provider *drafter = &job->drafters[index];
    const struct assay_exec_options exec = {.off = entry->exec.off,
                                            .activations = entry->exec.activations};
    drafter->backend = job->backend;
    if (!drafter->pass)
        drafter->pass =
            assay_pass_open(entry->model, job->backend, entry->kv, wave->context, exec, err);
    if (!drafter->pass)
        return -1;
    return assay_pass_draft(drafter->pass, job->providers[index].pass, wave->tokens, err);
}

static void release_provider(struct assay_logits_provider *provider)
{
    assay_pass_close(provider->pass);
    provider->pass = NULL;
    if (provider->build)
        assay_build_logits_release(provider->build);
    if (provider->run)
        assay_saved_run_release(provider->run);
}

/* Scores the entries from `first` up to `end` on a wave, whose first scored position
 * is `offset`. */
static int score_group(struct measurement *job, size_t first, size_t end,
                       const struct assay_chunks *wave, size_t offset, struct assay_error *err)
{
    size_t pairs = 0;
    for (size_t i = first; i < end; i++) {
        const struct assay_entry *entry = &job->entries[i];
        if (run_forward(job, i, wave, err) != 0)
            return -1;
        job->pairs[pairs++] = (struct assay_provider_pair){
            &job->providers[i], i ? job->providers : NULL, entry->scores + offset};
        if (entry->has_rival)
            job->pairs[pairs++] = (struct assay_provider_pair){
                &job->providers[i], &job->providers[i - 1], entry->from_rival + offset};
        if (!entry->drafts)
            continue;
        if (run_drafter(job, i, wave, err) != 0)
            return -1;
        job->pairs[pairs++] = (struct assay_provider_pair){&job->drafters[i], &job->providers[i],
                                                           entry->drafts + offset};
    }
    int status = assay_score_pairs(job->pairs, pairs, wave, err);
    job->providers[0].recorder = NULL; /* it has seen this wave */
    for (size_t i = assay_max(first, 1); i < end && job->count > 2 && job->group == 1; i++) {
        release_provider(&job->providers[i]);
        release_provider(&job->drafters[i]);
    }
    return status;
}

static int fit(const struct measurement *job, size_t context, struct assay_error *err)
{
    struct assay_memory_request *requests = assay_alloc(job->count, sizeof *requests, err);
    if (!requests)
        return -1;
    size_t count = 0;
    for (const struct assay_entry *e = job->entries; e < job->entries + job->count; e++)
        if (!e->file && !is_run_by_build(e))
            requests[count++] =
                (struct assay_memory_request){e->model,
                                              e->kv,
                                              e->exec,
                                              e->run ? e->run->head : (struct assay_view){0},
                                              e->drafts ? ASSAY_DRAFTS_BESIDE : ASSAY_NO_DRAFTS,
                                              e > job->entries && job->group == 1,
                                              .may_grow = true};
    const int status = assay_fit(job->backend, requests, count, context, err);
    free(requests);
    /* Memory without a limit is shared out as if for two. */
    if (!job->backend->memory_limit)
        job->backend->limits.wave_rows /= assay_ceil_div(job->group, 2);
    return status;
}

static int run_waves(struct measurement *job, const struct assay_chunks *chunks,
                     struct assay_error *err)
{
    if (fit(job, chunks->context, err) != 0)
        return -1;
    for (size_t first = 0, step; first < chunks->count; first += step) {
        step = assay_wave_chunks(job->backend, chunks->context, chunks->count - first);
        for (size_t i = 0; i < job->count; i += job->group) {
            const size_t end = assay_min(first + step, measured_chunks(&job->entries[i], chunks));
            if (end <= first)
                continue;
            const struct assay_chunks wave = assay_chunks_part(*chunks, first, end - first);
            if (score_group(job, i, i + job->group, &wave, assay_scored_start(chunks, first),
                            err) != 0)
                return -1;
        }
    }
    return 0;
}

/* A build takes all the chunks as one wave, so that it loads its model once. The base is scored
 * beside the first candidate. */
static int run_builds(struct measurement *job, const struct assay_chunks *chunks,
                      struct assay_error *err)
{
    if (fit(job, chunks->context, err) != 0)
        return -1;
    for (size_t first = 0, end = assay_min(assay_max(job->group, 2), job->count);
         first < job->count; first = end++) {
        const int status = score_group(job, first, end, chunks, 0, err);
        job->entries->has_unusual_head = job->builds->head_check.is_unusual;
        if (status != 0)
            return -1;
        job->builds->progress = NULL;
    }
    return 0;
}

static int measure_entries(struct assay_entry *entries, size_t count,
                           const struct assay_chunks *chunks, struct assay_backend *backend,
                           struct assay_error *err)
{
    const struct assay_llama_engine *engine = NULL;
    size_t all_chunks = 0;
    struct measurement job = {.entries = entries,
                              .count = count,
                              .backend = backend,
                              .group = count == 2 || entries->file ? count : 1};
    for (struct assay_entry *entry = entries; entry < entries + count; entry++) {
        entry->scores = assay_alloc(assay_scored_total(chunks), sizeof *entry->scores, err);
        entry->from_rival = assay_alloc(entry->has_rival ? assay_scored_total(chunks) : 0,
                                        sizeof *entry->scores, err);
        if (!entry->scores || !entry->from_rival)
            return -1;
        all_chunks += measured_chunks(entry, chunks);
        if (entry->has_rival)
            job.group = count;
        if (is_run_by_build(entry))
            engine = entry->engine;
        if (!entry->wants_drafts || !entry->model || entry->engine || !entry->model->mtp_layer)
            continue;
        entry->drafts = assay_alloc(assay_scored_total(chunks), sizeof *entry->drafts, err);
        if (!entry->drafts)
            return -1;
    }
    if (entries->model && chunks->context > entries->model->hparams.n_ctx_train)
        assay_note(
            "the context of %zu tokens is longer than the %zu that the model was trained for",
            chunks->context, entries->model->hparams.n_ctx_train);

    job.providers = assay_alloc(count, sizeof *job.providers, err);
    job.drafters = assay_alloc(count, sizeof *job.drafters, err);
    job.builds = assay_alloc(count, sizeof *job.builds, err);
    job.pairs = assay_alloc(3 * count, sizeof *job.pairs, err);
    assay_progress_start(&job.progress, (double)all_chunks, "measuring on %s",
                         engine ? "llama.cpp" : backend->name);
    int status = -1;
    if (job.providers && job.drafters && job.builds && job.pairs)
        status = engine ? run_builds(&job, chunks, err) : run_waves(&job, chunks, err);
    assay_progress_end(&job.progress);
    for (size_t i = 0; job.providers && job.drafters && i < count; i++) {
        release_provider(&job.providers[i]);
        release_provider(&job.drafters[i]);
    }
    free(job.pairs);
    free(job.builds);
    free(job.drafters);
    free(job.providers);
    return status;
}

/* Leaves `run` unopened if the head is not plain. */
static int save_base(struct assay_saved_run *run, struct assay_entry base,
                     const struct assay_chunks *chunks, struct assay_backend *backend,
                     struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_scratch_path(path, err) != 0)
        return -1;
    json_t *about = json_object();
    base.recorder = assay_saved_run_writer_open(path, false, base.model, chunks, about, err);
    json_decref(about);
    if (!base.recorder)
        return -1;
    int status = measure_entries(&base, 1, chunks, backend, err);
    if (status == 0)
        status = base.recorder->commit(base.recorder, err);
    if (status == 0)
        status = assay_saved_run_open(run, path, err);
    unlink(path);
    base.recorder->close(base.recorder);
    assay_entry_free(&base);
    if (!base.has_unusual_head)
        return status;
    assay_note("%s, so it runs again beside each candidate", err->message);
    return 0;
}

/* The base runs once, and a saved run then stands for it. */
static int measure_against_build(struct assay_entry *entries, size_t count,
                                 const struct assay_chunks *chunks, struct assay_backend *backend,
                                 struct assay_error *err)
{
    const struct assay_model *model = entries->model;
    struct assay_saved_run run = {0};
    int status = save_base(&run, *entries, chunks, backend, err);
    run.chunks.first = chunks->first; /* it may be of a shard */
    if (run.about) {
        entries->model = NULL;
        entries->run = &run;
    }
    if (status == 0)
        status = measure_entries(entries, count, chunks, backend, err);
    entries->model = model;
    entries->run = NULL;
    entries->remade_gap = run.gap;
    assay_saved_run_close(&run);
    return status;
}

int assay_measure(struct assay_entry *entries, size_t count, const struct assay_chunks *chunks,
                  struct assay_backend *backend, struct assay_error *err)
{
    if (assay_entries_check(entries, count, chunks->context, err) != 0)
        return -1;
    if (count > 1 && is_run_by_build(entries))
        return measure_against_build(entries, count, chunks, backend, err);
    return measure_entries(entries, count, chunks, backend, err);
}
