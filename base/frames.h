/* A large file of the project's own, as numbered zstd frames with checksums, any of which can be
 * read alone. docs/formats.md gives the layout. */
#ifndef ASSAY_BASE_FRAMES_H
#define ASSAY_BASE_FRAMES_H

#include "base/output.h"
#include "base/packet.h"

/* Start either from {0}, and close it whatever happens. */
struct assay_frames_writer {
    struct assay_output *output;
    struct assay_buffer ends, planes, packed;
    uint64_t size;
};

struct assay_frames {
    struct assay_input input;
    struct assay_buffer ends; /* uint64_t: where each frame ends */
    size_t count;
    struct assay_buffer planes, packed;
};

int assay_frames_create(struct assay_frames_writer *writer, const char *path, bool replace,
                        const struct assay_packet_kind *kind, struct assay_error *err);

/* The content is numbers of `width` bytes. All their first bytes are stored together, then all
 * their second ones, which compresses floats better. */
int assay_frames_append(struct assay_frames_writer *writer, const void *content, size_t size,
                        size_t width, struct assay_error *err);
int assay_frames_commit(struct assay_frames_writer *writer, const struct assay_packet_kind *kind,
                        struct assay_error *err);
void assay_frames_abandon(struct assay_frames_writer *writer);

int assay_frames_open(struct assay_frames *frames, const char *path,
                      const struct assay_packet_kind *kind, struct assay_error *err);
int assay_frames_read(struct assay_buffer *content, struct assay_frames *frames, size_t index,
                      size_t width, struct assay_error *err);
void assay_frames_close(struct assay_frames *frames);

#endif
