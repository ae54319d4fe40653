/* Reduces a gradient where it lies, so that only a few numbers for each row reach the host. */
#ifndef ASSAY_QUANTIZE_GRADIENT_DOTS_H
#define ASSAY_QUANTIZE_GRADIENT_DOTS_H

#include "engine/backward.h"
#include "kernels/area.h"

/* Start from zeros, but for `backend`. */
struct assay_gradient_dots {
    struct assay_backend *backend;
    struct assay_area stored, decoded, sums;
    struct assay_buffer host;
};

/* About how much of the back end's memory it takes for the tensors of `model`. */
size_t assay_gradient_dots_bytes(const struct assay_model *model);

/* Sets `result` to the dot product of each `block` values of the gradient with their weights. It is
 * on the host, until the next call. With `less`, a source that has the same tensors in other types,
 * each weight is first lessened by its value there. */
int assay_dot_gradient(struct assay_view *result, struct assay_gradient_dots *dots,
                       const struct assay_gradient *gradient, const struct assay_source *less,
                       size_t block, struct assay_error *err);

/* The same without `less`. It only queues the work, and `result` is in the back end's memory. */
int assay_queue_gradient_dots(struct assay_view *result, struct assay_gradient_dots *dots,
                              const struct assay_gradient *gradient, size_t block,
                              struct assay_error *err);

void assay_gradient_dots_free(struct assay_gradient_dots *dots);

#endif
