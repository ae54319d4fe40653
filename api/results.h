/* A command's result, and the files that options name for it: --json, --report and --save. */
#ifndef ASSAY_API_RESULTS_H
#define ASSAY_API_RESULTS_H

#include "api/arguments.h"
#include "eval/results.h"

/* Refuses, before any work, such a file that cannot be written or that would destroy an input. Call
 * it for each source; `source` may be NULL. */
int assay_check_result_paths(const struct assay_request *request, const struct assay_source *source,
                             struct assay_error *err);

/* Sets `*result` to `start` with `members` after its own. Takes over both, even if it fails. */
int assay_finish_result(json_t **result, json_t *start, json_t *members, struct assay_error *err);

/* What --json writes, borrowed. That is the result itself, except for `report`: its result is
 * {"results": [...], "merged": ..., "reports": N}, and only merged shards have JSON. */
json_t *assay_stored_json(const struct assay_request *request, json_t *result);

/* Writes --json, unless that is "-", and the reports. */
int assay_write_result_files(const struct assay_request *request, json_t *result,
                             struct assay_error *err);

/* The outcome of a command that ended with `status` and `err`, and whose result then could not be
 * delivered. That counts for more than a failed check, but not than a machine that had failed. */
int assay_fail_delivery(int status, const struct assay_error *delivery, struct assay_error *err);

#endif
