/* A result as it may be published: it names files, but not where they are on this machine. */
#ifndef ASSAY_RUN_PUBLIC_H
#define ASSAY_RUN_PUBLIC_H

#include "base/json.h"

/* A copy in which a path inside `folder` counts from there, and any other is cut to its last part.
 * `local_paths` are those that the user gave, each with a terminator; in a message they are
 * recognized even if they are relative or hold spaces. */
json_t *assay_public_result(const json_t *result, const char *folder,
                            const struct assay_buffer *local_paths);

#endif
