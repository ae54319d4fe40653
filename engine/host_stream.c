#include "engine/host_stream.h"

#include <stdlib.h>

int assay_host_stream_reserve(struct assay_host_stream *stream, struct assay_backend *backend,
                              struct assay_view shape, size_t tile_rows, struct assay_error *err)
{
    free(stream->all.data);
    stream->all = shape;
    stream->all.data = assay_alloc(shape.rows, shape.stride, err);
    if (!stream->all.data)
        return -1;
    return assay_area_reserve(&stream->tile, backend,
                              assay_min(tile_rows, shape.rows) * shape.stride, err);
}

void assay_host_stream_release(struct assay_host_stream *stream, struct assay_backend *backend)
{
    free(stream->all.data);
    assay_area_release(&stream->tile, backend);
}

struct assay_view assay_host_stream_upload(const struct assay_host_stream *stream,
                                           struct assay_backend *backend, size_t first,
                                           size_t count)
{
    struct assay_view rows = assay_view_rows(stream->all, first, count);
    assert(count * rows.stride <= stream->tile.bytes);
    backend->upload(backend, stream->tile.data, rows.data, count * rows.stride);
    rows.data = stream->tile.data;
    return rows;
}

int assay_host_stream_download(struct assay_host_stream *stream, struct assay_backend *backend,
                               size_t first, size_t count, struct assay_error *err)
{
    return backend->download(backend, assay_view_row(&stream->all, first), stream->tile.data,
                             count * stream->all.stride, err);
}
