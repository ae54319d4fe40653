/* A check as JSON, whose members docs/formats.md lists. */
#ifndef ASSAY_EVAL_CHECK_RESULT_H
#define ASSAY_EVAL_CHECK_RESULT_H

#include "eval/check/check.h"
#include "eval/results.h"

json_t *assay_check_json(const struct assay_check *check);

#endif
