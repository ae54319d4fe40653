/* The stage that puts the result of the main job together from the records, and publishes it. */
#ifndef ASSAY_RUN_REPORTING_H
#define ASSAY_RUN_REPORTING_H

#include "run/state.h"

/* Fails, with the reason, unless file number `index` was made and measured and passed its check. */
int assay_run_file_status(const struct assay_run_state *run, size_t index, struct assay_error *err);

/* Sets `*result` as assay_run_job does. If every file succeeded, the scratch files are removed. */
int assay_run_report(json_t **result, const struct assay_run_state *run, struct assay_error *err);

#endif
