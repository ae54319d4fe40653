/* The operations that `selftest` tries: their sizes, and seeded values for them. */
#ifndef ASSAY_KERNELS_AUDIT_CASES_H
#define ASSAY_KERNELS_AUDIT_CASES_H

#include "kernels/audit/case.h"
#include "kernels/audit/snapshot.h"

/* Appends to `cases` every one that `backend` has a kernel for, in the types that it works in. */
int assay_list_cases(struct assay_buffer *cases, struct assay_backend *backend,
                     struct assay_error *err);

/* The part of that for one kind's backward kernel. */
void assay_list_backward_cases(struct assay_buffer *cases, struct assay_backend *backend,
                               enum assay_op_kind kind);

int assay_case_fill(struct assay_snapshot *snapshot, const struct assay_case *test, uint64_t seed,
                    struct assay_error *err);

#endif
