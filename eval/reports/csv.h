/* Results as one table: a row for each model or candidate, and one for each of its chunks. */
#ifndef ASSAY_EVAL_REPORTS_CSV_H
#define ASSAY_EVAL_REPORTS_CSV_H

#include "base/json.h"

void assay_append_csv(struct assay_buffer *out, const json_t *results);

#endif
