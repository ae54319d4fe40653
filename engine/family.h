/* A family of models: what is unusual about its keys and tensors, and three functions that make its
 * forward pass. docs/families.md tells how to add one. */
#ifndef ASSAY_ENGINE_FAMILY_H
#define ASSAY_ENGINE_FAMILY_H

#include "base/memory.h"
#include "engine/roles.h"
#include "kernels/ops.h"

/* Each brings some members of the hparams into use, and their keys with them. */
enum assay_trait {
    ASSAY_LAYER_NORM = 1 << 0, /* rather than RMS norm */
    ASSAY_MULTIPLIERS = 1 << 1,
    ASSAY_OWN_EXPERT_WIDTH = 1 << 2, /* rather than the feed-forward width */
    ASSAY_OWN_SHARED_WIDTH = 1 << 3,
    ASSAY_STATED_GATING = 1 << 4, /* keys say how experts are picked, and from which layer on */
    ASSAY_DENSE_BESIDE_EXPERTS = 1 << 5,
    ASSAY_WINDOW = 1 << 6,
    ASSAY_OWN_SLIDING_ROPE = 1 << 7,
    ASSAY_UNEVEN_LAYERS = 1 << 8, /* their kinds are listed, and their sizes differ */
    ASSAY_LAYER_INPUTS = 1 << 9,
    ASSAY_SOFT_CAPPED = 1 << 10,
    ASSAY_WHOLE_QK_NORM = 1 << 11, /* of all heads together */
    ASSAY_VALUE_NORM = 1 << 12,
    ASSAY_GATED_ATTENTION = 1 << 13,
    ASSAY_MLA = 1 << 14,
    ASSAY_DELTA_NET = 1 << 15,
};

struct assay_hparams;
struct assay_step;

struct assay_family {
    const char *name; /* general.architecture */
    unsigned traits;
    /* Where it departs from the usual: each sublayer has its roles that are not rare, without
     * biases.
     */
    struct {
        enum assay_presence weight, bias;
        const char *name;
    } has[ASSAY_ROLE_LIMIT];
    enum {
        ASSAY_NO_ROPE,
        ASSAY_ROPE_ADJACENT,
        ASSAY_ROPE_HALVES,
    } rope;
    size_t period;                    /* the default of the hparams's */
    enum assay_presence experts;      /* usually never */
    struct assay_gating gating;       /* the default of the hparams's */
    enum assay_activation activation; /* of its feed-forward networks */

    /* Sets the scales that follow from the sizes. May be NULL. */
    void (*settle)(struct assay_hparams *hparams);

    /* `x` is the residual stream of some tokens: F32, one row each. */
    void (*embed)(struct assay_step *step, struct assay_view x);
    void (*layer)(struct assay_step *step, struct assay_view x);
    struct assay_view (*head)(struct assay_step *step, struct assay_view x); /* the logits */
};

extern const struct assay_family assay_gpt2, assay_llama, assay_qwen2, assay_qwen3, assay_qwen3moe,
    assay_olmoe, assay_granitemoe, assay_gemma3, assay_gemma4, assay_gpt_oss, assay_deepseek2,
    assay_qwen35, assay_qwen35moe;

/* Ends with NULL. */
extern const struct assay_family *const assay_families[];

/* Fails with the list of those there are. */
const struct assay_family *assay_family_by_name(const char *name, struct assay_error *err);

/* Adds to a refusal what can still be done with a model that assay cannot run. Returns -1. */
int assay_fail_unrunnable(struct assay_error *err);

/* The GGUF name of a role's weight or bias. `layer` matters only inside the layers. */
void assay_role_tensor_name(char out[64], const struct assay_family *family, enum assay_role role,
                            size_t layer, bool bias);

#endif
