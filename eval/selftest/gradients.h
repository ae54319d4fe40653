/* The self-test of a backward kernel, against the reference's. */
#ifndef ASSAY_EVAL_SELFTEST_GRADIENTS_H
#define ASSAY_EVAL_SELFTEST_GRADIENTS_H

#include "eval/selftest/arena.h"

/* Takes a snapshot's operation forward and back, twice, from gradients that `seed` chooses. Fails
 * only if a back end does. */
int assay_test_backward(struct assay_case_result *result, struct assay_arena *arena,
                        const struct assay_snapshot *snapshot, uint64_t seed,
                        struct assay_error *err);

#endif
