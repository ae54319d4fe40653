/* Turns a finished check into JSON, in the user's process. docs/formats.md lists the members. */
#ifndef ASSAY_EVAL_CHECK_CONTROLLER_RESULT_H
#define ASSAY_EVAL_CHECK_CONTROLLER_RESULT_H

#include "eval/check/controller/check.h"
#include "eval/results.h"

json_t *assay_check_json(const struct assay_check *check);

#endif
