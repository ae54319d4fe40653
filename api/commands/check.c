/* The check of assay's own kernels. check_build.c has that of llama.cpp's. */
#include <strings.h>

#include "api/commands.h"
#include "api/commands/check_build.h"
#include "api/parse.h"
#include "api/shared/eval_context.h"
#include "api/shared/workers.h"
#include "base/text.h"
#include "eval/check/controller/result.h"
#include "eval/check/controller/sweeps.h"
#include "kernels/module.h"

struct checking {
    struct assay_eval_context eval;
    struct assay_supervisor supervisor;
    struct assay_check check;
};

static int start_worker(struct checking *job, const struct assay_request *request,
                        struct assay_error *err)
{
    struct assay_supervisor *supervisor = &job->supervisor;
    struct assay_eval_context *eval = &job->eval;
    if (strncasecmp(request->device, "cpu", 3) == 0)
        return assay_fail(err, "check compares a GPU with the CPU, so the device cannot be cpu");
    if (assay_configure_supervisor(supervisor, request, err) != 0 ||
        assay_set_worker_device(supervisor, request->device, err) != 0 ||
        assay_eval_open(eval, request, err) != 0 ||
        assay_path(supervisor->config.model, err, "%s", request->positionals[0]) != 0)
        return -1;
    supervisor->config.gpu_memory = request->gpu_memory;
    supervisor->config.setup = assay_setup_of(eval->caches[0], eval->protocol.context, eval->exec);
    job->check = (struct assay_check){.model = eval->loaded.model,
                                      .link = &supervisor->link,
                                      .repeat = request->repeat,
                                      .evidence = supervisor->config.evidence};
    return assay_supervisor_open(supervisor, err);
}

/* A check takes its long contexts from the whole text, whatever --chunks says. Those sweeps
 * go to the first shard. */
static int plan_sweeps(struct checking *job, struct assay_error *err)
{
    struct assay_eval_context *eval = &job->eval;
    if (assay_eval_cut_text(eval, eval->loaded.model, err) != 0)
        return -1;
    struct assay_chunks text = eval->chunks;
    text.count = text.available;
    if (assay_check_add(&job->check, job->supervisor.config.setup, &eval->chunks,
                        eval->request->baseline, err) != 0 ||
        assay_shard_cut(&eval->shard, &eval->chunks,
                        &(struct assay_entry){.model = eval->loaded.model}, 1, err) != 0)
        return -1;
    struct assay_sweep *asked = assay_sweeps(&job->check);
    asked->skipped_head = eval->shard.part.first;
    asked->skipped_tail = eval->chunks.count - asked->skipped_head - eval->shard.part.count;
    if (asked->skipped_head)
        return 0;
    if (assay_check_add_dropping(&job->check, &text, err) != 0)
        return -1;
    return eval->request->thorough ? assay_check_add_thorough(&job->check, &text, err) : 0;
}

static int describe(json_t **result, const struct checking *job, struct assay_error *err)
{
    const struct assay_request *request = job->eval.request;
    const struct assay_check *check = &job->check;
    const struct assay_gates gates = assay_request_gates(request);
    json_t *found = assay_eval_result(&job->eval), *settings = json_object_get(found, "settings");
    assay_result_set_device(found, &check->link->facts);
    assay_result_set_count(settings, "baseline", assay_sweeps(check)->baseline_chunks);
    assay_result_set_count(settings, "repeat", check->repeat);
    assay_result_set_real(settings, "timeout", request->timeout);
    json_object_set_new(settings, "thorough", json_boolean(request->thorough));
    assay_result_set_count(found, "processes", job->supervisor.processes);
    if (assay_result_merge(found, assay_check_json(check), err) != 0 ||
        assay_shard_describe(found, &job->eval.shard, NULL, 0, err) != 0) {
        json_decref(found);
        return -1;
    }
    assay_apply_gates(found, &gates);
    *result = found;
    return 0;
}

static int check_own_kernels(json_t **result, struct checking *job,
                             const struct assay_request *request, struct assay_error *err)
{
    if (start_worker(job, request, err) != 0) {
        if (assay_starts_with(err->message, ASSAY_NO_GPU))
            assay_describe(err, err->status,
                           "%s; checking a llama.cpp build, with --llama-cpp BINDIR, needs none",
                           err->message);
        return -1;
    }
    if (plan_sweeps(job, err) != 0)
        return -1;
    if (assay_check_run(&job->check, err) != 0) {
        /* What was finished before the machine failed is still worth having. */
        const struct assay_sweep *first = assay_sweeps(&job->check);
        struct assay_error ignored;
        if (first->chunks[first->skipped_head].judge != ASSAY_UNJUDGED)
            describe(result, job, &ignored);
        return -1;
    }
    if (describe(result, job, err) != 0)
        return -1;
    return assay_require_pass(*result, err);
}

static int run(json_t **result, const struct assay_request *request, struct assay_error *err)
{
    /* Only a build takes further arguments: its own flags. */
    if (!request->builds.count &&
        assay_require_positionals(request->command, request->positional_count, 1, 1, err) != 0)
        return -1;
    if (request->builds.count || request->logits)
        return assay_run_build_check(result, request, err);
    if (request->switches.count)
        return assay_fail(err,
                          "--switch is for --llama-cpp; assay's own switches are tried without it");

    struct checking job = {0};
    const int status = check_own_kernels(result, &job, request, err);
    assay_supervisor_close(&job.supervisor);
    assay_check_free(&job.check);
    assay_eval_close(&job.eval);
    return status;
}

const struct assay_command assay_command_check = {
    .name = "check",
    .usage = "MODEL [--logits FILE | --llama-cpp BINDIR [-- FLAGS]]",
    .bit = ASSAY_IN_CHECK,
    .least_positionals = 1,
    .most_positionals = SIZE_MAX,
    .run = run,
};
