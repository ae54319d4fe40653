/* llama.cpp knows the characters of Unicode 15.1, and PCRE2 before 10.43 only those of 14. */
#ifndef ASSAY_ENGINE_TOKENIZER_UNICODE15_H
#define ASSAY_ENGINE_TOKENIZER_UNICODE15_H

#include "base/text.h"

/* If `text`, valid UTF-8, has such newer characters, fills the empty `copy` with it, each of them
 * replaced by an older one of the same length that every pattern takes alike. */
int assay_replace_unicode15(struct assay_buffer *copy, struct assay_string text,
                            struct assay_error *err);

#endif
