/* The merging of both kinds of BPE: from single characters, keep joining the best adjacent pair,
 * the leftmost on a tie.
 *
 * A row of tokens is the result for their text exactly if each two neighbours are the result for
 * theirs. So a long text is merged a window at a time, in linear time: each window starts a few
 * tokens back, and must begin with the token that stood there. */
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
    struct assay_buffer symbols, heap, result;
};

/* Merges `text`, valid UTF-8 of under 2 GiB and not empty. Returns its `*count` symbols, or NULL if
 * memory ran out. */
const struct assay_symbol *assay_merge(size_t *count, struct assay_merger *merger,
                                       const struct assay_vocabulary *vocabulary,
                                       struct assay_string text);

void assay_merger_free(struct assay_merger *merger);

#endif
