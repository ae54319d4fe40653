#include "api/shared/eval_context.h"

#include <string.h>

#include "datasets/overlap.h"
#include "engine/tokenizer/tokenizer.h"
#include "kernels/device.h"
#include "kernels/switches.h"

static int add_cache(struct eval_context *eval, struct assay_kv kv, size_t most,
                     struct assay_error *err)
{
    for (size_t i = 0; i < eval->cache_count; i++)
        if (assay_same_kv(eval->caches[i], kv))
            return 0;
    if (eval->cache_count == most)
        return assay_fail(err, "--kv takes at most %zu cache type(s) here; kld and run take a list",
                          most);
    eval->caches[eval->cache_count++] = kv;
    return 0;
}

/* Every type with every rotation and every tail. */
static int combine_caches(struct eval_context *eval, const struct assay_buffer lists[3],
                          size_t most, struct assay_error *err)
{
    for (const char *type = NULL; assay_next_word(&type, &lists[0]);)
        for (const char *rotate = NULL; assay_next_word(&rotate, &lists[1]);)
            for (const char *tail = NULL; assay_next_word(&tail, &lists[2]);) {
                struct assay_kv kv;
                size_t tokens = 0;
                bool rotated = strcasecmp(rotate, "on") == 0;
                if (!rotated && strcasecmp(rotate, "off") != 0)
                    return assay_fail(err, "--kv-rotate takes on or off, not '%s'", rotate);
                if (assay_kv_parse(&kv, type, err) != 0 ||
                    parse_count(&tokens, tail, FLAG_KV_TAIL, 0, 1 << 20, err) != 0 ||
                    add_cache(eval, assay_kv_with(kv, rotated, tokens), most, err) != 0)
                    return -1;
            }
    return 0;
}

static int read_caches(struct eval_context *eval, const struct arguments *args, size_t most,
                       struct assay_error *err)
{
    struct assay_buffer lists[3] = {0};
    int status = -1;
    if (flag_list(&lists[0], args, FLAG_KV, "f16", err) == 0 &&
        flag_list(&lists[1], args, FLAG_KV_ROTATE, "on", err) == 0 &&
        flag_list(&lists[2], args, FLAG_KV_TAIL, "0", err) == 0 &&
        combine_caches(eval, lists, most, err) == 0)
        status = assay_kv_parse(&eval->base_cache, flag_text(args, FLAG_BASE_KV, "f16"), err);
    for (size_t i = 0; i < ASSAY_COUNT(lists); i++)
        assay_buffer_free(&lists[i]);
    return status;
}

static int read_exec_options(struct assay_exec_options *exec, const struct arguments *args,
                             struct assay_error *err)
{
    struct assay_buffer items = {0};
    int status = args->values[FLAG_OFF] ? flag_list(&items, args, FLAG_OFF, "", err) : 0;
    for (const char *name = NULL; status == 0 && assay_next_word(&name, &items);)
        status = assay_switch_parse(&exec->off, name, err);
    assay_buffer_free(&items);
    if (status != 0 || flag_count(&exec->ubatch, args, FLAG_UBATCH, 1, 1 << 20, err) != 0 ||
        flag_count(&exec->sequences, args, FLAG_SEQUENCES, 1, 64, err) != 0)
        return -1;
    return exec->sequences && !exec->ubatch ? assay_fail(err, "--sequences needs --ubatch") : 0;
}

static int read_protocol(struct assay_protocol *protocol, const struct arguments *args,
                         struct assay_error *err)
{
    const char *score = flag_text(args, FLAG_SCORE, args->values[FLAG_STRIDE] ? "all" : "half");
    *protocol = (struct assay_protocol){.context = 512, .score_all = strcasecmp(score, "all") == 0};
    if (!protocol->score_all && strcasecmp(score, "half") != 0)
        return assay_fail(err, "--score takes half or all, not '%s'", score);
    if (!protocol->score_all && args->values[FLAG_STRIDE])
        return assay_fail(err, "--stride scores every token once, so --score cannot be half");
    if (flag_count(&protocol->context, args, FLAG_CTX, 4, 1 << 20, err) != 0 ||
        flag_count(&protocol->wanted, args, FLAG_CHUNKS, 1, INT32_MAX, err) != 0)
        return -1;
    return flag_count(&protocol->stride, args, FLAG_STRIDE, 1, protocol->context, err);
}

