/* kld of llama.cpp builds: against our engine and each other, or only the latter if the engine
 * cannot run the model. */
#include "cli/builds.h"
#include "cli/kld.h"
#include "pipeline/operands.h"

enum {
    MAX_BUILDS = 8
};

struct request {
    struct comparison job;
    struct assay_llama builds[MAX_BUILDS];
    struct assay_llama_process processes[MAX_BUILDS];
    size_t count;
    struct assay_error no_baseline; /* why there is none, if the trial has no model */
};

static int read_builds(struct request *request, const struct arguments *args,
                       struct assay_error *err)
{
    struct trial *trial = &request->job.trial;
    struct assay_llama llama;
    struct assay_kv kv;
    if (trial_read(trial, args, 1, err) != 0 || read_llama(&llama, trial, args, err) != 0)
        return -1;
    for (const struct given *given = args->flags; given < args->flags + args->flag_count; given++) {
        if (given->flag != FLAG_LLAMA_CPP)
            continue;
        if (request->count == MAX_BUILDS)
            return assay_fail(err, "kld compares at most %d builds", MAX_BUILDS);
        llama.folder = given->value;
        request->builds[request->count++] = llama;
        if (assay_llama_check(&kv, &llama, ~0u, err) != 0 ||
            assay_llama_check(&trial->caches[0], &llama, 0, err) != 0)
            return -1;
    }
    return 0;
}

static int open_model(struct request *request, const struct arguments *args,
                      struct assay_error *err)
{
    static const enum flag for_verdicts[] = {FLAG_REPEAT, FLAG_SWITCH, FLAG_BASELINE,
                                             FLAG_ACTIVATIONS, FLAG_END};
    struct trial *trial = &request->job.trial;
    struct assay_error *why = &request->no_baseline;
    if (assay_load(&trial->loaded, args->operands[0], why) == 0 &&
        assay_lexicon_make(&request->job.lexicon, &trial->loaded.source->keys, why) == 0)
        return check_result_paths(args, trial->loaded.source, err) != 0
                   ? -1
                   : trial_start(trial, args, trial->loaded.model, err);

    free(trial->loaded.model);
    trial->loaded.model = NULL;
    if (request->count < 2)
        return assay_fail(err, "%s; two builds could still be compared with each other",
                          why->message);
    assay_note("there is no baseline, so the first build is the base: %s", why->message);
    struct assay_error ignored; /* without it, tokens are shown as ids */
    if (trial->loaded.source)
        assay_lexicon_make(&request->job.lexicon, &trial->loaded.source->keys, &ignored);
    if (refuse_flags(args, for_verdicts, "a model that has no baseline", err) != 0 ||
        check_result_paths(args, trial->loaded.source, err) != 0 ||
        assay_text_load(&trial->content, trial->text, err) != 0)
        return -1;
    return trial_open_device(trial, args, err);
}

static int measure(struct request *request, const struct arguments *args, struct assay_error *err)
{
    struct comparison *job = &request->job;
    struct trial *trial = &job->trial;
    const struct assay_model *model = trial->loaded.model;
    const struct assay_logits_file *first = &request->processes[0].file;
    job->entries = assay_alloc(1 + request->count, sizeof *job->entries, err);
    if (!job->entries)
        return -1;
    if (model)
        job->entries[job->count++] = (struct assay_entry){.model = model, .kv = trial->caches[0]};
    for (size_t i = 0; i < request->count; i++) {
        struct assay_logits_file *file = &request->processes[i].file;
        job->entries[job->count] = (struct assay_entry){.file = file, .has_rival = job->count > 1};
        job->count++;
        if (assay_llama_start(&request->processes[i], &request->builds[i], 0, err) != 0 ||
            (!model && i == 0 &&
             trial_adopt_chunks(trial, args, &first->chunks, trial->text.name, NULL, err) != 0) ||
            assay_logits_fit(file, &trial->chunks,
                             model ? model->shape.vocabulary : first->vocabulary, err) != 0)
            return -1;
    }
    job->lexicon.count = job->lexicon.count == first->vocabulary ? job->lexicon.count : 0;
    return assay_measure(job->entries, job->count, &trial->chunks, trial->backend, err);
}

