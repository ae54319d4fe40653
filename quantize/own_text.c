#include "quantize/own_text.h"

#include "base/random.h"
#include "base/text.h"
#include "engine/caches.h"
#include "engine/generator.h"

enum {
    BATCH = 64,
    CACHE_BYTES = 1 << 30, /* for a batch, unless one sequence needs more */
    TOP_K = 256,
    CHAT_EVERY = 4,
};

/* Templates are not run: a form is known by a token that its template holds. */
static const struct chat_form {
    const char *mark, *before, *after;
} chat_forms[] = {
    {"<|im_start|>", "<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n"},
    {"<|start_header_id|>", "<|start_header_id|>user<|end_header_id|>\n\n",
     "<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"},
    {"<|start_of_role|>", "<|start_of_role|>user<|end_of_role|>",
     "<|end_of_text|>\n<|start_of_role|>assistant<|end_of_role|>"},
    {"<start_of_turn>", "<start_of_turn>user\n", "<end_of_turn>\n<start_of_turn>model\n"},
    {"[INST]", "[INST] ", " [/INST]"},
    {"<|user|>", "<|user|>\n", "\n<|assistant|>\n"},
};

static const char *const requests[] = {
    "Tell me at length about this: ",
    "Write a program, with comments, that has to do with: ",
    "Write a story in which this appears: ",
    "Make up a problem in mathematics, and solve it step by step. Its subject: ",
    "Explain the history and the uses of: ",
};

/* A random token nearly always leads into English prose. The passages of openings.txt, which are
 * model-written, lead elsewhere. Those of code are long, since a weak model soon drifts out of it.
 */
static const unsigned char openings[] = {
#include "quantize/openings.inc"
    0};
static const char opening_end[] = "\n%%\n";

struct sampling {
    const struct assay_model *model;
    struct assay_tokenizer *tokenizer;
    const struct chat_form *chat; /* or NULL */
    const char *opening;          /* the next */
    struct assay_buffer word, text;
    struct assay_progress progress;
};

static const struct chat_form *find_chat_form(const struct assay_keys *keys)
{
    const char *template = assay_keys_text(keys, "tokenizer.chat_template", "");
    for (size_t i = 0; i < ASSAY_COUNT(chat_forms); i++)
        if (strstr(template, chat_forms[i].mark))
            return &chat_forms[i];
    if (*template)
        assay_note(
            "the chat template has no form known to assay, so the model samples plain text alone");
    return NULL;
}

static void take_opening(struct sampling *job)
{
    const char *start = *job->opening ? job->opening : (const char *)openings,
               *end = strstr(start, opening_end);
    assay_buffer_append(&job->word, start, (size_t)(end - start));
    job->opening = end + strlen(opening_end);
}

static int write_prompt(struct assay_sequence *sequence, struct sampling *job, size_t index,
                        struct assay_error *err)
{
    const bool chats = job->chat && index % CHAT_EVERY == CHAT_EVERY - 1;
    job->word.size = job->text.size = 0;
    if (index % 2 && !chats)
        take_opening(job);
    for (int tries = 0; tries < 100 && !job->word.size; tries++) /* a control token has no bytes */
        assay_token_bytes(
            &job->word, job->tokenizer,
            (int32_t)(assay_random(&sequence->random) % job->model->shape.vocabulary));
    if (chats)
        assay_buffer_printf(&job->text, "%s%s", job->chat->before,
                            requests[index / CHAT_EVERY % ASSAY_COUNT(requests)]);
    assay_repair_utf8(&job->text, job->word.data, job->word.size);
    assay_buffer_puts(&job->text, chats ? job->chat->after : "");
    if (assay_buffer_check(&job->word, err) != 0 || assay_buffer_check(&job->text, err) != 0 ||
        assay_tokenize(&sequence->tokens, job->tokenizer,
                       (struct assay_string){job->text.data, job->text.size}, err) != 0)
        return -1;
    return sequence->tokens.size ? 0 : assay_buffer_resize(&sequence->tokens, sizeof(int32_t), err);
}

static void count_token(void *listener, const struct assay_sequence *sequence, int32_t token)
{
    (void)sequence;
    (void)token;
    assay_progress_add(listener, 1);
}

static int generate(struct assay_sequence *sequences, struct sampling *job, size_t count,
                    size_t context, struct assay_backend *backend, struct assay_error *err)
{
    const struct assay_kv kv = {.keys = &assay_types[ASSAY_F16], .values = &assay_types[ASSAY_F16]};
    const size_t cache = assay_sequence_bytes(&job->model->shape, kv, context);
    struct assay_generation generation = {
        .model = job->model,
        .tokenizer = job->tokenizer,
        .kv = kv,
        .paths = {.ubatch = context,
                  .sequences = assay_min(BATCH, assay_ceil_div(CACHE_BYTES, cache))},
        .sampling = {1, TOP_K},
        .most_tokens = context,
        .most_length = context,
        .ignore_end = true,
        .hear = count_token,
        .listener = &job->progress};
    assay_progress_start(&job->progress, (double)(count * context),
                         "sampling calibration text on %s", backend->name);
    int status = assay_generate(&generation, sequences, count, backend, err);
    assay_progress_end(&job->progress);
    return status;
}

int assay_sample_chunks(struct assay_chunks *chunks, const struct assay_model *model, size_t count,
                        size_t context, uint64_t seed, struct assay_backend *backend,
                        struct assay_error *err)
{
    const size_t bytes = context * sizeof(int32_t);
    struct sampling job = {.model = model,
                           .tokenizer = assay_tokenizer_open(&model->source->keys, true, err),
                           .chat = find_chat_form(&model->source->keys),
                           .opening = ""};
    struct assay_sequence *sequences =
        job.tokenizer ? assay_alloc(count, sizeof *sequences, err) : NULL;
    *chunks =
        assay_chunks_of(sequences ? assay_alloc(count, bytes, err) : NULL, count, context, -1);
    int status = sequences && chunks->tokens ? 0 : -1;
    for (size_t i = 0; i < count && status == 0; i++) {
        sequences[i].random = assay_random_stream(seed, i);
        status = write_prompt(&sequences[i], &job, i, err);
        sequences[i].tokens.size = assay_min(sequences[i].tokens.size, bytes - sizeof(int32_t));
    }
    if (status == 0)
        status = generate(sequences, &job, count, context, backend, err);
    for (size_t i = 0; sequences && i < count; i++) {
        if (status == 0)
            memcpy(chunks->tokens + i * context, sequences[i].tokens.data, bytes);
        assay_buffer_free(&sequences[i].tokens);
    }
    free(sequences);
    assay_buffer_free(&job.word);
    assay_buffer_free(&job.text);
    assay_tokenizer_close(job.tokenizer);
    return status;
}
