/* Limits on the figures of a result, for continuous integration. */
#ifndef ASSAY_EVAL_GATES_H
#define ASSAY_EVAL_GATES_H

#include "base/json.h"

enum assay_gate {
    ASSAY_MAX_KLD,
    ASSAY_MAX_CHUNK_KLD,
    ASSAY_MAX_PPL_RATIO,
    ASSAY_GATES
};

struct assay_gates {
    bool set[ASSAY_GATES];
    double limits[ASSAY_GATES];
};

/* Adds `gates[]` to the result of kld, run or check. A figure that is not finite fails. */
void assay_apply_gates(json_t *result, const struct assay_gates *gates);

/* Fails with ASSAY_CHECK_FAILED if any gate failed, and names the first. */
int assay_require_gates(const json_t *result, struct assay_error *err);

/* For the result of a check: fails if its verdict is not a pass, or if any gate failed. */
int assay_require_pass(const json_t *check, struct assay_error *err);

#endif
