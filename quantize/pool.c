#include "quantize/pool.h"

#include <omp.h>

#include "base/parallel.h"
#include "kernels/device.h"
#include "quantize/encode/neighbours.h"

enum {
    LIBRARY_BYTES = 64 << 20, /* for each worker */
    STACK_BYTES = 3 << 29,    /* which the driver sets aside for the threads of the encoders */
};

struct hand {
    omp_lock_t lock;
    struct assay_worker worker; /* its back end is opened by its first user */
};

struct assay_crew {
    struct assay_worker chief;
    bool loaded[ASSAY_LATTICE_LIMIT], counted;
    size_t count;
    struct hand hands[];
};

struct assay_worker *assay_crew_open(struct assay_backend *backend, struct assay_error *err)
{
    const bool on_cpu = assay_is_cpu(backend);
    const struct assay_cuda_encoders *encoders =
        on_cpu ? NULL : assay_module_symbol(ASSAY_ENCODERS_SYMBOL, err);
    const size_t count = on_cpu ? (size_t)omp_get_max_threads() : ASSAY_CARD_WORKERS;
    struct assay_crew *crew =
        on_cpu || encoders ? assay_alloc(1, sizeof *crew + count * sizeof *crew->hands, err) : NULL;
    if (!crew)
        return NULL;
    crew->count = count;
    crew->chief = (struct assay_worker){.crew = crew,
                                        .algebra = on_cpu ? &assay_host_algebra : encoders->algebra,
                                        .encoders = encoders};
    for (size_t i = 0; i < count; i++) {
        omp_init_lock(&crew->hands[i].lock);
        crew->hands[i].worker = crew->chief;
    }
    crew->chief.backend = backend;
    return &crew->chief;
}

static void rest(struct assay_worker *worker)
{
    struct assay_area *areas[] = {&worker->stored, &worker->values,  &worker->spare,
                                  &worker->blocks, &worker->results, &worker->factor};
    for (size_t a = 0; a < ASSAY_COUNT(areas); a++)
        assay_area_release(areas[a], worker->backend);
}

void assay_crew_rest(struct assay_worker *chief)
{
    rest(chief);
    for (size_t i = 0; i < chief->crew->count; i++)
        rest(&chief->crew->hands[i].worker);
}

void assay_crew_close(struct assay_worker *chief)
{
    if (!chief)
        return;
    struct assay_crew *crew = chief->crew;
    assay_crew_rest(chief);
    for (size_t i = 0; i < crew->count; i++) {
        assay_backend_close(crew->hands[i].worker.backend);
        omp_destroy_lock(&crew->hands[i].lock);
    }
    free(crew);
}

size_t assay_crew_overhead(const struct assay_worker *chief)
{
    return chief->encoders && !chief->crew->counted
               ? (size_t)ASSAY_CARD_WORKERS * LIBRARY_BYTES + STACK_BYTES
               : 0;
}

void assay_crew_count_overhead(struct assay_worker *chief)
{
    chief->backend->memory_used += assay_crew_overhead(chief);
    chief->crew->counted = true;
}

int assay_crew_do(struct assay_worker *chief, assay_chore *chore, void *context, size_t index,
                  struct assay_error *err)
{
    struct hand *hand = &chief->crew->hands[(size_t)omp_get_thread_num() % chief->crew->count];
    struct assay_worker *worker = &hand->worker;
    int status = -1;
    omp_set_lock(&hand->lock);
    if (!worker->backend)
        worker->backend = assay_device_open(chief->backend->name, err);
    if (worker->backend && worker->encoders)
        worker->encoders->enter(worker->backend);
    if (worker->backend && chore(context, index, worker, err) == 0)
        status = worker->backend->finish(worker->backend, err);
    omp_unset_lock(&hand->lock);
    return status;
}

struct sharing {
    struct assay_worker *chief;
    assay_chore *chore;
    void *context;
};

static int do_shared(void *context, size_t index, void *scratch, struct assay_error *err)
{
    (void)scratch;
    const struct sharing *job = context;
    return assay_crew_do(job->chief, job->chore, job->context, index, err);
}

int assay_share_out(struct assay_worker *worker, assay_chore *chore, void *context, size_t count,
                    struct assay_error *err)
{
    if (worker == &worker->crew->chief)
        return worker->backend->finish(worker->backend, err) != 0
                   ? -1
                   : assay_parallel(do_shared, &(struct sharing){worker, chore, context}, count, 0,
                                    err);
    for (size_t index = 0; index < count; index++)
        if (chore(context, index, worker, err) != 0)
            return -1;
    return 0;
}

void assay_worker_prepare(struct assay_worker *worker, const struct assay_type *type)
{
    const enum assay_lattice lattice = assay_prepare_neighbours(type);
    if (!worker->encoders || lattice == ASSAY_LATTICE_LIMIT)
        return;
#pragma omp critical(assay_crew)
    if (!worker->crew->loaded[lattice]) {
        worker->encoders->load_neighbours(worker->backend, (int)lattice,
                                          &assay_neighbours[lattice]);
        worker->crew->loaded[lattice] = true;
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

int assay_worker_read(struct assay_view *values, struct assay_worker *worker,
                      const struct assay_source *source, const struct assay_tensor *tensor,
                      size_t first_row, size_t rows, struct assay_error *err)
{
    struct assay_backend *backend = worker->backend;
    *values = assay_view_of(&assay_types[ASSAY_F32], rows, tensor->cols);
    backend->mark(backend);
    if (assay_area_reserve(&worker->stored, backend, rows * tensor->row_bytes, err) != 0 ||
        assay_area_reserve(&worker->values, backend, rows * values->stride, err) != 0 ||
        backend->stream_in(backend, worker->stored.data, rows, tensor->row_bytes, read_rows,
                           &(struct reading){source, tensor, first_row}, err) != 0)
        return -1;
    values->data = worker->values.data;
    assay_run(backend, &(struct assay_op){.kind = ASSAY_OP_DECODE,
                                          .name = tensor->name,
                                          .layer = -1,
                                          .out = *values,
                                          .in = {.data = worker->stored.data,
                                                 .type = tensor->type,
                                                 .rows = rows,
                                                 .cols = tensor->cols,
                                                 .stride = tensor->row_bytes}});
    return 0;
}
