/* Where a router's logits nearly tie, a sound device may pick another expert than the CPU does, and
 * the chunk's KLD is then far above the floor. With the device's logits the CPU picks as it did. */
#ifndef ASSAY_EVAL_CHECK_WORKER_ROUTES_H
#define ASSAY_EVAL_CHECK_WORKER_ROUTES_H

#include "eval/check/worker/check_worker.h"

/* Runs `batch` on the check worker's harness again, and then its chunk `index_in_batch` on the
 * baseline's exact side, which must be open, with the routers' logits of that run. */
int assay_follow_routes(struct assay_check_worker *worker, const struct assay_chunks *batch,
                        size_t index_in_batch, struct assay_error *err);

#endif
