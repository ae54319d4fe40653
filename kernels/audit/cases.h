/* The operations that `selftest` tries: their sizes, and seeded values for them. */
#ifndef ASSAY_KERNELS_AUDIT_CASES_H
#define ASSAY_KERNELS_AUDIT_CASES_H

#include "kernels/audit/snapshot.h"

enum {
    ASSAY_CASE_SPANS = 3
};

struct assay_case {
    char name[128];     /* "kernel/what is special about it" */
    struct assay_op op; /* its pointers only say which operands it has */
    struct assay_span spans[ASSAY_CASE_SPANS];
    size_t first_row; /* of a table or a cache: where the rows in use begin */
    bool huge;        /* some values of `in` are beyond fp16's range */
    bool huge_weight; /* likewise of `weight` */
};

/* Appends to `cases` every one that `backend` has a kernel for, in the types that it works in. */
int assay_list_cases(struct assay_buffer *cases, struct assay_backend *backend,
                     struct assay_error *err);

int assay_case_fill(struct assay_snapshot *snapshot, const struct assay_case *test, uint64_t seed,
                    struct assay_error *err);

#endif
