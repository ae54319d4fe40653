/* Makes the members of one result from the same members of the results in the array `parts`. */
#ifndef ASSAY_EVAL_SHARDS_JOINING_H
#define ASSAY_EVAL_SHARDS_JOINING_H

#include "base/json.h"

/* A new array: the parts' arrays of this name, end to end. */
json_t *assay_joined(const json_t *parts, const char *name);

/* These two leave alone a result that lacks the member. */
void assay_set_total(json_t *result, const json_t *parts, const char *name);
void assay_set_largest(json_t *result, const json_t *parts, const char *name);

/* All the members of a check. `result` starts as a copy of the first part. */
int assay_join_checks(json_t *result, const json_t *parts, struct assay_error *err);

#endif
