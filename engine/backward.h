/* The backward pass: the gradient of a student model's mean KLD from a teacher, for the student's
 * matrices, tables and norms' gains. Without a teacher, it samples the Fisher information instead.
 *
 * The forward pass keeps only the residual stream that enters each layer. On the way back, each
 * stage is loaded and run again on a tape, so memory holds one stage's weights, their gradients and
 * one stage's activations. With memory to spare, the last layers are kept and run only once.
 *
 * Both models run with exact activations and an F32 cache. The student's activations are F32 on a
 * GPU too, but its matmuls round them to BF16. */
#ifndef ASSAY_ENGINE_BACKWARD_H
#define ASSAY_ENGINE_BACKWARD_H

#include "engine/kv.h"
#include "engine/weights.h"

/* The gradient of some rows of one of the student's tensors. A tensor that is used twice, such as a
 * tied embedding, gets two, which add up. */
struct assay_gradient {
    const struct assay_tensor *tensor;
    size_t index; /* of that tensor, in its source */
    /* In the back end's memory, until the sink returns: the gradient, in F32; and those rows
     * themselves, in F32 or as they are stored. */
    struct assay_view values, weights;
    size_t first_row;
    const int32_t
        *listed; /* on the host: the tensor's row for each; NULL if they are consecutive */
};

static inline size_t assay_gradient_row(const struct assay_gradient *gradient, size_t row)
{
    return gradient->listed ? (size_t)gradient->listed[row] : gradient->first_row + row;
}

struct assay_gradient_sink {
    int (*take)(void *context, const struct assay_gradient *gradient, struct assay_error *err);
    void *context;
};

struct assay_backward;

/* The cache of both models. */
extern const struct assay_kv assay_backward_kv;

/* For chunks of `context` tokens. The models have one vocabulary. The student's source may give
 * other values at each run. `teacher` may be NULL. */
struct assay_backward *assay_backward_open(const struct assay_model *student,
                                           const struct assay_model *teacher,
                                           struct assay_backend *backend, size_t context,
                                           struct assay_error *err);
void assay_backward_close(struct assay_backward *backward);

/* Keeps the weights and activations of the last `count` layers for the way back. No result depends
 * on it. Call it at most once. */
int assay_backward_keep(struct assay_backward *backward, size_t count, struct assay_error *err);

/* Has `supplier` give the student's weights. */
void assay_backward_supply(struct assay_backward *backward, const struct assay_supplier *supplier);

/* Takes a wave through the teacher. `tokens` is [chunks][context], and is borrowed until the next
 * wave. */
int assay_backward_teach(struct assay_backward *backward, const int32_t *tokens, size_t chunks,
                         struct assay_error *err);

/* Sets `kld`, unless it is NULL, to the mean over every position of `chunks` chunks of that wave,
 * and gives its gradients to `sink`. `numbers` lists them, or is NULL for the first ones. `chunks`
 * is at most assay_tile_chunks. */
int assay_backward_run(double *kld, struct assay_backward *backward, const size_t *numbers,
                       size_t chunks, const struct assay_gradient_sink *sink,
                       struct assay_error *err);

/* For one that has no teacher. Gives `sink` a random gradient, whose mean is 0 and whose covariance
 * is the student's Fisher information, averaged over every position. Each call draws another. */
int assay_backward_fisher(struct assay_backward *backward, const int32_t *tokens, size_t chunks,
                          const struct assay_gradient_sink *sink, struct assay_error *err);

#endif
