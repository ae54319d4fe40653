#include <inttypes.h>

#include "api/shared/eval_context.h"
#include "engine/generator.h"

struct request {
    struct eval_context eval;
    struct assay_generation job;
    struct assay_tokenizer *tokenizer;
    struct assay_sequence *sequences;
    const char **prompts;
    size_t count;
    bool live;                  /* one sequence is printed as it grows */
    struct assay_buffer unsaid; /* the start of a character */
};

/* Prints whole characters, and keeps the rest unless it is the `last` time. */
static void say(struct request *request, bool last)
{
    struct assay_buffer *unsaid = &request->unsaid, shown = {0};
    size_t whole = unsaid->size;
    for (size_t back = 1; !last && back <= assay_min(3, unsaid->size); back++)
        if (assay_utf8_length(unsaid->data[unsaid->size - back]) > back)
            whole = unsaid->size - back;
    if (!whole)
        return;
    assay_append_printable_lines(&shown, unsaid->data, whole);
    fwrite(shown.data, 1, shown.size, stdout);
    fflush(stdout);
    memmove(unsaid->data, unsaid->data + whole, unsaid->size -= whole);
    assay_buffer_free(&shown);
}

static void on_token(void *listener, const struct assay_sequence *sequence, int32_t token)
{
    struct request *request = listener;
    if (sequence->tokens.size / sizeof token == sequence->prompt_tokens + 1)
        assay_buffer_puts(&request->unsaid, request->prompts[sequence - request->sequences]);
    if (!sequence->ended)
        assay_token_bytes(&request->unsaid, request->tokenizer, token);
    say(request, false);
}

static int read_prompts(struct request *request, const struct arguments *args,
                        struct assay_error *err)
{
    request->tokenizer = assay_tokenizer_open(&request->eval.loaded.source->keys,
                                              args->values[FLAG_PARSE_SPECIAL], err);
    request->sequences = assay_alloc(args->flag_count, sizeof *request->sequences, err);
    request->prompts = assay_alloc(args->flag_count, sizeof *request->prompts, err);
    int status = request->tokenizer && request->sequences && request->prompts ? 0 : -1;
    for (const struct given *given = args->flags;
         given < args->flags + args->flag_count && status == 0; given++) {
        if (given->flag != FLAG_PROMPT)
            continue;
        struct assay_buffer text = {0};
        request->prompts[request->count] = given->value;
        if (assay_repair_utf8(&text, given->value, strlen(given->value)) > 0)
            status = assay_fail(err, "prompt %zu is not UTF-8", request->count + 1);
        else
            status = assay_tokenize_prompt(&request->sequences[request->count++].tokens,
                                           request->tokenizer, assay_string_of(given->value), err);
        assay_buffer_free(&text);
    }
    return status;
}

static int read_job(struct request *request, const struct arguments *args, struct assay_error *err)
{
    const struct eval_context *eval = &request->eval;
    struct assay_generation *job = &request->job;
    size_t seed = 1;
    *job = (struct assay_generation){.model = eval->loaded.model,
                                     .tokenizer = request->tokenizer,
                                     .kv = eval->caches[0],
                                     .exec = eval->exec,
                                     .sampling = {args->values[FLAG_SEED] ? 0.8 : 0, 40},
                                     .most_tokens = 128,
                                     .ignore_end = args->values[FLAG_IGNORE_EOS] != NULL};
    job->exec.ubatch = job->exec.ubatch ? job->exec.ubatch : 512;
    if (flag_count(&seed, args, FLAG_SEED, 0, INT64_MAX, err) != 0 ||
        flag_count(&job->most_tokens, args, FLAG_TOKENS, 1, 1 << 20, err) != 0 ||
        flag_real(&job->sampling.temperature, args, FLAG_TEMPERATURE, 0, 100, err) != 0 ||
        flag_count(&job->sampling.top_k, args, FLAG_TOP_K, 1, ASSAY_MAX_TOP_K, err) != 0)
        return -1;
    job->seed = seed;
    request->live = request->count == 1 && strcmp(flag_text(args, FLAG_JSON, ""), "-") != 0;
    job->on_token = request->live ? on_token : NULL;
    job->listener = request;
    return 0;
}

