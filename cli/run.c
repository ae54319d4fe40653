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

static const char *name_of(const struct assay_recipe *file)
{
    return file->mix ? file->mix->name : file->budget.name;
}

/* Among the mixes, which may go by number, a size has a unit. */
static int add_file(struct request *request, const struct arguments *args, const char *item,
                    enum flag flag, struct assay_error *err)
{
    if (request->count == MAX_FILES)
        return assay_fail(err, "run makes at most %d files", MAX_FILES);
    const size_t digits = strspn(item, "0123456789");
    const bool sized = flag != FLAG_TYPE || (digits && item[digits]);
    struct assay_recipe *file = &request->files[request->count++];
    if ((!sized && !assay_mix_by_name(item, err)) ||
        read_recipe(file, args, sized ? NULL : item, err) != 0 ||
        (sized && read_budget(file, item, flag, err) != 0))
        return -1;
    for (const struct assay_recipe *other = request->files; other < file; other++)
        if (strcmp(name_of(other), name_of(file)) == 0) {
            assay_recipe_free(&request->files[--request->count]);
            break;
        }
    return 0;
}

/* A recipe for each different mix and size. */
static int read_files(struct request *request, const struct arguments *args,
                      struct assay_error *err)
{
    static const enum flag lists[] = {FLAG_SIZE, FLAG_BPW, FLAG_TYPE};
    int status = 0;
    for (size_t i = 0; i < ASSAY_COUNT(lists) && status == 0; i++) {
        struct assay_buffer items = {0};
        if (args->values[lists[i]] || (lists[i] == FLAG_TYPE && !request->count))
            status = flag_list(&items, args, lists[i], "Q8_0,MXFP4,IQ4_XS", err);
        for (const char *item = NULL; status == 0 && next_item(&item, &items);)
            status = add_file(request, args, item, lists[i], err);
        assay_buffer_free(&items);
    }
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
        .imitation = request->writing.order.activations,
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
    if (read_files(&request, args, err) == 0 && writing_open(&request.writing, args, err) == 0 &&
        writing_read_job(&request.writing, args, err) == 0 &&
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
