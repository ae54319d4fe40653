#include "quantize/gradient_dots.h"

#include "engine/weights.h"

enum {
    BAND_WEIGHTS = 16 << 20, /* that are decoded at once */
    SMALLEST_BLOCK = 32,
};

/* The sums, and the tensor in a type of at most 8 bits. The n-gram table is never taken whole. */
size_t assay_gradient_dots_bytes(const struct assay_model *model)
{
    size_t most = 0;
    for (size_t stage = 0; stage < assay_stage_count(model); stage++)
        for (enum assay_role role = 0; role < ASSAY_ROLE_LIMIT; role++) {
            const struct assay_tensor *tensor = assay_stage_at(model, stage)->weights[role];
            if (tensor && role != ASSAY_NGRAM_EMBD)
                most = assay_max(most, tensor->rows * tensor->cols);
        }
    return most + (most / SMALLEST_BLOCK + assay_min(most, BAND_WEIGHTS)) * sizeof(float);
}

static void queue(struct assay_backend *backend, struct assay_op op)
{
    op.name = "gradient_dots";
    op.layer = -1;
    assay_queue(backend, &op);
}

static int reserve(struct assay_view *view, struct assay_area *area, struct assay_backend *backend,
                   struct assay_error *err)
{
    const int status = assay_area_reserve(area, backend, view->rows * view->stride, err);
    view->data = area->data;
    return status;
}

/* Uploads the gradient's rows of `source`. Nothing that is queued reads the area, since each use
 * ends with a download. */
static int upload_rows(struct assay_view *stored, struct assay_gradient_dots *dots,
                       const struct assay_gradient *gradient, const struct assay_source *source,
                       struct assay_error *err)
{
    const struct assay_stored_rows rows = {.tensor = &source->tensors[gradient->index],
                                           .listed = gradient->listed,
                                           .first = gradient->first_row,
                                           .count = gradient->values.rows};
    *stored = assay_stored_view(NULL, &rows);
    if (reserve(stored, &dots->stored, dots->backend, err) != 0)
        return -1;
    return assay_stream_rows(dots->backend, stored->data, source, &rows, err);
}

/* `less` may be absent. */
static void dot_band(struct assay_backend *backend, struct assay_view sums,
                     struct assay_view values, struct assay_view weights, struct assay_view less,
                     struct assay_view spare)
{
    if (less.data || weights.stored) {
        queue(backend,
              (struct assay_op){.kind = ASSAY_OP_GATHER, .out = spare, .in = weights, .scale = 1});
        weights = spare;
    }
    if (less.data)
        queue(backend, (struct assay_op){.kind = ASSAY_OP_GATHER,
                                         .out = spare,
                                         .in = less,
                                         .scale = -1,
                                         .accumulate = true});
    queue(backend,
          (struct assay_op){
              .kind = ASSAY_OP_DOTS, .out = sums, .in = values, .factor = weights, .scale = 1});
}

static int queue_dots(struct assay_view *sums, struct assay_gradient_dots *dots,
                      const struct assay_gradient *gradient, struct assay_view less, size_t block,
                      struct assay_error *err)
{
    struct assay_backend *backend = dots->backend;
    const size_t rows = gradient->values.rows, cols = gradient->values.cols,
                 band = assay_min(assay_ceil_div(BAND_WEIGHTS, cols), rows);
    struct assay_view spare = assay_view_of(&assay_types[ASSAY_F32], band, cols);
    *sums = assay_view_of(&assay_types[ASSAY_F32], rows, cols / block);
    if (reserve(sums, &dots->sums, backend, err) != 0 ||
        reserve(&spare, &dots->decoded, backend, err) != 0)
        return -1;
    for (size_t first = 0; first < rows; first += band) {
        const size_t count = assay_min(band, rows - first);
        dot_band(backend, assay_view_rows(*sums, first, count),
                 assay_view_rows(gradient->values, first, count),
                 assay_view_rows(gradient->weights, first, count),
                 less.data ? assay_view_rows(less, first, count) : less,
                 assay_view_rows(spare, 0, count));
    }
    return 0;
}

int assay_queue_gradient_dots(struct assay_view *result, struct assay_gradient_dots *dots,
                              const struct assay_gradient *gradient, size_t block,
                              struct assay_error *err)
{
    return queue_dots(result, dots, gradient, (struct assay_view){0}, block, err);
}

int assay_dot_gradient(struct assay_view *result, struct assay_gradient_dots *dots,
                       const struct assay_gradient *gradient, const struct assay_source *less,
                       size_t block, struct assay_error *err)
{
    struct assay_view stored = {0}, sums;
    if ((less && upload_rows(&stored, dots, gradient, less, err) != 0) ||
        queue_dots(&sums, dots, gradient, stored, block, err) != 0)
        return -1;
    const size_t bytes = sums.rows * sums.stride;
    if (assay_buffer_resize(&dots->host, assay_max(bytes, dots->host.size), err) != 0)
        return -1;
    *result = sums;
    result->data = dots->host.data;
    return dots->backend->download(dots->backend, result->data, sums.data, bytes, err);
}

void assay_gradient_dots_free(struct assay_gradient_dots *dots)
{
    assay_area_release(&dots->stored, dots->backend);
    assay_area_release(&dots->decoded, dots->backend);
    assay_area_release(&dots->sums, dots->backend);
    assay_buffer_free(&dots->host);
}
