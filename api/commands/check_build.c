#include "api/commands/check_build.h"

#include "api/shared/builds.h"

struct checking {
    struct assay_eval_context eval;
    struct assay_llama llama;
    struct assay_logits_file file;
    struct assay_error no_model; /* why our engine cannot run the model, if it cannot */
};

/* Replay needs no engine of ours, so a model that ours lacks is left to the build. */
static int open_without_model(struct checking *job, struct assay_error *err)
{
    static const struct assay_field for_kld[] = {
        ASSAY_FIELD(baseline), ASSAY_FIELD(exec.activations), ASSAY_FIELD(gate_limits), {0}};
    struct assay_eval_context *eval = &job->eval;
    if (job->no_model.status != ASSAY_BAD_INPUT) {
        *err = job->no_model;
        return -1;
    }
    if (assay_refuse(eval->request->arguments, for_kld, "a model that has no baseline", err) != 0)
        return -1;
    assay_note("there is no baseline, so replay alone judges the build: %s", job->no_model.message);
    return assay_text_load(&eval->content, eval->text, err);
}

static int open_build(struct checking *job, const struct assay_request *request,
                      struct assay_error *err)
{
    static const struct assay_field for_our_worker[] = {ASSAY_FIELD(coredump), {0}};
    struct assay_eval_context *eval = &job->eval;
    if (assay_refuse(request->arguments, for_our_worker, "--llama-cpp", err) != 0 ||
        assay_eval_init(eval, request, 1, err) != 0 ||
        assay_configure_build(&job->llama, eval, request->builds.items[0], err) != 0)
        return -1;
    if (!job->llama.chunks)
        job->llama.chunks = ASSAY_BUILD_CHUNKS;
    const bool has_model = assay_load(&eval->loaded, request->positionals[0], &job->no_model) == 0;
    if (assay_check_result_paths(request, eval->loaded.source, err) != 0)
        return -1;
    if (!has_model)
        return open_without_model(job, err);
    if (assay_eval_start(eval, eval->loaded.model, err) != 0)
        return -1;
    eval->chunks.count = assay_min(eval->chunks.count, job->llama.chunks);
    return 0;
}

static int open_logits(struct checking *job, const struct assay_request *request,
                       struct assay_error *err)
{
    static const struct assay_field for_a_process[] = {
        ASSAY_FIELD(builds),      ASSAY_FIELD(switches),
        ASSAY_FIELD(repeat),      ASSAY_FIELD(timeout),
        ASSAY_FIELD(exec.ubatch), ASSAY_FIELD(exec.off),
        ASSAY_FIELD(thorough),    ASSAY_FIELD(coredump),
        ASSAY_FIELD(evidence),    {0}};
    struct assay_eval_context *eval = &job->eval;
    struct assay_logits_file *file = &job->file;
    if (assay_refuse(request->arguments, for_a_process, "--logits", err) != 0 ||
        assay_eval_open(eval, request, err) != 0 ||
        assay_logits_open(file, request->logits, err) != 0)
        return -1;
    if (ASSAY_GIVEN(request, text.name))
        return assay_eval_start_like(eval, &file->chunks, eval->loaded.model, err);
    if (assay_refuse_text_options(request, err) != 0 ||
        assay_eval_adopt_chunks(eval, &file->chunks, file->name, eval->loaded.model, err) != 0)
        return -1;
    return assay_eval_open_device(eval, err);
}

/* Takes over `verdicts`. */
static int describe(json_t **result, struct checking *job, json_t *verdicts,
                    struct assay_error *err)
{
    struct assay_eval_context *eval = &job->eval;
    const struct assay_request *request = eval->request;
    const struct assay_gates gates = assay_request_gates(request);
    eval->exec.activations = ASSAY_EXACT_ACTIVATIONS; /* as the baseline's are */
    json_t *found = assay_eval_result(eval), *settings = json_object_get(found, "settings");
    assay_result_set_count(settings, "repeat", request->repeat);
    json_object_set_new(settings, "thorough", json_boolean(request->thorough));
    if (!eval->loaded.model) {
        assay_result_set_text(settings, "model", request->positionals[0]);
        assay_result_set_text(settings, "text", eval->text.name);
        assay_result_set_count(settings, "ctx", job->llama.context);
        assay_result_set_count(settings, "chunks",
                               json_array_size(json_object_get(verdicts, "chunks")));
    }
    if (assay_result_merge(found, verdicts, err) != 0 ||
        (!request->logits && assay_describe_build(found, &job->llama, err) != 0)) {
        json_decref(found);
        return -1;
    }
    assay_apply_gates(found, &gates);
    *result = found;
    return 0;
}

static int judge(json_t **result, struct checking *job, struct assay_error *err)
{
    struct assay_build_check check;
    char evidence[PATH_MAX];
    if (assay_configure_build_check(&check, evidence, &job->eval, job->llama.folder, err) != 0)
        return -1;
    check.no_model = job->no_model.message;
    if (job->eval.request->logits) {
        check.file = &job->file;
        check.name = job->file.name;
    } else {
        check.llama = &job->llama;
    }

    json_t *verdicts;
    if (assay_check_build(&verdicts, &check, err) != 0) {
        /* If neither program can read the file, our reason comes first. */
        if (!job->eval.loaded.source && err->status == ASSAY_BAD_INPUT)
            return assay_fail_in(err, check.no_model);
        return -1;
    }
    if (describe(result, job, verdicts, err) != 0)
        return -1;
    return assay_require_pass(*result, err);
}

int assay_run_build_check(json_t **result, const struct assay_request *request,
                          struct assay_error *err)
{
    if (request->shard.count)
        return assay_fail(err, "--shard is for assay's own kernels, not --llama-cpp or --logits");
    if (request->builds.count > 1)
        return assay_fail(err, "check takes one build; kld compares several");
    struct checking job = {0};
    int status = request->logits ? open_logits(&job, request, err) : open_build(&job, request, err);
    if (status == 0)
        status = judge(result, &job, err);
    assay_logits_close(&job.file);
    assay_eval_close(&job.eval);
    return status;
}
