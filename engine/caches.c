#include "engine/caches.h"

#include "kernels/area.h"

/* Its values are then the start of its keys. */
static bool is_absorbed(const struct assay_shape *shape)
{
    return shape->latent.rank && !shape->latent.expanded;
}

int assay_caches_check(const struct assay_shape *shape, struct assay_kv kv, struct assay_error *err)
{
    const bool absorbed = is_absorbed(shape);
    const size_t sizes[] = {absorbed ? assay_shape_dim(shape, ASSAY_LATENT_WIDTH, 0)
                                     : shape->head_size,
                            absorbed             ? shape->latent.rank
                            : shape->latent.rank ? shape->latent.value_size
                                                 : shape->sliding.head_size};
    if (absorbed && kv.keys != kv.values)
        return assay_fail(
            err, "latent attention keeps keys and values as one, so they need one cache type");
    return assay_kv_check(kv, sizes[0], err) != 0 ? -1 : assay_kv_check(kv, sizes[1], err);
}

/* Of a token's keys, or of its values. */
static size_t cached_width(const struct assay_shape *shape, size_t layer, bool values)
{
    const struct assay_layer own = assay_layer_of(shape, layer);
    if (own.recurs || own.owner != layer || (values && is_absorbed(shape)))
        return 0;
    return assay_shape_dim(shape,
                           is_absorbed(shape)             ? ASSAY_LATENT_WIDTH
                           : values && shape->latent.rank ? ASSAY_ATTENDED_WIDTH
                                                          : ASSAY_KEY_WIDTH,
                           layer);
}

struct assay_view assay_cache_of(const struct assay_shape *shape, struct assay_kv kv, size_t layer,
                                 enum assay_cache_part part, size_t sequences, size_t context)
{
    const struct assay_delta_net *delta = &shape->delta;
    if (assay_layer_of(shape, layer).recurs && part <= ASSAY_VALUES)
        return assay_view_of(&assay_types[ASSAY_F32], sequences,
                             (int)part == ASSAY_LAST_ROWS
                                 ? (delta->taps - 1) *
                                       assay_shape_dim(shape, ASSAY_DELTA_QKV_WIDTH, layer)
                                 : delta->value_heads * delta->size * delta->size);
    const struct assay_type *type = assay_cache_type(kv, part);
    const size_t cols =
        cached_width(shape, layer, part == ASSAY_VALUES || part == ASSAY_RECENT_VALUES);
    return type && cols ? assay_view_of(type, sequences * context, cols) : (struct assay_view){0};
}

double assay_cache_bytes(const struct assay_shape *shape, struct assay_kv kv, size_t context)
{
    double bytes = 0;
    for (size_t layer = 0; layer < shape->layers; layer++) {
        const size_t kept = assay_layer_of(shape, layer).slides
                                ? assay_min(shape->sliding.window, context)
                                : context;
        bytes += (double)kept / (double)context *
                 assay_kv_bytes(kv, cached_width(shape, layer, false),
                                cached_width(shape, layer, true), kept);
    }
    return bytes;
}

size_t assay_sequence_bytes(const struct assay_shape *shape, struct assay_kv kv, size_t context)
{
    size_t bytes = 0;
    for (size_t i = 0; i < shape->layers * ASSAY_CACHE_PARTS; i++) {
        const struct assay_view part =
            assay_cache_of(shape, kv, i / ASSAY_CACHE_PARTS, i % ASSAY_CACHE_PARTS, 1, context);
        bytes += part.rows * part.stride;
    }
    return bytes;
}

static size_t float_bytes(size_t count)
{
    return assay_view_of(&assay_types[ASSAY_F32], 1, count).stride;
}

/* Where in a row the loans before number `end` are over. Each layer has a number for each part. */
static size_t bytes_before(const struct assay_shape *shape, struct assay_kv kv, size_t end)
{
    size_t bytes = float_bytes(shape->width) + float_bytes(shape->layers * shape->input_width);
    for (size_t i = 0; shape->borrowers && i < end; i++)
        if (assay_layer_of(shape, i / ASSAY_CACHE_PARTS).lends)
            bytes += assay_cache_of(shape, kv, i / ASSAY_CACHE_PARTS, i % ASSAY_CACHE_PARTS, 1, 1)
                         .stride;
    return bytes;
}

struct assay_view assay_stream_of(const struct assay_shape *shape, struct assay_kv kv, size_t rows)
{
    struct assay_view stream = assay_view_of(&assay_types[ASSAY_F32], rows, shape->width);
    stream.stride = bytes_before(shape, kv, shape->layers * ASSAY_CACHE_PARTS);
    return stream;
}

struct assay_view assay_inputs_in(struct assay_view stream, const struct assay_shape *shape)
{
    stream.data = (char *)stream.data + float_bytes(shape->width);
    stream.cols = shape->layers * shape->input_width;
    return stream;
}

struct assay_view assay_loan_in(struct assay_view stream, const struct assay_shape *shape,
                                struct assay_kv kv, size_t lender, enum assay_cache_part part)
{
    struct assay_view loan = assay_cache_of(shape, kv, lender, part, 1, stream.rows);
    loan.data = (char *)stream.data + bytes_before(shape, kv, lender * ASSAY_CACHE_PARTS + part);
    loan.stride = stream.stride;
    return loan;
}
