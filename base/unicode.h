/* Text as editors save it, made plain UTF-8. Each function replaces the content of `text`. */
#ifndef ASSAY_BASE_UNICODE_H
#define ASSAY_BASE_UNICODE_H

#include "base/memory.h"

/* UTF-16 in either byte order, with a byte-order mark or mostly Latin, becomes UTF-8. The mark is
 * dropped. */
int assay_decode_unicode(struct assay_buffer *text, struct assay_error *err);

/* CRLF becomes LF. Returns how often. */
size_t assay_unify_newlines(struct assay_buffer *text);

#endif
