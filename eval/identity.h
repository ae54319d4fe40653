/* Whether two models, or the bases of two results, are the same. Only content counts: no path or
 * name, nor the order of tensors and keys, nor the device that measured. */
#ifndef ASSAY_EVAL_IDENTITY_H
#define ASSAY_EVAL_IDENTITY_H

#include <pthread.h>

#include "base/fingerprint.h"
#include "base/json.h"
#include "datasets/chunks.h"
#include "engine/model.h"

/* The fingerprint of the tensors alone. Reads them all. */
int assay_weights_identity(struct assay_fingerprint *identity, const struct assay_source *source,
                           struct assay_error *err);

/* Whether a key can change what a model makes of some tokens. */
bool assay_key_enters_arithmetic(const char *name);

/* The fingerprint of the `weights`, and of the keys that enter the arithmetic. */
struct assay_fingerprint assay_model_identity(struct assay_fingerprint weights,
                                              const struct assay_model *model);

/* That fingerprint as two words, which name what is cached for a model. Making it reads the whole
 * model. */
struct assay_model_hash {
    uint64_t words[2];
};
int assay_model_hash_of(struct assay_model_hash *hash, const struct assay_model *model,
                        struct assay_error *err);

/* Finds a model's identity in the background, for a host that is waiting for a GPU. Start from {0}.
 */
struct assay_content_job {
    const struct assay_model *model; /* NULL until it starts */
    pthread_t thread;
    int threads, status;
    struct assay_fingerprint identity;
    struct assay_error error;
};
int assay_content_start(struct assay_content_job *job, const struct assay_model *model,
                        struct assay_error *err);

/* Call it once, before the model is closed. Does nothing if the job has not started. */
void assay_content_wait(struct assay_content_job *job);

/* Sets `content` from a job that has been waited for; or, if it never started, from `model`. */
int assay_content_take(json_t *base, const struct assay_content_job *job,
                       const struct assay_model *model, struct assay_error *err);

/* Sets a base's `identity`, from its `content`, its KV cache, its activations, any llama.cpp build
 * that ran it, and the chunks. Does nothing if it has no `content`. */
void assay_set_identity(json_t *base, const struct assay_chunks *chunks);

/* Whether figures against these two belong on one scale. A base without an identity, such as a
 * logits file, must have the other's perplexity in every chunk, to the last digit. */
bool assay_same_base(const json_t *a, const json_t *b);

void assay_fingerprint_add_chunks(struct assay_fingerprint *print,
                                  const struct assay_chunks *chunks);

#endif
