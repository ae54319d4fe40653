#include "engine/weights.h"

#include "base/parallel.h"

enum {
    ALIGNMENT = 256,
    TASK_BYTES = 1 << 20,
};

struct item {
    const struct assay_tensor *tensor;
    struct assay_view *view;
    const struct assay_type *decoded_type; /* NULL to use it as stored */
    size_t stored_at, decoded_at;
};

struct layout {
    struct item items[2 * ASSAY_ROLE_LIMIT];
    size_t count, stored_bytes, decoded_bytes;
};

struct reading {
    const struct assay_source *source;
    const struct assay_tensor *tensor;
    char *host;
    size_t first_row, rows, rows_per_task;
};

static int read_some(void *context, size_t index, void *scratch, struct assay_error *err)
{
    (void)scratch;
    const struct reading *job = context;
    size_t row = index * job->rows_per_task;
    return job->source->read(job->source, job->tensor, job->host + row * job->tensor->row_bytes,
                             job->first_row + row, assay_min(job->rows_per_task, job->rows - row),
                             err);
}

/* One thread cannot copy from the page cache as fast as a GPU takes the bytes. */
static int fill(void *context, void *host, size_t first_row, size_t rows, struct assay_error *err)
{
    struct reading *job = context;
    job->host = host;
    job->first_row = first_row;
    job->rows = rows;
    job->rows_per_task = assay_ceil_div(TASK_BYTES, job->tensor->row_bytes);
    return assay_parallel(read_some, job, assay_ceil_div(rows, job->rows_per_task), 0, err);
}

static void place(struct layout *layout, const struct assay_tensor *tensor, struct assay_view *view,
                  const struct assay_type *decoded_type)
{
    *view = (struct assay_view){0};
    if (!tensor)
        return;
    layout->items[layout->count++] =
        (struct item){tensor, view, decoded_type, layout->stored_bytes, layout->decoded_bytes};
    layout->stored_bytes += assay_round_up(tensor->bytes, ALIGNMENT);
    if (decoded_type) {
        *view = assay_view_of(decoded_type, tensor->rows, tensor->cols);
        layout->decoded_bytes += assay_round_up(view->rows * view->stride, ALIGNMENT);
    }
}

static void lay_out(struct layout *layout, struct assay_weights *weights,
                    const struct assay_backend *backend)
{
    const struct assay_type *f32 = &assay_types[ASSAY_F32];
    const struct assay_type *matrix =
        weights->as_stored ? NULL : assay_matrix_type(backend, weights->off);
    for (size_t role = 0; role < ASSAY_ROLE_LIMIT; role++) {
        const struct assay_role_info *info = &assay_roles[role];
        const struct assay_type *type = info->rows == ASSAY_ONE ? f32 : matrix;
        place(layout, weights->stage->weights[role], &weights->weights[role],
              info->part == ASSAY_IN_EMBEDDING ? NULL : type);
        place(layout, weights->stage->biases[role], &weights->biases[role], f32);
    }
}

static void make_ready(struct assay_weights *weights, struct assay_backend *backend,
                       const struct item *item)
{
    const struct assay_tensor *tensor = item->tensor;
    struct assay_view stored = {.data = (char *)weights->stored.data + item->stored_at,
                                .type = tensor->type,
                                .rows = tensor->rows,
                                .cols = tensor->cols,
                                .stride = tensor->row_bytes,
                                .stored = true};
    if (!item->decoded_type) {
        *item->view = stored;
        weights->stored_in_use = true;
        return;
    }
    item->view->data = (char *)weights->decoded.data + item->decoded_at;
    assay_run(backend, &(struct assay_op){.kind = ASSAY_OP_DECODE,
                                          .name = tensor->name,
                                          .layer = weights->stage->layer,
                                          .out = *item->view,
                                          .in = stored,
                                          .off = weights->off});
}

int assay_weights_load(struct assay_weights *weights, struct assay_backend *backend,
                       const struct assay_source *source, const struct assay_stage *stage,
                       struct assay_error *err)
{
    struct layout layout = {0};
    weights->stage = stage;
    lay_out(&layout, weights, backend);
    if (assay_area_reserve(&weights->stored, backend, layout.stored_bytes, err) != 0 ||
        assay_area_reserve(&weights->decoded, backend, layout.decoded_bytes, err) != 0)
        return -1;

    bool serial = weights->off & ASSAY_OVERLAP;
    if (serial && backend->finish(backend, err) != 0)
        return -1;
    if (weights->stored_in_use)
        backend->mark(backend);
    weights->stored_in_use = false;
    for (const struct item *item = layout.items; item < layout.items + layout.count; item++) {
        struct reading reading = {.source = source, .tensor = item->tensor};
        if (backend->stream_in(backend, (char *)weights->stored.data + item->stored_at,
                               item->tensor->rows, item->tensor->row_bytes, fill, &reading,
                               err) != 0)
            return -1;
    }
    if (serial && backend->finish(backend, err) != 0)
        return -1;
    for (size_t i = 0; i < layout.count; i++)
        make_ready(weights, backend, &layout.items[i]);
    backend->mark(backend);
    return 0;
}

void assay_weights_release(struct assay_weights *weights, struct assay_backend *backend)
{
    assay_area_release(&weights->stored, backend);
    assay_area_release(&weights->decoded, backend);
}