int read_gates(struct assay_gates *gates, const struct arguments *args, struct assay_error *err)
{
    static const enum flag flags[ASSAY_GATES] = {GATE_FLAGS};
    for (enum assay_gate gate = 0; gate < ASSAY_GATES; gate++) {
        gates->set[gate] = args->values[flags[gate]] != NULL;
        if (flag_real(&gates->limits[gate], args, flags[gate], 0, 1e9, err) != 0)
            return -1;
    }
    return 0;
}

static int read_shard(struct assay_shard *shard, const struct arguments *args,
                      struct assay_error *err)
{
    static const enum flag of_the_whole[] = {GATE_FLAGS, FLAG_END},
                           saving[] = {FLAG_SAVE, FLAG_SAVE_LOGITS, FLAG_END};
    if (!args->values[FLAG_SHARD])
        return 0;
    if (refuse_flags(args, of_the_whole,
                     "--shard; give it to assay report, which merges the shards", err) != 0 ||
        refuse_flags(args, saving, "--shard", err) != 0)
        return -1;
    return assay_shard_parse(shard, args->values[FLAG_SHARD], err);
}

int eval_read(struct eval_context *eval, const struct arguments *args, size_t most_caches,
              struct assay_error *err)
{
    bool all = strcasecmp(flag_text(args, FLAG_BASELINE, ""), "all") == 0;
    eval->text = read_text_spec(args);
    eval->baseline = all ? SIZE_MAX : 8;
    if (assay_activations_parse(&eval->exec.activations, flag_text(args, FLAG_ACTIVATIONS, "exact"),
                                err) != 0 ||
        read_protocol(&eval->protocol, args, err) != 0 ||
        flag_bytes(&eval->gpu_memory, args, FLAG_GPU_MEMORY, err) != 0 ||
        read_gates(&eval->gates, args, err) != 0 || read_shard(&eval->shard, args, err) != 0 ||
        (!all && flag_count(&eval->baseline, args, FLAG_BASELINE, 1, INT32_MAX, err) != 0) ||
        read_caches(eval, args, most_caches, err) != 0)
        return -1;
    return read_exec_options(&eval->exec, args, err);
}

int eval_open(struct eval_context *eval, const struct arguments *args, size_t most_caches,
              struct assay_error *err)
{
    if (eval_read(eval, args, most_caches, err) != 0 ||
        assay_load(&eval->loaded, args->positionals[0], err) != 0)
        return -1;
    return check_result_paths(args, eval->loaded.source, err);
}

int eval_cut_text(struct eval_context *eval, const struct assay_model *model,
                  struct assay_error *err)
{
    if (assay_text_load(&eval->content, eval->text, err) != 0)
        return -1;
    return assay_chunks_cut(&eval->chunks, &eval->content, eval->text, &model->source->keys,
                            eval->protocol, err);
}

int eval_adopt_chunks(struct eval_context *eval, const struct arguments *args,
                      const struct assay_chunks *recorded, const char *name,
                      const struct assay_model *model, struct assay_error *err)
{
    const struct assay_protocol *asked = &eval->protocol;
    bool all = recorded->first_scored == recorded->lead;
    if (args->values[FLAG_CTX] && asked->context != recorded->context)
        return assay_fail(err, "%s: its context is %zu tokens, not %zu", name, recorded->context,
                          asked->context);
    if (((args->values[FLAG_SCORE] || asked->stride) && asked->score_all != all) ||
        (asked->stride && assay_min(asked->stride, recorded->context - 1) != recorded->scored))
        return assay_fail(err, "%s was not scored as --score and --stride ask", name);

    int32_t *tokens = assay_alloc(recorded->count * recorded->context, sizeof *tokens, err);
    if (!tokens)
        return -1;
    eval->text.name = name;
    eval->chunks = *recorded;
    eval->chunks.tokens =
        memcpy(tokens, recorded->tokens, recorded->count * recorded->context * sizeof *tokens);
    if (model && !all && recorded->bos < 0) {
        struct assay_tokenizer *tokenizer = assay_tokenizer_open(&model->source->keys, false, err);
        if (!tokenizer)
            return -1;
        eval->chunks = assay_chunks_of(tokens, recorded->count, recorded->context,
                                       assay_tokenizer_bos(tokenizer));
        assay_tokenizer_close(tokenizer);
    }
    assay_chunks_limit(&eval->chunks, asked->wanted, name);
    return 0;
}

