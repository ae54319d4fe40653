/* Small files of the project's own: 8 letters that say what kind, a 32-bit version, and one zstd
 * frame with its size and checksum. */
#ifndef ASSAY_BASE_PACKET_H
#define ASSAY_BASE_PACKET_H

#include <stdint.h>

#include "base/file.h"

struct assay_packet_kind {
    char magic[9];
    uint32_t version;
    const char *what; /* for messages: "a saved operation" */
    size_t most_bytes;
};

/* Makes the folder if need be, and replaces a file of that name. */
int assay_packet_write(const char *path, const struct assay_packet_kind *kind,
                       const struct assay_buffer *content, struct assay_error *err);
int assay_packet_read(struct assay_buffer *content, const char *path,
                      const struct assay_packet_kind *kind, struct assay_error *err);

/* The steps of writing and reading, for a file of several frames (frames.h). */
enum {
    ASSAY_PACKET_HEADER = 12
};
void assay_packet_append_header(struct assay_buffer *out, const struct assay_packet_kind *kind);
int assay_packet_check_header(const struct assay_input *input, const struct assay_packet_kind *kind,
                              struct assay_error *err);
int assay_packet_pack(struct assay_buffer *out, const void *content, size_t size, int level,
                      struct assay_error *err);
int assay_packet_unpack(struct assay_buffer *content, const struct assay_buffer *frame,
                        const char *path, size_t most_bytes, struct assay_error *err);

#endif
