/* The check worker, which runs in the disposable process beside the GPU. For each request from the
 * controller it runs one batch of chunks under watch (harness.h), compares the logits with the
 * device's plain path or with the CPU, and looks for the first bad operation (localize.h). */
#ifndef ASSAY_EVAL_CHECK_WORKER_CHECK_WORKER_H
#define ASSAY_EVAL_CHECK_WORKER_CHECK_WORKER_H

#include "eval/check/worker/state.h"

/* Fits the device's batch limits to its memory, for a check with this setup. */
int assay_fit_check(struct assay_backend *device, const struct assay_model *model,
                    const struct assay_setup *setup, struct assay_error *err);

/* Answers one request (eval/check/messages.h). */
int assay_check_worker_serve(struct assay_buffer *reply, struct assay_check_worker *worker,
                             const struct assay_buffer *request, struct assay_error *err);
void assay_check_worker_free(struct assay_check_worker *worker);

#endif
