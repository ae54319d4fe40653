/* A snapshot's window computed again on the CPU, in fp32, from the device's own inputs. */
#ifndef ASSAY_KERNELS_AUDIT_REFERENCE_H
#define ASSAY_KERNELS_AUDIT_REFERENCE_H

#include "kernels/audit/snapshot.h"

struct assay_reference {
    const struct assay_snapshot *snapshot;
    /* The window as an operation of its own. Its matmul input is F32, and so is `out`, which is not
     * rounded. */
    struct assay_op op;
    /* The sizes of the terms of its sums, if its descriptor measures them for the bound. */
    struct assay_view magnitude;
    struct assay_buffer owned; /* pointers */
    bool failed;               /* memory ran out */
};

/* Free it even if this fails. */
int assay_reference_run(struct assay_reference *reference, const struct assay_snapshot *snapshot,
                        struct assay_backend *cpu, struct assay_error *err);
void assay_reference_free(struct assay_reference *reference);

/* For descriptors: F32 matrices that last as long as the reference. The first is not filled. The
 * second is `view` decoded, with its guard undone, and rounded to fp16 on the way if `through_f16`.
 * Neither has data once the reference has failed. */
struct assay_view assay_reference_matrix(struct assay_reference *reference, size_t rows,
                                         size_t cols);
struct assay_view assay_reference_widen(struct assay_reference *reference, struct assay_view view,
                                        bool through_f16);

/* The held rows of one of the snapshot's views, from before the operation. */
struct assay_view assay_held_view(const struct assay_snapshot *snapshot, struct assay_view view,
                                  enum assay_operand_id id);

#endif
