/* The raw test split of Wikitext-2 (Merity, Xiong, Bradbury and Socher, 2016; text by Wikipedia's
 * authors, CC BY-SA), from the archive that llama.cpp's users measure on. */
#ifndef ASSAY_DATASETS_WIKITEXT_H
#define ASSAY_DATASETS_WIKITEXT_H

#include "base/memory.h"

#define ASSAY_WIKITEXT_IN_CACHE "datasets/wiki.test.raw"

/* Whether the file at `path` is a sound copy. */
bool assay_is_wikitext(const char *path);

/* Appends the text to `out`, downloading it first unless the cache has a sound copy. */
int assay_wikitext_read(struct assay_buffer *out, struct assay_error *err);

#endif
