/* A bounded cache of graphs, for a back end that has them. A graph's key is everything that its
 * operations say, pointers included, so it cannot outlive the truth of any of it. A list of
 * operations is launched directly when first seen, captured the second time, and replayed from then
 * on. */
#ifndef ASSAY_KERNELS_GRAPHS_H
#define ASSAY_KERNELS_GRAPHS_H

#include "kernels/backend.h"

enum {
    ASSAY_MAX_GRAPHS = 16
};

/* Set the three functions, and leave the rest zeros. */
struct assay_graphs {
    /* Returns NULL only if the back end has failed. */
    void *(*capture)(struct assay_backend *backend, const struct assay_op *ops, size_t count);
    void (*replay)(struct assay_backend *backend, void *graph);
    void (*destroy)(void *graph);

    struct assay_cached_graph {
        struct assay_buffer key;
        void *graph;
        uint64_t last_used;
    } cached[ASSAY_MAX_GRAPHS];
    struct assay_buffer key;
    uint64_t clock;
};

void assay_graphs_launch(struct assay_graphs *graphs, struct assay_backend *backend,
                         const struct assay_op *ops, size_t count);
void assay_graphs_free(struct assay_graphs *graphs);

#endif
