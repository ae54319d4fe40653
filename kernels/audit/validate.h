/* The preconditions of the operations of a forward pass, for one that comes from a file. Kernels
 * take them for granted. */
#ifndef ASSAY_KERNELS_AUDIT_VALIDATE_H
#define ASSAY_KERNELS_AUDIT_VALIDATE_H

#include "kernels/audit/snapshot.h"

/* Of the operation and the window. */
bool assay_sizes_are_valid(const struct assay_snapshot *snapshot);

/* Of the small operands, once those are filled and the sizes are known to be sound. */
bool assay_indices_are_valid(const struct assay_snapshot *snapshot);

#endif
