/* The heart of both kinds of BPE: from single characters, keep joining the best adjacent pair, the
 * leftmost on a tie. A heap of pairs makes that n log n in the length of the text. */
#ifndef ASSAY_ENGINE_TOKENIZER_MERGER_H
#define ASSAY_ENGINE_TOKENIZER_MERGER_H

#include "engine/tokenizer/vocabulary.h"

struct assay_symbol {
    uint32_t start, size; /* in the text; the size is 0 once merged into the symbol before */
    int32_t previous, next;
    int32_t id; /* -1 if the character is not a token */
};

/* Working memory, kept from one piece to the next. Start from {0}. */
struct assay_merger {
    struct assay_buffer symbols, heap;
};

/* Merges `text`, valid UTF-8 of under 2 GiB. Returns the first of its symbols, which `next` links
 * and -1 ends, or NULL if memory ran out. */
const struct assay_symbol *assay_merge(struct assay_merger *merger,
                                       const struct assay_vocabulary *vocabulary,
                                       struct assay_string text);

void assay_merger_free(struct assay_merger *merger);

#endif
