#include "engine/weights.h"

#include <math.h>

#include "base/parallel.h"
#include "gguf/listed_rows.h"
#include "gguf/scales.h"

enum {
    ALIGNMENT = 256,
    TASK_BYTES = 1 << 20,
};

struct item {
    struct assay_stored_rows rows;
    struct assay_view *view;
    const struct assay_type *decoded_type; /* NULL to use it as stored */
    size_t stored_at, decoded_at;
    float divisor; /* of a bias, if it is not 0 */
    bool is_kept;  /* it is decoded already */
};

struct layout {
    struct item items[3 * ASSAY_ROLE_LIMIT];
    size_t count, stored_bytes, decoded_bytes;
};

struct reading {
    const struct assay_source *source;
    const struct assay_stored_rows *all;
    char *host;
    size_t first_row, rows, rows_per_task;
};

static int read_some(void *context, size_t index, void *scratch, struct assay_error *err)
{
    (void)scratch;
    const struct reading *job = context;
    const struct assay_stored_rows *all = job->all;
    const size_t first = index * job->rows_per_task;
    return job->source->read(job->source, all->tensor, job->host + first * all->tensor->row_bytes,
                             all->first + job->first_row + first,
                             assay_min(job->rows_per_task, job->rows - first), err);
}

/* One thread cannot copy from the page cache as fast as a GPU takes the bytes. */
static int fill(void *context, void *host, size_t first_row, size_t rows, struct assay_error *err)
{
    struct reading *job = context;
    if (job->all->listed)
        return assay_read_listed_rows(host, job->source, job->all->tensor,
                                      job->all->listed + first_row, rows, err);
    job->host = host;
    job->first_row = first_row;
    job->rows = rows;
    job->rows_per_task = assay_ceil_div(TASK_BYTES, job->all->tensor->row_bytes);
    return assay_parallel(read_some, job, assay_ceil_div(rows, job->rows_per_task), 0, err);
}

int assay_stream_rows(struct assay_backend *backend, void *to, const struct assay_source *source,
                      const struct assay_stored_rows *rows, struct assay_error *err)
{
    return backend->stream_in(backend, to, rows->count, rows->tensor->row_bytes, fill,
                              &(struct reading){.source = source, .all = rows}, err);
}

struct assay_view assay_stored_view(void *data, const struct assay_stored_rows *rows)
{
    return (struct assay_view){.data = data,
                               .type = rows->tensor->type,
                               .rows = rows->count,
                               .cols = rows->tensor->cols,
                               .stride = rows->tensor->row_bytes,
                               .stored = true};
}

/* Each slice gets memory of its own, aligned as a tensor's is. A slice of no rows stands for the
 * whole tensor. */
static void place(struct layout *layout, const struct assay_tensor *tensor,
                  struct assay_slice slice, struct assay_view *view,
                  const struct assay_type *decoded_type)
{
    *view = (struct assay_view){0};
    if (!tensor)
        return;
    const size_t rows = slice.rows ? slice.rows : tensor->rows;
    layout->items[layout->count++] = (struct item){.rows = {tensor, NULL, slice.first_row, rows},
                                                   .view = view,
                                                   .decoded_type = decoded_type,
                                                   .stored_at = layout->stored_bytes,
                                                   .decoded_at = layout->decoded_bytes};
    layout->stored_bytes += assay_round_up(rows * tensor->row_bytes, ALIGNMENT);
    if (decoded_type) {
        *view = assay_view_of(decoded_type, rows, tensor->cols);
        layout->decoded_bytes += assay_round_up(view->rows * view->stride, ALIGNMENT);
    }
}

/* The .scale tensor of the matrix `role`, or NULL. */
static const struct assay_tensor *scale_of(const struct assay_source *source,
                                           const struct assay_stage *stage, enum assay_role role)
{
    const struct assay_tensor *holder = assay_holder_of(stage, role);
    return holder && assay_roles[role].form == ASSAY_MATRIX ? assay_scale_of(source, holder) : NULL;
}

static int read_scales(struct assay_weights *weights, const struct assay_source *source,
                       struct assay_error *err)
{
    for (enum assay_role role = 0; role < ASSAY_ROLE_LIMIT; role++) {
        const struct assay_tensor *scale = scale_of(source, weights->stage, role);
        weights->scales[role] = 1;
        if (!scale || assay_roles[role].stack != ASSAY_ONE)
            continue;
        if (scale->cols != 1)
            return assay_fail(err, "%s: %s must hold one number", source->name, scale->name);
        if (assay_source_floats(source, scale, &weights->scales[role], 0, 1, err) != 0)
            return -1;
        if (!isnormal(weights->scales[role]))
            return assay_fail(err, "%s: %s is %g, which is not supported", source->name,
                              scale->name, weights->scales[role]);
    }
    return 0;
}

