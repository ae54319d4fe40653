/* A link to a check worker inside the caller's own process, for a caller that already has the
 * device. It has no watchdog, so a crash or a hang takes the caller with it. */
#ifndef ASSAY_EVAL_CHECK_WORKER_LOCAL_LINK_H
#define ASSAY_EVAL_CHECK_WORKER_LOCAL_LINK_H

#include "eval/check/worker/check_worker.h"
#include "eval/supervisor/link.h"

struct assay_local_link {
    struct assay_link link;
    struct assay_check_worker worker;
    bool watchdog_paused;
};

void assay_local_link_open(struct assay_local_link *local, const struct assay_model *model,
                           struct assay_backend *device, const char *evidence);
void assay_local_link_close(struct assay_local_link *local);

#endif
