/* Writes, reads and validates the files that hold a saved graph (probe/saved_format.h). */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_SAVED_GRAPH_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_SAVED_GRAPH_H

#include "base/memory.h"

int assay_saved_graph_write(const char *path, const struct assay_buffer *graph,
                            struct assay_error *err);

/* Fails if assay_saved_graph_problem finds a problem. */
int assay_saved_graph_read(struct assay_buffer *graph, const char *path, struct assay_error *err);

/* Why the graph cannot be run; or NULL, and then every reference and every tensor's bytes are in
 * range. Whether shapes and settings suit an operation is left to ggml. */
const char *assay_saved_graph_problem(const struct assay_buffer *graph);

#endif
