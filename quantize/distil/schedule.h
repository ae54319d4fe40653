/* Which chunks distillation holds out, and the order and batches in which it takes the others. */
#ifndef ASSAY_QUANTIZE_DISTIL_SCHEDULE_H
#define ASSAY_QUANTIZE_DISTIL_SCHEDULE_H

#include "datasets/chunks.h"
#include "kernels/backend.h"

struct assay_distil_schedule {
    size_t *order; /* the chunks' numbers: the held-out ones, and then each epoch's, shuffled */
    size_t held_out, epoch, trained; /* in chunks; the last counts all epochs */
    size_t batch;
};

/* How many chunks are tuned on, in all epochs, if the text has `chunks`. */
size_t assay_distilled_chunks(size_t chunks, size_t context, const struct assay_backend *backend);

/* Release `order` with free(). */
int assay_plan_distillation(struct assay_distil_schedule *schedule,
                            const struct assay_chunks *chunks, const struct assay_backend *backend,
                            struct assay_error *err);

#endif
