/* The user's end of the link to a worker process, with a watchdog. A kernel that crashes or hangs
 * costs that process and the request in hand, and is named by the marker that the device last wrote
 * into a shared page. */
#ifndef ASSAY_EVAL_SUPERVISOR_SUPERVISOR_H
#define ASSAY_EVAL_SUPERVISOR_SUPERVISOR_H

#include <sys/types.h>

#include "eval/supervisor/protocol.h"

/* Set the first part, and leave the rest zeros. */
struct assay_supervisor {
    struct assay_link link;
    struct assay_worker_config config;
    double timeout; /* seconds that the device may stand still; 0 for no limit */
    bool coredump;  /* keep one of the first crash or hang, in the config's `evidence` folder */

    size_t processes; /* started so far */
    pid_t pid;
    int socket;
    struct assay_heartbeat *heartbeat;
};

/* Starts the first worker, and so learns the link's facts. Close it even if this fails. */
int assay_supervisor_open(struct assay_supervisor *supervisor, struct assay_error *err);
void assay_supervisor_close(struct assay_supervisor *supervisor);

#endif
