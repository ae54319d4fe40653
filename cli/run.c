#include "pipeline/run.h"

#include <string.h>

#include "cli/trial.h"
#include "cli/writing.h"
#include "kernels/device.h"

enum {
    MAX_FILES = 64
};

struct request {
    struct assay_recipe files[MAX_FILES];
    size_t count;
    struct writing writing;
    struct trial trial;
};

/* A recipe for each different mix that -t lists. */
static int read_mixes(struct request *request, const struct arguments *args,
                      struct assay_error *err)
{
    struct assay_buffer names = {0};
    int status = flag_list(&names, args, FLAG_TYPE, "Q8_0,MXFP4,IQ4_XS", err);
    for (size_t at = 0; status == 0 && at < names.size; at += strlen(names.data + at) + 1) {
        const struct assay_mix *mix = assay_mix_by_name(names.data + at, err);
        size_t known = 0;
        while (known < request->count && request->files[known].mix != mix)
            known++;
        if (!mix)
            status = -1;
        else if (known == request->count) /* there are fewer mixes than MAX_FILES */
            status = read_recipe(&request->files[request->count++], args, mix->name, err);
    }
    assay_buffer_free(&names);
    return status;
}

static int carry_out(struct request *request, const struct arguments *args, struct assay_error *err)
{
    struct trial *trial = &request->trial;
    char evidence[PATH_MAX];
    if (assay_path(evidence, err, "%s/evidence", args->values[FLAG_OUTPUT]) != 0)
        return -1;
    protect_flag_files(trial->loaded.source, args);
    request->writing.order.backend = trial->backend;
    enum assay_activations imitation =
        args->values[FLAG_ACTIVATIONS] ? trial->paths.activations : ASSAY_LLAMA_CPU;
    trial->paths.activations = ASSAY_EXACT_ACTIVATIONS;
    json_t *heading = trial_result(trial, "run");
    struct assay_run_job job = {
        .model = trial->loaded.model,
        .order = request->writing.order,
        .files = request->files,
        .file_count = request->count,
        .caches = trial->caches,
        .cache_count = trial->cache_count,
        .base_cache = trial->base_cache,
        .heading = heading,
        .gates = trial->gates,
        .imitation = imitation,
        .chunks = &trial->chunks,
        .baseline = trial->baseline,
        .no_check = assay_is_cpu(trial->backend) ? trial->no_gpu.message : NULL,
        .paths = trial->paths,
        .evidence = evidence,
    };
    json_t *result;
    int status = assay_run_job(&result, &job, err);
    if (result && deliver(args, result, assay_report_run, err) != 0)
        status = -1;
    json_decref(result);
    json_decref(heading);
    return status;
}

static int run(const struct arguments *args, struct assay_error *err)
{
    if (!args->values[FLAG_OUTPUT])
        return assay_fail(err, "run needs a folder for its files: -o DIR");
    struct request request = {0};
    int status = -1;
    if (read_mixes(&request, args, err) == 0 && writing_open(&request.writing, args, err) == 0 &&
        trial_open(&request.trial, args, MAX_CACHES, err) == 0 &&
        trial_start(&request.trial, args, request.trial.loaded.model, err) == 0)
        status = carry_out(&request, args, err);
    trial_close(&request.trial);
    writing_close(&request.writing);
    for (size_t i = 0; i < request.count; i++)
        assay_recipe_free(&request.files[i]);
    return status;
}

const struct command command_run = {
    .name = "run",
    .usage = "MODEL -t TYPE,TYPE... -o DIR",
    .summary = "Convert, quantize, measure, check and report",
    .example = "hf:HuggingFaceTB/SmolLM2-135M-Instruct -t Q8_0,IQ4_NL --kv f16,int8 -o out",
    .flags = (const enum flag[]){WRITING_FLAGS, QUANTIZING_FLAGS, TRIAL_FLAGS, SCORING_FLAGS,
                                 GATE_FLAGS, FLAG_BASE_KV, FLAG_BASELINE, FLAG_END},
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