/* The scores at hand are enough, unless the build has to run again. */
static int judge_build(json_t *candidate, struct request *request, size_t index,
                       const struct arguments *args, struct assay_error *err)
{
    const struct trial *trial = &request->job.trial;
    const struct assay_llama *llama = &request->builds[index];
    struct assay_inquiry inquiry;
    json_t *check = NULL;
    if (read_inquiry(&inquiry, trial, args, llama->folder, err) != 0)
        return -1;
    inquiry.llama = inquiry.repeat > 1 || llama->switch_count ? llama : NULL;
    inquiry.scores = request->job.entries[1 + index].scores;
    if (assay_inquire(&check, &inquiry, err) != 0)
        return -1;

    json_t *ours = assay_subject_json(request->job.entries, trial->chunks.context);
    for (const char *const *name =
             (const char *const[]){"bytes", "bits_per_weight", "kv", "kv_bytes_per_token", NULL};
         *name; name++)
        json_object_set(candidate, *name, json_object_get(ours, *name));
    json_decref(ours);
    json_object_set(candidate, "check", json_object_get(check, "verdict"));
    return json_object_set_new(candidate, "check_result", check) == 0
               ? 0
               : assay_fail_machine(err, "out of memory");
}

static int add_verdicts(json_t *result, struct assay_buffer *wrong, struct request *request,
                        const struct arguments *args, struct assay_error *err)
{
    for (size_t i = 0; i < request->count; i++) {
        json_t *candidate = json_array_get(json_object_get(result, "candidates"), i);
        if (judge_build(candidate, request, i, args, err) != 0)
            return -1;
        if (strcmp(assay_json_text(candidate, "check", ""), "pass") != 0)
            assay_buffer_printf(wrong, "%s%s", wrong->size ? ", " : "Wrong, by the baseline: ",
                                request->builds[i].folder);
    }
    assay_result_set_text(result, "conclusion",
                          wrong->size ? wrong->data : "Every build agrees with the baseline.");
    return assay_buffer_check(wrong, err);
}

static json_t *between_json(const struct comparison *job)
{
    json_t *array = json_array();
    for (const struct assay_entry *entry = job->entries; entry < job->entries + job->count;
         entry++) {
        if (!entry->has_rival)
            continue;
        json_t *pair = assay_scores_json(entry->from_rival, &job->trial.chunks, &job->lexicon);
        assay_result_set_text(pair, "name", assay_entry_name(entry));
        assay_result_set_text(pair, "base", assay_entry_name(entry - 1));
        json_array_append_new(array, pair);
    }
    return array;
}

/* The builds are stopped before any runs again, since they may hold a GPU. */
static int report(struct request *request, const struct arguments *args, struct assay_error *err)
{
    struct comparison *job = &request->job;
    struct assay_buffer wrong = {0};
    json_t *result = comparison_result(job, err);
    if (!result)
        return -1;
    assay_result_set_text(json_object_get(result, "settings"), "activations", "exact");
    json_object_set_new(result, "between", between_json(job));
    for (size_t i = 0; i < request->count; i++)
        assay_llama_end(&request->processes[i]);

    int status = describe_llama(result, request->builds, err);
    if (status == 0 && job->trial.loaded.model)
        status = add_verdicts(result, &wrong, request, args, err);
    if (!job->trial.loaded.model)
        assay_result_set_text(
            result, "conclusion",
            "There is no baseline for this model, so neither build can be called wrong.");
    if (status == 0)
        status = deliver_comparison(result, job, args, err);
    if (status == 0 && wrong.size)
        status = assay_fail_check(err, "%s", wrong.data);
    assay_buffer_free(&wrong);
    json_decref(result);
    return status;
}

int compare_builds(const struct arguments *args, struct assay_error *err)
{
    struct request request = {0};
    int status = -1;
    if (read_builds(&request, args, err) == 0 && open_model(&request, args, err) == 0 &&
        measure(&request, args, err) == 0)
        status = report(&request, args, err);
    for (size_t i = 0; i < request.count; i++) {
        assay_llama_explain(&request.processes[i], err);
        assay_llama_stop(&request.processes[i]);
    }
    comparison_close(&request.job);
    return status;
}
