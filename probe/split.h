/* A split is the part of an evaluation's graph that one back end runs. A range is some consecutive
 * nodes of it. This says what a range reads and writes. */
#ifndef ASSAY_PROBE_SPLIT_H
#define ASSAY_PROBE_SPLIT_H

#include "probe/dot.h"
#include "probe/memory.h"

struct probe_range {
    size_t first, end;
};

struct probe_use;

/* Set the first part, and then open it. */
struct probe_split {
    void *backend;
    ggml_graph_compute *compute; /* the back end's own */
    struct ggml_graph *graph;
    struct assay_token_span tokens;
    size_t number; /* within its evaluation */

    struct ggml_tensor **nodes;
    size_t count;
    struct probe_arithmetic arithmetic;
    struct probe_use *uses;
    size_t use_count;
    int status; /* the first that was not success */
};

/* `read_later` lists tensors that are read after the split, beyond those that its graph shows. */
void probe_split_open(struct probe_split *split, struct ggml_tensor *const *read_later,
                      size_t count);
void probe_split_close(struct probe_split *split);

static inline struct probe_range probe_whole(const struct probe_split *split)
{
    return (struct probe_range){0, split->count};
}

/* The first node from `from` on that computes something; or the number of nodes. */
size_t probe_next_node(const struct probe_split *split, size_t from);
size_t probe_count_nodes(const struct probe_split *split, struct probe_range range);

/* The end of the group that starts at `first`. A group is what a back end may fuse: a matmul or
 * attention, other matmuls of the same input, and the lighter nodes after them. */
size_t probe_group_end(const struct probe_split *split, size_t first);

/* Downloads the roots that the range reads or writes in place, but does not make. A weight comes
 * only if `for_reference` is set and the model's files lack it. */
struct probe_memory probe_download_inputs(const struct probe_split *split, struct probe_range range,
                                          bool for_reference);

/* Downloads what is sure to be there after the range has run, fused or not: the views that later
 * nodes read, writes to a cache, and what no node of the split reads. They come in the order of the
 * nodes. */
struct probe_memory probe_download_outputs(const struct probe_split *split,
                                           struct probe_range range);

/* The same tensors, without their data. */
struct probe_memory probe_list_outputs(const struct probe_split *split, struct probe_range range);

#endif
