#include "base/suggest.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_WORD = 40
};

static bool alike(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Letters added, dropped, changed or swapped with a neighbour. */
static size_t edits_between(struct assay_string a, struct assay_string b)
{
    size_t edits[MAX_WORD + 1][MAX_WORD + 1] = {{0}};
    for (size_t i = 0; i <= a.size; i++)
        for (size_t j = 0; j <= b.size; j++) {
            size_t least = i + j;
            if (i && j)
                least = assay_min(assay_min(edits[i - 1][j], edits[i][j - 1]) + 1,
                                  edits[i - 1][j - 1] + !alike(a.data[i - 1], b.data[j - 1]));
            if (i > 1 && j > 1 && alike(a.data[i - 1], b.data[j - 2]) &&
                alike(a.data[i - 2], b.data[j - 1]))
                least = assay_min(least, edits[i - 2][j - 2] + 1);
            edits[i][j] = least;
        }
    return edits[a.size][b.size];
}

void assay_suggest(struct assay_suggestion *suggestion, const char *name)
{
    const struct assay_string known = assay_string_of(name);
    if (known.size > MAX_WORD || suggestion->word.size > MAX_WORD)
        return;
    const size_t edits = edits_between(suggestion->word, known);
    if (3 * edits > known.size || (suggestion->text[0] && edits >= suggestion->edits))
        return;
    suggestion->edits = edits;
    snprintf(suggestion->text, sizeof suggestion->text, "did you mean %s? If not, ", name);
}
