/* A source seen as a model that the engine can run: its hparams, and its tensors by role. */
#ifndef ASSAY_ENGINE_MODEL_H
#define ASSAY_ENGINE_MODEL_H

#include "engine/hadamard.h"
#include "engine/hparams.h"
#include "gguf/source.h"

/* The rows that a role has in the joined matrix that holds it. */
struct assay_slice {
    size_t first_row, rows;
};

/* The tensors that are loaded together: those of the embedding, of one layer, or of the head. NULL
 * where there is none. */
struct assay_stage {
    long layer; /* -1 for the embedding and the head */
    const struct assay_tensor *weights[ASSAY_ROLE_LIMIT], *biases[ASSAY_ROLE_LIMIT];
    /* A joined matrix is multiplied a slice at a time, so that a model's operations are the same
     * in either form. But a stack of experts is taken whole, as is a matrix that a family always
     * joins. */
    struct assay_slice slices[ASSAY_ROLE_LIMIT];
};

struct assay_model {
    const struct assay_source *source; /* borrowed */
    /* Only a llama.cpp build can run it. Of its stages it has at most the head's matrix, and of its
     * hparams only `vocab_size` and `n_ctx_train`. */
    bool is_foreign;
    struct assay_hparams hparams;
    struct assay_hadamard hadamard;
    const struct assay_tensor *rope_freqs, *rope_long, *rope_short; /* any may be NULL */
    struct assay_stage embedding, head;
    /* The MTP layer that is run, which follows the last of `layers`; or NULL. It and its head also
     * have the tensors that they share with the model. */
    const struct assay_stage *mtp_layer;
    struct assay_stage mtp_head;
    struct assay_stage layers[];
};

static inline size_t assay_stage_count(const struct assay_model *model)
{
    return 2 + model->hparams.n_layers;
}

/* How many of the matrices of that role's stack a token uses; 0 if they are no experts. */
static inline size_t assay_experts_used(const struct assay_model *model, enum assay_role role)
{
    const enum assay_dim stack = assay_roles[role].stack;
    if (stack == ASSAY_VALUE_EXPERT_COUNT)
        return model->hparams.n_value_experts_used;
    return stack == ASSAY_EXPERTS ? model->hparams.n_experts_used : 0;
}

/* The embedding, the head, then the layers. An MTP layer comes next, beyond the count. */
static inline const struct assay_stage *assay_stage_at(const struct assay_model *model,
                                                       size_t index)
{
    if (index < 2)
        return index == 0 ? &model->embedding : &model->head;
    return &model->layers[index - 2];
}

/* The layers that calibration goes through: the model's, and then its MTP layer. */
static inline size_t assay_calibrated_layers(const struct assay_model *model)
{
    return model->hparams.n_layers + (model->mtp_layer != NULL);
}

/* Whether `stage` is the MTP layer's head, and has the model's own tensor in that role. */
static inline bool assay_mtp_head_shares(const struct assay_model *model,
                                         const struct assay_stage *stage, enum assay_role role)
{
    return stage == &model->mtp_head && stage->weights[role] == model->head.weights[role];
}

/* Whose result the matrix `role` of `stage` reads; 0 if it shares its input with no other. */
static inline enum assay_role assay_role_read(const struct assay_stage *stage, enum assay_role role)
{
    const struct assay_role_info *info = &assay_roles[role];
    if (role == ASSAY_FFN_UP_EXPERTS && stage->weights[ASSAY_LATENT_DOWN])
        return ASSAY_LATENT_DOWN;
    return info->rather && stage->weights[info->rather] ? info->rather : info->reads;
}

/* The tensor that has the weights of `role`: its own, a joined one of which it is a slice,
 * or NULL. */
static inline const struct assay_tensor *assay_holder_of(const struct assay_stage *stage,
                                                         enum assay_role role)
{
    return stage->weights[stage->slices[role].rows ? assay_roles[role].within : role];
}

/* The roles by which a matrix is multiplied, in the order of their matmuls. */
struct assay_uses {
    size_t count;
    enum assay_role roles[ASSAY_MAX_JOINED];
};

/* The slices of the matrix `role`, or else that role alone. */
struct assay_uses assay_uses_of(const struct assay_stage *stage, enum assay_role role);

/* A role's weight or bias with the name and shape that the hparams call for, in F32. */
struct assay_tensor assay_role_tensor(const struct assay_hparams *hparams, enum assay_role role,
                                      size_t layer, bool bias);

/* Fails, naming the tensor, if one is missing, has the wrong shape or has no use in the family.
 * Release the result with free(). */
struct assay_model *assay_model_open(const struct assay_source *source, struct assay_error *err);

#endif
