/* kld of llama.cpp builds: against our engine and each other, or only the latter if the engine
 * cannot run the model. */
#include "api/shared/builds.h"
#include "api/shared/comparison.h"
#include "eval/kld_inputs.h"
#include "eval/reports/cells.h"

enum {
    MAX_BUILDS = 8
};

/* A build that is significantly worse than another fails if its KLD is so many times the other's,
 * and so many times the floor. Sound builds lie within 1.2 times the floor. */
static const double worse_ratio = 1.5;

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
    struct eval_context *eval = &request->job.eval;
    struct assay_llama llama;
    struct assay_kv kv;
    if (eval_read(eval, args, 1, err) != 0 || read_llama(&llama, eval, args, err) != 0)
        return -1;
    for (const struct given *given = args->flags; given < args->flags + args->flag_count; given++) {
        if (given->flag != FLAG_LLAMA_CPP)
            continue;
        if (request->count == MAX_BUILDS)
            return assay_fail(err, "kld compares at most %d builds", MAX_BUILDS);
        llama.folder = given->value;
        request->builds[request->count++] = llama;
        if (assay_llama_check(&kv, &llama, ~0u, err) != 0 ||
            assay_llama_check(&eval->caches[0], &llama, 0, err) != 0)
            return -1;
    }
    return 0;
}

static int open_model(struct request *request, const struct arguments *args,
                      struct assay_error *err)
{
    static const enum flag for_verdicts[] = {FLAG_REPEAT, FLAG_SWITCH, FLAG_BASELINE,
                                             FLAG_ACTIVATIONS, FLAG_END};
    struct eval_context *eval = &request->job.eval;
    struct assay_error *why = &request->no_baseline;
    if (assay_load(&eval->loaded, args->positionals[0], why) == 0 &&
        assay_lexicon_make(&request->job.lexicon, &eval->loaded.source->keys, why) == 0)
        return check_result_paths(args, eval->loaded.source, err) != 0
                   ? -1
                   : eval_start(eval, args, eval->loaded.model, err);

    free(eval->loaded.model);
    eval->loaded.model = NULL;
    if (request->count < 2)
        return assay_fail(err, "%s; two builds could still be compared with each other",
                          why->message);
    assay_note("there is no baseline, so the first build is the base: %s", why->message);
    struct assay_error ignored; /* without it, tokens are shown as ids */
    if (eval->loaded.source)
        assay_lexicon_make(&request->job.lexicon, &eval->loaded.source->keys, &ignored);
    if (refuse_flags(args, for_verdicts, "a model that has no baseline", err) != 0 ||
        check_result_paths(args, eval->loaded.source, err) != 0 ||
        assay_text_load(&eval->content, eval->text, err) != 0)
        return -1;
    return eval_open_device(eval, args, err);
}

static int measure(struct request *request, const struct arguments *args, struct assay_error *err)
{
    struct comparison *job = &request->job;
    struct eval_context *eval = &job->eval;
    const struct assay_model *model = eval->loaded.model;
    const struct assay_logits_file *first = &request->processes[0].file;
    job->entries = assay_alloc(1 + request->count, sizeof *job->entries, err);
    if (!job->entries)
        return -1;
    if (model)
        job->entries[job->count++] = (struct assay_entry){.model = model, .kv = eval->caches[0]};
    for (size_t i = 0; i < request->count; i++) {
        struct assay_logits_file *file = &request->processes[i].file;
        job->entries[job->count] = (struct assay_entry){.file = file, .has_rival = job->count > 1};
        job->count++;
        if (assay_llama_start(&request->processes[i], &request->builds[i], 0, err) != 0 ||
            (!model && i == 0 &&
             eval_adopt_chunks(eval, args, &first->chunks, eval->text.name, NULL, err) != 0) ||
            assay_logits_fit(file, &eval->chunks,
                             model ? model->hparams.vocab_size : first->vocabulary, err) != 0)
            return -1;
    }
    job->lexicon.count = job->lexicon.count == first->vocabulary ? job->lexicon.count : 0;
    return assay_measure(job->entries, job->count, &eval->chunks, eval->backend, err);
}

/* `better` names a build that this one is known to be worse than; or is NULL. */
static int judge_build(json_t *candidate, struct request *request, size_t index, const char *better,
                       const struct arguments *args, struct assay_error *err)
{
    const struct eval_context *eval = &request->job.eval;
    struct assay_build_check check;
    char evidence[PATH_MAX];
    json_t *result = NULL;
    if (read_build_check(&check, evidence, eval, args, request->builds[index].folder, err) != 0)
        return -1;
    check.llama = &request->builds[index];
    check.scores = request->job.entries[1 + index].scores;
    check.better_build = better;
    if (assay_check_build(&result, &check, err) != 0)
        return -1;

    json_t *ours = assay_subject_json(request->job.entries, eval->chunks.context);
    for (const char *const *name =
             (const char *const[]){"bytes", "bits_per_weight", "kv", "kv_bytes_per_token", NULL};
         *name; name++)
        json_object_set(candidate, *name, json_object_get(ours, *name));
    json_decref(ours);
    json_object_set(candidate, "check", json_object_get(result, "verdict"));
    return json_object_set_new(candidate, "check_result", result) == 0
               ? 0
               : assay_fail_machine(err, "out of memory");
}

