/* Whole reports, of one result or several, in the format that a file name asks for. */
#ifndef ASSAY_EVAL_REPORTS_PUBLISH_H
#define ASSAY_EVAL_REPORTS_PUBLISH_H

#include "eval/reports/report.h"

/* Fails unless `path` ends in .html, .md or .csv. */
int assay_check_report_name(const char *path, struct assay_error *err);

/* Fails unless it is a result that can be reported on. */
int assay_check_result(const json_t *result, struct assay_error *err);

/* `results` is an array. */
assay_reporter assay_report_results;
int assay_publish(const char *path, const json_t *results, bool replace, struct assay_error *err);

/* Appends what assay_publish would write to a file of this name. */
void assay_append_report(struct assay_buffer *out, const char *name, const json_t *results);

#endif
