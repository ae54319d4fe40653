#ifndef ASSAY_DATASETS_JSON_LINES_H
#define ASSAY_DATASETS_JSON_LINES_H

#include "base/memory.h"

/* Replaces JSON Lines by the member `field` of each object, with an empty line between them. */
int assay_join_json_lines(struct assay_buffer *text, const char *field, struct assay_error *err);

#endif
