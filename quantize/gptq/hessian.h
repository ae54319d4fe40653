/* The Hessian of the matrices that read one input x: the sum of x^T x over the calibration tokens.
 * Each expert of a stack has its own, from the tokens that were routed to it, weighted by the
 * router's weights. */
#ifndef ASSAY_QUANTIZE_GPTQ_HESSIAN_H
#define ASSAY_QUANTIZE_GPTQ_HESSIAN_H

#include "quantize/gptq/factor.h"
#include "quantize/gptq/routed_inputs.h"

enum {
    ASSAY_ROUNDINGS = 3
};

/* llama.cpp's roundings of an input to 8 bits. */
extern const enum assay_rounding assay_byte_roundings[ASSAY_ROUNDINGS];

/* Start from {0}, and free it whatever happens. */
struct assay_hessian {
    struct assay_pool_thread *main_thread;
    size_t matrices;
    struct assay_area memory;
    struct assay_matrix sums; /* upper triangles, one below another; after a stack's, their total */
    double *counts;           /* of tokens, weighted likewise */
    /* For each of those roundings, the squared error of each column, summed over some rows. It is
     * summed in `noise_memory`, and is on the host once the Hessian is closed. */
    struct assay_matrix noise;
    struct assay_area noise_memory;
    size_t noisy_rows, picks;
    size_t sink_every; /* the context, for the input of attention; otherwise 0 */
    struct assay_buffer fetched;
    bool keeps_inputs; /* of a stack, whose `sums` are then the total alone */
    struct assay_kept_inputs inputs;
};

/* What the sums take, on the device. */
size_t assay_hessian_bytes(size_t cols, size_t matrices);

int assay_hessian_open(struct assay_hessian *hessian, struct assay_pool_thread *main_thread,
                       size_t cols, size_t matrices, size_t sink_every, struct assay_error *err);

/* The same for a stack of experts, which keeps its inputs in place of its sums. */
int assay_hessian_open_keeping(struct assay_hessian *hessian, struct assay_pool_thread *main_thread,
                               size_t cols, size_t matrices, struct assay_error *err);
void assay_hessian_free(struct assay_hessian *hessian);

/* Adds the input of `matmul`. Unless the matmul is of experts, the input is left in the main
 * thread's `values`, as it was added. */
int assay_hessian_add(struct assay_hessian *hessian, const struct assay_op *matmul,
                      struct assay_error *err);

/* The same for a matmul of experts whose routing is on the host too. It queues all on the main
 * thread and never waits for the device, which suits a GPU that gets few tokens at a time. */
int assay_hessian_queue_routed(struct assay_hessian *hessian, const struct assay_op *matmul,
                               const struct assay_routing *on_host, struct assay_error *err);

/* Adds some rows of `in` to the noise of each rounding whose blocks divide them. */
int assay_hessian_add_noise(struct assay_hessian *hessian, const struct assay_view *in,
                            struct assay_error *err);

/* Ends the summing. Each expert's Hessian is shrunk toward the layer's, which matters if the expert
 * got few tokens. */
int assay_hessian_close(struct assay_hessian *hessian, struct assay_error *err);

/* A table that is looked up as well needs every column alike, and so is damped far more. */
int assay_hessian_factor(struct assay_factor *factor, struct assay_pool_thread *thread,
                         const struct assay_hessian *hessian, size_t matrix, bool looked_up,
                         struct assay_error *err);

#endif
