#include "base/frames.h"

#include <string.h>

/* Inlined with a constant `width`, the loop becomes vector code. */
static inline void join_planes(char *restrict out, const char *restrict planes, size_t count,
                               size_t width)
{
    for (size_t i = 0; i < count; i++)
        for (size_t plane = 0; plane < width; plane++)
            out[i * width + plane] = planes[plane * count + i];
}

static int fail_damaged(const struct assay_frames *frames, struct assay_error *err)
{
    return assay_fail(err, "%s is truncated or damaged", frames->input.path);
}

static int read_between(struct assay_buffer *content, const struct assay_frames *frames,
                        uint64_t start, uint64_t end, struct assay_error *err)
{
    if (start >= end || end > frames->input.size)
        return fail_damaged(frames, err);
    struct assay_buffer packed = {0};
    int status = -1;
    if (assay_buffer_resize(&packed, end - start, err) == 0 &&
        assay_input_read(&frames->input, packed.data, start, end - start, err) == 0)
        status = assay_packet_unpack(content, &packed, frames->input.path, (size_t)1 << 40, err);
    assay_buffer_free(&packed);
    return status;
}

int assay_frames_open(struct assay_frames *frames, const char *path,
                      const struct assay_packet_kind *kind, struct assay_error *err)
{
    struct assay_frames_trailer trailer = {0};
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

static int from_planes(struct assay_buffer *content, const struct assay_frames *frames,
                       const struct assay_buffer *planes, size_t width, struct assay_error *err)
{
    if (planes->size % width)
        return fail_damaged(frames, err);
    if (assay_buffer_resize(content, planes->size, err) != 0)
        return -1;
    if (width == 2)
        join_planes(content->data, planes->data, planes->size / 2, 2);
    else
        join_planes(content->data, planes->data, planes->size / width, width);
    return 0;
}

int assay_frames_read(struct assay_buffer *content, const struct assay_frames *frames, size_t index,
                      size_t width, struct assay_error *err)
{
    const uint64_t *ends = (const uint64_t *)frames->ends.data;
    if (index >= frames->count)
        return fail_damaged(frames, err);
    const uint64_t start = index ? ends[index - 1] : ASSAY_PACKET_HEADER;
    if (width == 1)
        return read_between(content, frames, start, ends[index], err);
    struct assay_buffer planes = {0};
    int status = read_between(&planes, frames, start, ends[index], err);
    if (status == 0)
        status = from_planes(content, frames, &planes, width, err);
    assay_buffer_free(&planes);
    return status;
}

void assay_frames_close(struct assay_frames *frames)
{
    assay_input_close(&frames->input);
    assay_buffer_free(&frames->ends);
}
