/* A pool of threads that share one device. Each thread drives a back end of its own, so that the
 * GPU works for one while another reads or writes the disk, and small work items run side by side.
 */
#ifndef ASSAY_QUANTIZE_POOL_H
#define ASSAY_QUANTIZE_POOL_H

#include "gguf/source.h"
#include "kernels/area.h"
#include "quantize/cuda_encoders.h"

enum {
    ASSAY_GPU_THREADS = 8 /* as many as a GPU has queues, by default */
};

struct assay_pool;

struct assay_pool_thread {
    struct assay_pool *pool;
    struct assay_backend *backend;
    const struct assay_algebra *algebra;
    const struct assay_cuda_encoders *encoders; /* NULL on the CPU */
    /* Kept from one work item to the next. */
    struct assay_area stored, values, spare, blocks, results, factor, rounded;
};

/* Returns the main thread: the pool thread that borrows `backend`, for the calling thread. */
struct assay_pool_thread *assay_pool_open(struct assay_backend *backend, struct assay_error *err);
void assay_pool_close(struct assay_pool_thread *main_thread);

/* Gives back the memory that the pool threads kept. */
void assay_pool_trim(struct assay_pool_thread *main_thread);

/* Counts against the main thread's memory limit what the driver and the libraries keep for good
 * once a GPU does linear algebra. Only the first call adds it. */
void assay_pool_count_overhead(struct assay_pool_thread *main_thread);

/* The bytes of that overhead, or 0 once they are counted. */
size_t assay_pool_overhead(const struct assay_pool_thread *main_thread);

typedef int assay_work_item(void *context, size_t index, struct assay_pool_thread *thread,
                            struct assay_error *err);

/* Has a pool thread do one work item, and waits for the device. Safe from several threads at once.
 */
int assay_pool_do(struct assay_pool_thread *main_thread, assay_work_item *work_item, void *context,
                  size_t index, struct assay_error *err);

/* Does work items 0 to `count` - 1 once what `thread` has queued is done. The main thread spreads
 * them among the others, as assay_parallel does; any other does them itself. */
int assay_pool_for_each(struct assay_pool_thread *thread, assay_work_item *work_item, void *context,
                        size_t count, struct assay_error *err);

/* Gives the device what the encoder of `type` looks up. */
void assay_thread_prepare(struct assay_pool_thread *thread, const struct assay_type *type);

/* Reads rows of a tensor into `thread->values`, in F32. */
int assay_thread_read(struct assay_view *values, struct assay_pool_thread *thread,
                      const struct assay_source *source, const struct assay_tensor *tensor,
                      size_t first_row, size_t rows, struct assay_error *err);

#endif
