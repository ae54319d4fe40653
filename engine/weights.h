/* One stage's weights in a back end's memory. Loading a stage replaces the one before, so memory
 * follows the largest stage and not the model. On a GPU the stored bytes of the next stage arrive
 * while the decoded ones of this stage are still in use. */
#ifndef ASSAY_ENGINE_WEIGHTS_H
#define ASSAY_ENGINE_WEIGHTS_H

#include "engine/model.h"
#include "kernels/area.h"

/* Some rows of a tensor. */
struct assay_stored_rows {
    const struct assay_tensor *tensor;
    const int32_t *listed; /* or NULL for consecutive ones */
    size_t first, count;
};

/* Queues what puts consecutive rows at `to`, from a copy of the model that the back end has. */
struct assay_supplier {
    int (*supply)(void *context, void *to, const struct assay_stored_rows *rows,
                  struct assay_error *err);
    void *context;
};

/* Start from zeros, but for the members before `stage`. */
struct assay_weights {
    struct assay_supplier supplier; /* if it is set, only listed rows come from the source */
    unsigned off;                   /* switches */
    bool as_stored;       /* matrices are not decoded: the stage stays loaded, or memory is short */
    bool streams_experts; /* their stacks get views without data, and are fetched for each use */
    bool omits_output;    /* the head is loaded without its matrix */

    /* If there are any, the tables of tokens get only these rows, in this order. */
    const int32_t *tokens;
    size_t token_count;
    /* The n-gram table gets only these, and is left out if there are none. */
    const int32_t *ngram_rows;
    size_t ngram_row_count;

    const struct assay_stage *stage;
    const struct assay_source *source;
    /* As operations take them: gains and numbers in F32, tables as stored, matrices as the back end
     * likes. */
    struct assay_view weights[ASSAY_ROLE_LIMIT], biases[ASSAY_ROLE_LIMIT];
    /* From the .scale tensors: that of a matrix, or 1; and those of a stack, or an absent view. A
     * matrix's bias is divided by its scale, since a MATMUL multiplies both. */
    float scales[ASSAY_ROLE_LIMIT];
    struct assay_view stack_scales[ASSAY_ROLE_LIMIT];
    float layer_scale; /* that tensor's one number, or 1 */
    struct assay_area stored, decoded;
    bool stored_in_use;
};

/* The tensor's row for each that the table `role` has here; NULL if it has them all. */
static inline const int32_t *assay_listed_rows(const struct assay_weights *weights,
                                               enum assay_role role)
{
    if (role == ASSAY_NGRAM_EMBD)
        return weights->ngram_rows;
    return assay_is_token_table(role) ? weights->tokens : NULL;
}

static inline bool assay_is_streamed(const struct assay_weights *weights, enum assay_role role)
{
    return weights->streams_experts && assay_roles[role].stack == ASSAY_EXPERTS;
}

/* Of those rows, at `data`. */
struct assay_view assay_stored_view(void *data, const struct assay_stored_rows *rows);

/* Reads them on all threads, for the back end's `stream_in`. */
int assay_stream_rows(struct assay_backend *backend, void *to, const struct assay_source *source,
                      const struct assay_stored_rows *rows, struct assay_error *err);

/* Makes room for any stage of `model`. Growing later would wait for the device to go idle. */
int assay_weights_reserve(struct assay_weights *weights, struct assay_backend *backend,
                          const struct assay_model *model, struct assay_error *err);

int assay_weights_load(struct assay_weights *weights, struct assay_backend *backend,
                       const struct assay_source *source, const struct assay_stage *stage,
                       struct assay_error *err);

/* The same. But if the stage is loaded already, it keeps what it has decoded, except in the roles
 * that are `changed`. NULL stands for all. */
int assay_weights_update(struct assay_weights *weights, struct assay_backend *backend,
                         const struct assay_source *source, const struct assay_stage *stage,
                         const bool changed[ASSAY_ROLE_LIMIT], struct assay_error *err);

/* Puts rows of a streamed stack at `to`, once the operations that are queued have run. */
int assay_weights_fetch(const struct assay_weights *weights, struct assay_backend *backend,
                        void *to, const struct assay_stored_rows *rows, struct assay_error *err);

/* Exchanges the loaded stage, with its memory, for that of `other`. The members before it stay. */
void assay_weights_swap(struct assay_weights *weights, struct assay_weights *other);

void assay_weights_release(struct assay_weights *weights, struct assay_backend *backend);

#endif
