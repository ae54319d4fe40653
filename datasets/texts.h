/* The texts that models are measured on: a file, or one known by name. */
#ifndef ASSAY_DATASETS_TEXTS_H
#define ASSAY_DATASETS_TEXTS_H

#include "base/memory.h"

struct assay_text_spec {
    const char *name;     /* "wikitext2" (downloaded once), "sample" (built in), or else a path */
    const char *field;    /* makes it JSON records; a name that says so has "text" by default */
    const char *encoding; /* a file's, as iconv names it; or NULL */
    bool prefers_utf8;  /* the encoding was given for two files, and is not for one in UTF-8 or with
                           a mark */
    bool raw;           /* keeps a byte-order mark and CRs, and takes any bytes for UTF-8 */
    bool parse_special; /* the spelling of a control token means that token */
};

/* Appends the text to `out`, as UTF-8, by the rules of decode.h. If it is `raw`, stray bytes become
 * U+FFFD. Like llama-perplexity, it drops one final newline. */
int assay_text_load(struct assay_buffer *out, struct assay_text_spec spec, struct assay_error *err);

bool assay_text_is_named(const char *spec);

#endif
