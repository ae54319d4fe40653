#include "pipeline/run.h"

#include <string.h>

#include "cli/trial.h"
#include "kernels/device.h"

/* Appends a struct assay_wishes for each different mix that -t lists. */
static int read_mixes(struct assay_buffer *files, const struct arguments *args,
                      struct assay_error *err)
{
    struct assay_buffer names = {0};
    int status = flag_list(&names, args, FLAG_TYPE, "Q8_0,MXFP4,IQ4_XS", err);
    for (size_t at = 0; status == 0 && at < names.size; at += strlen(names.data + at) + 1) {
        struct assay_wishes wishes = {.mix = assay_mix_by_name(names.data + at, err),
                                      .pure = args->values[FLAG_PURE] != NULL,
                                      .allow_requantize =
                                          args->values[FLAG_ALLOW_REQUANTIZE] != NULL};
        bool repeated = false;
        for (size_t i = 0; i < files->size / sizeof wishes; i++)
            repeated |= ((const struct assay_wishes *)files->data)[i].mix == wishes.mix;
        if (!repeated)
            assay_buffer_append(files, &wishes, sizeof wishes);
        status = wishes.mix ? assay_buffer_check(files, err) : -1;
    }
    assay_buffer_free(&names);
    return status;
}

static int carry_out(const struct trial *trial, const struct assay_buffer *files,
                     const struct arguments *args, struct assay_error *err)
{
    struct assay_run_job job = {
        .model = trial->loaded.model,
        .files = (const struct assay_wishes *)files->data,
        .file_count = files->size / sizeof *job.files,
        .caches = trial->caches,
        .cache_count = trial->cache_count,
        .base_cache = trial->base_cache,
        .text = trial->text,
        .chunks = &trial->chunks,
        .baseline = trial->baseline,
        .backend = trial->backend,
        .no_check = assay_is_cpu(trial->backend) ? trial->no_gpu.message : NULL,
        .folder = args->values[FLAG_OUTPUT],
        .replace = forced(args),
    };
    json_t *result;
    int status = assay_run_job(&result, &job, err);
    if (result && deliver(args, result, assay_report_run, err) != 0)
        status = -1;
    json_decref(result);
    return status;
}

static int run(const struct arguments *args, struct assay_error *err)
{
    if (!args->values[FLAG_OUTPUT])
        return assay_fail(err, "run needs a folder for its files: -o DIR");
    struct assay_buffer files = {0};
    struct trial trial = {0};
    int status = -1;
    if (read_mixes(&files, args, err) == 0 && trial_open(&trial, args, MAX_CACHES, err) == 0 &&
        trial_start(&trial, args, "auto", err) == 0)
        status = carry_out(&trial, &files, args, err);
    trial_close(&trial);
    assay_buffer_free(&files);
    return status;
}

const struct command command_run = {
    .name = "run",
    .usage = "MODEL -t TYPE,TYPE... -o DIR",
    .summary = "Convert, quantize, measure, check and report",
    .example = "hf:HuggingFaceTB/SmolLM2-135M-Instruct -t Q8_0,IQ4_NL --kv f16,int8 -o out",
    .flags = (const enum flag[]){FLAG_OUTPUT, FLAG_TYPE, FLAG_PURE, FLAG_ALLOW_REQUANTIZE,
                                 TRIAL_FLAGS, FLAG_BASE_KV, FLAG_BASELINE, FLAG_END},
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
