/* Every kernel of one back end against the plain-C reference. A tester at the other end of a link
 * runs the cases. */
#ifndef ASSAY_EVAL_SELFTEST_SELFTEST_H
#define ASSAY_EVAL_SELFTEST_SELFTEST_H

#include "base/json.h"
#include "eval/supervisor/link.h"

struct assay_selftest {
    /* A case is chosen if "BACKEND/KERNEL/DETAILS" contains one of these shell patterns, or if
     * there are none. */
    const char *const *filters;
    size_t filter_count;
    size_t least_cases; /* the chosen ones come round again, with other values, until this many have
                           run */
    size_t repeat;      /* or this many times */
    const char *file;   /* a saved operation, to run in place of the cases; or NULL */
    bool only_list;
};

/* The result has `name`, `device`, the counts `passed`, `failed`, `skipped` and `not_run`,
 * `worst_excess`, `untested_kernels`, and in `cases` those that did not pass. */
int assay_selftest_run(json_t **result, const struct assay_selftest *test, const char *backend_name,
                       struct assay_link *link, struct assay_error *err);

#endif
