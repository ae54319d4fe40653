/* How a check or a self-test, in the user's process, asks for work on a device: a request goes out
 * as bytes and a reply comes back. The other end is usually a worker process (supervisor.h), which
 * may crash or hang. */
#ifndef ASSAY_EVAL_SUPERVISOR_LINK_H
#define ASSAY_EVAL_SUPERVISOR_LINK_H

#include "kernels/backend.h"

/* What is known of a device without opening it. */
struct assay_device_facts {
    char name[24], device[128], driver[64];
    size_t tile_rows, vector_rows, key_edges[ASSAY_MAX_EDGES];
    size_t kernel_count;
    char kernels[ASSAY_MAX_KERNELS][32];
};

struct assay_device_facts assay_facts_of(const struct assay_backend *backend);

/* A crash or a hang. */
struct assay_worker_failure {
    enum {
        ASSAY_NO_WORKER_FAILURE,
        ASSAY_CRASHED,
        ASSAY_HUNG
    } kind;
    struct assay_marker marker; /* its kernel is empty if none had started */
    char detail[160];
    char dump[96]; /* the name of a core dump, or empty */
};

struct assay_link {
    struct assay_device_facts facts;
    /* A crash or a hang is not an error: it is described in `failure`, the reply is empty, and the
     * next call gets a fresh process. */
    int (*call)(struct assay_link *link, struct assay_buffer *reply,
                struct assay_worker_failure *failure, const struct assay_buffer *request,
                struct assay_error *err);
};

#endif
