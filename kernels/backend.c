#include "kernels/backend.h"

struct assay_kernel_entry *assay_pick_kernel(struct assay_backend *backend,
                                             const struct assay_op *op)
{
    const struct assay_type *type = op->weight.type ? op->weight.type : op->in.type;
    for (size_t i = 0; i < backend->kernel_count; i++) {
        struct assay_kernel_entry *entry = &backend->kernels[i];
        if (entry->kind == op->kind && !(entry->needs & op->off) &&
            (!entry->type || entry->type == type) && (!entry->takes || entry->takes(op)))
            return entry;
    }
    return NULL;
}

static void launch_recorded(struct assay_backend *backend, bool as_graph)
{
    const struct assay_op *ops = (const struct assay_op *)backend->recorded.data;
    size_t count = backend->recorded.size / sizeof *ops;
    backend->recorded.size = 0;
    if (!backend->failed)
        backend->failed = assay_buffer_check(&backend->recorded, &backend->failure) != 0;
    if (as_graph && count && !backend->failed)
        backend->launch_graph(backend, ops, count);
    for (size_t i = 0; !as_graph && i < count && !backend->failed; i++)
        assay_launch(backend, &ops[i]);
}

void assay_graph_begin(struct assay_backend *backend)
{
    backend->recording = backend->launch_graph && !backend->observe_before;
}

void assay_graph_end(struct assay_backend *backend)
{
    launch_recorded(backend, true);
    backend->recording = false;
}

void *assay_claim(struct assay_backend *backend, size_t bytes, struct assay_error *err)
{
    if (backend->memory_limit && backend->memory_used + bytes > backend->memory_limit) {
        assay_fail_machine(err, "%s cannot spare %zu MiB more: %zu of its %zu MiB are in use",
                           backend->name, assay_ceil_div(bytes, 1 << 20),
                           backend->memory_used >> 20, backend->memory_limit >> 20);
        return NULL;
    }
    void *memory = backend->alloc(backend, bytes, err);
    backend->memory_used += memory ? bytes : 0;
    backend->memory_peak = assay_max(backend->memory_peak, backend->memory_used);
    return memory;
}

void assay_release(struct assay_backend *backend, void *memory, size_t bytes)
{
    if (!memory)
        return;
    launch_recorded(backend, false);
    backend->release(backend, memory);
    backend->memory_used -= bytes;
}

int assay_limit_memory(struct assay_backend *backend, size_t bytes, struct assay_error *err)
{
    if (bytes && !backend->memory_limit)
        return assay_fail(err, "--gpu-memory was given, but the device is the CPU");
    backend->memory_limit = bytes ? assay_min(bytes, backend->memory_limit) : backend->memory_limit;
    return 0;
}

/* NULL for no bytes. */
static void *workspace_of(struct assay_backend *backend, size_t bytes)
{
    if (bytes > backend->workspace_bytes) {
        /* It should seldom move, which would cost every graph. */
        bytes = assay_max(bytes, 4 << 20);
        assay_release(backend, backend->workspace, backend->workspace_bytes);
        backend->workspace = assay_claim(backend, bytes, &backend->failure);
        backend->workspace_bytes = backend->workspace ? bytes : 0;
        backend->failed |= !backend->workspace;
    }
    return bytes ? backend->workspace : NULL;
}

/* Gives `op` its kernel and that kernel's workspace. */
static bool prepare(struct assay_backend *backend, struct assay_op *op)
{
    struct assay_kernel_entry *entry = backend->failed ? NULL : assay_pick_kernel(backend, op);
    if (!entry) {
        if (!backend->failed)
            assay_fail_machine(&backend->failure, "%s has no kernel for %s", backend->name,
                               op->name);
        backend->failed = true;
        return false;
    }
    entry->runs++;
    op->kernel = entry;
    op->workspace = workspace_of(backend, entry->workspace ? entry->workspace(op) : 0);
    return !backend->failed;
}

static void submit(struct assay_backend *backend, const struct assay_op *op)
{
    if (backend->recording)
        assay_buffer_append(&backend->recorded, op, sizeof *op);
    else
        assay_launch(backend, op);
}

void assay_queue(struct assay_backend *backend, const struct assay_op *op)
{
    struct assay_op ready = *op;
    if (prepare(backend, &ready))
        submit(backend, &ready);
}

void assay_queue_backward(struct assay_backend *backend, const struct assay_op *op,
                          const struct assay_op *d)
{
    const struct assay_backward_entry *entry = &backend->backward[op->kind];
    struct assay_op ready = *d;
    if (!backend->failed && !entry->launch) {
        assay_fail_machine(&backend->failure, "%s has no backward kernel for %s", backend->name,
                           op->name);
        backend->failed = true;
    }
    if (!backend->failed && entry->workspace)
        ready.workspace = workspace_of(backend, entry->workspace(op));
    if (!backend->failed)
        entry->launch(backend, op, &ready);
}

void assay_op_run(struct assay_backend *backend, const struct assay_op *op)
{
    struct assay_op ready = *op;
    if (!prepare(backend, &ready))
        return;
    if (backend->observe_before)
        backend->observe_before(backend->observer, backend, &ready);
    submit(backend, &ready);
    if (backend->observe_after)
        backend->observe_after(backend->observer, backend, &ready);
}

const struct assay_type *assay_matmul_input_type(const struct assay_backend *backend, unsigned off)
{
    return off & ASSAY_TENSOR_CORES ? &assay_types[ASSAY_F32] : backend->matmul_input_type;
}

const struct assay_type *assay_matrix_type(const struct assay_backend *backend, unsigned off)
{
    if (backend->matrix_type && off & ASSAY_TENSOR_CORES)
        return &assay_types[ASSAY_F32];
    return backend->matrix_type;
}

void assay_backend_close(struct assay_backend *backend)
{
    if (!backend)
        return;
    assay_release(backend, backend->workspace, backend->workspace_bytes);
    assay_buffer_free(&backend->recorded);
    backend->close(backend);
}
