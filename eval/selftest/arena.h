/* Runs a snapshot's operation alone on a back end, among poisoned memory, and judges it: twice, the
 * second time from a graph. */
#ifndef ASSAY_EVAL_SELFTEST_ARENA_H
#define ASSAY_EVAL_SELFTEST_ARENA_H

#include "kernels/audit/audit.h"

/* Set the back ends, and leave the rest zeros. */
struct assay_arena {
    struct assay_backend *backend;
    struct assay_backend *reference; /* plain C */
    struct assay_area memory;
    struct assay_buffer images[3]; /* of that memory: before, and after each run */
};

enum assay_case_verdict {
    ASSAY_CASE_NOT_RUN,
    ASSAY_CASE_PASSED,
    ASSAY_CASE_FAILED,
    ASSAY_CASE_SKIPPED,
    ASSAY_CASE_VERDICTS
};

struct assay_case_result {
    enum assay_case_verdict verdict;
    double excess; /* its error over its bound */
    char kernel[32];
    char reason[256]; /* unless it passed */
};

/* Gives the verdict on a case that ran. `strays` says that it wrote outside its result. */
void assay_conclude_case(struct assay_case_result *result, const struct assay_audit *audit,
                         bool repeats, bool strays);

/* `shift` moves the operation in memory, so that it needs another graph. Fails only if a back end
 * does. */
int assay_arena_run(struct assay_case_result *result, struct assay_arena *arena,
                    struct assay_snapshot *snapshot, size_t shift, struct assay_error *err);
void assay_arena_free(struct assay_arena *arena);

#endif
