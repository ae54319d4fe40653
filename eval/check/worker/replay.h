/* A replay audits one chunk, operation by operation, while its batch runs again in the worker
 * process. It stops at the first operation that is out of its bound or not finite. */
#ifndef ASSAY_EVAL_CHECK_WORKER_REPLAY_H
#define ASSAY_EVAL_CHECK_WORKER_REPLAY_H

#include "eval/check/worker/checksums.h"
#include "kernels/audit/audit.h"

enum {
    ASSAY_EVERY_LAYER = -2
};

/* Set the first part, and leave the rest zeros. */
struct assay_replay {
    struct assay_backend *cpu;
    volatile bool *watchdog_paused; /* see struct assay_check_worker */
    size_t chunk;
    long layer;                 /* the only one to audit */
    const bool *skipped_layers; /* for each layer; or NULL */
    /* Micro-batches are many, so only those that hold one of these positions are audited: every
     * `stride`-th, the last, those either side of the back end's edges, and `hint`. */
    size_t context, stride;
    long hint;
    bool weights_known; /* the weights have passed an audit, so their checksums are enough */
                        /* If set, nothing is audited, and the replay only stops at this site. */
    const struct assay_site *wanted;

    const struct assay_site *stopped_at; /* or NULL; then these two are of that operation: */
    struct assay_snapshot snapshot;
    struct assay_audit audit;
    long position;
    double excess; /* the most of any operation */

    bool pending, failed;
    struct assay_error failure;
};

void assay_replay_before(struct assay_replay *replay, struct assay_backend *backend,
                         const struct assay_op *op, const struct assay_site *site);
void assay_replay_after(struct assay_replay *replay, struct assay_backend *backend,
                        const struct assay_op *op, const struct assay_site *site);

static inline bool assay_replay_failed(const struct assay_replay *replay)
{
    return replay->stopped_at && !assay_audit_passed(&replay->audit);
}

#endif
