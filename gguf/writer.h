/* Writes any source as a GGUF file, version 3, or as the parts of a split one. */
#ifndef ASSAY_GGUF_WRITER_H
#define ASSAY_GGUF_WRITER_H

#include "gguf/parts.h"

/* Refuses, before any work, a part that is one of the source's own files, or that exists unless
 * `replace` is set. */
int assay_gguf_check(const struct assay_parts *parts, bool replace, struct assay_error *err);

/* Every thread reads a slab of rows and writes it to its place, so the source's work (converting,
 * quantizing) overlaps with reading and writing. No part gets its name before all are written. */
int assay_gguf_write_parts(const struct assay_parts *parts, bool replace, struct assay_error *err);

/* The same for one whole file. */
int assay_gguf_write(const struct assay_source *source, const char *path, bool replace,
                     struct assay_error *err);

#endif