static void place_ngram_rows(struct layout *layout, struct assay_weights *weights)
{
    const struct assay_tensor *table =
        weights->ngram_row_count ? weights->stage->weights[ASSAY_NGRAM_EMBD] : NULL;
    place(layout, table, (struct assay_slice){.rows = weights->ngram_row_count},
          &weights->weights[ASSAY_NGRAM_EMBD], NULL);
    if (table)
        layout->items[layout->count - 1].rows.listed = weights->ngram_rows;
}

static void lay_out(struct layout *layout, struct assay_weights *weights,
                    const struct assay_source *source, const struct assay_backend *backend)
{
    const struct assay_type *f32 = &assay_types[ASSAY_F32];
    const struct assay_type *matrix =
        weights->as_stored ? NULL : assay_matrix_type(backend, weights->off);
    const struct assay_stage *stage = weights->stage;
    for (enum assay_role role = 0; role < ASSAY_ROLE_LIMIT; role++) {
        if (role == ASSAY_NGRAM_EMBD) {
            place_ngram_rows(layout, weights);
            continue;
        }
        const struct assay_role_info *info = &assay_roles[role];
        const bool sliced = assay_uses_of(stage, role).roles[0] != role;
        const struct assay_type *decoded_type = info->form == ASSAY_MATRIX ? matrix : f32;
        if (info->form == ASSAY_LOOKUP)
            decoded_type = NULL;
        const bool omitted = sliced || (role == ASSAY_OUTPUT && weights->omits_output);
        const struct assay_tensor *holder = omitted ? NULL : assay_holder_of(stage, role);
        if (holder && assay_is_streamed(weights, role))
            weights->weights[role] = assay_stored_view(
                NULL, &(struct assay_stored_rows){.tensor = holder, .count = holder->rows});
        else
            place(layout, holder, stage->slices[role], &weights->weights[role], decoded_type);
        if (assay_is_token_table(role) && stage->weights[role] && weights->token_count) {
            layout->items[layout->count - 1].rows.listed = weights->tokens;
            layout->items[layout->count - 1].rows.count = weights->token_count;
        }
        place(layout, stage->biases[role], (struct assay_slice){0}, &weights->biases[role], f32);
        if (stage->biases[role] && weights->scales[role] != 1)
            layout->items[layout->count - 1].divisor = weights->scales[role];
        place(layout, info->stack == ASSAY_ONE ? NULL : scale_of(source, stage, role),
              (struct assay_slice){0}, &weights->stack_scales[role], f32);
    }
}

static int fetch(const struct assay_weights *weights, struct assay_backend *backend, void *to,
                 const struct assay_stored_rows *rows, struct assay_error *err)
{
    if (weights->supplier.supply && !rows->listed)
        return weights->supplier.supply(weights->supplier.context, to, rows, err);
    return assay_stream_rows(backend, to, weights->source, rows, err);
}

static int finish_unless_overlapping(const struct assay_weights *weights,
                                     struct assay_backend *backend, struct assay_error *err)
{
    return weights->off & ASSAY_OVERLAP ? backend->finish(backend, err) : 0;
}

int assay_weights_fetch(const struct assay_weights *weights, struct assay_backend *backend,
                        void *to, const struct assay_stored_rows *rows, struct assay_error *err)
{
    backend->mark(backend);
    if (fetch(weights, backend, to, rows, err) != 0)
        return -1;
    return finish_unless_overlapping(weights, backend, err);
}

static void make_ready(struct assay_weights *weights, struct assay_backend *backend,
                       const struct item *item)
{
    const struct assay_view stored =
        assay_stored_view((char *)weights->stored.data + item->stored_at, &item->rows);
    if (!item->decoded_type) {
        *item->view = stored;
        weights->stored_in_use = true;
        return;
    }
    const bool divided = item->divisor != 0;
    item->view->data = (char *)weights->decoded.data + item->decoded_at;
    if (item->is_kept)
        return;
    assay_op_run(backend, &(struct assay_op){.kind = divided ? ASSAY_OP_GATHER : ASSAY_OP_DECODE,
                                             .name = item->rows.tensor->name,
                                             .layer = weights->stage->layer,
                                             .out = *item->view,
                                             .in = stored,
                                             .scale = divided ? 1 / item->divisor : 0,
                                             .off = weights->off});
}

