#include "api/shared/eval_context.h"

#include <string.h>

#include "api/shared/documents.h"
#include "api/shared/texts.h"
#include "datasets/conversations.h"
#include "datasets/document_chunks.h"
#include "datasets/loading.h"
#include "datasets/overlap.h"
#include "eval/llama_engine/identity.h"
#include "eval/llama_engine/loading.h"
#include "eval/llama_engine/tokens.h"
#include "kernels/device.h"

static int add_cache(struct assay_eval_context *eval, struct assay_kv kv, size_t most,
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

static int combine_caches(struct assay_eval_context *eval, size_t most, struct assay_error *err)
{
    const struct assay_request *request = eval->request;
    for (size_t type = 0; type < request->kv.types.count; type++)
        for (size_t rotation = 0; rotation < request->kv.rotations.count; rotation++)
            for (size_t tail = 0; tail < request->kv.tails.count; tail++) {
                const struct assay_kv kv = assay_kv_with(request->kv.types.items[type],
                                                         request->kv.rotations.items[rotation],
                                                         request->kv.tails.items[tail]);
                if (add_cache(eval, kv, most, err) != 0)
                    return -1;
            }
    return 0;
}

static int check_stride(const struct assay_request *request, struct assay_error *err)
{
    const struct assay_protocol *protocol = &request->protocol;
    if (protocol->stride && !protocol->score_all && ASSAY_GIVEN(request, protocol.score_all))
        return assay_fail(err, "--stride scores every token once, so --score cannot be half");
    if (protocol->stride > protocol->context)
        return assay_fail(err, "--stride takes a whole number from 1 to %zu, not '%zu'",
                          protocol->context, protocol->stride);
    return 0;
}

static int check_shard(const struct assay_request *request, struct assay_error *err)
{
    static const struct assay_field gates[] = {ASSAY_FIELD(gate_limits), {0}};
    static const struct assay_field saving[] = {ASSAY_FIELD(save), ASSAY_FIELD(save_logits), {0}};
    if (!request->shard.count)
        return 0;
    if (assay_refuse(request->arguments, gates,
                     "--shard; give it to assay report, which merges the shards", err) != 0)
        return -1;
    return assay_refuse(request->arguments, saving, "--shard", err);
}

static int check_engine(const struct assay_eval_context *eval, struct assay_error *err)
{
    static const struct assay_field for_our_engine[] = {
        ASSAY_FIELD(exec), ASSAY_FIELD(baseline), {0}};
    const struct assay_request *request = eval->request;
    if (!eval->engine)
        return 0;
    if (assay_refuse(request->arguments, for_our_engine,
                     "--engine; give llama.cpp's flags after --", err) != 0)
        return -1;
    for (size_t i = 0; i < eval->cache_count; i++)
        if (assay_session_check(eval->engine, eval->caches[i], err) != 0)
            return -1;
    return assay_session_check(eval->engine, request->base_kv, err);
}

int assay_eval_init(struct assay_eval_context *eval, const struct assay_request *request,
                    size_t most_caches, struct assay_error *err)
{
    eval->request = request;
    eval->engine = assay_chosen_engine(&request->engine);
    eval->text = assay_test_text(request);
    eval->protocol = request->protocol;
    eval->protocol.score_all |= request->protocol.stride != 0;
    eval->exec = request->exec;
    eval->shard = request->shard;
    if (check_stride(request, err) != 0 || check_shard(request, err) != 0 ||
        combine_caches(eval, most_caches, err) != 0 || check_engine(eval, err) != 0)
        return -1;
    if (request->exec.sequences && !request->exec.ubatch)
        return assay_fail(err, "--sequences needs --ubatch");
    return 0;
}

int assay_eval_open(struct assay_eval_context *eval, const struct assay_request *request,
                    struct assay_error *err)
{
    if (assay_eval_init(eval, request, 1, err) != 0 ||
        assay_engine_load(&eval->loaded, eval->engine, request->positionals[0], err) != 0)
        return -1;
    return assay_check_result_paths(request, eval->loaded.source, err);
}

void assay_eval_close(struct assay_eval_context *eval)
{
    assay_backend_close(eval->backend);
    free(eval->chunks.tokens);
    assay_buffer_free(&eval->content);
    json_decref(eval->documents);
    assay_unload(&eval->loaded);
}

/* Among several texts, --score and --stride are for the plain ones. */
static int check_replies(const struct assay_eval_context *eval, struct assay_error *err)
{
    static const struct assay_field for_fixed_positions[] = {
        ASSAY_FIELD(save), ASSAY_FIELD(save_logits), ASSAY_FIELD(shard), {0}};
    static const struct assay_field scoring[] = {
        ASSAY_FIELD(protocol.score_all), ASSAY_FIELD(protocol.stride), {0}};
    static const char what[] = "conversations, in which only the replies are scored";
    const struct assay_request *request = eval->request;
    if (eval->follows_recording)
        return assay_fail(err,
                          "a recording cannot be compared with conversations; give the models");
    if (assay_refuse(request->arguments, for_fixed_positions, what, err) != 0)
        return -1;
    return assay_has_several_texts(request) ? 0
                                            : assay_refuse(request->arguments, scoring, what, err);
}

int assay_eval_read_text(struct assay_chunks *chunks, struct assay_buffer *content,
                         const struct assay_eval_context *eval, struct assay_text_spec text,
                         const struct assay_model *model, struct assay_error *err)
{
    const struct assay_request *request = eval->request;
    if (eval->engine || request->builds.count || request->logits) {
        if (assay_text_load(content, text, err) != 0)
            return -1;
        return assay_engine_cut(chunks, eval->engine, content, text, model->source, eval->protocol,
                                err);
    }
    const struct assay_keys *keys = &model->source->keys;
    if (!(request->command->bit & (ASSAY_IN_RUN | ASSAY_IN_PPL | ASSAY_IN_KLD)))
        return assay_chunks_read(chunks, content, text, keys, eval->protocol, err);

    bool is_chat;
    if (assay_text_read(content, &is_chat, text, err) != 0)
        return -1;
    if (!is_chat)
        return assay_chunks_cut(chunks, content, text, keys, eval->protocol, err);
    if (check_replies(eval, err) != 0)
        return -1;
    return assay_chunks_of_replies(chunks, content, text.name, keys, eval->protocol, err);
}

static int cut_documents(struct assay_eval_context *eval, const struct assay_keys *keys,
                         struct assay_error *err)
{
    if (assay_check_documents(eval->request, eval->text.name, err) != 0)
        return -1;
    if (eval->engine && !assay_has_tokenizer(keys))
        return assay_fail(err, "documents do not go with a model whose tokenizer assay lacks");
    return assay_chunks_of_documents(&eval->chunks, &eval->content, &eval->documents, eval->text,
                                     keys, eval->protocol, err);
}

int assay_eval_cut_text(struct assay_eval_context *eval, const struct assay_model *model,
                        struct assay_error *err)
{
    if (assay_is_documents(eval->request, eval->text.name))
        return cut_documents(eval, &model->source->keys, err);
    if (assay_eval_read_text(&eval->chunks, &eval->content, eval, eval->text, model, err) != 0)
        return -1;
    if (!eval->chunks.picked)
        assay_note_joined(eval->request, eval->text, eval->chunks.context);
    return 0;
}

static void open_device(struct assay_eval_context *eval)
{
    assay_fail(&eval->no_gpu, "--device cpu was given");
    eval->backend = assay_device_open(eval->request->device, &eval->no_gpu);
}

static int accept_device(const struct assay_eval_context *eval, struct assay_error *err)
{
    if (!eval->backend) {
        *err = eval->no_gpu;
        return -1;
    }
    return assay_limit_memory(eval->backend, eval->request->gpu_memory, err);
}

int assay_eval_open_device(struct assay_eval_context *eval, struct assay_error *err)
{
    open_device(eval);
    return accept_device(eval, err);
}

/* A GPU takes a while to start. It stays with the thread that opens it, which must be this one. */
int assay_eval_start(struct assay_eval_context *eval, const struct assay_model *model,
                     struct assay_error *err)
{
    int status = 0;
#pragma omp parallel
    {
#pragma omp master
        {
            open_device(eval);
            if (eval->backend)
                assay_device_warm_up(eval->backend);
        }
#pragma omp single
        status = assay_eval_cut_text(eval, model, err);
    }
    if (status != 0)
        return -1;
    return accept_device(eval, err);
}

int assay_eval_start_like(struct assay_eval_context *eval, const struct assay_chunks *recorded,
                          const struct assay_model *model, struct assay_error *err)
{
    if (!ASSAY_GIVEN(eval->request, protocol.context))
        eval->protocol.context = recorded->context;
    if (!eval->protocol.wanted)
        eval->protocol.wanted = recorded->count;
    eval->follows_recording = true;
    return assay_eval_start(eval, model, err);
}

static bool scores_all(const struct assay_chunks *chunks)
{
    return chunks->first_scored == chunks->lead;
}

static int check_recorded(const struct assay_eval_context *eval,
                          const struct assay_chunks *recorded, const char *name,
                          struct assay_error *err)
{
    const struct assay_protocol *asked = &eval->protocol;
    if (ASSAY_GIVEN(eval->request, protocol.context) && asked->context != recorded->context)
        return assay_fail(err, "%s: its context is %zu tokens, not %zu", name, recorded->context,
                          asked->context);
    const bool asks_for_scoring = ASSAY_GIVEN(eval->request, protocol.score_all) || asked->stride;
    if ((asks_for_scoring && asked->score_all != scores_all(recorded)) ||
        (asked->stride && assay_min(asked->stride, recorded->context - 1) != recorded->scored))
        return assay_fail(err, "%s was not scored as --score and --stride ask", name);
    return 0;
}

int assay_eval_adopt_chunks(struct assay_eval_context *eval, const struct assay_chunks *recorded,
                            const char *name, const struct assay_model *model,
                            struct assay_error *err)
{
    if (check_recorded(eval, recorded, name, err) != 0)
        return -1;
    int32_t *tokens = assay_alloc(recorded->count * recorded->context, sizeof *tokens, err);
    if (!tokens)
        return -1;
    memcpy(tokens, recorded->tokens, recorded->count * recorded->context * sizeof *tokens);
    eval->text.name = name;
    eval->chunks = *recorded;
    eval->chunks.tokens = tokens;
    if (model && !scores_all(recorded) && recorded->bos < 0) {
        struct assay_buffer ids = {0};
        int32_t bos;
        const int status = assay_engine_tokens(&ids, &bos, eval->engine,
                                               &(struct assay_buffer){.data = (char[]){""}}, false,
                                               model->source, err);
        assay_buffer_free(&ids);
        if (status != 0)
            return -1;
        eval->chunks = assay_chunks_of(tokens, recorded->count, recorded->context, bos);
    }
    assay_chunks_limit(&eval->chunks, eval->protocol.wanted, name);
    return 0;
}

int assay_refuse_text_options(const struct assay_request *request, struct assay_error *err)
{
    static const struct assay_field text[] = {ASSAY_FIELD(text), ASSAY_FIELD(documents), {0}};
    return assay_refuse(request->arguments, text, "tokens that come from a recording", err);
}

const struct assay_chunks *assay_eval_chunks(const struct assay_eval_context *eval)
{
    return eval->shard.count ? &eval->shard.part : &eval->chunks;
}

int assay_eval_measure(struct assay_entry *entries, size_t count, struct assay_content_job *content,
                       const struct assay_eval_context *eval, struct assay_error *err)
{
    if (content && !assay_is_cpu(eval->backend) &&
        assay_content_start(content, entries->model, err) != 0)
        return -1;
    const int status = assay_measure(entries, count, assay_eval_chunks(eval), eval->backend, err);
    if (content)
        assay_content_wait(content);
    return status;
}

void assay_eval_note_calibration(const struct assay_eval_context *eval,
                                 const struct assay_source *source)
{
    if (source && assay_was_calibrated_on(&source->keys, eval->text.name))
        assay_note("%s was calibrated on %s; measuring on the same passages flatters it",
                   source->name, assay_base_name(eval->text.name));
}

json_t *assay_eval_result(const struct assay_eval_context *eval)
{
    char kv[ASSAY_KV_NAME];
    json_t *result = assay_result_new(eval->request->command->name, eval->backend),
           *settings = json_object_get(result, "settings");
    if (eval->loaded.source)
        assay_result_set_text(settings, "model", eval->loaded.source->name);
    if (eval->cache_count == 1)
        assay_result_set_text(settings, "kv", assay_kv_name(kv, eval->caches[0]));
    assay_result_set_exec(settings, &eval->exec);
    if (eval->engine) {
        json_object_set_new(settings, "engine", assay_engine_json(eval->engine));
        assay_result_set_text(settings, "activations", ASSAY_BUILD_ACTIVATIONS);
    }
    if (eval->chunks.count)
        assay_result_set_chunks(result, eval->text.name, &eval->chunks);
    if (eval->documents)
        json_object_set(result, "documents", eval->documents);
    if (eval->protocol.stride && !eval->chunks.picked)
        assay_result_set_count(settings, "stride", eval->protocol.stride);
    else
        json_object_set_new(settings, "stride", json_null());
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

struct assay_gates assay_request_gates(const struct assay_request *request)
{
    struct assay_gates gates = {0};
    for (enum assay_gate gate = 0; gate < ASSAY_GATES; gate++) {
        gates.set[gate] = ASSAY_GIVEN(request, gate_limits[gate]);
        gates.limits[gate] = request->gate_limits[gate];
    }
    return gates;
}
