/* Replays a saved graph in any llama.cpp build, for `selftest --replay`. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_RERUN_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_RERUN_H

#include "base/json.h"

/* `device` is ggml's name of a device, or NULL for the one on which the graph was saved. The result
 * has `verdict`, `findings` and `backends`. A build that cannot run the graph is the machine's
 * failure. */
int assay_rerun_graph(json_t **result, const char *path, const char *folder, const char *device,
                      double timeout, struct assay_error *err);

#endif
