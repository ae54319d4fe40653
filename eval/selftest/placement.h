/* Where a self-test puts an operation's operands: apart from each other, in poisoned memory. */
#ifndef ASSAY_EVAL_SELFTEST_PLACEMENT_H
#define ASSAY_EVAL_SELFTEST_PLACEMENT_H

#include "kernels/audit/snapshot.h"

enum {
    ASSAY_POISON = 0xff, /* NaN in every float type, and -1 as an index */
    /* More memory is poisoned only around the rows in use, and is not searched for stray writes. */
    ASSAY_MOST_IMAGE_BYTES = 256 << 20,
};

struct assay_placement {
    struct assay_op op;
    size_t offsets[ASSAY_OPERAND_LIMIT], bytes;
};

/* `shift` moves all the operands. */
void assay_place_operands(struct assay_placement *placement, const struct assay_snapshot *snapshot,
                          size_t shift);

/* Fills the back end's `memory`, and points the placement's operation at it. */
void assay_put_inputs(struct assay_placement *placement, struct assay_backend *backend,
                      char *memory, const struct assay_snapshot *snapshot);

/* Poisons the start of the back end's workspace. */
void assay_poison_workspace(struct assay_backend *backend);

#endif
