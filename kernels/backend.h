/* A back end: a table of kernels, and memory for them to work on.
 *
 * Operations are queued and return nothing. The first failure is remembered, later work is dropped,
 * and `finish` or `download` reports it. */
#ifndef ASSAY_KERNELS_BACKEND_H
#define ASSAY_KERNELS_BACKEND_H

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/ops.h"

struct assay_backend;

typedef void assay_kernel(struct assay_backend *backend, const struct assay_op *op);

/* Adds to the gradients of what `op` read, given the gradient of what it wrote. In `d`, each view
 * and the routing's `weight` is the F32 gradient of the same member of `op`; a weight's is absent
 * if it is not wanted. Only matrices, tables and norms' gains get one. It does not read `op->out`,
 * which may have been overwritten, and it leaves `op->accumulate` to the caller. A SCORE's gradient
 * is that of `d->scale` times each row's KLD. Without base logits it is random instead: its mean is
 * 0, its covariance is `d->scale` squared times the Fisher information of the row's logits, and the
 * row's entry in `op->indices` is its seed. */
typedef void assay_backward_kernel(struct assay_backend *backend, const struct assay_op *op,
                                   const struct assay_op *d);

struct assay_backward_entry {
    assay_backward_kernel *launch;                  /* NULL if the kind has none */
    size_t (*workspace)(const struct assay_op *op); /* bytes, at d->workspace; NULL for none */
    /* Whether the gradients of what it read may be `blank`; NULL if they never may. */
    bool (*takes_blanks)(const struct assay_op *op);
};

/* An operation goes to the first entry of its kind that takes it. */
struct assay_kernel_entry {
    char name[32];
    enum assay_op_kind kind;
    assay_kernel *launch;
    bool (*takes)(const struct assay_op *op);       /* NULL to take them all */
    unsigned needs;                                 /* the switches that must be on */
    size_t (*workspace)(const struct assay_op *op); /* bytes; NULL for none */
    /* For a kernel of one type of weights: of `weight` if there is one, else of `in`. */
    const struct assay_type *type;
    size_t runs;
};

enum {
    ASSAY_MAX_KERNELS = 256,
    ASSAY_MAX_EDGES = 4,
};

/* The operation in flight, which a watched back end writes just before it starts. */
struct assay_marker {
    uint64_t time; /* by the device's clock */
    int32_t layer, kind;
    char name[64], kernel[32];
};

/* How much of an evaluation is taken at once. No result depends on it. */
struct assay_batch_limits {
    size_t wave_rows; /* tokens that go through one layer before the next */
    size_t tile_rows; /* tokens given to one operation */
    enum assay_holding {
        ASSAY_STAGE_DECODED,    /* once for the wave */
        ASSAY_STAGE_STORED,     /* a matrix is decoded for each use */
        ASSAY_EXPERTS_STREAMED, /* and a stack of experts is also uploaded for each use */
    } holding;                  /* of weights */
};

/* In the back end's memory: the device's clock, in nanoseconds, before and after each operation. */
struct assay_stopwatch {
    uint64_t count, capacity;
    uint64_t *times;
};

typedef void assay_observer(void *observer, struct assay_backend *backend,
                            const struct assay_op *op);

/* Puts some rows of a transfer into `host`. */
typedef int assay_filler(void *context, void *host, size_t first_row, size_t rows,
                         struct assay_error *err);

struct assay_backend {
    char name[24];    /* cpu, or cuda:N */
    char device[128]; /* in words */
    char driver[64];  /* empty if there is none */
    bool exclusive;   /* no other process can use the device while this one has it */
    bool integrated;  /* a GPU that uses the host's memory */
    bool lacks_bf16;  /* a GPU whose tensor cores do not take it, so no operation may set `bf16` */

    const struct assay_type *matmul_input_type;
    /* What weights are decoded to for matmuls that cannot take them as stored; NULL if all can. */
    const struct assay_type *matrix_type;
    struct assay_batch_limits best, limits; /* the second is what memory allows */
    /* Bytes. The limit starts as what the device has free, and is 0 if there is none. */
    size_t memory_limit, memory_used, memory_peak;

    /* Where the choice of kernel changes, or a kernel's tile ends. */
    size_t vector_rows;                /* the most rows that count as decoding */
    size_t key_edges[ASSAY_MAX_EDGES]; /* numbers of keys, rising; zeros after the last */

    struct assay_kernel_entry kernels[ASSAY_MAX_KERNELS];
    size_t kernel_count;
    struct assay_backward_entry backward[ASSAY_OP_LIMIT];

    void *(*alloc)(struct assay_backend *backend, size_t bytes, struct assay_error *err);
    void (*release)(struct assay_backend *backend, void *memory);

    void (*fill)(struct assay_backend *backend, void *to, int byte, size_t bytes);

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

