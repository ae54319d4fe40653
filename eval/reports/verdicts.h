/* The JSON of a check in words and tables. */
#ifndef ASSAY_EVAL_REPORTS_VERDICTS_H
#define ASSAY_EVAL_REPORTS_VERDICTS_H

#include "base/json.h"
#include "eval/reports/document.h"

/* Ends with the findings, if there are any. */
void assay_report_verdicts(struct assay_document *document, const json_t *check, const char *model,
                           const char *kv);

#endif
