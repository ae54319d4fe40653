/* The texts that models are measured on: a file, or one known by name. */
#ifndef ASSAY_DATASETS_TEXTS_H
#define ASSAY_DATASETS_TEXTS_H

#include "base/memory.h"

/* Appends the text that `spec` names to `out`: "wikitext2" (downloaded once), "sample" (built in),
 * or else a path. Like llama-perplexity, it drops one final newline and changes nothing else,
 * except that bytes that are not UTF-8 become U+FFFD, with a note. */
int assay_text_load(struct assay_buffer *out, const char *spec, struct assay_error *err);

bool assay_text_is_named(const char *spec);

#endif
