#include "eval/check/worker/local_link.h"

static int call(struct assay_link *link, struct assay_buffer *reply, struct assay_mishap *mishap,
                const struct assay_buffer *request, struct assay_error *err)
{
    *mishap = (struct assay_mishap){0};
    return assay_examine(reply, &((struct assay_local_link *)link)->examiner, request, err);
}

void assay_local_link_open(struct assay_local_link *local, const struct assay_model *model,
                           struct assay_backend *device, const char *evidence)
{
    *local = (struct assay_local_link){
        .link = {assay_facts_of(device), call},
        .examiner = {.model = model,
                     .device = device,
                     .evidence = evidence,
                     .resting = &local->resting},
    };
}

void assay_local_link_close(struct assay_local_link *local)
{
    assay_examiner_free(&local->examiner);
}
