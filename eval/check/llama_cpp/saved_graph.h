/* Files that hold a saved graph (probe/saved_format.h), packed. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_SAVED_GRAPH_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_SAVED_GRAPH_H

#include "base/memory.h"

int assay_saved_graph_write(const char *path, const struct assay_buffer *graph,
                            struct assay_error *err);

/* Reads and validates it. */
int assay_saved_graph_read(struct assay_buffer *graph, const char *path, struct assay_error *err);

/* Why it cannot be run; or NULL. Every reference and every tensor's bytes are then in range.
 * Whether shapes and settings suit an operation is left to ggml. */
const char *assay_saved_graph_problem(const struct assay_buffer *graph);

#endif
