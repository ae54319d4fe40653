/* The files that a model supersedes without writing over them: those of its name that were split
 * into another number of parts, or not at all. Left there, they would pass for the new model. */
#ifndef ASSAY_GGUF_SUPERSEDED_H
#define ASSAY_GGUF_SUPERSEDED_H

#include "base/file_set.h"
#include "gguf/parts.h"

/* Fills parts->superseded, which the writer then treats as it does an output that exists. The
 * source's own files are never among them. */
int assay_superseded_find(struct assay_parts *parts, struct assay_error *err);

/* Like assay_superseded_find, for many models in one folder, which is listed once. Spares all of
 * `inputs`. `*listing` starts as NULL, and is released with json_decref. */
int assay_superseded_find_among(struct assay_parts *parts, json_t **listing,
                                const struct assay_file_set *inputs, struct assay_error *err);

/* For the writer: before any work, and once the new model is whole. */
int assay_superseded_check(const struct assay_parts *parts, bool replace, struct assay_error *err);
int assay_superseded_remove(const struct assay_parts *parts, struct assay_error *err);

#endif