static void open_device(struct eval_context *eval, const struct arguments *args)
{
    assay_fail(&eval->no_gpu, "--device cpu was given");
    eval->backend = assay_device_open(flag_text(args, FLAG_DEVICE, "auto"), &eval->no_gpu);
}

static int accept_device(const struct eval_context *eval, struct assay_error *err)
{
    if (!eval->backend) {
        *err = eval->no_gpu;
        return -1;
    }
    return assay_limit_memory(eval->backend, eval->gpu_memory, err);
}

int eval_open_device(struct eval_context *eval, const struct arguments *args,
                     struct assay_error *err)
{
    open_device(eval, args);
    return accept_device(eval, err);
}

int eval_start(struct eval_context *eval, const struct arguments *args,
               const struct assay_model *model, struct assay_error *err)
{
    int status = 0;
    /* A GPU takes a while to start. It stays with the thread that opens it, which must be this one.
     */
#pragma omp parallel
    {
#pragma omp master
        {
            open_device(eval, args);
            if (eval->backend)
                assay_device_warm_up(eval->backend);
        }
#pragma omp single
        status = eval_cut_text(eval, model, err);
    }
    return status != 0 ? -1 : accept_device(eval, err);
}

int eval_start_like(struct eval_context *eval, const struct arguments *args,
                    const struct assay_chunks *recorded, const struct assay_model *model,
                    struct assay_error *err)
{
    eval->protocol.context = args->values[FLAG_CTX] ? eval->protocol.context : recorded->context;
    eval->protocol.wanted = eval->protocol.wanted ? eval->protocol.wanted : recorded->count;
    return eval_start(eval, args, model, err);
}

void eval_note_calibration(const struct eval_context *eval, const struct assay_source *source)
{
    if (source && assay_was_calibrated_on(&source->keys, eval->text.name))
        assay_note("%s was calibrated on %s; measuring on the same passages flatters it",
                   source->name, assay_base_name(eval->text.name));
}

json_t *eval_result(const struct eval_context *eval, const char *command)
{
    char kv[ASSAY_KV_NAME];
    json_t *result = assay_result_new(command, eval->backend),
           *settings = json_object_get(result, "settings");
    if (eval->loaded.source)
        assay_result_set_text(settings, "model", eval->loaded.source->name);
    if (eval->cache_count == 1)
        assay_result_set_text(settings, "kv", assay_kv_name(kv, eval->caches[0]));
    assay_result_set_exec(settings, &eval->exec);
    if (eval->chunks.count)
        assay_result_set_chunks(result, eval->text.name, &eval->chunks);
    json_object_set_new(settings, "stride",
                        eval->protocol.stride ? json_integer((json_int_t)eval->protocol.stride)
                                              : json_null());
    if (eval->backend && eval->backend->memory_limit)
        assay_result_set_count(result, "gpu_memory_peak", eval->backend->memory_peak);
    if (eval->text.field)
        assay_result_set_text(settings, "text_field", eval->text.field);
    if (eval->text.encoding)
        assay_result_set_text(settings, "encoding", eval->text.encoding);
    json_object_set_new(settings, "raw", json_boolean(eval->text.raw));
    json_object_set_new(settings, "parse_special", json_boolean(eval->text.parse_special));
    return result;
}

void eval_close(struct eval_context *eval)
{
    assay_backend_close(eval->backend);
    free(eval->chunks.tokens);
    assay_buffer_free(&eval->content);
    assay_unload(&eval->loaded);
}
