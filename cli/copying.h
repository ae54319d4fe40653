/* What edit, split and merge share. They copy tensors byte for byte, whatever the architecture. */
#ifndef ASSAY_CLI_COPYING_H
#define ASSAY_CLI_COPYING_H

#include "cli/writing.h"

/* Start from {0}, and close it whatever happens. */
struct copy {
    struct assay_source *source;
    struct assay_parts parts;
};

/* Applies the order's edits to copy->source, which the caller has opened (NULL if that failed), and
 * checks that the result can be written to `path`. */
int copy_plan(struct copy *copy, const struct arguments *args, const struct assay_order *order,
              const char *path, struct assay_error *err);

/* Writes the copies, and delivers the result as that of `command`. */
int copies_write(const struct copy *copies, size_t count, const struct arguments *args,
                 const char *command, bool replace, struct assay_error *err);

void copy_close(struct copy *copy);

/* The whole of `command` IN OUT, where OUT may also be given by -o. */
int copy_model(const struct arguments *args, const char *command, bool in_parts,
               struct assay_error *err);

#endif
