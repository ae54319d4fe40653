/* What edit, split and merge share. They copy tensors byte for byte, whatever the architecture. */
#ifndef ASSAY_API_SHARED_COPYING_H
#define ASSAY_API_SHARED_COPYING_H

#include "api/shared/writing.h"

/* Start from {0}, and close it whatever happens. */
struct copy {
    struct assay_source *source;
    struct assay_parts parts;
};

/* Applies the order's edits to copy->source, which the caller has opened (NULL if that failed), and
 * lays out the result for `path`. */
int copy_plan(struct copy *copy, const struct arguments *args,
              const struct assay_quantize_request *request, const char *path,
              struct assay_error *err);

void copy_close(struct copy *copy);

/* Adds a file that was written, under the name `path`, to the array `files`. */
int list_written(json_t *files, const char *path, const struct assay_file_part *part,
                 struct assay_error *err);

/* The same for all the parts of a copy. */
int list_copy(json_t *files, const struct copy *copy, struct assay_error *err);

/* Delivers that array as the result of `command`. */
int deliver_written(const struct arguments *args, const char *command, json_t *files,
                    struct assay_error *err);

/* The whole of `command` IN OUT, where OUT may also be given by -o. */
int copy_model(const struct arguments *args, const char *command, bool in_parts,
               struct assay_error *err);

#endif
