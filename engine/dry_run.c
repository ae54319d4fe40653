#include "engine/dry_run.h"

enum {
    ALIGNMENT = 256
};

/* A tape tells operands apart by their addresses, so each piece has its own. They are never used.
 */
static void *pretend_alloc(struct assay_backend *backend, size_t bytes, struct assay_error *err)
{
    (void)backend;
    (void)err;
    static _Thread_local uintptr_t next = ALIGNMENT;
    const uintptr_t address = next;
    next += assay_round_up(bytes + 1, ALIGNMENT);
    return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

static void pretend_release(struct assay_backend *backend, void *memory)
{
    (void)backend;
    (void)memory;
}

static void pretend_upload(struct assay_backend *backend, void *to, const void *host, size_t bytes)
{
    (void)host;
    (void)bytes;
    pretend_release(backend, to);
}

static void pretend_fill(struct assay_backend *backend, void *to, int byte, size_t bytes)
{
    (void)byte;
    pretend_upload(backend, to, NULL, bytes);
}

static void pretend_copy(struct assay_backend *backend, void *to, const void *from, size_t bytes)
{
    pretend_upload(backend, to, from, bytes);
}

static int pretend_stream_in(struct assay_backend *backend, void *to, size_t rows, size_t row_bytes,
                             assay_filler *fill, void *context, struct assay_error *err)
{
    (void)fill;
    pretend_upload(backend, to, context, rows * row_bytes);
    return assay_backend_status(backend, err);
}

static int pretend_finish(struct assay_backend *backend, struct assay_error *err)
{
    return assay_backend_status(backend, err);
}

static int pretend_download(struct assay_backend *backend, void *host, const void *from,
                            size_t bytes, struct assay_error *err)
{
    (void)from;
    memset(host, 0, bytes);
    return assay_backend_status(backend, err);
}

static void pretend_mark(struct assay_backend *backend)
{
    (void)backend;
}

static void pretend_launch(struct assay_backend *backend, const struct assay_op *op)
{
    (void)backend;
    (void)op;
}

static void pretend_backward(struct assay_backend *backend, const struct assay_op *op,
                             const struct assay_op *d)
{
    (void)d;
    pretend_launch(backend, op);
}

void assay_copy_for_dry_run(struct assay_backend *copy, const struct assay_backend *backend)
{
    *copy = (struct assay_backend){.matmul_input_type = backend->matmul_input_type,
                                   .matrix_type = backend->matrix_type,
                                   .lacks_bf16 = backend->lacks_bf16,
                                   .best = backend->best,
                                   .limits = backend->limits,
                                   .alloc = pretend_alloc,
                                   .release = pretend_release,
                                   .fill = pretend_fill,
                                   .upload = pretend_upload,
                                   .download = pretend_download,
                                   .copy = pretend_copy,
                                   .stream_in = pretend_stream_in,
                                   .mark = pretend_mark,
                                   .finish = pretend_finish};
    memcpy(copy->name, backend->name, sizeof copy->name);
    assay_add_kernels(copy, backend->kernels, backend->kernel_count);
    for (size_t i = 0; i < copy->kernel_count; i++)
        copy->kernels[i].launch = pretend_launch;
    for (enum assay_op_kind kind = 0; kind < ASSAY_OP_LIMIT; kind++)
        if (backend->backward[kind].launch)
            copy->backward[kind] = (struct assay_backward_entry){
                .launch = pretend_backward, .workspace = backend->backward[kind].workspace};
}
