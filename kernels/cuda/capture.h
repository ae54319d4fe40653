/* The capture of a CUDA graph. Meanwhile a launcher can see the operations after its own, and
 * launch some of them together with it. That saves a decoding step much waiting, and changes no
 * result. */
#ifndef ASSAY_KERNELS_CUDA_CAPTURE_H
#define ASSAY_KERNELS_CUDA_CAPTURE_H

#include "kernels/backend.h"

enum {
    ASSAY_MOST_SIBLINGS = 3, /* as queries, keys and values are */
};

/* All zeros unless a graph is being captured. */
struct assay_capture {
    const struct assay_op *ops;
    size_t count, at;
    bool *launched; /* for each, by an earlier one's launcher */
};

/* See struct assay_graphs. */
void *assay_capture_graph_cuda(struct assay_backend *backend, const struct assay_op *ops,
                               size_t count);

/* Operations for one launch. The first is the launcher's own. */
struct assay_siblings {
    const struct assay_op *ops[ASSAY_MOST_SIBLINGS];
    size_t count;
};

/* Takes over the operations straight after `op` that have its kernel, are `alike` and are
 * independent. It suits kernels whose other operands than `in` and `out` such operations never
 * write.
 */
struct assay_siblings assay_take_siblings(struct assay_backend *backend, const struct assay_op *op,
                                          bool (*alike)(const struct assay_op *,
                                                        const struct assay_op *));

#endif
