#include "api/shared/builds.h"

#include "api/shared/workers.h"
#include "eval/check/llama_cpp/llama_settings.h"
#include "eval/check/llama_cpp/rerun.h"
#include "eval/reports/cells.h"
#include "kernels/device.h"

int read_llama(struct assay_llama *llama, const struct eval_context *eval,
               const struct arguments *args, struct assay_error *err)
{
    static const enum flag ours[] = {FLAG_PARSE_SPECIAL, SCORING_FLAGS, FLAG_UBATCH,
                                     FLAG_OFF,           FLAG_BASE_KV,  FLAG_END};
    *llama = (struct assay_llama){.model = args->positionals[0],
                                  .text = &eval->content,
                                  .context = eval->protocol.context,
                                  .chunks = eval->protocol.wanted,
                                  .kv = eval->caches[0],
                                  .timeout = 600,
                                  .flags = args->positionals + 1,
                                  .flag_count = args->positional_count - 1};
    if (llama->flag_count > args->after_dashes)
        return assay_fail(
            err, "--llama-cpp takes one model, and then llama-perplexity's flags after --");
    if (!assay_exists(llama->model) && !assay_starts_with(llama->model, "hf:"))
        return assay_fail(err, "%s: no such file", llama->model);
    if (!assay_exists(llama->model) || assay_is_folder(llama->model))
        return assay_fail(err, "llama.cpp needs a GGUF file, and %s is not one", llama->model);
    for (const struct given *given = args->flags; given < args->flags + args->flag_count; given++) {
        if (given->flag == FLAG_SWITCH && llama->switch_count == ASSAY_MAX_LLAMA_SWITCHES)
            return assay_fail(err, "there may be at most %d of --switch", ASSAY_MAX_LLAMA_SWITCHES);
        if (given->flag == FLAG_SWITCH)
            llama->switches[llama->switch_count++] = given->value;
    }
    if (refuse_flags(args, ours, "--llama-cpp", err) != 0 ||
        flag_count(&llama->threads, args, FLAG_THREADS, 1, 1024, err) != 0)
        return -1;
    return flag_real(&llama->timeout, args, FLAG_TIMEOUT, 0, 1e6, err);
}

int read_build_check(struct assay_build_check *check, char evidence[PATH_MAX],
                     const struct eval_context *eval, const struct arguments *args,
                     const char *folder, struct assay_error *err)
{
    enum assay_activation_rounding likely =
        folder && assay_llama_has_cuda(folder) ? ASSAY_LLAMA_CUDA : ASSAY_LLAMA_CPU;
    *check = (struct assay_build_check){
        .model = eval->loaded.model,
        .chunks = &eval->chunks,
        .gpu = !eval->backend || assay_is_cpu(eval->backend) ? NULL : eval->backend,
        .baseline = args->values[FLAG_BASELINE] ? eval->baseline : 0,
        .activations = args->values[FLAG_ACTIVATIONS] ? eval->exec.activations : likely,
        .activations_given = args->values[FLAG_ACTIVATIONS] != NULL,
        .kv = eval->caches[0],
        .repeat = 1,
        .thorough = args->values[FLAG_THOROUGH] != NULL,
        .evidence = evidence,
        .name = folder};
    return flag_count(&check->repeat, args, FLAG_REPEAT, 1, 100000, err) != 0
               ? -1
               : read_evidence(evidence, args, err);
}

static json_t *strings_json(const char *const *strings, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, assay_json_string(assay_string_of(strings[i])));
    return array;
}

int describe_llama(json_t *result, const struct assay_llama *llama, struct assay_error *err)
{
    json_t *settings = json_object_get(result, "settings");
    json_object_set_new(settings, "llama_flags", strings_json(llama->flags, llama->flag_count));
    json_object_set_new(settings, "switches", strings_json(llama->switches, llama->switch_count));
    assay_result_set_real(settings, "timeout", llama->timeout);
    return assay_llama_record_settings(settings, err);
}

