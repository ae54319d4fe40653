/* The judgement of one operation: the device's result against the reference's, from the same
 * inputs. No error is inherited from the operations before, so the bounds can be tight. */
#ifndef ASSAY_KERNELS_AUDIT_AUDIT_H
#define ASSAY_KERNELS_AUDIT_AUDIT_H

#include "kernels/audit/snapshot.h"

/* Of the segment that is worst for its bound. */
struct assay_audit {
    double excess;   /* its error over its bound; infinite if only one side is finite */
    double error;    /* relative, beyond that of rounding */
    size_t row, col; /* of its worst value */
    bool broken;     /* some value is not finite, on both sides alike */
};

static inline bool assay_audit_passed(const struct assay_audit *audit)
{
    return audit->excess <= 1;
}

/* `cpu` is an exact CPU back end. */
int assay_audit(struct assay_audit *audit, const struct assay_snapshot *snapshot,
                struct assay_backend *cpu, struct assay_error *err);

/* For descriptors that compare results themselves. The first takes one number into `audit`. The
 * second is the device's result for a row of the window. */
void assay_audit_number(struct assay_audit *audit, size_t row, size_t col, double found,
                        double expected, double bound);
const void *assay_written_row(const struct assay_snapshot *snapshot, size_t row);

#endif
