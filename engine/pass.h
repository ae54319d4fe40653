/* The schedule of an evaluation. It knows all its tokens in advance, so a pass takes a wave of many
 * chunks through layer 0, then through layer 1, and so on. Each weight is read once a wave,
 * matmuls are tall, and only the residual stream and one stage's weights are in memory.
 *
 * Asked for micro-batches, it feeds the wave to a decoder instead, as a server would. */
#ifndef ASSAY_ENGINE_PASS_H
#define ASSAY_ENGINE_PASS_H

#include "base/progress.h"
#include "engine/activations.h"
#include "engine/kv.h"
#include "engine/model.h"
#include "kernels/backend.h"

struct assay_pass;
struct assay_scratch;
struct assay_step;
struct assay_supplier;
struct assay_tap;
struct assay_weights;

/* How the engine runs a pass. Zeros give the fastest, with exact activations. */
struct assay_exec_options {
    size_t ubatch;    /* tokens of a sequence in one step; 0 for whole waves */
    size_t sequences; /* in one such step; 0 counts as 1 */
    unsigned off;     /* switches */
    enum assay_activation_rounding activations;
};

/* Fails if `model` cannot run with this cache or on chunks of `context` tokens. */
int assay_pass_check(const struct assay_model *model, struct assay_kv kv, size_t context,
                     struct assay_error *err);

struct assay_pass *assay_pass_open(const struct assay_model *model, struct assay_backend *backend,
                                   struct assay_kv kv, size_t context,
                                   struct assay_exec_options exec, struct assay_error *err);
void assay_pass_close(struct assay_pass *pass);

/* How many of the chunks that are `left` to put in the next wave. */
size_t assay_wave_chunks(const struct assay_backend *backend, size_t context, size_t left);

/* How many tokens to take through the head at once. */
size_t assay_head_rows(const struct assay_backend *backend);

/* Takes a wave of `chunks` sequences, each starting at position 0, through every layer, and loads
 * the head. `tokens` is [chunks][context], and its first chunk is number `first` of the text. Adds
 * `chunks` to `progress` on the way. */
int assay_pass_forward(struct assay_pass *pass, const int32_t *tokens, size_t first, size_t chunks,
                       struct assay_progress *progress, struct assay_error *err);

/* Takes the wave of `tokens` that `from` has taken forward on through the MTP layer, and loads that
 * layer's head, so that the logits of `pass` are the drafts for the same positions. `pass` is
 * `from` itself, or another of its model and back end. It does not take micro-batches. */
int assay_pass_draft(struct assay_pass *pass, const struct assay_pass *from, const int32_t *tokens,
                     struct assay_error *err);

/* The parts of assay_pass_forward, for a caller that takes the stages one by one. They do not serve
 * micro-batches. assay_pass_embed starts a wave, and assay_pass_layer takes `count` of its chunks
 * through the layer that was last loaded. A tap is left with the matmuls of the last tile. If the
 * tap stops the layer short, the wave stays as it was unless the tap commits. */
int assay_pass_embed(struct assay_pass *pass, const int32_t *tokens, size_t first, size_t chunks,
                     struct assay_error *err);
int assay_pass_load(struct assay_pass *pass, const struct assay_stage *stage,
                    struct assay_error *err);
int assay_pass_layer(struct assay_pass *pass, size_t first, size_t count, struct assay_tap *tap,
                     struct assay_error *err);

/* Loads each layer in turn, and takes the wave's `chunks` through it. `progress` may be NULL. */
int assay_pass_all_layers(struct assay_pass *pass, size_t chunks, struct assay_progress *progress,
                          struct assay_error *err);

/* Loads a stage again after some of its tensors have changed; see assay_weights_update. */
int assay_pass_update(struct assay_pass *pass, const struct assay_stage *stage,
                      const bool changed[ASSAY_ROLE_LIMIT], struct assay_error *err);

/* Gives back the memory of the loaded stage and of its steps. The wave stays. */
void assay_pass_unload(struct assay_pass *pass);

/* Replaces the state of `count` chunks of the wave by that of others. */
void assay_pass_copy(struct assay_pass *pass, size_t to, size_t from, size_t count);

/* How many chunks go through an operation together. */
size_t assay_tile_chunks(const struct assay_backend *backend, size_t context);

/* Copies out what the layers made of `count` tokens of the wave, from number `first` on:
 * [count][assay_stream_dim]. */
int assay_pass_export(float *rows, struct assay_pass *pass, size_t first, size_t count,
                      struct assay_error *err);

/* Copies such rows in, between two layers. */
void assay_pass_overwrite(struct assay_pass *pass, const float *rows, size_t first, size_t count);

/* Copies such rows in after the last layer, and loads the head. The pass then holds a wave of one
 * chunk, of which only those tokens may be used. */
int assay_pass_import(struct assay_pass *pass, const float *rows, size_t first, size_t count,
                      struct assay_error *err);

/* Queues the head for `count` tokens of the wave, whose indices `rows` lists on the host. The
 * logits last until the next call on this pass. */
int assay_pass_logits(struct assay_view *logits, struct assay_pass *pass, const int32_t *rows,
                      size_t count, struct assay_error *err);

/* The wave's residual stream, with all that its rows carry; and the step that ran last. */
struct assay_view assay_pass_stream(const struct assay_pass *pass);
const struct assay_step *assay_pass_step(const struct assay_pass *pass);

/* Exchanges the loaded stage and the last step's scratch for others, which may be zeros. What is
 * taken out stays valid while the pass goes on. */
void assay_pass_swap(struct assay_pass *pass, struct assay_weights *weights,
                     struct assay_scratch *scratch);

/* Has `supplier` give the weights from now on. */
void assay_pass_supply(struct assay_pass *pass, const struct assay_supplier *supplier);

/* Before the first wave: loads heads without their matrix, so that they serve only for
 * assay_pass_head_input. */
void assay_pass_omit_logits(struct assay_pass *pass);

/* After that: keeps the wave in the host's memory, and only a tile of it on the device. Nothing may
 * then read or write the wave but assay_pass_embed, assay_pass_layer and assay_pass_head_input. */
void assay_pass_keep_on_host(struct assay_pass *pass);

/* Sets `bf16` in the operations from now on. The pass has its tensor cores off. */
void assay_pass_allow_bf16(struct assay_pass *pass);

/* The matmul that made the last logits. */
const struct assay_op *assay_pass_head(const struct assay_pass *pass);

/* The tokens that the rows of the last logits belong to. */
struct assay_origin assay_pass_origin(const struct assay_pass *pass);

/* The matmul input that the head's matrix `role` would multiply for `count` tokens of the wave,
 * from number `first` on. It lasts until the next call on this pass. */
int assay_pass_head_input(struct assay_view *input, struct assay_pass *pass, enum assay_role role,
                          size_t first, size_t count, struct assay_error *err);

#endif
