/* The raw test split of Wikitext-2 (Merity, Xiong, Bradbury and Socher, 2016; text by Wikipedia's
 * authors, CC BY-SA), from the archive that llama.cpp's users measure on. */
#ifndef ASSAY_DATASETS_WIKITEXT_H
#define ASSAY_DATASETS_WIKITEXT_H

#include "base/memory.h"

/* Appends the text to `out`, downloading it first unless the cache has a sound copy. */
int assay_wikitext_read(struct assay_buffer *out, struct assay_error *err);

#endif
