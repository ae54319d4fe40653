#include "eval/check/findings.h"

const char *const assay_cause_names[] = {
    [ASSAY_NO_CAUSE] = NULL,
    [ASSAY_OUT_OF_BOUND] = "out-of-bound",
    [ASSAY_BITS_DIFFER] = "bits-differ",
    [ASSAY_NOT_FINITE] = "not-finite",
    [ASSAY_BATCH_MATTERS] = "batch-matters",
    [ASSAY_MISSCORED] = "misscored",
    [ASSAY_UNEXPLAINED] = "unexplained",
    [ASSAY_WRONG_GRAPH] = "wrong-graph",
    [ASSAY_CRASH] = "crash",
    [ASSAY_HANG] = "hang",
};

const char *assay_failure_verb(const struct assay_chunk_check *chunk)
{
    if (chunk->finding.cause == ASSAY_CRASH)
        return "crashed";
    if (chunk->finding.cause == ASSAY_HANG)
        return "hung";
    return chunk->verdict == ASSAY_COLLAPSE ? "collapsed" : "drifted";
}
