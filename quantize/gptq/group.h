/* A group is the matrices of a stage that read one input, and so share a Hessian. This encodes a
 * group into the partial models. */
#ifndef ASSAY_QUANTIZE_GPTQ_GROUP_H
#define ASSAY_QUANTIZE_GPTQ_GROUP_H

#include "engine/model.h"
#include "quantize/gptq/hessian.h"
#include "quantize/gptq/partial_model.h"

enum {
    ASSAY_MAX_READERS = 4, /* of one input, in a stage of assay's engine */
    ASSAY_MAX_GROUP = 16,
    ASSAY_STRIP_WEIGHTS = 16 << 20, /* the most that a thread rounds at once */
};

/* Start from {0}, and free it whatever happens. */
struct assay_group {
    const struct assay_stage *stage; /* NULL, and no roles, if a llama.cpp build runs the model */
    size_t count;
    enum assay_role roles[ASSAY_MAX_READERS];
    const struct assay_tensor *tensors[ASSAY_MAX_GROUP];
    struct assay_hessian hessian; /* none for a table that is only looked up */
    /* For GPTAQ: those of residuals.h, of the group's one tensor. Otherwise without data. */
    struct assay_matrix residual_sums;
    struct assay_area residual_memory, factor_memory;
};

/* One matrix of a tensor, as it is about to be encoded. */
struct assay_matrix_info {
    const struct assay_tensor *tensor;
    size_t matrix, rows;
    const struct assay_factor *factor;
    const struct assay_hessian *hessian;
};

/* A model, and the partial models that GPTQ fills from it. */
struct assay_gptq_context {
    const struct assay_model *model;
    struct assay_pool_thread *main_thread;
    struct assay_source *const *partials; /* of its source; NULL only to estimate memory */
    size_t partial_count;
    /* If not 0, the text's tokens: experts keep their inputs where that saves memory. */
    size_t kept_tokens;
    /* If set, it is called for each matrix that a partial model takes. For a stack of experts it is
     * called from several threads. */
    int (*watch)(void *watcher, struct assay_pool_thread *thread,
                 const struct assay_matrix_info *info, struct assay_error *err);
    void *watcher;
};

static inline size_t assay_index_in(const struct assay_gptq_context *gptq,
                                    const struct assay_tensor *tensor)
{
    return (size_t)(tensor - gptq->model->source->tensors);
}

/* What that partial model makes of `tensor`; NULL if it does not take it. */
static inline const struct assay_type *assay_type_in(const struct assay_gptq_context *gptq,
                                                     size_t partial,
                                                     const struct assay_tensor *tensor)
{
    return assay_partial_type(gptq->partials[partial], assay_index_in(gptq, tensor));
}

/* Whether any partial model takes `tensor`, which may be NULL. */
bool assay_is_encoded(const struct assay_gptq_context *gptq, const struct assay_tensor *tensor);

/* Finds the next group of `stage` from `*role` on, and moves that past it. False if none. */
bool assay_next_group(struct assay_group *group, enum assay_role *role,
                      const struct assay_gptq_context *gptq, const struct assay_stage *stage);

/* About how much of a GPU's memory the encoding of a layer takes, beside the passes. */
struct assay_encoding_bytes {
    size_t sums;          /* throughout: the Hessians and the residual sums */
    size_t each_tile_row; /* while those are collected */
    size_t rounding;      /* afterwards: the factors and the strips */
};
struct assay_encoding_bytes assay_encoding_bytes(const struct assay_gptq_context *gptq,
                                                 size_t partial_passes);

/* About how much of it the factor and the rounding of one tensor take, beside its Hessian. */
size_t assay_rounding_bytes(const struct assay_tensor *tensor);

/* Makes room for the group's Hessian. */
int assay_group_open(struct assay_group *group, const struct assay_gptq_context *gptq,
                     size_t context, struct assay_error *err);
void assay_group_free(struct assay_group *group);

/* Encodes the group's matrices into each partial model that takes them, which then shows them. */
int assay_group_encode(struct assay_group *group, const struct assay_gptq_context *gptq,
                       struct assay_error *err);

/* The same for a group of each partial model's own, in their order. One that has no Hessian is left
 * out. */
int assay_groups_encode(struct assay_group *groups, const struct assay_gptq_context *gptq,
                        struct assay_error *err);

/* The context with that partial model alone. */
static inline struct assay_gptq_context assay_one_partial(const struct assay_gptq_context *gptq,
                                                          size_t partial)
{
    struct assay_gptq_context one = *gptq;
    one.partials += partial;
    one.partial_count = 1;
    return one;
}

#endif
