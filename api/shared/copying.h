/* What edit, split and merge share. They copy tensors byte for byte, whatever the architecture. */
#ifndef ASSAY_API_SHARED_COPYING_H
#define ASSAY_API_SHARED_COPYING_H

#include "api/results.h"

/* Start from {0}, and close it whatever happens. */
struct assay_copy {
    struct assay_source *source;
    struct assay_parts parts;
};

/* Applies `edits` to copy->source, which the caller has opened, and lays the copy out for `path`.
 */
int assay_copy_plan(struct assay_copy *copy, const struct assay_request *request,
                    const json_t *edits, struct assay_split split, const char *path,
                    struct assay_error *err);

void assay_copy_close(struct assay_copy *copy);

/* Adds a file that was written, under the name `path`, to the array `files`. */
int assay_list_written(json_t *files, const char *path, const struct assay_file_part *part,
                       struct assay_error *err);

/* The same for all the parts of a copy. */
int assay_list_copy(json_t *files, const struct assay_copy *copy, struct assay_error *err);

/* The command's result, which lists those files. */
int assay_written_result(json_t **result, const struct assay_request *request, json_t *files,
                         struct assay_error *err);

/* The whole of `split IN OUT` or `merge IN OUT`, where OUT may also be given by -o. */
int assay_copy_model(json_t **result, const struct assay_request *request, bool in_parts,
                     struct assay_error *err);

#endif
