/* Which text to read, and how. */
#ifndef ASSAY_DATASETS_TEXT_SPEC_H
#define ASSAY_DATASETS_TEXT_SPEC_H

#include <stdbool.h>

struct assay_text_spec {
    const char *name;     /* "wikitext2" (downloaded once), "sample" (built in), or else a path */
    const char *field;    /* of JSON records; "text" by default in a file named as JSON */
    const char *encoding; /* a file's, as iconv names it; or NULL */
    /* `encoding` was given for two files, and is not for one that is UTF-8 or has a byte-order
     * mark. */
    bool prefers_utf8;
    bool raw;           /* keeps a byte-order mark and CRs, and takes any bytes for UTF-8 */
    bool parse_special; /* the spelling of a control token means that token */
};

#endif
