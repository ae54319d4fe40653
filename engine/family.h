/* A family of models: the tensors it has, and three functions that make its forward pass. */
#ifndef ASSAY_ENGINE_FAMILY_H
#define ASSAY_ENGINE_FAMILY_H

#include "base/memory.h"
#include "kernels/ops.h"

/* What a tensor is for. A role has a weight and may have a bias. */
enum assay_role {
    ASSAY_TOKEN_EMBD,
    ASSAY_POSITION_EMBD,
    ASSAY_ATTN_NORM,
    ASSAY_ATTN_QKV,
    ASSAY_ATTN_Q,
    ASSAY_ATTN_K,
    ASSAY_ATTN_V,
    ASSAY_ATTN_Q_NORM,
    ASSAY_ATTN_K_NORM,
    ASSAY_ATTN_OUTPUT,
    ASSAY_FFN_NORM,
    ASSAY_FFN_GATE,
    ASSAY_FFN_UP,
    ASSAY_FFN_DOWN,
    ASSAY_FFN_ROUTER,
    ASSAY_FFN_GATE_EXPERTS,
    ASSAY_FFN_UP_EXPERTS,
    ASSAY_FFN_DOWN_EXPERTS,
    ASSAY_OUTPUT_NORM,
    ASSAY_OUTPUT,
    ASSAY_ROLE_LIMIT
};

/* The sizes that tensors are measured in. */
enum assay_dim {
    ASSAY_ONE,
    ASSAY_WIDTH,
    ASSAY_FFN_WIDTH,
    ASSAY_HEAD_SIZE,
    ASSAY_QUERY_WIDTH,
    ASSAY_KEY_WIDTH,
    ASSAY_QKV_WIDTH,
    ASSAY_VOCABULARY,
    ASSAY_CONTEXT,
    ASSAY_EXPERTS,
    ASSAY_DIM_LIMIT
};

enum assay_part {
    ASSAY_IN_EMBEDDING, /* tables, whose rows are looked up */
    ASSAY_IN_LAYER,
    ASSAY_IN_HEAD,
};

struct assay_role_info {
    const char *name;
    enum assay_part part;
    enum assay_dim cols, rows; /* a vector has ASSAY_ONE row */
    bool stacked;              /* one such matrix for each expert */
    enum assay_role reads;     /* of a matrix: its input is made from that role's result */
};

extern const struct assay_role_info assay_roles[ASSAY_ROLE_LIMIT];

enum assay_presence {
    ASSAY_NEVER,
    ASSAY_MAYBE,
    ASSAY_ALWAYS,
};

struct assay_step;

struct assay_family {
    const char *name; /* general.architecture */
    struct {
        enum assay_presence weight, bias;
    } has[ASSAY_ROLE_LIMIT];
    bool layer_norm; /* rather than RMS norm */
    bool scaled;     /* its keys give the multipliers of struct assay_scales */
    enum {
        ASSAY_NO_ROPE,
        ASSAY_ROPE_ADJACENT,
        ASSAY_ROPE_HALVES,
    } rope;

    /* `x` is the residual stream of some tokens: F32, one row each. */
    void (*embed)(struct assay_step *step, struct assay_view x);
    void (*layer)(struct assay_step *step, struct assay_view x);
    struct assay_view (*head)(struct assay_step *step, struct assay_view x); /* the logits */
};

extern const struct assay_family assay_gpt2, assay_llama, assay_qwen2, assay_qwen3,
    assay_granitemoe;

static inline bool assay_has_experts(const struct assay_family *family)
{
    return family->has[ASSAY_FFN_ROUTER].weight == ASSAY_ALWAYS;
}

/* Ends with NULL. */
extern const struct assay_family *const assay_families[];

/* Fails with the list of those there are. */
const struct assay_family *assay_family_by_name(const char *name, struct assay_error *err);

/* The GGUF name of a role's weight or bias. `layer` matters only inside the layers. */
void assay_role_tensor_name(char out[64], enum assay_role role, size_t layer, bool bias);

#endif
