/* A wave's residual stream that waits in the host's memory. The device has one tile of it. */
#ifndef ASSAY_ENGINE_HOST_STREAM_H
#define ASSAY_ENGINE_HOST_STREAM_H

#include "kernels/area.h"

/* Start from {0}, and release it whatever happens. */
struct assay_host_stream {
    struct assay_view all; /* on the host */
    struct assay_area tile;
};

/* Makes room for the rows of `shape`, and on the device for `tile_rows` of them. */
int assay_host_stream_reserve(struct assay_host_stream *stream, struct assay_backend *backend,
                              struct assay_view shape, size_t tile_rows, struct assay_error *err);
void assay_host_stream_release(struct assay_host_stream *stream, struct assay_backend *backend);

/* Returns those rows on the device, where they last until the next call. */
struct assay_view assay_host_stream_upload(const struct assay_host_stream *stream,
                                           struct assay_backend *backend, size_t first,
                                           size_t count);

/* Keeps what the queued operations make of them. */
int assay_host_stream_download(struct assay_host_stream *stream, struct assay_backend *backend,
                               size_t first, size_t count, struct assay_error *err);

#endif
