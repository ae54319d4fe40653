/* Puts the controller's findings into words, in the user's process. */
#ifndef ASSAY_EVAL_CHECK_CONTROLLER_WORDING_H
#define ASSAY_EVAL_CHECK_CONTROLLER_WORDING_H

#include "eval/check/findings.h"

/* "layer 14, attention, kernel flash_f16_d128" */
void assay_append_site(struct assay_buffer *out, const struct assay_site *site);

/* What happened to the chunk, where, how often, and the workaround. */
void assay_append_summary(struct assay_buffer *out, const struct assay_chunk_check *chunk,
                          size_t index);

/* What the finding rests on. */
void assay_append_reason(struct assay_buffer *out, const struct assay_chunk_check *chunk);

#endif
