#include "eval/check/worker/local_link.h"

static int call(struct assay_link *link, struct assay_buffer *reply,
                struct assay_worker_failure *worker_failure, const struct assay_buffer *request,
                struct assay_error *err)
{
    *worker_failure = (struct assay_worker_failure){0};
    return assay_check_worker_serve(reply, &((struct assay_local_link *)link)->worker, request,
                                    err);
}

void assay_local_link_open(struct assay_local_link *local, const struct assay_model *model,
                           struct assay_backend *device, const char *evidence)
{
    *local = (struct assay_local_link){
        .link = {assay_facts_of(device), call},
        .worker = {.model = model,
                   .device = device,
                   .evidence = evidence,
                   .watchdog_paused = &local->watchdog_paused},
    };
}

void assay_local_link_close(struct assay_local_link *local)
{
    assay_check_worker_free(&local->worker);
}
