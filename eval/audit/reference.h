/* A snapshot's window computed again on the CPU, in fp32, from the device's own inputs. */
#ifndef ASSAY_EVAL_AUDIT_REFERENCE_H
#define ASSAY_EVAL_AUDIT_REFERENCE_H

#include "eval/audit/snapshot.h"

struct assay_reference {
    /* The window as an operation of its own. Its matmul inputs and caches are F32, and so is `out`,
     * which is not rounded. */
    struct assay_op op;
    /* For ATTENTION, the result if every value were positive: the size of the terms of its sums.
     * For GATED, the rows of the first matmul and then those of the second. */
    struct assay_view magnitude;
    struct assay_buffer owned; /* pointers */
};

/* Free it even if this fails. */
int assay_reference_run(struct assay_reference *reference, const struct assay_snapshot *snapshot,
                        struct assay_backend *cpu, struct assay_error *err);
void assay_reference_free(struct assay_reference *reference);

/* The held rows of one of the snapshot's views, from before the operation. */
struct assay_view assay_held_view(const struct assay_snapshot *snapshot, struct assay_view view,
                                  enum assay_piece_id id);

#endif
