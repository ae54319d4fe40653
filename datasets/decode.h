/* From the bytes of a file to the text that it holds: unpacked, made UTF-8, taken out of JSON
 * records, and with LF for CRLF. What is not text is refused. docs/texts.md has the rules. */
#ifndef ASSAY_DATASETS_DECODE_H
#define ASSAY_DATASETS_DECODE_H

#include "base/memory.h"
#include "datasets/text_spec.h"

/* Replaces the content of `text`, which may unpack to `most_bytes`. Unless `spec` is raw, the
 * result is UTF-8. */
int assay_text_decode(struct assay_buffer *text, struct assay_text_spec spec, size_t most_bytes,
                      struct assay_error *err);

#endif
