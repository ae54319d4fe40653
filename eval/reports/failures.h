/* What went wrong in a run that went on, as `failures[]` of `name`, `status` and `error`. */
#ifndef ASSAY_EVAL_REPORTS_FAILURES_H
#define ASSAY_EVAL_REPORTS_FAILURES_H

#include "base/json.h"
#include "eval/reports/document.h"

/* `result` must have a `failures` array. */
void assay_add_failure(json_t *result, const char *name, const struct assay_error *failure);

/* The error in an object with `status` and `error`. Its status is 0 if there is none. */
struct assay_error assay_failure_in(const json_t *object);

/* If the result has failures, fails with the first that has the highest exit code. */
int assay_require_success(const json_t *result, struct assay_error *err);

void assay_report_failures(struct assay_document *document, const json_t *result);

#endif
