/* What the commands that run a model share: their flags, the model, the text and the device. */
#ifndef ASSAY_API_SHARED_EVAL_CONTEXT_H
#define ASSAY_API_SHARED_EVAL_CONTEXT_H

#include "cli/command.h"
#include "api/shared/texts.h"
#include "eval/gates.h"
#include "eval/shards/shard.h"
#include "models/open.h"

#define SCORING_FLAGS FLAG_SCORE, FLAG_STRIDE
#define GATE_FLAGS FLAG_MAX_KLD, FLAG_MAX_CHUNK_KLD, FLAG_MAX_PPL_RATIO
#define EVAL_FLAGS                                                                                 \
    TEXT_FLAGS, FLAG_CTX, FLAG_CHUNKS, FLAG_KV, FLAG_KV_ROTATE, FLAG_KV_TAIL, FLAG_ACTIVATIONS,    \
        FLAG_UBATCH, FLAG_SEQUENCES, FLAG_OFF, FLAG_DEVICE, FLAG_GPU_MEMORY

enum {
    MAX_CACHES = 64
};

/* Start from {0}, and close it whatever happens. */
struct eval_context {
    struct assay_text_spec text;
    struct assay_protocol protocol;
    size_t baseline;
    struct assay_gates gates;
    struct assay_kv caches[MAX_CACHES], base_cache;
    size_t cache_count;
    struct assay_exec_options exec;
    uint64_t gpu_memory; /* 0 for all */

    struct assay_loaded loaded;  /* the first operand */
    struct assay_buffer content; /* of the text */
    struct assay_chunks chunks;
    struct assay_shard shard;
    struct assay_backend *backend;
    struct assay_error no_gpu; /* why the device is the CPU, if it is */
};

/* Those to be measured, once the shard has been cut. */
static inline const struct assay_chunks *eval_chunks(const struct eval_context *eval)
{
    return eval->shard.count ? &eval->shard.part : &eval->chunks;
}

int read_gates(struct assay_gates *gates, const struct arguments *args, struct assay_error *err);

/* Reads the flags. `most_caches` is how many types --kv may list. */
int eval_read(struct eval_context *eval, const struct arguments *args, size_t most_caches,
              struct assay_error *err);

/* The same, and then opens the model. */
int eval_open(struct eval_context *eval, const struct arguments *args, size_t most_caches,
              struct assay_error *err);

/* Loads the text, and cuts it by the tokenizer of `model`. */
int eval_cut_text(struct eval_context *eval, const struct assay_model *model,
                  struct assay_error *err);

/* Takes the chunks of a recording, unless the flags contradict it. `name` stands for the text. If
 * one of the models that will run on them is given, they get its BOS token. */
int eval_adopt_chunks(struct eval_context *eval, const struct arguments *args,
                      const struct assay_chunks *recorded, const char *name,
                      const struct assay_model *model, struct assay_error *err);

/* Starts on --text, with the context and the number of chunks of `recorded` where no flag says. */
int eval_start_like(struct eval_context *eval, const struct arguments *args,
                    const struct assay_chunks *recorded, const struct assay_model *model,
                    struct assay_error *err);

/* Opens the device that --device names, and cuts the text meanwhile. */
int eval_start(struct eval_context *eval, const struct arguments *args,
               const struct assay_model *model, struct assay_error *err);

/* Opens only the device. */
int eval_open_device(struct eval_context *eval, const struct arguments *args,
                     struct assay_error *err);

/* Notes it if `source`, which may be NULL, says that it was calibrated on a text of the same name.
 */
void eval_note_calibration(const struct eval_context *eval, const struct assay_source *source);

/* A result with the trial's settings. */
json_t *eval_result(const struct eval_context *eval, const char *command);

void eval_close(struct eval_context *eval);

#endif
