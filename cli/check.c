#include "cli/trial.h"
#include "kernels/device.h"

static int judge(const struct trial *trial, const struct arguments *args, struct assay_error *err)
{
    if (assay_is_cpu(trial->backend) && trial->no_gpu.status == ASSAY_MACHINE_FAILED)
        return assay_fail_machine(err, "%s", trial->no_gpu.message);
    if (assay_is_cpu(trial->backend))
        return assay_fail(err, "check compares a GPU with the CPU, so the device cannot be cpu");
    struct assay_entry entry = {.model = trial->loaded.model, .kv = trial->caches[0]};
    struct assay_check check;
    int status =
        assay_check_device(&check, &entry, &trial->chunks, trial->baseline, trial->backend, err);
    if (status == 0) {
        json_t *result = trial_result(trial, "check");
        assay_result_set_count(json_object_get(result, "settings"), "baseline", check.compared);
        status = assay_result_merge(result, assay_check_json(&check), err);
        if (status == 0)
            status = deliver(args, result, assay_report_check, err);
        json_decref(result);
    }
    if (status == 0 && !check.passed)
        status = assay_fail_check(err, "%s disagrees with the CPU baseline", trial->backend->name);
    free(check.chunks);
    return status;
}

static int run(const struct arguments *args, struct assay_error *err)
{
    struct trial trial = {0};
    int status = -1;
    if (trial_open(&trial, args, 1, err) == 0 && trial_start(&trial, args, "cuda", err) == 0)
        status = judge(&trial, args, err);
    trial_close(&trial);
    return status;
}

const struct command command_check = {
    .name = "check",
    .usage = "MODEL",
    .summary = "Judge the GPU against the exact CPU baseline, chunk by chunk",
    .example = "model-Q8_0.gguf --kv int8 --chunks 64 --baseline all",
    .flags = (const enum flag[]){TRIAL_FLAGS, FLAG_BASELINE, FLAG_END},
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
