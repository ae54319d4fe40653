/* Compressed files and archives, known by their content and read by libarchive. */
#ifndef ASSAY_BASE_UNPACK_H
#define ASSAY_BASE_UNPACK_H

#include <limits.h>

#include "base/memory.h"

struct assay_unpacking {
    const char *wanted;    /* a member's path; or NULL, and an archive must hold one file */
    size_t most_bytes;     /* at every layer */
    size_t layers;         /* that were taken off */
    char member[PATH_MAX]; /* the path of the innermost, or "" if there was no archive */
};

/* Replaces `bytes` with the file that they hold, through every layer of compression and archives.
 * Other bytes stay as they are. */
int assay_unpack(struct assay_buffer *bytes, struct assay_unpacking *job, struct assay_error *err);

#endif
