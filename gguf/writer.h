/* Writes any source as a GGUF file, version 3. */
#ifndef ASSAY_GGUF_WRITER_H
#define ASSAY_GGUF_WRITER_H

#include "gguf/source.h"

/* Every thread reads a slab of rows and writes it to its place, so the source's work (converting,
 * quantizing) overlaps with reading and writing. The file appears whole or not at all, never in
 * place of one of the source's own, and in place of another only if `replace` is set. */
int assay_gguf_write(const struct assay_source *source, const char *path, bool replace,
                     struct assay_error *err);

/* The exact size of that file. */
uint64_t assay_gguf_size(const struct assay_source *source);

#endif
