#include "base/packet.h"

#include <string.h>
#include <zstd.h>

#include "base/output.h"

enum {
    MAGIC_BYTES = 8,
    HEADER_BYTES = ASSAY_PACKET_HEADER
};

void assay_packet_append_header(struct assay_buffer *out, const struct assay_packet_kind *kind)
{
    assay_buffer_append(out, kind->magic, MAGIC_BYTES);
    assay_buffer_append(out, &kind->version, sizeof kind->version);
}

int assay_packet_pack(struct assay_buffer *out, const void *content, size_t size, int level,
                      struct assay_error *err)
{
    size_t start = out->size;
    if (assay_buffer_resize(out, start + ZSTD_compressBound(size), err) != 0)
        return -1;
    ZSTD_CCtx *zstd = ZSTD_createCCtx();
    if (!zstd)
        return assay_fail_machine(err, "out of memory");
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1);
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel, level);
    size_t made = ZSTD_compress2(zstd, out->data + start, out->size - start, content, size);
    ZSTD_freeCCtx(zstd);
    if (ZSTD_isError(made))
        return assay_fail_machine(err, "zstd failed: %s", ZSTD_getErrorName(made));
    return assay_buffer_resize(out, start + made, err);
}

int assay_packet_write(const char *path, const struct assay_packet_kind *kind,
                       const struct assay_buffer *content, struct assay_error *err)
{
    struct assay_buffer file = {0};
    int status = -1;
    assay_packet_append_header(&file, kind);
    if (assay_buffer_check(content, err) == 0 &&
        assay_packet_pack(&file, content->data, content->size, ZSTD_CLEVEL_DEFAULT, err) == 0 &&
        assay_make_parent(path, err) == 0)
        status = assay_write_file(path, &file, true, err);
    assay_buffer_free(&file);
    return status;
}

int assay_packet_check_header(const struct assay_input *input, const struct assay_packet_kind *kind,
                              struct assay_error *err)
{
    char header[HEADER_BYTES];
    uint32_t version;
    if (input->size >= HEADER_BYTES && assay_input_read(input, header, 0, HEADER_BYTES, err) != 0)
        return -1;
    if (input->size < HEADER_BYTES || memcmp(header, kind->magic, MAGIC_BYTES) != 0)
        return assay_fail(err, "%s is not %s", input->path, kind->what);
    memcpy(&version, header + MAGIC_BYTES, sizeof version);
    if (version != kind->version)
        return assay_fail(err, "%s is %s of version %u, but this assay reads version %u",
                          input->path, kind->what, version, kind->version);
    return 0;
}

int assay_packet_unpack(struct assay_buffer *content, const struct assay_buffer *frame,
                        const char *path, size_t most_bytes, struct assay_error *err)
{
    unsigned long long size = ZSTD_getFrameContentSize(frame->data, frame->size);
    if (size > most_bytes || !assay_is_backed(size, frame->size))
        return assay_fail(err, "%s is truncated or damaged", path);
    if (assay_buffer_resize(content, size, err) != 0)
        return -1;
    size_t made = ZSTD_decompress(content->data, content->size, frame->data, frame->size);
    if (made != content->size)
        return assay_fail(err, "%s is truncated or damaged (%s)", path, ZSTD_getErrorName(made));
    return 0;
}

int assay_packet_read(struct assay_buffer *content, const char *path,
                      const struct assay_packet_kind *kind, struct assay_error *err)
{
    struct assay_input input = {0};
    struct assay_buffer frame = {0};
    int status = -1;
    if (assay_input_open(&input, path, err) == 0 &&
        assay_packet_check_header(&input, kind, err) == 0 &&
        assay_buffer_resize(&frame, input.size - HEADER_BYTES, err) == 0 &&
        assay_input_read(&input, frame.data, HEADER_BYTES, frame.size, err) == 0)
        status = assay_packet_unpack(content, &frame, path, kind->most_bytes, err);
    assay_buffer_free(&frame);
    assay_input_close(&input);
    return status;
}
