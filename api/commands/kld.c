#include "api/shared/comparison.h"

#include "api/shared/builds.h"
#include "eval/identity.h"

#include "eval/kld_inputs.h"

json_t *comparison_result(const struct comparison *job, struct assay_error *err)
{
    const struct assay_chunks *chunks = eval_chunks(&job->eval);
    json_t *result = eval_result(&job->eval, "kld"), *candidates = json_array();
    bool whole = true;
    assay_result_set_text(json_object_get(result, "settings"), "model",
                          job->eval.loaded.source ? job->eval.loaded.source->name
                                                  : assay_entry_name(job->entries));
    for (size_t i = 1; i < job->count; i++)
        whole &= json_array_append_new(
                     candidates, assay_entry_json(&job->entries[i], chunks, &job->lexicon)) == 0;
    json_t *members =
        json_pack("{so so so}", "base", assay_entry_json(job->entries, chunks, NULL), "candidates",
                  candidates, "comparisons",
                  whole ? assay_comparisons_json(job->entries + 1, job->count - 1, chunks) : NULL);
    if (assay_result_merge(result, members, err) == 0 &&
        assay_shard_describe(result, &job->eval.shard, job->entries, job->count, err) == 0)
        return result;
    json_decref(result);
    return NULL;
}

int deliver_comparison(json_t *result, const struct comparison *job, const struct arguments *args,
                       struct assay_error *err)
{
    /* It takes a reading of the whole base, and only a result that is stored can be joined to
     * another. */
    json_t *base = json_object_get(result, "base");
    if (args->values[FLAG_JSON] && job->entries->model &&
        assay_set_content(base, job->entries->model, err) != 0)
        return -1;
    assay_set_identity(base, &job->eval.chunks);
    assay_apply_gates(result, &job->eval.gates);
    if (deliver(args, result, assay_report_kld, err) != 0 ||
        assay_require_finite(job->entries, job->count, eval_chunks(&job->eval), err) != 0)
        return -1;
    return assay_require_gates(result, err);
}

void comparison_close(struct comparison *job)
{
    for (size_t i = 0; i < job->count; i++)
        assay_entry_free(&job->entries[i]);
    free(job->entries);
    assay_buffer_free(&job->lexicon.bytes);
    eval_close(&job->eval);
}

/* A model is a candidate with each cache. A lone operand is both base and candidate. */
static int list_entries(struct comparison *job, struct assay_kld_input *positionals,
                        const struct arguments *args, struct assay_error *err)
{
    static const enum flag for_candidates[] = {FLAG_KV, FLAG_KV_ROTATE, FLAG_KV_TAIL,
                                               FLAG_ACTIVATIONS, FLAG_END};
    const struct eval_context *eval = &job->eval;
    bool lone = args->positional_count == 1, any_model = false;
    job->entries =
        assay_alloc(1 + args->positional_count * eval->cache_count, sizeof *job->entries, err);
    for (size_t i = 0; i < args->positional_count; i++) {
        if (!job->entries ||
            assay_kld_input_open(&positionals[i], args->positionals[i], err) != 0 ||
            check_result_paths(args, positionals[i].loaded.source, err) != 0)
            return -1;
        struct assay_entry entry = assay_kld_input_entry(&positionals[i]);
        entry.exec = eval->exec;
        if (i == 0) {
            job->entries[job->count] = entry;
            job->entries[job->count].kv = eval->base_cache;
            job->entries[job->count++].exec.activations = ASSAY_EXACT_ACTIVATIONS;
        }
        for (size_t c = 0; (i > 0 || lone) && c < (entry.model ? eval->cache_count : 1); c++) {
            entry.kv = eval->caches[c];
            job->entries[job->count++] = entry;
            any_model |= entry.model != NULL;
        }
    }
    if (job->count > ASSAY_MAX_CANDIDATES + 1)
        return assay_fail(err, "there are more candidates and caches than the limit of %d",
                          ASSAY_MAX_CANDIDATES);
    if (lone && (!any_model || (!args->values[FLAG_KV] && !args->values[FLAG_ACTIVATIONS])))
        return assay_fail(err, "kld needs a candidate, or one model and --kv or --activations");
    if (!job->entries->model && args->values[FLAG_BASE_KV])
        return assay_fail(err, "--base-kv needs a base that is a model");
    return any_model
               ? 0
               : refuse_flags(args, for_candidates, "candidates that are all recordings", err);
}