int deliver_check(json_t *result, const struct eval_context *eval, const struct arguments *args,
                  struct assay_error *err)
{
    assay_apply_gates(result, &eval->gates);
    return deliver(args, result, assay_report_check, err) != 0 ? -1
                                                               : assay_require_pass(result, err);
}

struct request {
    struct eval_context eval;
    struct assay_llama llama;
    struct assay_logits_file file;
    struct assay_error no_model; /* why the trial has none */
};

/* Replay needs no engine of ours, so a model that it lacks is left to the build. */
static int open_without_model(struct request *request, const struct arguments *args,
                              struct assay_error *err)
{
    static const enum flag for_kld[] = {FLAG_BASELINE, FLAG_ACTIVATIONS, GATE_FLAGS, FLAG_END};
    struct eval_context *eval = &request->eval;
    if (request->no_model.status != ASSAY_BAD_INPUT) {
        *err = request->no_model;
        return -1;
    }
    if (refuse_flags(args, for_kld, "a model that has no baseline", err) != 0)
        return -1;
    assay_note("there is no baseline, so replay alone judges the build: %s",
               request->no_model.message);
    return assay_text_load(&eval->content, eval->text, err);
}

/* Switches are checked now, though they are used only after a failure. */
static int open_build(struct request *request, const struct arguments *args,
                      struct assay_error *err)
{
    static const enum flag ours[] = {FLAG_COREDUMP, FLAG_END};
    struct eval_context *eval = &request->eval;
    struct assay_kv kv;
    if (refuse_flags(args, ours, "--llama-cpp", err) != 0 || eval_read(eval, args, 1, err) != 0 ||
        read_llama(&request->llama, eval, args, err) != 0)
        return -1;
    request->llama.folder = args->values[FLAG_LLAMA_CPP];
    request->llama.chunks = request->llama.chunks ? request->llama.chunks : ASSAY_BUILD_CHUNKS;
    if (assay_llama_check(&kv, &request->llama, ~0u, err) != 0 ||
        assay_llama_check(&eval->caches[0], &request->llama, 0, err) != 0)
        return -1;
    const bool has_model = assay_load(&eval->loaded, args->positionals[0], &request->no_model) == 0;
    if (check_result_paths(args, eval->loaded.source, err) != 0)
        return -1;
    if (!has_model)
        return open_without_model(request, args, err);
    if (eval_start(eval, args, eval->loaded.model, err) != 0)
        return -1;
    eval->chunks.count = assay_min(eval->chunks.count, request->llama.chunks);
    return 0;
}

static int open_file(struct request *request, const struct arguments *args, struct assay_error *err)
{
    static const enum flag others[] = {FLAG_LLAMA_CPP, FLAG_SWITCH, FLAG_REPEAT,   FLAG_TIMEOUT,
                                       FLAG_UBATCH,    FLAG_OFF,    FLAG_THOROUGH, FLAG_COREDUMP,
                                       FLAG_EVIDENCE,  FLAG_END};
    static const enum flag for_text[] = {TEXT_FLAGS, FLAG_END};
    struct eval_context *eval = &request->eval;
    const struct assay_logits_file *file = &request->file;
    if (refuse_flags(args, others, "--logits", err) != 0 || eval_open(eval, args, 1, err) != 0 ||
        assay_logits_open(&request->file, args->values[FLAG_LOGITS], err) != 0)
        return -1;
    if (args->values[FLAG_TEXT])
        return eval_start_like(eval, args, &file->chunks, eval->loaded.model, err);
    if (refuse_flags(args, for_text, "tokens that come from a recording", err) != 0 ||
        eval_adopt_chunks(eval, args, &file->chunks, file->name, eval->loaded.model, err) != 0)
        return -1;
    return eval_open_device(eval, args, err);
}

