/* KLD finds suspects; this convicts them. A chunk fails at the earliest operation that is out of
 * its bound in a replay, gives other bits in another run, or is not finite. */
#ifndef ASSAY_EVAL_CHECK_WORKER_LOCALIZE_H
#define ASSAY_EVAL_CHECK_WORKER_LOCALIZE_H

#include "eval/check/worker/check_worker.h"

/* Repeats the errand's batch as it asks, and replays the suspects among `chunks` and those that it
 * names. The examiner's rig has just made `first`. */
int assay_inquest(struct assay_chunk_check *chunks, struct assay_examiner *examiner,
                  const struct assay_errand *errand, const struct assay_record *first,
                  struct assay_error *err);

/* Whether chunk `member` of a trial's batch gives the same bits every time, and passes a replay. */
int assay_retrial(bool *passed, struct assay_examiner *examiner, const struct assay_errand *errand,
                  size_t member, const struct assay_record *first, struct assay_error *err);

#endif
