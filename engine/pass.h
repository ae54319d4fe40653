/* The schedule. Evaluation knows all its tokens in advance, so a pass takes a wave of many chunks
 * through layer 0, then through layer 1, and so on. Each weight is read once a wave, products are
 * tall, and only the residual stream and one stage's weights are in memory. */
#ifndef ASSAY_ENGINE_PASS_H
#define ASSAY_ENGINE_PASS_H

#include "base/progress.h"
#include "engine/kv.h"
#include "engine/model.h"
#include "kernels/backend.h"

struct assay_pass;

/* Fails if `model` cannot run with this cache or on chunks of `context` tokens. */
int assay_pass_check(const struct assay_model *model, struct assay_kv kv, size_t context,
                     struct assay_error *err);

struct assay_pass *assay_pass_open(const struct assay_model *model, struct assay_backend *backend,
                                   struct assay_kv kv, size_t context, struct assay_error *err);
void assay_pass_close(struct assay_pass *pass);

/* How many chunks to put in one wave. */
size_t assay_wave_chunks(const struct assay_backend *backend, size_t context);

/* Takes a wave of `chunks` sequences, each starting at position 0, through every layer, and loads
 * the head. `tokens` is [chunks][context]. Adds `chunks` to `progress` on the way. */
int assay_pass_forward(struct assay_pass *pass, const int32_t *tokens, size_t chunks,
                       struct assay_progress *progress, struct assay_error *err);

/* Queues the head for `count` tokens of the wave, whose indices `rows` lists on the host. The
 * logits last until the next call on this pass. */
int assay_pass_logits(struct assay_view *logits, struct assay_pass *pass, const int32_t *rows,
                      size_t count, struct assay_error *err);

/* The operand that the head would multiply for `count` tokens of the wave, from number `first` on.
 * It lasts likewise. */
int assay_pass_head_input(struct assay_view *input, struct assay_pass *pass, size_t first,
                          size_t count, struct assay_error *err);

#endif