/* The first recording decides the chunks, unless --text is given and a model can cut it. */
static int choose_chunks(struct comparison *job, const struct arguments *args,
                         struct assay_error *err)
{
    static const enum flag for_text[] = {TEXT_FLAGS, FLAG_END};
    struct eval_context *eval = &job->eval;
    const struct assay_model *model = NULL;
    const struct assay_entry *recording = NULL;
    for (const struct assay_entry *entry = job->entries + job->count; entry-- > job->entries;) {
        model = entry->model ? entry->model : model;
        recording = entry->model ? recording : entry;
    }
    if (!recording)
        return eval_start(eval, args, model, err);

    const struct assay_chunks *recorded = assay_recorded_chunks(recording);
    if (model && args->values[FLAG_TEXT])
        return eval_start_like(eval, args, recorded, model, err);
    const json_t *settings =
        recording->run ? json_object_get(recording->run->about, "settings") : NULL;
    if (refuse_flags(args, for_text, "tokens that come from a recording", err) != 0 ||
        eval_adopt_chunks(eval, args, recorded, assay_entry_name(recording),
                          recording->file ? model : NULL, err) != 0)
        return -1;
    eval->text.name = assay_json_text(settings, "text", eval->text.name);
    eval->protocol.stride = (size_t)json_integer_value(json_object_get(settings, "stride"));
    return eval_open_device(eval, args, err);
}

static int run(const struct arguments *args, struct assay_error *err)
{
    static const enum flag for_builds[] = {FLAG_SWITCH, FLAG_REPEAT, FLAG_TIMEOUT, FLAG_BASELINE,
                                           FLAG_END};
    if (args->values[FLAG_LLAMA_CPP])
        return args->values[FLAG_SHARD] ? assay_fail(err, "--shard does not go with --llama-cpp")
                                        : compare_builds(args, err);

    struct comparison job = {0};
    struct assay_kld_input *positionals =
        assay_alloc(args->positional_count, sizeof *positionals, err);
    json_t *result = NULL;
    if (positionals && refuse_flags(args, for_builds, "kld unless it has --llama-cpp", err) == 0 &&
        eval_read(&job.eval, args, MAX_CACHES, err) == 0 &&
        list_entries(&job, positionals, args, err) == 0 && choose_chunks(&job, args, err) == 0 &&
        assay_entries_agree(&job.lexicon, job.entries, job.count, &job.eval.chunks,
                            &job.eval.content, job.eval.text.parse_special, err) == 0 &&
        assay_shard_cut(&job.eval.shard, &job.eval.chunks, job.entries, job.count, err) == 0 &&
        assay_measure(job.entries, job.count, eval_chunks(&job.eval), job.eval.backend, err) == 0)
        result = comparison_result(&job, err);
    for (size_t i = 0; result && i < args->positional_count; i++)
        eval_note_calibration(&job.eval, positionals[i].loaded.source);
    int status = result ? deliver_comparison(result, &job, args, err) : -1;

    json_decref(result);
    for (size_t i = 0; positionals && i < args->positional_count; i++)
        assay_kld_input_close(&positionals[i]);
    free(positionals);
    comparison_close(&job);
    return status;
}

const struct command command_kld = {
    .name = "kld",
    .usage = "BASE [CANDIDATE...], or MODEL --llama-cpp A --llama-cpp B [-- FLAGS]",
    .summary = "Measure the KL divergence of models, caches, saved runs, logits files or builds",
    .example = "model-BF16.gguf model-Q8_0.gguf model-IQ4_XS.gguf --kv f16,int8 --report kld.html\n"
               "model.gguf --kv q8_0,q4_0,turbo4",
    .flags = (const enum flag[]){EVAL_FLAGS, SCORING_FLAGS, FLAG_BASE_KV, FLAG_LLAMA_CPP,
                                 FLAG_SWITCH, FLAG_BASELINE, FLAG_REPEAT, FLAG_TIMEOUT, GATE_FLAGS,
                                 FLAG_SHARD, FLAG_REPORT, FLAG_END},
    .least_positionals = 1,
    .most_positionals = SIZE_MAX,
    .run = run,
};
