#include "api/run/model.h"

#include <string.h>

#include "api/shared/edits.h"
#include "api/shared/eval_context.h"
#include "api/shared/texts.h"
#include "api/shared/writing.h"
#include "eval/llama_engine/loading.h"
#include "kernels/device.h"

/* Start from {0}, and close it whatever happens. */
struct model_run {
    struct assay_recipe files[ASSAY_MAX_RUN_FILES];
    size_t count;
    struct assay_writing writing;
    struct assay_eval_context eval;
    struct assay_text_spec texts[ASSAY_MAX_TEXTS];
    size_t text_count;
    struct assay_run_text later_texts[ASSAY_MAX_TEXTS];
    size_t later_text_count;
};

static const char *name_of(const struct assay_recipe *file)
{
    return file->mix ? file->mix->name : file->budget.name;
}

static struct assay_recipe *new_file(struct model_run *run, struct assay_error *err)
{
    if (run->count < ASSAY_MAX_RUN_FILES)
        return &run->files[run->count++];
    assay_fail(err, "run makes at most %d files", ASSAY_MAX_RUN_FILES);
    return NULL;
}

/* A file that is asked for twice is made once. */
static int add_file(struct model_run *run, const struct assay_request *request,
                    struct assay_target target, struct assay_error *err)
{
    struct assay_recipe *file = new_file(run, err);
    if (!file ||
        assay_request_recipe(file, request, target.mix ? target.mix->name : NULL, err) != 0)
        return -1;
    if (!target.mix && assay_set_budget(file, target.budget, err) != 0)
        return -1;
    for (const struct assay_recipe *other = run->files; other < file; other++)
        if (!other->name[0] && strcmp(name_of(other), name_of(file)) == 0) {
            assay_recipe_free(file);
            run->count--;
            break;
        }
    return 0;
}

static int add_target(struct model_run *run, const struct assay_request *request,
                      struct assay_target target, struct assay_error *err)
{
    if (!target.is_ladder)
        return add_file(run, request, target, err);
    char names[] = ASSAY_LADDER;
    for (char *rest = names; rest;) {
        const struct assay_mix *mix = assay_mix_by_name(strsep(&rest, " \n"), err);
        if (!mix || add_file(run, request, (struct assay_target){.mix = mix}, err) != 0)
            return -1;
    }
    return 0;
}

