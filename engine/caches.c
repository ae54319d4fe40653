#include "engine/caches.h"

#include "kernels/area.h"

/* Its values are then the start of its keys. */
static bool is_absorbed(const struct assay_hparams *hparams)
{
    return hparams->mla.rank && !hparams->mla.expanded;
}

int assay_caches_check(const struct assay_hparams *hparams, struct assay_kv kv,
                       struct assay_error *err)
{
    const bool absorbed = is_absorbed(hparams);
    const size_t sizes[] = {absorbed ? assay_hparams_dim(hparams, ASSAY_LATENT_WIDTH, 0)
                                     : hparams->head_dim,
                            absorbed            ? hparams->mla.rank
                            : hparams->mla.rank ? hparams->mla.value_size
                                                : hparams->sliding.head_dim};
    if (absorbed && kv.keys != kv.values)
        return assay_fail(
            err, "latent attention keeps keys and values as one, so they need one cache type");
    return assay_kv_check(kv, sizes[0], err) != 0 ? -1 : assay_kv_check(kv, sizes[1], err);
}

/* Of a token's keys, or of its values. */
static size_t cached_width(const struct assay_hparams *hparams, size_t layer, bool values)
{
    const struct assay_layer own = assay_layer_of(hparams, layer);
    if (own.recurs || own.owner != layer || (values && is_absorbed(hparams)))
        return 0;
    return assay_hparams_dim(hparams,
                             is_absorbed(hparams)          ? ASSAY_LATENT_WIDTH
                             : values && hparams->mla.rank ? ASSAY_ATTENDED_WIDTH
                                                           : ASSAY_KEY_WIDTH,
                             layer);
}

struct assay_view assay_cache_of(const struct assay_hparams *hparams, struct assay_kv kv,
                                 size_t layer, enum assay_cache_part part, size_t sequences,
                                 size_t context)
{
    const struct assay_delta_net *delta = &hparams->delta;
    if (assay_layer_of(hparams, layer).recurs && part <= ASSAY_VALUES)
        return assay_view_of(&assay_types[ASSAY_F32], sequences,
                             (int)part == ASSAY_LAST_ROWS
                                 ? (delta->taps - 1) *
                                       assay_hparams_dim(hparams, ASSAY_DELTA_QKV_WIDTH, layer)
                                 : delta->value_heads * delta->size * delta->size);
    const struct assay_type *type = assay_cache_type(kv, part);
    const size_t cols =
        cached_width(hparams, layer, part == ASSAY_VALUES || part == ASSAY_RECENT_VALUES);
    return type && cols ? assay_view_of(type, sequences * context, cols) : (struct assay_view){0};
}

double assay_cache_bytes(const struct assay_hparams *hparams, struct assay_kv kv, size_t context)
{
    double bytes = 0;
    for (size_t layer = 0; layer < hparams->n_layers; layer++) {
        const size_t kept = assay_layer_of(hparams, layer).slides
                                ? assay_min(hparams->sliding.window, context)
                                : context;
        bytes += (double)kept / (double)context *
                 assay_kv_bytes(kv, cached_width(hparams, layer, false),
                                cached_width(hparams, layer, true), kept);
    }
    return bytes;
}

size_t assay_sequence_bytes(const struct assay_hparams *hparams, struct assay_kv kv, size_t context)
{
    size_t bytes = 0;
    for (size_t i = 0; i < hparams->n_layers * ASSAY_CACHE_PARTS; i++) {
        const struct assay_view part =
            assay_cache_of(hparams, kv, i / ASSAY_CACHE_PARTS, i % ASSAY_CACHE_PARTS, 1, context);
        bytes += part.rows * part.stride;
    }
    return bytes;
}

static size_t float_bytes(size_t count)
{
    return assay_view_of(&assay_types[ASSAY_F32], 1, count).stride;
}

/* Where in a row the loans before number `end` are over. Each layer has a number for each part. */
static size_t bytes_before(const struct assay_hparams *hparams, struct assay_kv kv, size_t end)
{
    size_t bytes = float_bytes(hparams->hidden_dim) +
                   float_bytes(hparams->n_layers * hparams->layer_input_dim);
    for (size_t i = 0; hparams->n_kv_shared_layers && i < end; i++)
        if (assay_layer_of(hparams, i / ASSAY_CACHE_PARTS).shares_kv)
            bytes += assay_cache_of(hparams, kv, i / ASSAY_CACHE_PARTS, i % ASSAY_CACHE_PARTS, 1, 1)
                         .stride;
    return bytes;
}

struct assay_view assay_stream_of(const struct assay_hparams *hparams, struct assay_kv kv,
                                  size_t rows)
{
    struct assay_view stream = assay_view_of(&assay_types[ASSAY_F32], rows, hparams->hidden_dim);
    stream.stride = bytes_before(hparams, kv, hparams->n_layers * ASSAY_CACHE_PARTS);
    return stream;
}

struct assay_view assay_inputs_in(struct assay_view stream, const struct assay_hparams *hparams)
{
    stream.data = (char *)stream.data + float_bytes(hparams->hidden_dim);
    stream.cols = hparams->n_layers * hparams->layer_input_dim;
    return stream;
}

struct assay_view assay_shared_kv_in(struct assay_view stream, const struct assay_hparams *hparams,
                                     struct assay_kv kv, size_t owner, enum assay_cache_part part)
{
    struct assay_view shared_kv = assay_cache_of(hparams, kv, owner, part, 1, stream.rows);
    shared_kv.data =
        (char *)stream.data + bytes_before(hparams, kv, owner * ASSAY_CACHE_PARTS + part);
    shared_kv.stride = stream.stride;
    return shared_kv;
}
