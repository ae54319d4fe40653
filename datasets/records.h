/* Documents in JSON, one to a record. */
#ifndef ASSAY_DATASETS_RECORDS_H
#define ASSAY_DATASETS_RECORDS_H

#include "base/memory.h"

/* Replaces JSON Lines, an array of objects or one object by the member `field` of each object, with
 * an empty line between them. */
int assay_join_records(struct assay_buffer *text, const char *field, struct assay_error *err);

#endif
