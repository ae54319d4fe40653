/* Continuing many prompts to one length, side by side, for throughput. All the sequences are at the
 * same position in each step, so a prompt goes in a token at a time, as a continuation does. On one
 * device, no sequence's tokens depend on how many are beside it. */
#ifndef ASSAY_ENGINE_CONTINUATIONS_H
#define ASSAY_ENGINE_CONTINUATIONS_H

#include "engine/decoder.h"
#include "engine/sampler.h"

struct assay_continuations {
    const struct assay_model *model;
    struct assay_backend *backend;
    struct assay_sampling sampling;
    size_t count, length;
    int32_t *tokens;        /* [count][length], each starting with its prompt */
    size_t *prompt_lengths; /* [count], from 1 to `length` */
    uint64_t *random;       /* [count], the state of each */
};

/* Plans the quickest decoder for `count` sequences of `length` tokens that memory allows. If it
 * allows only a few side by side, or not even the model, the plan has no sequences. */
int assay_plan_continuations(struct assay_decoder_plan *plan, const struct assay_model *model,
                             const struct assay_backend *backend, size_t count, size_t length,
                             struct assay_error *err);

/* With such a plan: the model stays in memory, and so does a KV cache. */
int assay_continue_resident(const struct assay_continuations *job,
                            const struct assay_decoder_plan *plan, struct assay_error *err);

/* For a model of any size. For each position, the weights stream by once and all that came before
 * is computed again, so it suits short sequences only. */
int assay_continue_streamed(const struct assay_continuations *job, struct assay_error *err);

#endif
