/* A check as JSON, whose members docs/formats.md lists. */
#ifndef ASSAY_EVAL_CHECK_CONTROLLER_RESULT_H
#define ASSAY_EVAL_CHECK_CONTROLLER_RESULT_H

#include "eval/check/controller/check.h"
#include "eval/results.h"

json_t *assay_check_json(const struct assay_check *check);

/* Its floor and its chunks, without their findings. */
json_t *assay_sweep_json(const struct assay_sweep *sweep);

extern const char *const assay_cause_names[], *const assay_check_verdict_names[];

#endif
