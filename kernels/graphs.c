#include "kernels/graphs.h"

#include "kernels/faults.h"

/* An operation has no padding, so its bytes are its key, and no member can be left out of it. Only
 * the three that no result depends on are cleared. */
static void append_key(struct assay_buffer *key, struct assay_op op)
{
    ASSAY_PLANT(if (assay_fault_in(&op).kind == ASSAY_FAULT_STALE_GRAPH) op.sequences.most_keys =
                    0;)
    op.name = NULL;
    op.layer = 0;
    op.origin.known = NULL;
    assay_buffer_append(key, &op, sizeof op);
}

static void forget(struct assay_graphs *graphs, struct assay_cached_graph *cached)
{
    if (cached->graph)
        graphs->destroy(cached->graph);
    assay_buffer_free(&cached->key);
    *cached = (struct assay_cached_graph){0};
}

void assay_graphs_launch(struct assay_graphs *graphs, struct assay_backend *backend,
                         const struct assay_op *ops, size_t count)
{
    struct assay_buffer *key = &graphs->key;
    key->size = 0;
    assay_buffer_append(key, &(uintptr_t){(uintptr_t)backend->stopwatch}, sizeof(uintptr_t));
    for (size_t i = 0; i < count; i++)
        append_key(key, ops[i]);
    if (assay_buffer_check(key, &backend->failure) != 0) {
        backend->failed = true;
        return;
    }
    struct assay_cached_graph *oldest = graphs->cached;
    for (struct assay_cached_graph *c = graphs->cached; c < graphs->cached + ASSAY_MAX_GRAPHS;
         c++) {
        oldest = c->last_used < oldest->last_used ? c : oldest;
        if (c->key.size != key->size || memcmp(c->key.data, key->data, key->size) != 0)
            continue;
        c->last_used = ++graphs->clock;
        if (!c->graph)
            c->graph = graphs->capture(backend, ops, count);
        if (c->graph)
            graphs->replay(backend, c->graph);
        return;
    }
    forget(graphs, oldest);
    *oldest = (struct assay_cached_graph){.key = *key, .last_used = ++graphs->clock};
    *key = (struct assay_buffer){0};
    for (size_t i = 0; i < count; i++)
        assay_launch(backend, &ops[i]);
}

void assay_graphs_free(struct assay_graphs *graphs)
{
    for (size_t i = 0; i < ASSAY_MAX_GRAPHS; i++)
        forget(graphs, &graphs->cached[i]);
    assay_buffer_free(&graphs->key);
}
