/* A forward pass on the device that takes a checksum of every operation, and can replay one chunk.
 * It runs in the worker process. */
#ifndef ASSAY_EVAL_CHECK_WORKER_HARNESS_H
#define ASSAY_EVAL_CHECK_WORKER_HARNESS_H

#include "eval/check/messages.h"
#include "eval/check/worker/replay.h"
#include "eval/scorer.h"

/* Start from {0}. */
struct assay_harness {
    struct assay_setup setup;
    struct assay_logits_provider provider;
    struct assay_checksums checksums;
    struct assay_score *scores; /* the device's own, of the last batch */
    struct assay_replay *replay;
    uint64_t audited_weights; /* their signature in a replay that passed; 0 before there is one */
};

/* Does nothing if the harness is already set up so. Close it even if this fails. */
int assay_harness_open(struct assay_harness *harness, const struct assay_model *model,
                       struct assay_backend *device, const struct assay_setup *setup,
                       struct assay_error *err);
void assay_harness_close(struct assay_harness *harness);

/* Takes `batch` through the model and scores it. `replay` may be NULL. */
int assay_harness_run(struct assay_trace *trace, struct assay_harness *harness,
                      const struct assay_chunks *batch, struct assay_replay *replay,
                      struct assay_error *err);

#endif
