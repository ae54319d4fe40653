#include "quantize/offload.h"

#include <omp.h>
#include <stdio.h>

#include "kernels/area.h"
#include "kernels/device.h"
#include "quantize/cuda_encoders.h"
#include "quantize/encode/neighbours.h"

enum {
    LANES = 8 /* as many as a card has queues, by default */
};

struct lane {
    omp_lock_t lock;
    struct assay_backend *backend; /* opened by its first user */
    struct assay_area stored, values, importance, blocks, unusable;
};

struct assay_offload {
    char device[32];
    const struct assay_cuda_encoders *encoders;
    bool loaded[ASSAY_LATTICE_LIMIT];
    struct lane lanes[LANES];
};

struct assay_offload *assay_offload_open(const char *device, struct assay_error *err)
{
    const struct assay_cuda_encoders *encoders = assay_module_symbol(ASSAY_ENCODERS_SYMBOL, err);
    struct assay_offload *offload = encoders ? assay_alloc(1, sizeof *offload, err) : NULL;
    if (!offload)
        return NULL;
    snprintf(offload->device, sizeof offload->device, "%s", device);
    offload->encoders = encoders;
    for (size_t i = 0; i < LANES; i++)
        omp_init_lock(&offload->lanes[i].lock);
    return offload;
}

void assay_offload_close(struct assay_offload *offload)
{
    for (size_t i = 0; offload && i < LANES; i++) {
        struct lane *lane = &offload->lanes[i];
        struct assay_area *areas[] = {&lane->stored, &lane->values, &lane->importance,
                                      &lane->blocks, &lane->unusable};
        for (size_t a = 0; a < ASSAY_COUNT(areas); a++)
            assay_area_release(areas[a], lane->backend);
        assay_backend_close(lane->backend);
        omp_destroy_lock(&lane->lock);
    }
    free(offload);
}

int assay_refuse_weight(const struct assay_tensor *tensor, struct assay_error *err)
{
    return assay_fail(err, "%s holds a NaN or an infinite weight", tensor->name);
}

static int read_rows(void *context, void *host, size_t first_row, size_t rows,
                     struct assay_error *err)
{
    const struct assay_strip *strip = context;
    return strip->source->read(strip->source, strip->tensor, host, strip->first_row + first_row,
                               rows, err);
}

static void load_neighbours(struct assay_offload *offload, struct assay_backend *backend,
                            const struct assay_type *type)
{
    enum assay_lattice lattice = assay_prepare_neighbours(type);
#pragma omp critical(assay_offload)
    if (lattice < ASSAY_LATTICE_LIMIT && !offload->loaded[lattice]) {
        offload->encoders->load_neighbours(backend, (int)lattice, &assay_neighbours[lattice]);
        offload->loaded[lattice] = true;
    }
}

static int encode_in(struct assay_offload *offload, struct lane *lane, void *out,
                     struct assay_strip strip, struct assay_error *err)
{
    struct assay_backend *backend = lane->backend;
    const struct assay_tensor *tensor = strip.tensor;
    struct assay_op decode = {
        .kind = ASSAY_OP_DECODE,
        .name = tensor->name,
        .layer = -1,
        .out = assay_view_of(&assay_types[ASSAY_F32], strip.rows, tensor->cols),
        .in = {.type = tensor->type,
               .rows = strip.rows,
               .cols = tensor->cols,
               .stride = tensor->row_bytes},
    };
    struct assay_view blocks = {.type = strip.type,
                                .rows = strip.rows,
                                .cols = tensor->cols,
                                .stride = assay_row_bytes(strip.type, tensor->cols)};
    uint32_t unusable = 0;
    offload->encoders->enter(backend);
    load_neighbours(offload, backend, strip.type);
    if (assay_area_reserve(&lane->stored, backend, strip.rows * tensor->row_bytes, err) != 0 ||
        assay_area_reserve(&lane->values, backend, strip.rows * decode.out.stride, err) != 0 ||
        assay_area_reserve(&lane->blocks, backend, strip.rows * blocks.stride, err) != 0 ||
        assay_area_fill(&lane->unusable, backend, &unusable, sizeof unusable, err) != 0 ||
        (strip.importance && assay_area_fill(&lane->importance, backend, strip.importance,
                                             tensor->cols * sizeof(float), err) != 0) ||
        backend->stream_in(backend, lane->stored.data, strip.rows, tensor->row_bytes, read_rows,
                           &strip, err) != 0)
        return -1;

    decode.in.data = lane->stored.data;
    decode.out.data = lane->values.data;
    blocks.data = lane->blocks.data;
    assay_run(backend, &decode);
    offload->encoders->encode(
        backend, &(struct assay_encoding){blocks, decode.out,
                                          strip.importance ? lane->importance.data : NULL,
                                          lane->unusable.data, strip.quick});
    /* A download that had to wait for the kernel would hold up the other lanes' downloads. */
    if (backend->finish(backend, err) != 0 ||
        backend->download(backend, out, blocks.data, strip.rows * blocks.stride, err) != 0 ||
        backend->download(backend, &unusable, lane->unusable.data, sizeof unusable, err) != 0)
        return -1;
    return unusable ? assay_refuse_weight(tensor, err) : 0;
}

int assay_offload_encode(struct assay_offload *offload, void *out, const struct assay_strip *strip,
                         struct assay_error *err)
{
    struct lane *lane = &offload->lanes[omp_get_thread_num() % LANES];
    omp_set_lock(&lane->lock);
    if (!lane->backend)
        lane->backend = assay_device_open(offload->device, err);
    int status = lane->backend ? encode_in(offload, lane, out, *strip, err) : -1;
    omp_unset_lock(&lane->lock);
    return status;
}
