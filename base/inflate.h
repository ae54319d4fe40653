/* Compressed files, known by their first bytes. */
#ifndef ASSAY_BASE_INFLATE_H
#define ASSAY_BASE_INFLATE_H

#include "base/memory.h"

/* If `bytes` are gzip or zstd, replaces them with what they hold, which may be up to `most` bytes.
 */
int assay_inflate(struct assay_buffer *bytes, size_t most, struct assay_error *err);

#endif
