/* Threads that share one device. Each drives a back end of its own, so that while one reads or
 * writes the disk, a card works for another, and small jobs run on it side by side. */
#ifndef ASSAY_QUANTIZE_POOL_H
#define ASSAY_QUANTIZE_POOL_H

#include "gguf/source.h"
#include "kernels/area.h"
#include "quantize/cuda_encoders.h"

enum {
    ASSAY_CARD_WORKERS = 8 /* as many as a card has queues, by default */
};

struct assay_crew;

struct assay_worker {
    struct assay_crew *crew;
    struct assay_backend *backend;
    const struct assay_algebra *algebra;
    const struct assay_cuda_encoders *encoders; /* NULL on the CPU */
    /* Kept from one job to the next. */
    struct assay_area stored, values, spare, blocks, results, factor;
};

/* Returns the chief: the worker that borrows `backend`, for the calling thread. */
struct assay_worker *assay_crew_open(struct assay_backend *backend, struct assay_error *err);
void assay_crew_close(struct assay_worker *chief);

/* Gives back the memory that the workers kept. */
void assay_crew_rest(struct assay_worker *chief);

/* Counts against the chief's limit what the driver and the libraries keep for good once a card does
 * algebra. Only the first call adds it. */
void assay_crew_count_overhead(struct assay_worker *chief);

/* What that has yet to count. */
size_t assay_crew_overhead(const struct assay_worker *chief);

typedef int assay_chore(void *context, size_t index, struct assay_worker *worker,
                        struct assay_error *err);

/* Has a worker do one chore, and waits for the device. Safe from several threads at once. */
int assay_crew_do(struct assay_worker *chief, assay_chore *chore, void *context, size_t index,
                  struct assay_error *err);

/* Does chores 0 to `count` - 1 once what `worker` has queued is done. The chief spreads them among
 * the others, as assay_parallel does; any other does them itself. */
int assay_share_out(struct assay_worker *worker, assay_chore *chore, void *context, size_t count,
                    struct assay_error *err);

/* Gives the device what the encoder of `type` looks up. */
void assay_worker_prepare(struct assay_worker *worker, const struct assay_type *type);

/* Reads rows of a tensor into `worker->values`, in F32. */
int assay_worker_read(struct assay_view *values, struct assay_worker *worker,
                      const struct assay_source *source, const struct assay_tensor *tensor,
                      size_t first_row, size_t rows, struct assay_error *err);

#endif
