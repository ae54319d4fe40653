#include "api/run/model.h"

#include <string.h>

#include "api/shared/workers.h"
#include "kernels/device.h"

struct request {
    struct assay_recipe files[MAX_FILES];
    size_t count;
    struct writing writing;
    struct eval_context eval;
    double timeout;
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
            status = flag_list(&items, args, lists[i], DEFAULT_MIXES, err);
        for (const char *item = NULL; status == 0 && assay_next_word(&item, &items);)
            status = add_file(request, args, item, lists[i], err);
        assay_buffer_free(&items);
    }
    return status;
}

static int read_request(struct request *request, const struct arguments *args,
                        struct assay_error *err)
{
    if (read_files(request, args, err) != 0 || writing_open(&request->writing, args, err) != 0 ||
        writing_read_job(&request->writing, args, err) != 0 ||
        eval_read(&request->eval, args, MAX_CACHES, err) != 0 ||
        read_timeout(&request->timeout, args, err) != 0)
        return -1;
    if (request->count * request->eval.cache_count > ASSAY_MAX_CANDIDATES)
        return assay_fail(err, "there are more files and caches than the limit of %d",
                          ASSAY_MAX_CANDIDATES);
    return 0;
}

static void close_request(struct request *request)
{
    eval_close(&request->eval);
    writing_close(&request->writing);
    for (size_t i = 0; i < request->count; i++)
        assay_recipe_free(&request->files[i]);
}

int count_files(size_t *count, const struct arguments *args, bool thoroughly,
                struct assay_error *err)
{
    struct request request = {0};
    const int status = (thoroughly ? read_request : read_files)(&request, args, err);
    *count = request.count;
    close_request(&request);
    return status;
}

void list_local_paths(struct assay_buffer *paths, const struct arguments *args)
{
    char cache[PATH_MAX];
    struct assay_error ignored;
    for (size_t i = 0; i < args->positional_count; i++)
        assay_buffer_printf(paths, "%s%c", args->positionals[i], 0);
    for (size_t i = 0; i < args->flag_count; i++)
        if (assay_exists(args->flags[i].value) || args->flags[i].flag == FLAG_TEXT ||
            args->flags[i].flag == FLAG_CALIB)
            assay_buffer_printf(paths, "%s%c", args->flags[i].value, 0);
    if (assay_cache_path(cache, "any", &ignored) == 0)
        assay_buffer_printf(paths, "%s%c", cache, 0);
}

static int carry_out(json_t **result, struct request *request, const struct arguments *args,
                     struct assay_run_job job, struct assay_error *err)
{
    struct eval_context *eval = &request->eval;
    char evidence[PATH_MAX];
    if (assay_path(evidence, err, "%s/evidence", args->values[FLAG_OUTPUT]) != 0)
        return -1;
    protect_flag_files(eval->loaded.source, args);

    eval->exec.activations = ASSAY_EXACT_ACTIVATIONS;
    json_t *heading = eval_result(eval, "run");
    struct assay_buffer local_paths = {0};
    list_local_paths(&local_paths, args);
    job = (struct assay_run_job){
        .stage = job.stage,
        .file = job.file,
        .task_errors = job.task_errors,
        .model = eval->loaded.model,
        .model_path = args->positionals[0],
        .params = request->writing.request.params,
        .folder = request->writing.request.path,
        .replace = request->writing.request.replace,
        .backend = eval->backend,
        .files = request->files,
        .file_count = request->count,
        .caches = eval->caches,
        .cache_count = eval->cache_count,
        .base_cache = eval->base_cache,
        .heading = heading,
        .gates = eval->gates,
        .imitation = request->writing.request.params.activations,
        .chunks = &eval->chunks,
        .text = {eval->content.data, eval->content.size},
        .local_paths = &local_paths,
        .baseline = eval->baseline,
        .timeout = request->timeout,
        .gpu_memory = eval->gpu_memory,
        .no_check = eval->backend && assay_is_cpu(eval->backend) ? eval->no_gpu.message : NULL,
        .exec = eval->exec,
        .evidence = evidence,
    };
    const int status = assay_run_job(result, &job, err);
    assay_buffer_free(&local_paths);
    json_decref(heading);
    return status;
}

int run_model(json_t **result, const struct arguments *args, struct assay_run_job stage,
              struct assay_error *err)
{
    struct request request = {0};
    struct eval_context *eval = &request.eval;
    int status = -1;
    *result = NULL;
    if (read_request(&request, args, err) == 0 &&
        assay_load(&eval->loaded, args->positionals[0], err) == 0 &&
        check_result_paths(args, eval->loaded.source, err) == 0 &&
        (stage.stage == ASSAY_REPORT ? eval_cut_text(eval, eval->loaded.model, err)
                                     : eval_start(eval, args, eval->loaded.model, err)) == 0)
        status = carry_out(result, &request, args, stage, err);
    close_request(&request);
    return status;
}
