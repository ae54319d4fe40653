#include "cli/trial.h"

static int measure(const struct trial *trial, const struct arguments *args, struct assay_error *err)
{
    struct assay_entry entry = {
        .model = trial->loaded.model, .kv = trial->caches[0], .paths = trial->paths};
    double started = assay_now();
    int status = assay_measure(&entry, 1, &trial->chunks, trial->backend, err);
    if (status == 0) {
        json_t *result = trial_result(trial, "ppl");
        json_object_set_new(result, "seconds", assay_json_number(assay_now() - started));
        status = assay_result_merge(result, assay_entry_json(&entry, &trial->chunks, false), err);
        if (status == 0)
            status = deliver(args, result, assay_report_ppl, err);
        json_decref(result);
    }
    if (status == 0)
        status = assay_require_finite(&entry, 1, &trial->chunks, err);
    free(entry.scores);
    return status;
}

static int run(const struct arguments *args, struct assay_error *err)
{
    struct trial trial = {0};
    int status = -1;
    if (trial_open(&trial, args, 1, err) == 0 && trial_start(&trial, args, err) == 0)
        status = measure(&trial, args, err);
    trial_close(&trial);
    return status;
}

const struct command command_ppl = {
    .name = "ppl",
    .usage = "MODEL",
    .summary = "Measure perplexity, in total and for each chunk",
    .example = "model.gguf --kv int8 --chunks 100",
    .flags = (const enum flag[]){TRIAL_FLAGS, FLAG_END},
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
