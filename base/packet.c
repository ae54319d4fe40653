#include "base/packet.h"

#include <string.h>
#include <zstd.h>

#include "base/output.h"

enum {
    MAGIC_BYTES = 8,
    HEADER_BYTES = MAGIC_BYTES + sizeof(uint32_t),
};

int assay_packet_write(const char *path, const struct assay_packet_kind *kind,
                       const struct assay_buffer *content, struct assay_error *err)
{
    struct assay_buffer file = {0};
    ZSTD_CCtx *zstd = ZSTD_createCCtx();
    int status = -1;
    if (!zstd) {
        assay_fail_machine(err, "out of memory");
    } else if (assay_buffer_check(content, err) == 0 &&
               assay_buffer_resize(&file, HEADER_BYTES + ZSTD_compressBound(content->size), err) ==
                   0) {
        memcpy(file.data, kind->magic, MAGIC_BYTES);
        memcpy(file.data + MAGIC_BYTES, &kind->version, sizeof kind->version);
        ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1);
        size_t size = ZSTD_compress2(zstd, file.data + HEADER_BYTES, file.size - HEADER_BYTES,
                                     content->data, content->size);
        file.size = HEADER_BYTES + size;
        if (ZSTD_isError(size))
            assay_fail_machine(err, "%s: %s", path, ZSTD_getErrorName(size));
        else if (assay_make_parent(path, err) == 0)
            status = assay_write_file(path, &file, true, err);
    }
    ZSTD_freeCCtx(zstd);
    assay_buffer_free(&file);
    return status;
}

static int check_header(const struct assay_input *input, const struct assay_packet_kind *kind,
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

static int unpack(struct assay_buffer *content, const struct assay_buffer *frame, const char *path,
                  size_t most_bytes, struct assay_error *err)
{
    /* A block of 128 kB takes at least 4 bytes. */
    unsigned long long size = ZSTD_getFrameContentSize(frame->data, frame->size);
    if (size > most_bytes || size >> 15 > frame->size)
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
    if (assay_input_open(&input, path, err) == 0 && check_header(&input, kind, err) == 0 &&
        assay_buffer_resize(&frame, input.size - HEADER_BYTES, err) == 0 &&
        assay_input_read(&input, frame.data, HEADER_BYTES, frame.size, err) == 0)
        status = unpack(content, &frame, path, kind->most_bytes, err);
    assay_buffer_free(&frame);
    assay_input_close(&input);
    return status;
}