static void slice_biases(struct assay_weights *weights)
{
    const struct assay_stage *stage = weights->stage;
    for (enum assay_role role = 0; role < ASSAY_ROLE_LIMIT; role++) {
        const enum assay_role within = assay_roles[role].within;
        const struct assay_slice slice = stage->slices[role];
        if (!slice.rows || !stage->biases[within])
            continue;
        weights->biases[role] = assay_view_of(&assay_types[ASSAY_F32], 1, slice.rows);
        weights->biases[role].data = (float *)weights->biases[within].data + slice.first_row;
    }
}

static int reserve(struct assay_weights *weights, struct assay_backend *backend,
                   size_t stored_bytes, size_t decoded_bytes, struct assay_error *err)
{
    if (assay_area_reserve(&weights->stored, backend, stored_bytes, err) != 0)
        return -1;
    return assay_area_reserve(&weights->decoded, backend, decoded_bytes, err);
}

int assay_weights_reserve(struct assay_weights *weights, struct assay_backend *backend,
                          const struct assay_model *model, struct assay_error *err)
{
    size_t stored_bytes = 0, decoded_bytes = 0;
    for (size_t i = 0; i < assay_stage_count(model); i++) {
        struct assay_weights planned = {.off = weights->off,
                                        .as_stored = weights->as_stored,
                                        .streams_experts = weights->streams_experts,
                                        .omits_output = weights->omits_output,
                                        .ngram_row_count = weights->ngram_row_count,
                                        .stage = assay_stage_at(model, i)};
        struct layout layout = {0};
        lay_out(&layout, &planned, model->source, backend);
        stored_bytes = assay_max(stored_bytes, layout.stored_bytes);
        decoded_bytes = assay_max(decoded_bytes, layout.decoded_bytes);
    }
    return reserve(weights, backend, stored_bytes, decoded_bytes, err);
}

/* A decoded tensor's place does not depend on any stored type. */
static void keep_unchanged(struct layout *layout, const struct assay_stage *stage,
                           const bool changed[ASSAY_ROLE_LIMIT])
{
    for (struct item *item = layout->items; item < layout->items + layout->count; item++) {
        item->is_kept = item->decoded_type != NULL;
        for (enum assay_role role = 0; role < ASSAY_ROLE_LIMIT; role++)
            item->is_kept &= !changed[role] || item->rows.tensor != stage->weights[role];
    }
}

int assay_weights_update(struct assay_weights *weights, struct assay_backend *backend,
                         const struct assay_source *source, const struct assay_stage *stage,
                         const bool changed[ASSAY_ROLE_LIMIT], struct assay_error *err)
{
    const bool is_loaded = weights->stage == stage && weights->decoded.data;
    struct layout layout = {0};
    const struct assay_tensor *scale = stage->weights[ASSAY_LAYER_SCALE];
    weights->stage = stage;
    weights->source = source;
    weights->layer_scale = 1;
    if (read_scales(weights, source, err) != 0)
        return -1;
    lay_out(&layout, weights, source, backend);
    if (is_loaded && changed)
        keep_unchanged(&layout, stage, changed);
    if (reserve(weights, backend, layout.stored_bytes, layout.decoded_bytes, err) != 0 ||
        (scale && assay_source_floats(source, scale, &weights->layer_scale, 0, 1, err) != 0))
        return -1;

    if (finish_unless_overlapping(weights, backend, err) != 0)
        return -1;
    if (weights->stored_in_use)
        backend->mark(backend);
    weights->stored_in_use = false;
    for (const struct item *item = layout.items; item < layout.items + layout.count; item++)
        if (!item->is_kept &&
            fetch(weights, backend, (char *)weights->stored.data + item->stored_at, &item->rows,
                  err) != 0)
            return -1;
    if (finish_unless_overlapping(weights, backend, err) != 0)
        return -1;
    for (size_t i = 0; i < layout.count; i++)
        make_ready(weights, backend, &layout.items[i]);
    slice_biases(weights);
    backend->mark(backend);
    return 0;
}

int assay_weights_load(struct assay_weights *weights, struct assay_backend *backend,
                       const struct assay_source *source, const struct assay_stage *stage,
                       struct assay_error *err)
{
    return assay_weights_update(weights, backend, source, stage, NULL, err);
}

void assay_weights_swap(struct assay_weights *weights, struct assay_weights *other)
{
    const struct assay_weights own = *weights;
    *weights = *other;
    memcpy(weights, &own, offsetof(struct assay_weights, stage));
    *other = own;
}

void assay_weights_release(struct assay_weights *weights, struct assay_backend *backend)
{
    assay_area_release(&weights->stored, backend);
    assay_area_release(&weights->decoded, backend);
}
