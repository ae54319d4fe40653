/* A back end: a kernel for each operation, and memory for them to work on.
 *
 * Operations are queued and return nothing. The first failure is remembered, later work is dropped,
 * and `finish` or `download` reports it. */
#ifndef ASSAY_KERNELS_BACKEND_H
#define ASSAY_KERNELS_BACKEND_H

#include "base/error.h"
#include "kernels/ops.h"

struct assay_backend;

typedef void assay_kernel(struct assay_backend *backend, const struct assay_op *op);

/* Puts some rows of a transfer into `host`. */
typedef int assay_filler(void *context, void *host, size_t first_row, size_t rows,
                         struct assay_error *err);

struct assay_backend {
    char name[24];    /* cpu, or cuda:N */
    char device[128]; /* in words */
    char driver[64];  /* empty if there is none */

    const struct assay_type *operand_type;
    /* What MATMUL wants its weights decoded to; NULL if it takes them as they are stored. */
    const struct assay_type *matrix_type;
    size_t wave_rows; /* tokens worth taking through one layer before the next */
    size_t tile_rows; /* tokens worth giving to one operation */

    assay_kernel *kernels[ASSAY_OP_LIMIT];

    void *(*alloc)(struct assay_backend *backend, size_t bytes, struct assay_error *err);
    void (*release)(struct assay_backend *backend, void *memory);

    /* Copies, in order with the operations. The host's side is done with on return. */
    void (*upload)(struct assay_backend *backend, void *to, const void *host, size_t bytes);
    int (*download)(struct assay_backend *backend, void *host, const void *from, size_t bytes,
                    struct assay_error *err);

    /* A large upload that overlaps with the operations already queued. It waits only for those
     * before the last `mark`, so the later ones must not touch `to`. Operations queued after it
     * wait for it. */
    int (*stream_in)(struct assay_backend *backend, void *to, size_t rows, size_t row_bytes,
                     assay_filler *fill, void *context, struct assay_error *err);
    void (*mark)(struct assay_backend *backend);

    /* Waits for everything queued. */
    int (*finish)(struct assay_backend *backend, struct assay_error *err);
    void (*close)(struct assay_backend *backend);

    /* If set, sees every operation just after it is queued, and may queue more. */
    void (*observe)(void *observer, struct assay_backend *backend, const struct assay_op *op);
    void *observer;
};

/* The one point that every operation passes. */
static inline void assay_run(struct assay_backend *backend, const struct assay_op *op)
{
    backend->kernels[op->kind](backend, op);
    if (backend->observe)
        backend->observe(backend->observer, backend, op);
}

static inline void assay_backend_close(struct assay_backend *backend)
{
    if (backend)
        backend->close(backend);
}

#endif
