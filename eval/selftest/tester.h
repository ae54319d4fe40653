/* The device's end of a self-test. */
#ifndef ASSAY_EVAL_SELFTEST_TESTER_H
#define ASSAY_EVAL_SELFTEST_TESTER_H

#include "base/file.h"
#include "eval/selftest/arena.h"
#include "kernels/audit/cases.h"

struct assay_test_request {
    enum {
        ASSAY_LIST_CASES, /* the reply is an array of struct assay_case_label */
        ASSAY_RUN_CASE,   /* for this and the next it is a struct assay_case_result */
        ASSAY_RUN_FILE,
    } kind;
    size_t index, round; /* each round has other values */
    char path[PATH_MAX];
};

struct assay_case_label {
    char name[sizeof((struct assay_case *)0)->name];
    bool heavy; /* it takes gigabytes */
};

/* Start from zeros, but for the arena's back end. */
struct assay_tester {
    struct assay_arena arena;
    struct assay_buffer cases;
};

int assay_test(struct assay_buffer *reply, struct assay_tester *tester,
               const struct assay_buffer *request, struct assay_error *err);
void assay_tester_free(struct assay_tester *tester);

#endif
