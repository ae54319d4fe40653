/* One operation that `selftest` tries: its sizes and settings, without values. */
#ifndef ASSAY_KERNELS_AUDIT_CASE_H
#define ASSAY_KERNELS_AUDIT_CASE_H

#include "kernels/ops.h"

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
    bool backward;    /* it is for the backward kernel */
};

#endif
