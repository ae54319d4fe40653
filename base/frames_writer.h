/* Writes the files of frames.h. Threads of its own compress and write the frames while the caller
 * goes on, so a failure may show only in a later call. The file's bytes do not depend on them. */
#ifndef ASSAY_BASE_FRAMES_WRITER_H
#define ASSAY_BASE_FRAMES_WRITER_H

#include "base/packet.h"

struct assay_frames_writer;

struct assay_frames_writer *assay_frames_create(const char *path, bool replace,
                                                const struct assay_packet_kind *kind,
                                                struct assay_error *err);

/* Copies the content. It waits while too much of that is still to be compressed. */
int assay_frames_append(struct assay_frames_writer *writer, const void *content, size_t size,
                        size_t width, struct assay_error *err);

/* Called from several of the writer's threads at once. */
typedef int assay_frame_maker(struct assay_buffer *content, const void *context, size_t number,
                              struct assay_error *err);

/* Appends `count` frames, whose contents take no memory until their turn. `context` must last until
 * the writer is closed. */
int assay_frames_append_made(struct assay_frames_writer *writer, assay_frame_maker *make,
                             const void *context, size_t count, size_t width,
                             struct assay_error *err);

int assay_frames_commit(struct assay_frames_writer *writer, struct assay_error *err);

/* Takes NULL too. Without a commit, nothing is left behind. */
void assay_frames_writer_close(struct assay_frames_writer *writer);

#endif
