/* Continuing prompts, a token at a time. A sequence's bits do not depend on the others: each prompt
 * is prefilled alone, and they are decoded in groups no larger than the kernels for a few rows
 * take. */
#ifndef ASSAY_ENGINE_GENERATOR_H
#define ASSAY_ENGINE_GENERATOR_H

#include "engine/pass.h"
#include "engine/sampler.h"
#include "engine/tokenizer/tokenizer.h"

/* Start with the prompt in `tokens`, and zeros. */
struct assay_sequence {
    struct assay_buffer tokens; /* int32_t: the prompt, then what was generated */
    size_t prompt_tokens;
    uint64_t checksum; /* of every logit that a token was chosen from */
    uint64_t random;
    bool ended; /* by an end token, which is the last of `tokens` */
};

struct assay_generation {
    const struct assay_model *model;
    const struct assay_tokenizer *tokenizer;
    struct assay_kv kv;
    /* `ubatch` is for the prompts, and must not be 0. */
    struct assay_exec_options exec;
    struct assay_sampling sampling;
    uint64_t seed;
    size_t most_tokens;
    bool ignore_end;

    /* If set, is told of each new token. */
    void (*on_token)(void *listener, const struct assay_sequence *sequence, int32_t token);
    void *listener;

    /* Results. Decoding is every step after a sequence's first token. */
    double prefill_seconds, decode_seconds;
    size_t decoded_tokens;
};

int assay_generate(struct assay_generation *job, struct assay_sequence *sequences, size_t count,
                   struct assay_backend *backend, struct assay_error *err);

#endif
