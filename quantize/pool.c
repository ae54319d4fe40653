#include "quantize/pool.h"

#include <omp.h>

#include "base/parallel.h"
#include "kernels/device.h"
#include "quantize/encode/neighbours.h"

enum {
    LIBRARY_BYTES = 64 << 20, /* for each pool thread */
    STACK_BYTES = 3 << 29,    /* which the driver sets aside for the threads of the encoders */
};

struct slot {
    omp_lock_t lock;
    struct assay_pool_thread thread; /* its back end is opened by its first user */
};

struct assay_pool {
    struct assay_pool_thread main_thread;
    bool loaded[ASSAY_LATTICE_LIMIT], counted;
    size_t count;
    struct slot slots[];
};

struct assay_pool_thread *assay_pool_open(struct assay_backend *backend, struct assay_error *err)
{
    const bool on_cpu = assay_is_cpu(backend);
    const struct assay_cuda_encoders *encoders = NULL;
    if (!on_cpu) {
        encoders = assay_module_symbol(ASSAY_ENCODERS_SYMBOL, err);
        if (!encoders)
            return NULL;
    }
    const size_t count = on_cpu ? (size_t)omp_get_max_threads() : ASSAY_GPU_THREADS;
    struct assay_pool *pool = assay_alloc(1, sizeof *pool + count * sizeof *pool->slots, err);
    if (!pool)
        return NULL;
    pool->count = count;
    pool->main_thread =
        (struct assay_pool_thread){.pool = pool,
                                   .algebra = on_cpu ? &assay_host_algebra : encoders->algebra,
                                   .encoders = encoders};
    for (size_t i = 0; i < count; i++) {
        omp_init_lock(&pool->slots[i].lock);
        pool->slots[i].thread = pool->main_thread;
    }
    pool->main_thread.backend = backend;
    return &pool->main_thread;
}

static void release_areas(struct assay_pool_thread *thread)
{
    struct assay_area *areas[] = {&thread->stored, &thread->values,  &thread->spare,
                                  &thread->blocks, &thread->results, &thread->factor,
                                  &thread->rounded};
    for (size_t a = 0; a < ASSAY_COUNT(areas); a++)
        assay_area_release(areas[a], thread->backend);
}

void assay_pool_trim(struct assay_pool_thread *main_thread)
{
    release_areas(main_thread);
    for (size_t i = 0; i < main_thread->pool->count; i++)
        release_areas(&main_thread->pool->slots[i].thread);
}

void assay_pool_close(struct assay_pool_thread *main_thread)
{
    if (!main_thread)
        return;
    struct assay_pool *pool = main_thread->pool;
    assay_pool_trim(main_thread);
    for (size_t i = 0; i < pool->count; i++) {
        assay_backend_close(pool->slots[i].thread.backend);
        omp_destroy_lock(&pool->slots[i].lock);
    }
    free(pool);
}

size_t assay_pool_overhead(const struct assay_pool_thread *main_thread)
{
    if (!main_thread->encoders || main_thread->pool->counted)
        return 0;
    return (size_t)ASSAY_GPU_THREADS * LIBRARY_BYTES + STACK_BYTES;
}

void assay_pool_count_overhead(struct assay_pool_thread *main_thread)
{
    main_thread->backend->memory_used += assay_pool_overhead(main_thread);
    main_thread->pool->counted = true;
}

int assay_pool_do(struct assay_pool_thread *main_thread, assay_work_item *work_item, void *context,
                  size_t index, struct assay_error *err)
{
    struct slot *slot =
        &main_thread->pool->slots[(size_t)omp_get_thread_num() % main_thread->pool->count];
    struct assay_pool_thread *thread = &slot->thread;
    int status = -1;
    omp_set_lock(&slot->lock);
    if (!thread->backend)
        thread->backend = assay_device_open(main_thread->backend->name, err);
    if (!thread->backend)
        goto done;
    if (thread->encoders)
        thread->encoders->enter(thread->backend);
    if (work_item(context, index, thread, err) == 0)
        status = thread->backend->finish(thread->backend, err);
done:
    omp_unset_lock(&slot->lock);
    return status;
}

struct shared_items {
    struct assay_pool_thread *main_thread;
    assay_work_item *work_item;
    void *context;
};

static int do_shared(void *context, size_t index, void *scratch, struct assay_error *err)
{
    (void)scratch;
    const struct shared_items *job = context;
    return assay_pool_do(job->main_thread, job->work_item, job->context, index, err);
}

int assay_pool_for_each(struct assay_pool_thread *thread, assay_work_item *work_item, void *context,
                        size_t count, struct assay_error *err)
{
    if (thread == &thread->pool->main_thread) {
        struct shared_items items = {
            .main_thread = thread, .work_item = work_item, .context = context};
        if (thread->backend->finish(thread->backend, err) != 0)
            return -1;
        return assay_parallel(do_shared, &items, count, 0, err);
    }
    for (size_t index = 0; index < count; index++)
        if (work_item(context, index, thread, err) != 0)
            return -1;
    return 0;
}

void assay_thread_prepare(struct assay_pool_thread *thread, const struct assay_type *type)
{
    const enum assay_lattice lattice = assay_prepare_neighbours(type);
    if (!thread->encoders || lattice == ASSAY_LATTICE_LIMIT)
        return;
#pragma omp critical(assay_pool)
    if (!thread->pool->loaded[lattice]) {
        thread->encoders->load_neighbours(thread->backend, (int)lattice,
                                          &assay_neighbours[lattice]);
        thread->pool->loaded[lattice] = true;
    }
}

struct reading {
    const struct assay_source *source;
    const struct assay_tensor *tensor;
    size_t first_row;
};

static int read_rows(void *context, void *host, size_t first_row, size_t rows,
                     struct assay_error *err)
{
    const struct reading *job = context;
    return job->source->read(job->source, job->tensor, host, job->first_row + first_row, rows, err);
}

int assay_thread_read(struct assay_view *values, struct assay_pool_thread *thread,
                      const struct assay_source *source, const struct assay_tensor *tensor,
                      size_t first_row, size_t rows, struct assay_error *err)
{
    struct assay_backend *backend = thread->backend;
    *values = assay_view_of(&assay_types[ASSAY_F32], rows, tensor->cols);
    backend->mark(backend);
    if (assay_area_reserve(&thread->stored, backend, rows * tensor->row_bytes, err) != 0 ||
        assay_area_reserve(&thread->values, backend, rows * values->stride, err) != 0 ||
        backend->stream_in(backend, thread->stored.data, rows, tensor->row_bytes, read_rows,
                           &(struct reading){source, tensor, first_row}, err) != 0)
        return -1;
    values->data = thread->values.data;
    assay_op_run(backend, &(struct assay_op){.kind = ASSAY_OP_DECODE,
                                             .name = tensor->name,
                                             .layer = -1,
                                             .out = *values,
                                             .in = {.data = thread->stored.data,
                                                    .type = tensor->type,
                                                    .rows = rows,
                                                    .cols = tensor->cols,
                                                    .stride = tensor->row_bytes}});
    return 0;
}
