#include <strings.h>

#include "api/shared/builds.h"
#include "api/shared/workers.h"
#include "eval/check/controller/result.h"
#include "eval/check/controller/sweeps.h"

struct request {
    struct eval_context eval;
    struct assay_supervisor supervisor;
    struct assay_check check;
};

/* A thorough check takes its long context from the whole text, whatever --chunks says. Its sweeps
 * go to the first shard. */
static int plan(struct request *request, const struct arguments *args, struct assay_error *err)
{
    struct eval_context *eval = &request->eval;
    bool thorough = args->values[FLAG_THOROUGH] != NULL;
    if (eval_cut_text(eval, eval->loaded.model, err) != 0)
        return -1;
    struct assay_chunks text = eval->chunks;
    text.count = text.available;
    if (assay_check_add(&request->check, request->supervisor.config.setup, &eval->chunks,
                        eval->baseline, err) != 0 ||
        assay_shard_cut(&eval->shard, &eval->chunks,
                        &(struct assay_entry){.model = eval->loaded.model}, 1, err) != 0)
        return -1;
    struct assay_sweep *asked = assay_sweeps(&request->check);
    asked->before = eval->shard.part.first;
    asked->after = eval->chunks.count - asked->before - eval->shard.part.count;
    return thorough && !asked->before ? assay_check_add_thorough(&request->check, &text, err) : 0;
}

static int report(const struct request *request, const struct arguments *args,
                  struct assay_error *err)
{
    const struct assay_check *check = &request->check;
    json_t *result = eval_result(&request->eval, "check"),
           *settings = json_object_get(result, "settings");
    assay_result_set_device(result, &check->link->facts);
    assay_result_set_count(settings, "baseline", assay_sweeps(check)->baseline);
    assay_result_set_count(settings, "repeat", check->repeat);
    assay_result_set_real(settings, "timeout", request->supervisor.timeout);
    json_object_set_new(settings, "thorough", json_boolean(args->values[FLAG_THOROUGH]));
    assay_result_set_count(result, "processes", request->supervisor.processes);
    int status = assay_result_merge(result, assay_check_json(check), err);
    if (status == 0)
        status = assay_shard_describe(result, &request->eval.shard, NULL, 0, err);
    if (status == 0)
        status = deliver_check(result, &request->eval, args, err);
    json_decref(result);
    return status;
}

static int judge(struct request *request, const struct arguments *args, struct assay_error *err)
{
    struct assay_supervisor *supervisor = &request->supervisor;
    struct assay_check *check = &request->check;
    const char *device = flag_text(args, FLAG_DEVICE, "cuda");
    if (strncasecmp(device, "cpu", 3) == 0)
        return assay_fail(err, "check compares a GPU with the CPU, so the device cannot be cpu");
    if (read_watching(supervisor, &check->repeat, args, err) != 0 ||
        set_worker_device(supervisor, device, err) != 0 ||
        eval_open(&request->eval, args, 1, err) != 0 ||
        assay_path(supervisor->config.model, err, "%s", args->positionals[0]) != 0)
        return -1;
    const struct eval_context *eval = &request->eval;
    supervisor->config.gpu_memory = eval->gpu_memory;
    supervisor->config.setup = assay_setup_of(eval->caches[0], eval->protocol.context, eval->exec);
    check->model = eval->loaded.model;
    check->link = &supervisor->link;
    check->evidence = supervisor->config.evidence;
    if (assay_supervisor_open(supervisor, err) != 0 || plan(request, args, err) != 0)
        return -1;
    if (assay_check_run(check, err) == 0)
        return report(request, args, err);
    /* What was finished before the machine failed is still worth having. */
    struct assay_error ignored;
    if (assay_sweeps(check)->chunks[assay_sweeps(check)->before].judge)
        report(request, args, &ignored);
    return -1;
}

static int run(const struct arguments *args, struct assay_error *err)
{
    if (args->positional_count > 1 && !args->values[FLAG_LLAMA_CPP])
        return assay_fail(err, "too many arguments; usage: assay check %s", command_check.usage);
    if (args->values[FLAG_LLAMA_CPP] || args->values[FLAG_LOGITS])
        return args->values[FLAG_SHARD]
                   ? assay_fail(err,
                                "--shard is for assay's own kernels, not --llama-cpp or --logits")
                   : check_other_program(args, err);
    if (args->values[FLAG_SWITCH])
        return assay_fail(err,
                          "--switch is for --llama-cpp; assay's own switches are tried without it");

    struct request request = {0};
    int status = judge(&request, args, err);
    assay_supervisor_close(&request.supervisor);
    assay_check_free(&request.check);
    eval_close(&request.eval);
    return status;
}

const struct command command_check = {
    .name = "check",
    .usage = "MODEL [--logits FILE | --llama-cpp BINDIR [-- FLAGS]]",
    .summary = "Judge our GPU kernels, or a llama.cpp build, against the exact CPU baseline",
    .example = "model-Q8_0.gguf --kv int8 --chunks 64 --thorough\n"
               "model-F16.gguf --llama-cpp llama.cpp/build/bin -- -ngl 99",
    .flags = (const enum flag[]){EVAL_FLAGS, FLAG_BASELINE, FLAG_THOROUGH, WATCHING_FLAGS,
                                 FLAG_LOGITS, FLAG_LLAMA_CPP, FLAG_SWITCH, GATE_FLAGS, FLAG_SHARD,
                                 FLAG_REPORT, FLAG_END},
    .least_positionals = 1,
    .most_positionals = SIZE_MAX,
    .run = run,
};
