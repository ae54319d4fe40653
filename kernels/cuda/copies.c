/* The CUDA back end's copies. A large one between host and device passes through two slots of
 * pinned memory: the host's threads work on one while the copy engine works on the other. The
 * driver would do the same with one thread, at a fraction of the bus's speed. */
#include "kernels/cuda/internal.h"

enum {
    LEAST_STAGED_BYTES = 4 << 20,
    THREAD_BYTES = 1 << 19, /* that a thread copies at once */
};

static void fill_bytes(struct assay_backend *backend, void *to, int byte, size_t bytes)
{
    struct assay_cuda *cuda = (struct assay_cuda *)backend;
    assay_cuda_ok(cuda, cudaMemsetAsync(to, byte, bytes, cuda->stream), "a fill");
}

static void copy(struct assay_backend *backend, void *to, const void *from, size_t bytes)
{
    struct assay_cuda *cuda = (struct assay_cuda *)backend;
    assay_cuda_ok(cuda, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, cuda->stream),
                  "a copy");
}

static struct assay_staging *next_slot(struct assay_cuda *cuda)
{
    return &cuda->staging[cuda->next_slot++ % ASSAY_STAGING_SLOTS];
}

static void copy_on_host(char *to, const char *from, size_t bytes)
{
#pragma omp parallel for
    for (size_t at = 0; at < bytes; at += THREAD_BYTES)
        memcpy(to + at, from + at, assay_min(THREAD_BYTES, bytes - at));
}

static void upload_staged(struct assay_cuda *cuda, char *to, const char *host, size_t bytes)
{
    const char *doing = "an upload";
    for (size_t at = 0; at < bytes && !cuda->backend.failed; at += ASSAY_STAGING_BYTES) {
        const struct assay_staging *slot = next_slot(cuda);
        const size_t size = assay_min(ASSAY_STAGING_BYTES, bytes - at);
        assay_cuda_ok(cuda, cudaEventSynchronize(slot->copied), doing);
        copy_on_host(slot->host, host + at, size);
        assay_cuda_ok(
            cuda, cudaMemcpyAsync(to + at, slot->host, size, cudaMemcpyHostToDevice, cuda->stream),
            doing);
        assay_cuda_ok(cuda, cudaEventRecord(slot->copied, cuda->stream), doing);
    }
}

static void upload(struct assay_backend *backend, void *to, const void *host, size_t bytes)
{
    struct assay_cuda *cuda = (struct assay_cuda *)backend;
    if (bytes >= LEAST_STAGED_BYTES)
        upload_staged(cuda, to, host, bytes);
    else
        assay_cuda_ok(cuda, cudaMemcpyAsync(to, host, bytes, cudaMemcpyHostToDevice, cuda->stream),
                      "an upload");
}

/* Queues the copy of as many of the bytes as a slot takes. */
static const struct assay_staging *start_download(struct assay_cuda *cuda, const char *from,
                                                  size_t bytes)
{
    const char *doing = "a download";
    const struct assay_staging *slot = next_slot(cuda);
    assay_cuda_ok(cuda, cudaStreamWaitEvent(cuda->stream, slot->copied, 0), doing);
    assay_cuda_ok(cuda,
                  cudaMemcpyAsync(slot->host, from, assay_min(ASSAY_STAGING_BYTES, bytes),
                                  cudaMemcpyDeviceToHost, cuda->stream),
                  doing);
    assay_cuda_ok(cuda, cudaEventRecord(slot->copied, cuda->stream), doing);
    return slot;
}

static void download_staged(struct assay_cuda *cuda, char *host, const char *from, size_t bytes)
{
    const struct assay_staging *slot = start_download(cuda, from, bytes);
    for (size_t at = 0; at < bytes && !cuda->backend.failed; at += ASSAY_STAGING_BYTES) {
        const struct assay_staging *arriving = slot;
        const size_t end = assay_min(at + ASSAY_STAGING_BYTES, bytes);
        if (end < bytes)
            slot = start_download(cuda, from + end, bytes - end);
        if (assay_cuda_ok(cuda, cudaEventSynchronize(arriving->copied), "a download"))
            copy_on_host(host + at, arriving->host, end - at);
    }
}

static int download(struct assay_backend *backend, void *host, const void *from, size_t bytes,
                    struct assay_error *err)
{
    struct assay_cuda *cuda = (struct assay_cuda *)backend;
    if (bytes >= LEAST_STAGED_BYTES)
        download_staged(cuda, host, from, bytes);
    else
        assay_cuda_ok(cuda,
                      cudaMemcpyAsync(host, from, bytes, cudaMemcpyDeviceToHost, cuda->stream),
                      "a download");
    return backend->finish(backend, err);
}

static void mark(struct assay_backend *backend)
{
    struct assay_cuda *cuda = (struct assay_cuda *)backend;
    assay_cuda_ok(cuda, cudaEventRecord(cuda->marked, cuda->stream), "a mark");
}

static int stream_in(struct assay_backend *backend, void *to, size_t rows, size_t row_bytes,
                     assay_filler *fill, void *context, struct assay_error *err)
{
    struct assay_cuda *cuda = (struct assay_cuda *)backend;
    const char *doing = "an upload of weights";
    ASSAY_PLANT(if (assay_fault_in(NULL).kind != ASSAY_FAULT_STREAM_RACE))
    assay_cuda_ok(cuda, cudaStreamWaitEvent(cuda->copy_stream, cuda->marked, 0), doing);
    size_t step = ASSAY_STAGING_BYTES / row_bytes;
    if (step == 0)
        assay_cuda_fail(cuda, doing, "a row is too long");
    for (size_t row = 0; row < rows && !cuda->backend.failed; row += step) {
        size_t count = assay_min(step, rows - row);
        const struct assay_staging *slot = next_slot(cuda);
        void *host = slot->host;
        cudaEvent_t copied = slot->copied;
        assay_cuda_ok(cuda, cudaEventSynchronize(copied), doing);
        if (fill(context, host, row, count, err) != 0)
            return -1;
        assay_cuda_ok(cuda,
                      cudaMemcpyAsync((char *)to + row * row_bytes, host, count * row_bytes,
                                      cudaMemcpyHostToDevice, cuda->copy_stream),
                      doing);
        assay_cuda_ok(cuda, cudaEventRecord(copied, cuda->copy_stream), doing);
        ASSAY_PLANT(if (assay_fault_in(NULL).kind != ASSAY_FAULT_STREAM_RACE))
        assay_cuda_ok(cuda, cudaStreamWaitEvent(cuda->stream, copied, 0), doing);
    }
    return assay_backend_status(&cuda->backend, err);
}

void assay_add_copies_cuda(struct assay_backend *backend)
{
    backend->fill = fill_bytes;
    backend->copy = copy;
    backend->upload = upload;
    backend->download = download;
    backend->mark = mark;
    backend->stream_in = stream_in;
}
