#include "base/inflate.h"

#include <limits.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

enum {
    BLOCK_BYTES = 1 << 16
};

/* Both stop once `out` is past `most`, and take several members one after another. */
static bool from_gzip(struct assay_buffer *out, const struct assay_buffer *in, size_t most)
{
    z_stream stream = {.next_in = (Bytef *)in->data, .avail_in = (uInt)in->size};
    int status = in->size <= UINT_MAX ? inflateInit2(&stream, 16 + MAX_WBITS) : Z_DATA_ERROR;
    while (status == Z_OK && out->size <= most) {
        Bytef block[BLOCK_BYTES];
        stream.next_out = block;
        stream.avail_out = sizeof block;
        status = inflate(&stream, Z_NO_FLUSH);
        assay_buffer_append(out, block, sizeof block - stream.avail_out);
        if (status == Z_STREAM_END && stream.avail_in)
            status = inflateReset(&stream);
    }
    inflateEnd(&stream);
    return status == Z_STREAM_END;
}

static bool from_zstd(struct assay_buffer *out, const struct assay_buffer *in, size_t most)
{
    ZSTD_DCtx *zstd = ZSTD_createDCtx();
    ZSTD_inBuffer input = {in->data, in->size, 0};
    size_t pending = 1;
    for (bool more = zstd != NULL; more && out->size <= most;) {
        char block[BLOCK_BYTES];
        ZSTD_outBuffer output = {block, sizeof block, 0};
        pending = ZSTD_decompressStream(zstd, &output, &input);
        assay_buffer_append(out, block, output.pos);
        more = !ZSTD_isError(pending) && (input.pos < input.size || (pending && output.pos));
    }
    ZSTD_freeDCtx(zstd);
    return pending == 0;
}

int assay_inflate(struct assay_buffer *bytes, size_t most, struct assay_error *err)
{
    bool gzip = bytes->size >= 2 && memcmp(bytes->data, "\x1f\x8b", 2) == 0;
    if (!gzip && (bytes->size < 4 || memcmp(bytes->data, "\x28\xb5\x2f\xfd", 4) != 0))
        return 0;
    struct assay_buffer out = {0};
    assay_buffer_puts(&out, "");
    bool whole = (gzip ? from_gzip : from_zstd)(&out, bytes, most);
    assay_buffer_free(bytes);
    *bytes = out;
    if (out.size > most)
        return assay_fail(err, "it holds more than the limit of %zu MiB", most >> 20);
    if (!whole)
        return assay_fail(err, "its %s data is truncated or damaged", gzip ? "gzip" : "zstd");
    return assay_buffer_check(bytes, err);
}
