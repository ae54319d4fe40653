/* The check of a llama.cpp build, or of a logits file that one wrote. The KLD from assay's engine
 * finds suspect chunks. The probe (probe/), preloaded into the build, replays those chunks and a
 * sample of other evaluations, operation by operation.
 *
 * This folder runs in the user's process, and starts the build as a child. From the top down:
 *   check.c     runs each sweep, then searches for a workaround
 *   sweeps.c    lists the sweeps: the batch sizes, caches and contexts to try
 *   runs.c      runs one sweep, and judges its chunks (scoring.c)
 *   tracing.c   follows a failed or suspect chunk to an operation, or to a layer (layers.c)
 *   process.c   starts the build (llama.c) with the probe (probe.c), and notices a crash or a hang
 *   result.c    writes the JSON, and evidence.c the files for a report to llama.cpp */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_CHECK_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_CHECK_H

#include "base/json.h"
#include "eval/check/llama_cpp/request.h"
#include "eval/check/llama_cpp/scoring.h"

/* The result has the members of any check's result, and `subject`. A crash or a hang of the build
 * is a finding, not an error. */
int assay_check_build(json_t **result, const struct assay_build_check *request,
                      struct assay_error *err);

#endif