static int add_recipe(struct model_run *run, const struct assay_request *request, const char *path,
                      struct assay_error *err)
{
    static const char allowed[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-";
    const char *name = assay_base_name(path);
    const size_t size = strlen(name) - (assay_ends_with(name, ".recipe") ? strlen(".recipe") : 0);
    struct assay_recipe *file = new_file(run, err);
    if (!file || assay_request_recipe(file, request, NULL, err) != 0 ||
        assay_recipe_read(file, path, err) != 0)
        return -1;
    if (size == 0 || strspn(name, allowed) < size)
        return assay_fail(err,
                          "%s: a file is named after its recipe, whose name may therefore have "
                          "only letters, digits and ._-",
                          path);
    snprintf(file->name, sizeof file->name, "%.*s", (int)size, name);
    return 0;
}

static int list_files(struct model_run *run, const struct assay_request *request,
                      struct assay_error *err)
{
    for (size_t i = 0; i < request->run.sizes.count; i++)
        if (add_file(run, request, (struct assay_target){.budget = request->run.sizes.items[i]},
                     err) != 0)
            return -1;
    for (size_t i = 0; i < request->run.bpws.count; i++)
        if (add_file(run, request, (struct assay_target){.budget = request->run.bpws.items[i]},
                     err) != 0)
            return -1;
    for (size_t i = 0; i < request->run.recipes.count; i++)
        if (add_recipe(run, request, request->run.recipes.items[i], err) != 0)
            return -1;
    if (run->count && !ASSAY_GIVEN(request, run.mixes))
        return 0; /* those take the place of the default mixes */
    for (size_t i = 0; i < request->run.mixes.count; i++)
        if (add_target(run, request, request->run.mixes.items[i], err) != 0)
            return -1;
    return 0;
}

static int check_sizes(const struct model_run *run, const struct assay_request *request,
                       struct assay_error *err)
{
    bool has_size = false;
    for (size_t i = 0; i < run->count; i++)
        has_size |= assay_is_sized(&run->files[i]);
    if (request->fast_on_cpu && !has_size)
        return assay_fail(err, "--fast-on-cpu needs a size among the files, such as --bpw 3.2");
    return 0;
}

static int open_run(struct model_run *run, const struct assay_request *request,
                    struct assay_error *err)
{
    if (list_files(run, request, err) != 0 || check_sizes(run, request, err) != 0 ||
        assay_writing_open(&run->writing, request, err) != 0 ||
        assay_test_texts(run->texts, &run->text_count, request, err) != 0 ||
        assay_eval_init(&run->eval, request, ASSAY_MAX_CACHES, err) != 0)
        return -1;
    if (run->count * run->eval.cache_count > ASSAY_MAX_CANDIDATES)
        return assay_fail(err, "there are more files and caches than the limit of %d",
                          ASSAY_MAX_CANDIDATES);
    return 0;
}

static void close_run(struct model_run *run)
{
    for (size_t i = 0; i < run->later_text_count; i++)
        free(run->later_texts[i].chunks.tokens);
    assay_eval_close(&run->eval);
    assay_writing_close(&run->writing);
    for (size_t i = 0; i < run->count; i++)
        assay_recipe_free(&run->files[i]);
}

int assay_count_run_files(size_t *count, const struct assay_request *request,
                          struct assay_error *err)
{
    struct model_run run = {0};
    const int status = list_files(&run, request, err);
    *count = run.count;
    close_run(&run);
    return status;
}

int assay_check_model_request(const struct assay_request *request, struct assay_error *err)
{
    struct model_run run = {0};
    const int status = open_run(&run, request, err);
    close_run(&run);
    return status;
}

void assay_list_local_paths(struct assay_buffer *paths, const struct assay_request *request)
{
    char cache[PATH_MAX];
    struct assay_error ignored;
    assay_buffer_printf(paths, "%s%c", request->positionals[0], 0);
    for (size_t i = 0; i < request->arguments->given_count; i++) {
        const struct assay_given *given = &request->arguments->given[i];
        if (assay_exists(given->text) || ASSAY_SETS(given->option, text.name) ||
            ASSAY_SETS(given->option, params.calibration_text))
            assay_buffer_printf(paths, "%s%c", given->text, 0);
    }
    if (assay_cache_path(cache, "any", &ignored) == 0)
        assay_buffer_printf(paths, "%s%c", cache, 0);
}

static const char *reason_not_to_check(const struct assay_eval_context *eval)
{
    if (eval->engine)
        return "llama.cpp ran the file, and assay check --llama-cpp checks a build";
    return eval->backend && assay_is_cpu(eval->backend) ? eval->no_gpu.message : NULL;
}

/* A dense model's floor varies little between chunks. With experts, two chunks can give a fifth of
 * the true floor, and the many suspects would then cost more than was saved. */
static size_t baseline_chunks(const struct assay_request *request, const struct assay_model *model)
{
    return ASSAY_GIVEN(request, baseline) || model->hparams.n_experts ? request->baseline : 2;
}

static int run_job(json_t **result, const struct model_run *run, struct assay_model_stage stage,
                   struct assay_error *err)
{
    const struct assay_eval_context *eval = &run->eval;
    const struct assay_request *request = eval->request;
    char evidence[PATH_MAX];
    if (assay_path(evidence, err, "%s/evidence", request->output) != 0)
        return -1;
    json_t *heading = assay_eval_result(eval);
    struct assay_buffer local_paths = {0};
    assay_list_local_paths(&local_paths, request);
    const struct assay_run_job job = {
        .stage = stage.stage,
        .file = stage.file,
        .task_errors = stage.task_errors,
        .model = eval->loaded.model,
        .engine = eval->engine,
        .model_path = request->positionals[0],
        .params = run->writing.quantize.params,
        .folder = request->output,
        .repo = request->run.repo,
        .replace = request->force,
        .dry_run = request->dry_run,
        .no_projector = request->run.no_mmproj,
        .backend = eval->backend,
        .files = run->files,
        .file_count = run->count,
        .caches = eval->caches,
        .cache_count = eval->cache_count,
        .base_cache = request->base_kv,
        .heading = heading,
        .gates = assay_request_gates(request),
        .chunks = &eval->chunks,
        .text = {eval->content.data, eval->content.size},
        .later_texts = run->later_texts,
        .later_text_count = run->later_text_count,
        .chat_prompts = request->protocol.wanted,
        .no_chat = request->run.no_chat,
        .local_paths = &local_paths,
        .baseline = baseline_chunks(request, eval->loaded.model),
        .checks_all_in_full = ASSAY_GIVEN(request, baseline),
        .timeout = request->timeout,
        .gpu_memory = request->gpu_memory,
        .no_check = reason_not_to_check(eval),
        .exec = eval->exec,
        .evidence = evidence,
    };
    const int status = assay_run_job(result, &job, err);
    assay_buffer_free(&local_paths);
    json_decref(heading);
    return status;
}

/* A report needs the chunks, but no device. */
static int start(struct assay_eval_context *eval, enum assay_run_stage stage,
                 struct assay_error *err)
{
    if (stage == ASSAY_REPORT)
        return assay_eval_cut_text(eval, eval->loaded.model, err);
    return assay_eval_start(eval, eval->loaded.model, err);
}

static int read_later_texts(struct model_run *run, struct assay_error *err)
{
    int status = 0;
    for (size_t i = 1; status == 0 && i < run->text_count; i++) {
        struct assay_run_text *text = &run->later_texts[run->later_text_count++];
        struct assay_buffer content = {0};
        text->name = run->texts[i].name;
        status = assay_eval_read_text(&text->chunks, &content, &run->eval, run->texts[i],
                                      run->eval.loaded.model, err);
        assay_buffer_free(&content);
    }
    return status;
}

/* A dry run needs the weights only to tell whether a folder's earlier files were made of them. */
static int load(struct assay_loaded *loaded, const struct assay_llama_engine *engine,
                const struct assay_request *request, struct assay_error *err)
{
    const struct assay_opening opening = {
        .only_headers = request->dry_run && !assay_exists_in(request->output, ".assay")};
    loaded->source = assay_open_source_as(request->positionals[0], opening, err);
    if (!loaded->source || assay_require_predictor(loaded->source, err) != 0)
        return -1;
    loaded->model = assay_engine_model(engine, loaded->source, err);
    return loaded->model ? 0 : -1;
}

int assay_run_model(json_t **result, const struct assay_request *request,
                    struct assay_model_stage stage, struct assay_error *err)
{
    struct model_run run = {0};
    struct assay_loaded *loaded = &run.eval.loaded;
    int status = -1;
    *result = NULL;
    if (open_run(&run, request, err) != 0 || load(loaded, run.eval.engine, request, err) != 0 ||
        assay_check_result_paths(request, loaded->source, err) != 0 ||
        start(&run.eval, stage.stage, err) != 0 || read_later_texts(&run, err) != 0)
        goto done;
    assay_protect_input_files(loaded->source, request);
    status = run_job(result, &run, stage, err);
done:
    close_run(&run);
    return status;
}
