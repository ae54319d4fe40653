/* Text as editors save it, made plain UTF-8. A function that takes a buffer replaces
 * its content. */
#ifndef ASSAY_BASE_UNICODE_H
#define ASSAY_BASE_UNICODE_H

#include "base/memory.h"

/* The encoding that a byte-order mark at the start declares, as iconv names it; or NULL. */
const char *assay_marked_encoding(const struct assay_buffer *text);

/* Fills `out`, which is empty, with `text` as UTF-8. Fails with the offset of a byte that is not in
 * `encoding`. */
int assay_to_utf8(struct assay_buffer *out, const struct assay_buffer *text, const char *encoding,
                  struct assay_error *err);

/* The offset of the first byte that is zero or not UTF-8, or else the size. */
size_t assay_plain_utf8_size(const struct assay_buffer *text);

/* Removes UTF-8's byte-order mark, if it is there. */
void assay_drop_mark(struct assay_buffer *text);

/* For settings and the like: UTF-16 or UTF-32 with a mark, or UTF-16 that is mostly Latin, becomes
 * UTF-8. The mark is dropped. */
int assay_decode_unicode(struct assay_buffer *text, struct assay_error *err);

/* CRLF becomes LF. Returns how often. */
size_t assay_unify_newlines(struct assay_buffer *text);

#endif