static bool has_passed(const json_t *candidate)
{
    return strcmp(text_of(candidate, "check"), "pass") == 0;
}

/* Whether `candidate` rounds its matmuls in some way that `other` does not. */
static bool gives_up_more(const json_t *candidate, const json_t *other)
{
    const json_t *own, *theirs;
    size_t i, j;
    json_array_foreach (json_object_get(json_object_get(candidate, "check_result"), "precision"), i,
                        own) {
        bool is_shared = strcmp(text_of(own, "in"), "matmuls") != 0;
        json_array_foreach (json_object_get(json_object_get(other, "check_result"), "precision"), j,
                            theirs)
            is_shared |= strcmp(text_of(own, "what"), text_of(theirs, "what")) == 0 &&
                         strcmp(text_of(theirs, "in"), "matmuls") == 0;
        if (!is_shared)
            return true;
    }
    return false;
}

static bool is_significantly_worse(const json_t *result, size_t worse, size_t better)
{
    const json_t *pair;
    size_t index;
    json_array_foreach (json_object_get(result, "comparisons"), index, pair)
        if (assay_json_size(pair, "a", MAX_BUILDS) == assay_min(worse, better) &&
            assay_json_size(pair, "b", MAX_BUILDS) == assay_max(worse, better))
            return strcmp(text_of(pair, "verdict"), worse < better ? "worse" : "better") == 0;
    return false;
}

/* Gives each its ratio to the best. One that fails by it is checked again, to learn where. */
static int compare_with_best(json_t *result, struct request *request, const struct arguments *args,
                             struct assay_error *err)
{
    json_t *candidates = json_object_get(result, "candidates"), *candidate;
    size_t best = 0, index;
    json_array_foreach (candidates, index, candidate)
        if (assay_json_real(candidate, "kld_mean") <
            assay_json_real(json_array_get(candidates, best), "kld_mean"))
            best = index;
    const json_t *other = json_array_get(candidates, best);
    json_array_foreach (candidates, index, candidate) {
        const double kld = assay_json_real(candidate, "kld_mean"),
                     ratio = kld / assay_json_real(other, "kld_mean"),
                     floor = assay_json_real(json_object_get(candidate, "check_result"), "floor");
        assay_result_set_real(candidate, "best_ratio", ratio);
        if (has_passed(candidate) && ratio > worse_ratio && kld > worse_ratio * floor &&
            is_significantly_worse(result, index, best) && !gives_up_more(candidate, other) &&
            judge_build(candidate, request, index, request->builds[best].folder, args, err) != 0)
            return -1;
    }
    return 0;
}

static int add_verdicts(json_t *result, struct assay_buffer *wrong, struct request *request,
                        const struct arguments *args, struct assay_error *err)
{
    json_t *candidates = json_object_get(result, "candidates"), *candidate;
    size_t index;
    json_array_foreach (candidates, index, candidate)
        if (judge_build(candidate, request, index, NULL, args, err) != 0)
            return -1;
    if (request->count > 1 && compare_with_best(result, request, args, err) != 0)
        return -1;
    json_array_foreach (candidates, index, candidate) {
        const json_t *first = json_array_get(
            json_object_get(json_object_get(candidate, "check_result"), "findings"), 0);
        if (has_passed(candidate))
            continue;
        assay_buffer_printf(wrong, "%s%s", wrong->size ? ", " : "Wrong, by the baseline: ",
                            request->builds[index].folder);
        if (strcmp(text_of(first, "cause"), "unexplained") != 0)
            assay_buffer_printf(wrong, " (%s)", text_of(first, "summary"));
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
        json_t *pair = assay_scores_json(entry->from_rival, &job->eval.chunks, &job->lexicon);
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
    if (status == 0 && job->eval.loaded.model)
        status = add_verdicts(result, &wrong, request, args, err);
    if (!job->eval.loaded.model)
        assay_result_set_text(result, "conclusion",
                              "There is no baseline for this model, so neither build can be called "
                              "wrong; assay check can still replay each.");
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
        if (request.processes[i].file.state != ASSAY_FLOWING && err->status == ASSAY_CHECK_FAILED)
            assay_fail_check(err, "%s; assay check names the operation", err->message);
        assay_llama_stop(&request.processes[i]);
    }
    comparison_close(&request.job);
    return status;
}
