/* The layer-wise pass that GPTQ and GPTAQ share. The whole calibration text goes through the model
 * a layer at a time, so only one layer's weights and Hessians are on the device at once.
 *
 * A step is one layer, or the embedding and the head together. An MTP layer and its head come last.
 * The partial models record each step, and the text only passes through the steps that an earlier
 * process finished. */
#ifndef ASSAY_QUANTIZE_GPTQ_LAYER_PASS_H
#define ASSAY_QUANTIZE_GPTQ_LAYER_PASS_H

#include "base/progress.h"
#include "datasets/chunks.h"
#include "engine/step.h"
#include "quantize/gptq/group.h"
#include "quantize/gptq/layer_fit.h"

enum {
    ASSAY_MAX_PARTIAL_PASSES = 12
};

/* Set `gptq` and `chunks`, and for GPTAQ the two after them. Close it even if opening fails. */
struct assay_layer_pass {
    struct assay_gptq_context gptq;
    const struct assay_chunks *chunks;
    size_t partial_passes; /* that run beside the original's: 0, or one for each partial model */
    enum assay_activation_rounding activations; /* of those */

    struct assay_backend *backend;
    bool offloads; /* as in struct assay_layer_savings */
    struct assay_progress progress;
    struct assay_model *partial_models[ASSAY_MAX_PARTIAL_PASSES];
    struct assay_pass *original, *partials[ASSAY_MAX_PARTIAL_PASSES];
    size_t steps;         /* taken so far */
    size_t resumed_steps; /* that all the partial models had at the start */
};

/* `work` starts the line of progress, which ends "the calibration text". */
int assay_layer_pass_open(struct assay_layer_pass *pass, const char *work, struct assay_error *err);
void assay_layer_pass_close(struct assay_layer_pass *pass);

/* Starts the text in the original's pass or in a partial model's. The others have nothing loaded.
 */
int assay_layer_pass_embed(const struct assay_layer_pass *pass, struct assay_pass *model_pass,
                           struct assay_error *err);

/* Call it before and after groups are encoded. If the pass offloads, this gives back the memory of
 * the passes and of the rounding, and a stage must then be loaded again. */
void assay_layer_pass_end_turn(const struct assay_layer_pass *pass);

/* Whether an earlier process finished the next step. If so, the partial models now show what that
 * process wrote for `stage`. */
bool assay_layer_pass_resume_step(const struct assay_layer_pass *pass,
                                  const struct assay_stage *stage);
int assay_layer_pass_end_step(struct assay_layer_pass *pass, struct assay_error *err);

/* How many chunks, from number `first` on, go through a layer together. */
size_t assay_layer_pass_tile(const struct assay_layer_pass *pass, size_t first);

/* Any of a group's matmuls shows the group's input. */
const struct assay_op *assay_first_matmul(const struct assay_tap *tap,
                                          const struct assay_group *group);

/* Adds the input of `matmul` to the group's Hessian. */
int assay_layer_pass_add_input(const struct assay_layer_pass *pass, struct assay_group *group,
                               const struct assay_op *matmul, struct assay_error *err);

/* One step. If the head is to be encoded, the text must have been through the original's layers. */
int assay_encode_embedding_and_head(struct assay_layer_pass *pass, struct assay_error *err);

/* False without an MTP layer, and for a watcher, which cares only for the model's own logits. */
bool assay_layer_pass_takes_mtp(const struct assay_layer_pass *pass);

/* One step. The text must have been through the original's MTP layer. */
int assay_encode_mtp_head(struct assay_layer_pass *pass, struct assay_error *err);

#endif