static int judge(struct request *request, const struct arguments *args, struct assay_error *err)
{
    struct eval_context *eval = &request->eval;
    struct assay_build_check check;
    char evidence[PATH_MAX];
    bool from_file = args->values[FLAG_LOGITS] != NULL;
    if ((from_file ? open_file : open_build)(request, args, err) != 0 ||
        read_build_check(&check, evidence, eval, args, request->llama.folder, err) != 0)
        return -1;
    check.no_model = request->no_model.message;
    check.llama = from_file ? NULL : &request->llama;
    check.file = from_file ? &request->file : NULL;
    check.name = from_file ? request->file.name : check.name;

    json_t *verdicts;
    if (assay_check_build(&verdicts, &check, err) != 0)
        return eval->loaded.source || err->status != ASSAY_BAD_INPUT
                   ? -1
                   : assay_fail_in(err, check.no_model);
    eval->exec.activations = ASSAY_EXACT_ACTIVATIONS;
    json_t *result = eval_result(eval, "check");
    json_t *settings = json_object_get(result, "settings");
    assay_result_set_count(settings, "repeat", check.repeat);
    json_object_set_new(settings, "thorough", json_boolean(check.thorough));
    if (!check.model) {
        assay_result_set_text(settings, "model", args->positionals[0]);
        assay_result_set_text(settings, "text", eval->text.name);
        assay_result_set_count(settings, "ctx", request->llama.context);
        assay_result_set_count(settings, "chunks", length_of(verdicts, "chunks"));
    }
    int status = assay_result_merge(result, verdicts, err);
    if (status == 0 && !from_file)
        status = describe_llama(result, &request->llama, err);
    if (status == 0)
        status = deliver_check(result, eval, args, err);
    json_decref(result);
    return status;
}

static size_t count_builds(const struct arguments *args)
{
    size_t builds = 0;
    for (size_t i = 0; i < args->flag_count; i++)
        builds += args->flags[i].flag == FLAG_LLAMA_CPP;
    return builds;
}

int check_other_program(const struct arguments *args, struct assay_error *err)
{
    struct request request = {0};
    int status = count_builds(args) > 1
                     ? assay_fail(err, "check takes one build; kld compares several")
                     : judge(&request, args, err);
    assay_logits_close(&request.file);
    eval_close(&request.eval);
    return status;
}

static void print_rerun(struct assay_document *document, const json_t *result)
{
    const json_t *finding = json_array_get(json_object_get(result, "findings"), 0),
                 *backend = json_array_get(json_object_get(result, "backends"), 0);
    if (finding)
        assay_paragraph(document, "Fail: %s.", text_of(finding, "reason"));
    else
        assay_paragraph(
            document,
            "Pass: the saved graph is right on %s (%s), and gives the same bits in %.0f runs.",
            text_of(backend, "name"), text_of(backend, "device"),
            assay_json_real(json_object_get(result, "replay"), "least_runs"));
}

int rerun_in_build(const struct arguments *args, struct assay_error *err)
{
    static const enum flag ours[] = {FLAG_CASES,    FLAG_LIST,     FLAG_REPEAT,
                                     FLAG_COREDUMP, FLAG_EVIDENCE, FLAG_END};
    const char *path = args->values[FLAG_REPLAY], *folder = args->values[FLAG_LLAMA_CPP];
    json_t *found = NULL;
    double timeout;
    const char *device = flag_text(args, FLAG_DEVICE, "auto");
    if (count_builds(args) > 1)
        return assay_fail(err, "selftest takes one build");
    if (!path || args->positional_count)
        return assay_fail(err,
                          "with --llama-cpp, selftest runs only the graph that --replay names");
    if (refuse_flags(args, ours, "--llama-cpp", err) != 0 ||
        read_timeout(&timeout, args, err) != 0 || check_result_paths(args, NULL, err) != 0 ||
        assay_rerun_graph(&found, path, folder, strcmp(device, "auto") == 0 ? NULL : device,
                          timeout, err) != 0) {
        json_decref(found);
        return -1;
    }
    json_t *result = assay_result_new("selftest", NULL);
    assay_result_set_text(json_object_get(result, "settings"), "replay", path);
    assay_result_set_text(result, "subject", folder);
    int status = assay_result_merge(result, found, err);
    if (status == 0)
        status =
            deliver(args, result, print_rerun, err) != 0 ? -1 : assay_require_pass(result, err);
    json_decref(result);
    return status;
}
