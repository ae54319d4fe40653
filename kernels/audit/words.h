/* An operation's settings and shapes as 64-bit words, in the order that version 2 of saved
 * operations stores them. */
#ifndef ASSAY_KERNELS_AUDIT_WORDS_H
#define ASSAY_KERNELS_AUDIT_WORDS_H

#include "kernels/ops.h"

enum {
    ASSAY_OP_WORDS = 83
};

/* Everything but the name, the layer and the pointers. */
void assay_op_to_words(uint64_t words[ASSAY_OP_WORDS], const struct assay_op *op);

/* The reverse, into an operation that is all zeros. Returns false for an unknown kind or type, and
 * for a view that the kind does not have. */
bool assay_op_from_words(struct assay_op *op, const uint64_t words[ASSAY_OP_WORDS]);

#endif
