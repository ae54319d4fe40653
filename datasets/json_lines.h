/* From the bytes of a file to its text. Each function replaces the content of `text`. */
#ifndef ASSAY_DATASETS_DECODING_H
#define ASSAY_DATASETS_DECODING_H

#include "base/memory.h"

/* UTF-16 in either byte order, with a byte-order mark or mostly Latin, becomes UTF-8. The mark is
 * dropped. */
int assay_decode_unicode(struct assay_buffer *text, struct assay_error *err);

/* JSON Lines: the member `field` of each object, with an empty line between them. */
int assay_join_json_lines(struct assay_buffer *text, const char *field, struct assay_error *err);

/* CRLF becomes LF. Returns how often. */
size_t assay_unify_newlines(struct assay_buffer *text);

#endif
