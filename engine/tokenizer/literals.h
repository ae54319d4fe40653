/* Literals: tokens that are cut out of a text as they are spelt, before anything is merged.
 *
 * llama.cpp cuts out every occurrence of the longest, from left to right, then those of the next in
 * what is left. The same cuts are made here in one scan: an Aho-Corasick automaton gives the
 * longest literal that ends at each byte, and only occurrences that overlap are put in order. */
#ifndef ASSAY_ENGINE_TOKENIZER_LITERALS_H
#define ASSAY_ENGINE_TOKENIZER_LITERALS_H

#include "base/map.h"

struct assay_literal {
    struct assay_string text; /* borrowed */
    int32_t id;
    int32_t shorter; /* the longest other literal that this one ends with, or -1 */
};

/* Start from {0}. */
struct assay_literals {
    struct assay_buffer items; /* once indexed, the longest first */
    size_t count, bytes;
    struct assay_literal_node *nodes; /* one for each prefix; the first is the empty one */
    struct assay_map edges;           /* to the nodes of two bytes or more */
    int32_t first_edges[256];
};

/* `text` is valid UTF-8, and not empty. */
void assay_literals_add(struct assay_literals *literals, struct assay_string text, int32_t id);

/* Call it once, after the last is added. */
int assay_literals_index(struct assay_literals *literals, struct assay_error *err);
void assay_literals_free(struct assay_literals *literals);

/* Gives `take` each cut in the order of the text: its place there, and its token. `text` has under
 * 2 GiB. Stops with -1 if `take` does. */
int assay_literals_find(const struct assay_literals *literals, struct assay_string text,
                        int take(void *context, struct assay_string place, int32_t id,
                                 struct assay_error *err),
                        void *context, struct assay_error *err);

#endif
