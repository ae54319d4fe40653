#include "api/commands/kld_builds.h"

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

struct builds {
    struct assay_comparison comparison;
    struct assay_llama builds[MAX_BUILDS];
    struct assay_llama_process processes[MAX_BUILDS];
    size_t count;
};

static int configure_builds(struct builds *job, const struct assay_request *request,
                            struct assay_error *err)
{
    struct assay_eval_context *eval = &job->comparison.eval;
    if (request->shard.count)
        return assay_fail(err, "--shard does not go with --llama-cpp");
    if (assay_eval_init(eval, request, 1, err) != 0)
        return -1;
    const struct assay_kv asked = eval->caches[0];
    for (size_t i = 0; i < request->builds.count; i++) {
        if (i == MAX_BUILDS)
            return assay_fail(err, "kld compares at most %d builds", MAX_BUILDS);
        eval->caches[0] = asked;
        if (assay_configure_build(&job->builds[i], eval, request->builds.items[i], err) != 0)
            return -1;
        job->count++;
    }
    return 0;
}

/* `why` is the reason that our engine cannot run the model. */
static int open_without_model(struct builds *job, const struct assay_error *why,
                              struct assay_error *err)
{
    static const struct assay_field for_verdicts[] = {ASSAY_FIELD(repeat),
                                                      ASSAY_FIELD(switches),
                                                      ASSAY_FIELD(baseline),
                                                      ASSAY_FIELD(exec.activations),
                                                      {0}};
    struct assay_eval_context *eval = &job->comparison.eval;
    free(eval->loaded.model);
    eval->loaded.model = NULL;
    if (job->count < 2)
        return assay_fail(err, "%s; two builds could still be compared with each other",
                          why->message);
    assay_note("there is no baseline, so the first build is the base: %s", why->message);
    struct assay_error ignored; /* without a lexicon, tokens are shown as ids */
    if (eval->loaded.source)
        assay_lexicon_make(&job->comparison.lexicon, &eval->loaded.source->keys, &ignored);
    if (assay_refuse(eval->request->arguments, for_verdicts, "a model that has no baseline", err) !=
            0 ||
        assay_check_result_paths(eval->request, eval->loaded.source, err) != 0 ||
        assay_text_load(&eval->content, eval->text, err) != 0)
        return -1;
    return assay_eval_open_device(eval, err);
}

static int open_model(struct builds *job, struct assay_error *err)
{
    struct assay_eval_context *eval = &job->comparison.eval;
    struct assay_error why;
    if (assay_load(&eval->loaded, eval->request->positionals[0], &why) != 0 ||
        assay_lexicon_make(&job->comparison.lexicon, &eval->loaded.source->keys, &why) != 0)
        return open_without_model(job, &why, err);
    if (assay_check_result_paths(eval->request, eval->loaded.source, err) != 0)
        return -1;
    return assay_eval_start(eval, eval->loaded.model, err);
}

/* Without a model, the first build's tokens and vocabulary stand for its own. */
static int start_build(struct builds *job, size_t index, struct assay_error *err)
{
    struct assay_eval_context *eval = &job->comparison.eval;
    const struct assay_model *model = eval->loaded.model;
    const struct assay_logits_file *first = &job->processes[0].file;
    if (assay_llama_start(&job->processes[index], &job->builds[index], 0, err) != 0)
        return -1;
    if (!model && index == 0 &&
        assay_eval_adopt_chunks(eval, &first->chunks, eval->text.name, NULL, err) != 0)
        return -1;
    return assay_logits_fit(&job->processes[index].file, &eval->chunks,
                            model ? model->hparams.vocab_size : first->vocabulary, err);
}

static int measure(struct builds *job, struct assay_error *err)
{
    struct assay_comparison *comparison = &job->comparison;
    const struct assay_eval_context *eval = &comparison->eval;
    struct assay_entry *entries = assay_alloc(1 + job->count, sizeof *entries, err);
    if (!entries)
        return -1;
    comparison->entries = entries;
    if (eval->loaded.model)
        entries[comparison->count++] =
            (struct assay_entry){.model = eval->loaded.model, .kv = eval->caches[0]};
    for (size_t i = 0; i < job->count; i++) {
        const bool follows_a_candidate = comparison->count > 1;
        entries[comparison->count++] =
            (struct assay_entry){.file = &job->processes[i].file, .has_rival = follows_a_candidate};
        if (start_build(job, i, err) != 0)
            return -1;
    }
    if (comparison->lexicon.count != job->processes[0].file.vocabulary)
        comparison->lexicon.count = 0;
    return assay_measure(entries, comparison->count, &eval->chunks, eval->backend, err);
}

/* `better` names a build that this one is known to be worse than; or is NULL. */
static int judge_build(json_t *candidate, struct builds *job, size_t index, const char *better,
                       struct assay_error *err)
{
    static const char *const as_the_base[] = {"bytes", "bits_per_weight", "kv",
                                              "kv_bytes_per_token"};
    const struct assay_eval_context *eval = &job->comparison.eval;
    struct assay_build_check check;
    char evidence[PATH_MAX];
    json_t *result = NULL;
    if (assay_configure_build_check(&check, evidence, eval, job->builds[index].folder, err) != 0)
        return -1;
    check.llama = &job->builds[index];
    check.scores = job->comparison.entries[1 + index].scores;
    check.better_build = better;
    if (assay_check_build(&result, &check, err) != 0)
        return -1;

