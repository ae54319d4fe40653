/* An array of candidates, as kld and run give them, in tables and charts. */
#ifndef ASSAY_EVAL_REPORTS_CANDIDATES_H
#define ASSAY_EVAL_REPORTS_CANDIDATES_H

#include "base/json.h"
#include "eval/reports/document.h"

/* One row each, and the charts of KLD against the size of the file and of the cache. */
void assay_report_candidates(struct assay_document *document, const json_t *candidates);

/* Each of a result's candidates against the next, in the order of KLD. */
void assay_report_ranking(struct assay_document *document, const json_t *result);

/* The charts by chunk and by position. */
void assay_report_profiles(struct assay_document *document, const json_t *candidates);

/* All the statistics of one candidate, and its worst tokens. */
void assay_report_details(struct assay_document *document, const json_t *candidate);

/* The table of assay_report_candidates, without its charts. */
void assay_tabulate_candidates(struct assay_document *document, const json_t *candidates);

#endif
