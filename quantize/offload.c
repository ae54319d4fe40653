#include "quantize/offload.h"

int assay_refuse_weight(const struct assay_tensor *tensor, struct assay_error *err)
{
    return assay_fail(err, "%s holds a NaN or an infinite weight", tensor->name);
}

struct encoding {
    void *out;
    const struct assay_strip *strip;
};

static int encode_strip(void *context, size_t index, struct assay_pool_thread *thread,
                        struct assay_error *err)
{
    (void)index;
    const struct encoding *job = context;
    const struct assay_strip *strip = job->strip;
    const struct assay_tensor *tensor = strip->tensor;
    struct assay_backend *backend = thread->backend;
    struct assay_view values, blocks = {.type = strip->type,
                                        .rows = strip->rows,
                                        .cols = tensor->cols,
                                        .stride = assay_row_bytes(strip->type, tensor->cols)};
    uint32_t unusable = 0;
    assay_thread_prepare(thread, strip->type);
    if (assay_area_reserve(&thread->blocks, backend, blocks.rows * blocks.stride, err) != 0 ||
        assay_area_fill(&thread->results, backend, &unusable, sizeof unusable, err) != 0 ||
        (strip->importance && assay_area_fill(&thread->spare, backend, strip->importance,
                                              tensor->cols * sizeof(float), err) != 0) ||
        assay_thread_read(&values, thread, strip->source, tensor, strip->first_row, strip->rows,
                          err) != 0)
        return -1;
    blocks.data = thread->blocks.data;
    thread->encoders->encode(backend,
                             &(struct assay_encoding){blocks, values,
                                                      strip->importance ? thread->spare.data : NULL,
                                                      thread->results.data, strip->quick});
    /* A download that had to wait for the kernel would hold up the other pool threads' downloads.
     */
    if (backend->finish(backend, err) != 0 ||
        backend->download(backend, job->out, blocks.data, blocks.rows * blocks.stride, err) != 0 ||
        backend->download(backend, &unusable, thread->results.data, sizeof unusable, err) != 0)
        return -1;
    return unusable ? assay_refuse_weight(tensor, err) : 0;
}

int assay_offload_encode(struct assay_pool_thread *main_thread, void *out,
                         const struct assay_strip *strip, struct assay_error *err)
{
    return assay_pool_do(main_thread, encode_strip, &(struct encoding){out, strip}, 0, err);
}