    json_t *base = assay_subject_json(job->comparison.entries, eval->chunks.context);
    for (size_t i = 0; i < ASSAY_COUNT(as_the_base); i++)
        json_object_set(candidate, as_the_base[i], json_object_get(base, as_the_base[i]));
    json_decref(base);
    json_object_set(candidate, "check", json_object_get(result, "verdict"));
    if (json_object_set_new(candidate, "check_result", result) != 0)
        return assay_fail_machine(err, "out of memory");
    return 0;
}

static bool has_passed(const json_t *candidate)
{
    return strcmp(text_of(candidate, "check"), "pass") == 0;
}

/* Whether `candidate` rounds its matmuls in some way that `other` does not. */
static bool is_less_precise(const json_t *candidate, const json_t *other)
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

/* Gives each build its ratio to the best. One that fails by it is checked again, to learn where. */
static int compare_with_best(json_t *result, struct builds *job, struct assay_error *err)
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
            is_significantly_worse(result, index, best) && !is_less_precise(candidate, other) &&
            judge_build(candidate, job, index, job->builds[best].folder, err) != 0)
            return -1;
    }
    return 0;
}

/* `wrong` gets the conclusion, if any build fails. */
static int add_verdicts(json_t *result, struct assay_buffer *wrong, struct builds *job,
                        struct assay_error *err)
{
    json_t *candidates = json_object_get(result, "candidates"), *candidate;
    size_t index;
    json_array_foreach (candidates, index, candidate)
        if (judge_build(candidate, job, index, NULL, err) != 0)
            return -1;
    if (job->count > 1 && compare_with_best(result, job, err) != 0)
        return -1;
    json_array_foreach (candidates, index, candidate) {
        const json_t *first = json_array_get(
            json_object_get(json_object_get(candidate, "check_result"), "findings"), 0);
        if (has_passed(candidate))
            continue;
        assay_buffer_printf(wrong, "%s%s", wrong->size ? ", " : "Wrong, by the baseline: ",
                            job->builds[index].folder);
        if (strcmp(text_of(first, "cause"), "unexplained") != 0)
            assay_buffer_printf(wrong, " (%s)", text_of(first, "summary"));
    }
    assay_result_set_text(result, "conclusion",
                          wrong->size ? wrong->data : "Every build agrees with the baseline.");
    return assay_buffer_check(wrong, err);
}

static json_t *between_json(const struct assay_comparison *comparison)
{
    json_t *array = json_array();
    for (size_t i = 0; i < comparison->count; i++) {
        const struct assay_entry *entry = &comparison->entries[i];
        if (!entry->has_rival)
            continue;
        json_t *pair =
            assay_scores_json(entry->from_rival, &comparison->eval.chunks, &comparison->lexicon);
        assay_result_set_text(pair, "name", assay_entry_name(entry));
        assay_result_set_text(pair, "base", assay_entry_name(entry - 1));
        json_array_append_new(array, pair);
    }
    return array;
}

static int conclude(json_t **result, struct builds *job, struct assay_error *err)
{
    json_t *figures = assay_comparison_figures(&job->comparison, err);
    if (!figures)
        return -1;
    assay_result_set_text(json_object_get(figures, "settings"), "activations", "exact");
    json_object_set_new(figures, "between", between_json(&job->comparison));
    /* The builds may hold a GPU, so they end before any runs again. */
    for (size_t i = 0; i < job->count; i++)
        assay_llama_end(&job->processes[i]);

    struct assay_buffer wrong = {0};
    int status = -1;
    if (assay_describe_build(figures, job->builds, err) != 0)
        goto done;
    if (!job->comparison.eval.loaded.model)
        assay_result_set_text(figures, "conclusion",
                              "There is no baseline for this model, so neither build can be called "
                              "wrong; assay check can still replay each.");
    else if (add_verdicts(figures, &wrong, job, err) != 0)
        goto done;
    if (assay_comparison_finish(result, figures, &job->comparison, err) != 0)
        goto done;
    status = wrong.size ? assay_fail_check(err, "%s", wrong.data) : 0;
done:
    assay_buffer_free(&wrong);
    json_decref(figures);
    return status;
}

int assay_compare_builds(json_t **result, const struct assay_request *request,
                         struct assay_error *err)
{
    struct builds job = {0};
    int status = -1;
    if (configure_builds(&job, request, err) == 0 && open_model(&job, err) == 0 &&
        measure(&job, err) == 0)
        status = conclude(result, &job, err);
    for (size_t i = 0; i < job.count; i++) {
        assay_llama_explain(&job.processes[i], err);
        if (job.processes[i].file.state != ASSAY_FLOWING && err->status == ASSAY_CHECK_FAILED)
            assay_fail_check(err, "%s; assay check names the operation", err->message);
        assay_llama_stop(&job.processes[i]);
    }
    assay_comparison_close(&job.comparison);
    return status;
}
