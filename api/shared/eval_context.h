/* What the commands that run a model share: the model, the KV caches, the text and the device. */
#ifndef ASSAY_API_SHARED_EVAL_CONTEXT_H
#define ASSAY_API_SHARED_EVAL_CONTEXT_H

#include "api/results.h"
#include "eval/identity.h"
#include "models/open.h"

enum {
    ASSAY_MAX_CACHES = 64
};

/* Start from {0}, and close it whatever happens. */
struct assay_eval_context {
    const struct assay_request *request;
    const struct assay_llama_engine *engine; /* NULL for our own */

    /* These start as the request's. A saved run or a logits file may change the first two. */
    struct assay_text_spec text;
    struct assay_protocol protocol;
    bool follows_recording; /* the chunks are to be compared with a saved run or a logits file */
    struct assay_exec_options exec;
    struct assay_shard shard;
    struct assay_kv caches[ASSAY_MAX_CACHES]; /* each type with each rotation and each tail */
    size_t cache_count;

    struct assay_loaded loaded;  /* the first positional argument */
    char model_file[PATH_MAX];   /* the path that --llama-cpp gives its builds */
    struct assay_buffer content; /* of the text */
    struct assay_chunks chunks;  /* of the whole text, whatever the shard */
    json_t *documents;           /* the result's member, if the chunks are of documents */
    struct assay_backend *backend;
    struct assay_error no_gpu; /* why the device is the CPU, if it is */
};

/* Checks that the options go together, and opens nothing. `most_caches` is how many different
 * caches they may ask for. */
int assay_eval_init(struct assay_eval_context *eval, const struct assay_request *request,
                    size_t most_caches, struct assay_error *err);

/* The same for one cache; and then opens the model, and checks the paths for results. */
int assay_eval_open(struct assay_eval_context *eval, const struct assay_request *request,
                    struct assay_error *err);

void assay_eval_close(struct assay_eval_context *eval);

/* Loads the text or its documents, and cuts it by the tokenizer of `model`. */
int assay_eval_cut_text(struct assay_eval_context *eval, const struct assay_model *model,
                        struct assay_error *err);

/* The same for any text but documents, into `chunks` and `content`. Free both whatever happens. */
int assay_eval_read_text(struct assay_chunks *chunks, struct assay_buffer *content,
                         const struct assay_eval_context *eval, struct assay_text_spec text,
                         const struct assay_model *model, struct assay_error *err);

int assay_eval_open_device(struct assay_eval_context *eval, struct assay_error *err);

/* Does both of those at once. */
int assay_eval_start(struct assay_eval_context *eval, const struct assay_model *model,
                     struct assay_error *err);

/* The same, with the context and the number of chunks of `recorded` where no option gives them. */
int assay_eval_start_like(struct assay_eval_context *eval, const struct assay_chunks *recorded,
                          const struct assay_model *model, struct assay_error *err);

/* Takes the chunks of a saved run or a logits file in place of a text, unless the options
 * contradict them. `name` stands for the text. If `model` is not NULL, they get its BOS token. */
int assay_eval_adopt_chunks(struct assay_eval_context *eval, const struct assay_chunks *recorded,
                            const char *name, const struct assay_model *model,
                            struct assay_error *err);

/* Refuses --text and the options for reading it, which adopted chunks have no use for. */
int assay_refuse_text_options(const struct assay_request *request, struct assay_error *err);

/* The chunks to be measured: the shard's, once assay_shard_cut has chosen them, or else all. */
const struct assay_chunks *assay_eval_chunks(const struct assay_eval_context *eval);

/* Measures the entries on those chunks. Given `content`, the host finds the first model's identity
 * while a GPU works; assay_content_take then gives it, whatever the device. */
int assay_eval_measure(struct assay_entry *entries, size_t count, struct assay_content_job *content,
                       const struct assay_eval_context *eval, struct assay_error *err);

/* Warns if `source`, which may be NULL, says that it was calibrated on a text of the same name. */
void assay_eval_note_calibration(const struct assay_eval_context *eval,
                                 const struct assay_source *source);

/* The start of the command's result, with its settings. */
json_t *assay_eval_result(const struct assay_eval_context *eval);

/* --max-kld and its like. */
struct assay_gates assay_request_gates(const struct assay_request *request);

#endif
