/* What the supervisor, in the user's process, and its worker process say to each other. Both are
 * the same program, so structures pass as they are. The worker has a socket and a shared page on
 * two fixed descriptors. */
#ifndef ASSAY_EVAL_SUPERVISOR_PROTOCOL_H
#define ASSAY_EVAL_SUPERVISOR_PROTOCOL_H

#include "base/file.h"
#include "eval/check/findings.h"
#include "eval/supervisor/link.h"
#include "kernels/cpu/cpu.h"

enum {
    ASSAY_WORKER_SOCKET = 3,
    ASSAY_WORKER_PAGE = 4,
};

/* The shared page. The watchdog takes a marker that stops changing for a hang. */
struct assay_heartbeat {
    struct assay_marker marker;
    bool watchdog_paused; /* the CPU is at work, and the device is not being waited for */
};

/* The first request. Its reply is a struct assay_device_facts. */
struct assay_worker_config {
    char device[64]; /* as --device names it; empty for the CPU with `isa` */
    enum assay_isa isa;
    int threads;
    size_t gpu_memory;        /* 0 for all */
    struct assay_setup setup; /* of the check */
    char model[PATH_MAX];     /* to check; empty for a self-test */
    char evidence[PATH_MAX];  /* a folder */
    char dump[PATH_MAX];      /* where a core dump is to go; empty for none */
};

/* Comes before the bytes of each message. */
struct assay_envelope {
    size_t size;
    bool failed, crashed;
    struct assay_error failure;
};

/* Both return false if the other end has gone, or if memory ran out. */
bool assay_send_message(int socket, struct assay_envelope *envelope,
                        const struct assay_buffer *body);
bool assay_receive_message(int socket, struct assay_envelope *envelope, struct assay_buffer *body);

#endif
