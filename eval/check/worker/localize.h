/* Finds the first bad operation of a suspect chunk, in the worker process. A chunk fails at the
 * earliest operation that is out of its bound in a replay, gives other bits in another run, or is
 * not finite. */
#ifndef ASSAY_EVAL_CHECK_WORKER_LOCALIZE_H
#define ASSAY_EVAL_CHECK_WORKER_LOCALIZE_H

#include "eval/check/worker/state.h"

/* Repeats the batch as the request asks, and replays the suspects among `chunks` and the chunks
 * that the request names. `first` is the trace of the run that the worker's harness has
 * just made. */
int assay_localize(struct assay_chunk_check *chunks, struct assay_check_worker *worker,
                   const struct assay_check_request *request, const struct assay_trace *first,
                   struct assay_error *err);

/* Whether a chunk of a retry's batch gives the same bits every time, and passes a replay. */
int assay_retry_passes(bool *passed, struct assay_check_worker *worker,
                       const struct assay_check_request *request, size_t index_in_batch,
                       const struct assay_trace *first, struct assay_error *err);

#endif
