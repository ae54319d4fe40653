/* The parts of a check's report that only a llama.cpp build has. */
#ifndef ASSAY_EVAL_REPORTS_BUILDS_H
#define ASSAY_EVAL_REPORTS_BUILDS_H

#include "base/json.h"
#include "eval/reports/document.h"

/* What was replayed, the precision that the build gives up, and what was and was not covered. */
void assay_report_replay(struct assay_document *document, const json_t *check);

/* Sentences that name a finding's files. */
void assay_append_evidence(struct assay_buffer *out, const json_t *finding);

#endif
