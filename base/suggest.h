/* Of some known names, the one that a mistyped word was likely meant to be. */
#ifndef ASSAY_BASE_SUGGEST_H
#define ASSAY_BASE_SUGGEST_H

#include "base/text.h"

/* Start with only `word` set. */
struct assay_suggestion {
    struct assay_string word;
    size_t edits;
    char text[96]; /* "did you mean NAME? If not, "; empty while no name is near */
};

void assay_suggest(struct assay_suggestion *suggestion, const char *name);

#endif
