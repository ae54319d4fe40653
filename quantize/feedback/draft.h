/* A draft is a source that shows another's tensors, and gradually their encoded forms instead.
 * Those are kept in a file without a name, so memory does not follow the model. A model that was
 * opened on a draft runs with whatever the draft shows when a stage is loaded. */
#ifndef ASSAY_QUANTIZE_FEEDBACK_DRAFT_H
#define ASSAY_QUANTIZE_FEEDBACK_DRAFT_H

#include "gguf/source.h"

/* Has room, in `folder`, for each tensor that `types` gives one. Borrows `original`. */
struct assay_source *assay_draft_open(const struct assay_source *original,
                                      const struct assay_type *const *types, const char *folder,
                                      struct assay_error *err);

/* What tensor number `index` is to become; NULL if it stays. */
const struct assay_type *assay_draft_type(const struct assay_source *draft, size_t index);

/* Safe from several threads at once. */
int assay_draft_write(const struct assay_source *draft, size_t index, const void *bytes,
                      size_t first_row, size_t rows, struct assay_error *err);

/* Shows the encoded form, if there is to be one, or else the original. */
void assay_draft_show(struct assay_source *draft, size_t index, bool encoded);

#endif
