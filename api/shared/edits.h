/* What every command that writes a model does with the options that name files and metadata. */
#ifndef ASSAY_API_SHARED_EDITS_H
#define ASSAY_API_SHARED_EDITS_H

#include "api/request.h"

/* --set, --remove, --chat-template and --metadata, in the form of gguf/edits.h. A later one wins.
 * NULL on failure. */
json_t *assay_request_edits(const struct assay_request *request, struct assay_error *err);

/* Counts the files that options name among the source's own, so that no output replaces one. */
void assay_protect_input_files(struct assay_source *source, const struct assay_request *request);

#endif
