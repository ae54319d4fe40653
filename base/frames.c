#include "base/frames.h"

#include <string.h>

struct trailer {
    uint64_t index; /* where the frame that lists the others starts */
    char magic[8];
};

static void transpose(char *restrict out, const char *restrict in, size_t rows, size_t cols)
{
#pragma omp parallel for if (rows * cols > 1 << 20)
    for (size_t first = 0; first < assay_max(rows, cols); first += 4096) {
        bool tall = rows > cols;
        size_t end = assay_min(first + 4096, assay_max(rows, cols));
        for (size_t plane = 0; plane < assay_min(rows, cols); plane++)
            for (size_t i = first; i < end; i++)
                out[tall ? plane * rows + i : i * rows + plane] =
                    in[tall ? i * cols + plane : plane * cols + i];
    }
}

static int flush(struct assay_frames_writer *writer, struct assay_error *err)
{
    struct assay_buffer *packed = &writer->packed;
    if (assay_buffer_check(packed, err) != 0 ||
        assay_output_write(writer->output, writer->size, packed->data, packed->size, err) != 0)
        return -1;
    writer->size += packed->size;
    packed->size = 0;
    return 0;
}

int assay_frames_create(struct assay_frames_writer *writer, const char *path, bool replace,
                        const struct assay_packet_kind *kind, struct assay_error *err)
{
    writer->output = assay_output_open(path, replace, err);
    if (!writer->output)
        return -1;
    assay_packet_append_header(&writer->packed, kind);
    return flush(writer, err);
}

int assay_frames_append(struct assay_frames_writer *writer, const void *content, size_t size,
                        size_t width, struct assay_error *err)
{
    if (assay_buffer_resize(&writer->planes, size, err) != 0)
        return -1;
    transpose(writer->planes.data, content, size / width, width);
    if (assay_packet_pack(&writer->packed, writer->planes.data, size, 1, err) != 0 ||
        flush(writer, err) != 0)
        return -1;
    assay_buffer_append(&writer->ends, &writer->size, sizeof writer->size);
    return assay_buffer_check(&writer->ends, err);
}

int assay_frames_commit(struct assay_frames_writer *writer, const struct assay_packet_kind *kind,
                        struct assay_error *err)
{
    struct trailer trailer = {.index = writer->size};
    memcpy(trailer.magic, kind->magic, sizeof trailer.magic);
    if (assay_packet_pack(&writer->packed, writer->ends.data, writer->ends.size, 1, err) != 0)
        return -1;
    assay_buffer_append(&writer->packed, &trailer, sizeof trailer);
    if (flush(writer, err) != 0)
        return -1;
    return assay_output_commit(writer->output, err);
}

void assay_frames_abandon(struct assay_frames_writer *writer)
{
    assay_output_close(writer->output);
    assay_buffer_free(&writer->ends);
    assay_buffer_free(&writer->planes);
    assay_buffer_free(&writer->packed);
}

static int fail_damaged(const struct assay_frames *frames, struct assay_error *err)
{
    return assay_fail(err, "%s is truncated or damaged", frames->input.path);
}

static int read_between(struct assay_buffer *content, struct assay_frames *frames, uint64_t start,
                        uint64_t end, struct assay_error *err)
{
    if (start >= end || end > frames->input.size)
        return fail_damaged(frames, err);
    if (assay_buffer_resize(&frames->packed, end - start, err) != 0 ||
        assay_input_read(&frames->input, frames->packed.data, start, end - start, err) != 0)
        return -1;
    return assay_packet_unpack(content, &frames->packed, frames->input.path, (size_t)1 << 40, err);
}

int assay_frames_open(struct assay_frames *frames, const char *path,
                      const struct assay_packet_kind *kind, struct assay_error *err)
{
    struct trailer trailer = {0};
    if (assay_input_open(&frames->input, path, err) != 0 ||
        assay_packet_check_header(&frames->input, kind, err) != 0)
        return -1;
    uint64_t end = frames->input.size - sizeof trailer;
    if (frames->input.size >= sizeof trailer &&
        assay_input_read(&frames->input, &trailer, end, sizeof trailer, err) != 0)
        return -1;
    if (memcmp(trailer.magic, kind->magic, sizeof trailer.magic) != 0)
        return fail_damaged(frames, err);
    if (read_between(&frames->ends, frames, trailer.index, end, err) != 0)
        return -1;
    frames->count = frames->ends.size / sizeof(uint64_t);
    if (frames->count > frames->input.size)
        return fail_damaged(frames, err);
    return 0;
}

int assay_frames_read(struct assay_buffer *content, struct assay_frames *frames, size_t index,
                      size_t width, struct assay_error *err)
{
    const uint64_t *ends = (const uint64_t *)frames->ends.data;
    if (index >= frames->count)
        return fail_damaged(frames, err);
    if (read_between(&frames->planes, frames, index ? ends[index - 1] : ASSAY_PACKET_HEADER,
                     ends[index], err) != 0 ||
        assay_buffer_resize(content, frames->planes.size, err) != 0)
        return -1;
    transpose(content->data, frames->planes.data, width, content->size / width);
    if (content->size % width)
        return fail_damaged(frames, err);
    return 0;
}

void assay_frames_close(struct assay_frames *frames)
{
    assay_input_close(&frames->input);
    assay_buffer_free(&frames->ends);
    assay_buffer_free(&frames->planes);
    assay_buffer_free(&frames->packed);
}