    /* Launches operations that are likely to come again, as one graph. NULL if there are no graphs.
     */
    void (*launch_graph)(struct assay_backend *backend, const struct assay_op *ops, size_t count);

    /* From now on keeps `marker`, which may be shared with another process, up to date by `signal`.
     */
    int (*watch)(struct assay_backend *backend, struct assay_marker *marker,
                 struct assay_error *err);
    assay_kernel *signal;
    struct assay_marker *marker;

    /* For benchmarks. `tick` adds the time to `stopwatch`. */
    struct assay_stopwatch *stopwatch;
    void (*tick)(struct assay_backend *backend);
    void (*copy)(struct assay_backend *backend, void *to, const void *from, size_t bytes);
    /* out = in weight^T, all in the matmul input type, by the vendor's library and with its own
     * choice of kernel. Returns the library's name, or NULL if it is missing. */
    const char *(*library_matmul)(struct assay_backend *backend, const struct assay_op *op,
                                  struct assay_error *err);

    /* If set, these see every operation just before and just after it is queued. `observe_after`
     * may queue more. Either may wait for the device only if `observe_before` is set, which rules
     * out graphs.
     */
    assay_observer *observe_before, *observe_after;
    void *observer;
    /* Lets a weight beyond fp16's range become infinite, for an observer to find. */
    bool allow_overflow;

    bool failed, crashed; /* after a crash, the process cannot use the device again */
    struct assay_error failure;

    /* Kept by backend.c. */
    void *workspace;
    size_t workspace_bytes;
    bool recording;
    struct assay_buffer recorded;
};

/* Appends `count` entries to the table. */
static inline void assay_add_kernels(struct assay_backend *backend,
                                     const struct assay_kernel_entry *entries, size_t count)
{
    assert(backend->kernel_count + count <= ASSAY_MAX_KERNELS);
    memcpy(backend->kernels + backend->kernel_count, entries, count * sizeof *entries);
    backend->kernel_count += count;
}

/* Gives an operation that assay_op_run has prepared to its kernel. */
static inline void assay_launch(struct assay_backend *backend, const struct assay_op *op)
{
    if (backend->marker &&
        !(op->kind == ASSAY_OP_DIGEST && backend->observe_after)) /* an observer's own */
        backend->signal(backend, op);
    if (backend->stopwatch)
        backend->tick(backend);
    op->kernel->launch(backend, op);
    if (backend->stopwatch)
        backend->tick(backend);
}

/* What `signal` writes, but for the time. */
static inline struct assay_marker assay_marker_of(const struct assay_op *op)
{
    struct assay_marker marker;
    memset(&marker, 0, sizeof marker);
    marker.layer = (int32_t)op->layer;
    marker.kind = (int32_t)op->kind;
    snprintf(marker.name, sizeof marker.name, "%s", op->name);
    memcpy(marker.kernel, op->kernel->name, sizeof marker.kernel);
    return marker;
}

static inline int assay_backend_status(const struct assay_backend *backend, struct assay_error *err)
{
    if (backend->failed)
        *err = backend->failure;
    return backend->failed ? -1 : 0;
}

/* The entry that would take `op`, or NULL. */
struct assay_kernel_entry *assay_pick_kernel(struct assay_backend *backend,
                                             const struct assay_op *op);

/* The one point that every operation passes. */
void assay_op_run(struct assay_backend *backend, const struct assay_op *op);

/* The same, unseen by the observers. */
void assay_queue(struct assay_backend *backend, const struct assay_op *op);

/* Queues the backward kernel of `op`. All views are F32, but for the
 * stored weights of a back end without a matrix type. Each sequence starts at position 0. */
void assay_queue_backward(struct assay_backend *backend, const struct assay_op *op,
                          const struct assay_op *d);

/* The operations between these two are held back and launched as one graph, if the back end has
 * graphs. Nothing may be copied meanwhile. */
void assay_graph_begin(struct assay_backend *backend);
void assay_graph_end(struct assay_backend *backend);

/* Memory that counts against the limit. */
void *assay_claim(struct assay_backend *backend, size_t bytes, struct assay_error *err);

/* Gives it back, once the operations that may use it have been launched. */
void assay_release(struct assay_backend *backend, void *memory, size_t bytes);

/* Lowers the limit to `bytes`, unless that is 0. Fails for the CPU. */
int assay_limit_memory(struct assay_backend *backend, size_t bytes, struct assay_error *err);

/* The two types above, with the switches `off`. */
const struct assay_type *assay_matmul_input_type(const struct assay_backend *backend, unsigned off);
const struct assay_type *assay_matrix_type(const struct assay_backend *backend, unsigned off);

/* Takes NULL too. */
void assay_backend_close(struct assay_backend *backend);

#endif
