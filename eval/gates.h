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

/* Fails as a check does, naming the first, if any of them failed. */
int assay_require_gates(const json_t *result, struct assay_error *err);

/* The same for the result of a check, whose verdict comes first. */
int assay_require_pass(const json_t *check, struct assay_error *err);

#endif
