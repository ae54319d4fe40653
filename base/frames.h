/* A large file of the project's own, as numbered zstd frames with checksums, any of which can be
 * read alone. docs/formats.md gives the layout, and frames_writer.h writes it.
 *
 * A frame's content is numbers of `width` bytes. All their first bytes are stored together, then
 * all their second ones, which compresses floats better. */
#ifndef ASSAY_BASE_FRAMES_H
#define ASSAY_BASE_FRAMES_H

#include "base/file.h"
#include "base/packet.h"

struct assay_frames_trailer {
    uint64_t index; /* where the frame that lists the others starts */
    char magic[8];
};

/* Start from {0}, and close it whatever happens. */
struct assay_frames {
    struct assay_input input;
    struct assay_buffer ends; /* uint64_t: where each frame ends */
    size_t count;
};

int assay_frames_open(struct assay_frames *frames, const char *path,
                      const struct assay_packet_kind *kind, struct assay_error *err);

/* Safe from several threads at once. */
int assay_frames_read(struct assay_buffer *content, const struct assay_frames *frames, size_t index,
                      size_t width, struct assay_error *err);
void assay_frames_close(struct assay_frames *frames);

#endif
