/* Bytes inside JSON, in base 64. */
#ifndef ASSAY_BASE_BLOB_H
#define ASSAY_BASE_BLOB_H

#include "base/json.h"

/* A new string; NULL if memory ran out. */
json_t *assay_blob_json(const void *bytes, size_t size);

/* Appends the bytes of `blob`, and fails unless there are `size` of them. */
int assay_blob_read(struct assay_buffer *out, const json_t *blob, size_t size,
                    struct assay_error *err);

#endif
