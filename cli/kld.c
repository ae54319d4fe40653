#include "cli/trial.h"

struct comparison {
    struct trial trial;
    struct assay_loaded *candidates;
    struct assay_entry *entries; /* the base, then each candidate with each cache */
    size_t count;
};

static int open_candidates(struct comparison *job, const struct arguments *args,
                           struct assay_error *err)
{
    const struct trial *trial = &job->trial;
    job->candidates = assay_alloc(args->operand_count, sizeof *job->candidates, err);
    job->entries = assay_alloc(args->operand_count * trial->cache_count, sizeof *job->entries, err);
    if (!job->candidates || !job->entries)
        return -1;
    job->entries[job->count++] = (struct assay_entry){
        .model = trial->loaded.model, .kv = trial->base_cache, .paths = trial->paths};
    for (size_t i = 1; i < args->operand_count; i++) {
        if (assay_load(&job->candidates[i], args->operands[i], err) != 0 ||
            check_json_path(args, job->candidates[i].source, err) != 0)
            return -1;
        for (size_t c = 0; c < trial->cache_count; c++)
            job->entries[job->count++] = (struct assay_entry){
                .model = job->candidates[i].model, .kv = trial->caches[c], .paths = trial->paths};
    }
    return assay_entries_check(job->entries, job->count, trial->context, err);
}

static int report(const struct comparison *job, const struct arguments *args,
                  struct assay_error *err)
{
    const struct assay_chunks *chunks = &job->trial.chunks;
    json_t *result = trial_result(&job->trial, "kld"), *candidates = json_array();
    for (size_t i = 1; i < job->count; i++)
        json_array_append_new(candidates, assay_entry_json(&job->entries[i], chunks, true));
    int status = assay_result_merge(result,
                                    json_pack("{so so}", "base",
                                              assay_entry_json(job->entries, chunks, false),
                                              "candidates", candidates),
                                    err);
    if (status == 0)
        status = deliver(args, result, assay_report_kld, err);
    json_decref(result);
    return status != 0 ? -1 : assay_require_finite(job->entries, job->count, chunks, err);
}

static int run(const struct arguments *args, struct assay_error *err)
{
    struct comparison job = {0};
    int status = -1;
    if (trial_open(&job.trial, args, MAX_CACHES, err) == 0 &&
        open_candidates(&job, args, err) == 0 && trial_start(&job.trial, args, err) == 0 &&
        assay_measure(job.entries, job.count, &job.trial.chunks, job.trial.backend, err) == 0)
        status = report(&job, args, err);
    for (size_t i = 0; i < job.count; i++)
        free(job.entries[i].scores);
    for (size_t i = 0; job.candidates && i < args->operand_count; i++)
        assay_unload(&job.candidates[i]);
    free(job.entries);
    free(job.candidates);
    trial_close(&job.trial);
    return status;
}

const struct command command_kld = {
    .name = "kld",
    .usage = "BASE CANDIDATE...",
    .summary = "Measure the KL divergence of models and cache types from a base",
    .example = "model-BF16.gguf model-Q8_0.gguf model-IQ4_XS.gguf --kv f16,int8",
    .flags = (const enum flag[]){TRIAL_FLAGS, FLAG_BASE_KV, FLAG_END},
    .least_operands = 2,
    .most_operands = SIZE_MAX,
    .run = run,
};