static json_t *sequence_json(const struct request *request, size_t index)
{
    const struct assay_sequence *sequence = &request->sequences[index];
    const int32_t *ids = (const int32_t *)sequence->tokens.data;
    size_t count = sequence->tokens.size / sizeof *ids;
    struct assay_buffer text = {0};
    json_t *tokens = json_array();
    char checksum[17];
    assay_buffer_puts(&text, "");
    for (size_t i = sequence->prompt_tokens; i < count; i++) {
        json_array_append_new(tokens, json_integer(ids[i]));
        if (i + 1 < count || !sequence->ended)
            assay_token_bytes(&text, request->tokenizer, ids[i]);
    }
    snprintf(checksum, sizeof checksum, "%016" PRIx64, sequence->checksum);
    json_t *object =
        json_pack("{ss sI so so ss sb}", "prompt", request->prompts[index], "prompt_tokens",
                  (json_int_t)sequence->prompt_tokens, "text",
                  assay_json_string((struct assay_string){text.data, text.size}), "tokens", tokens,
                  "logits_checksum", checksum, "ended", sequence->ended);
    assay_buffer_free(&text);
    return object;
}

/* A lone sequence has been printed already. */
static void print(struct assay_document *document, const json_t *result)
{
    const json_t *sequences = json_object_get(result, "sequences"), *sequence;
    size_t index;
    json_array_foreach (sequences, index, sequence) {
        if (json_array_size(sequences) == 1)
            break;
        struct assay_string prompt = assay_json_bytes(json_object_get(sequence, "prompt")),
                            text = assay_json_bytes(json_object_get(sequence, "text"));
        assay_buffer_printf(&document->text, "%s--- %zu ---\n", index ? "\n" : "", index + 1);
        assay_append_printable_lines(&document->text, prompt.data, prompt.size);
        assay_append_printable_lines(&document->text, text.data, text.size);
    }
    assay_buffer_puts(&document->text, "\n");
}

static int report(struct request *request, const struct arguments *args, struct assay_error *err)
{
    const struct assay_generation *job = &request->job;
    json_t *result = eval_result(&request->eval, "generate"),
           *settings = json_object_get(result, "settings"), *sequences = json_array();
    double rate = (double)job->decoded_tokens / job->decode_seconds;
    say(request, true);
    assay_result_set_count(settings, "ubatch", job->exec.ubatch);
    assay_result_set_count(settings, "sequences", request->count);
    assay_result_set_count(settings, "seed", job->seed);
    assay_result_set_real(settings, "temperature", job->sampling.temperature);
    assay_result_set_count(settings, "top_k", job->sampling.top_k);
    for (size_t i = 0; i < request->count; i++)
        json_array_append_new(sequences, sequence_json(request, i));
    int status =
        assay_result_merge(result,
                           json_pack("{so so so}", "sequences", sequences, "prefill_seconds",
                                     assay_json_number(job->prefill_seconds), "tokens_per_second",
                                     assay_json_number(rate)),
                           err);
    if (status == 0)
        status = deliver(args, result, print, err);
    if (status == 0 && job->decoded_tokens)
        assay_note("%.1f tokens a second on %s", rate, request->eval.backend->name);
    json_decref(result);
    return status;
}

static int run(const struct arguments *args, struct assay_error *err)
{
    if (!args->values[FLAG_PROMPT])
        return assay_fail(err, "generate needs some text to continue: --prompt WORDS");
    struct request request = {0};
    int status = -1;
    if (eval_open(&request.eval, args, 1, err) == 0 && read_prompts(&request, args, err) == 0 &&
        read_job(&request, args, err) == 0 && eval_open_device(&request.eval, args, err) == 0 &&
        assay_generate(&request.job, request.sequences, request.count, request.eval.backend, err) ==
            0)
        status = report(&request, args, err);
    for (size_t i = 0; i < request.count; i++)
        assay_buffer_free(&request.sequences[i].tokens);
    free(request.sequences);
    free((void *)request.prompts);
    assay_buffer_free(&request.unsaid);
    assay_tokenizer_close(request.tokenizer);
    eval_close(&request.eval);
    return status;
}

const struct command command_generate = {
    .name = "generate",
    .usage = "MODEL --prompt WORDS [-n N]",
    .summary = "Continue a text: greedily, or by sampling if given --seed",
    .example = "model.gguf --prompt 'The capital of France is' -n 32",
    .flags = (const enum flag[]){FLAG_PROMPT, FLAG_TOKENS, FLAG_SEED, FLAG_TEMPERATURE, FLAG_TOP_K,
                                 FLAG_IGNORE_EOS, FLAG_PARSE_SPECIAL, FLAG_KV, FLAG_KV_ROTATE,
                                 FLAG_KV_TAIL, FLAG_ACTIVATIONS, FLAG_UBATCH, FLAG_OFF, FLAG_DEVICE,
                                 FLAG_END},
    .least_positionals = 1,
    .most_positionals = 1,
    .run = run,
};
