/* A draft is a source that shows another's tensors, and gradually their encoded forms instead.
 * Those are kept in a file, so memory does not follow the model. A model that was
 * opened on a draft runs with whatever the draft shows when a stage is loaded. */
#ifndef ASSAY_QUANTIZE_GPTQ_PARTIAL_MODEL_H
#define ASSAY_QUANTIZE_GPTQ_PARTIAL_MODEL_H

#include "base/fingerprint.h"
#include "gguf/source.h"

/* Where a draft is kept. One with a name outlives the process, and is taken up again if its
 * `stamp`, which stands for all that its bytes depend on, is the same. */
struct assay_draft_place {
    const char *folder, *name;
    struct assay_fingerprint stamp;
};

/* Has room for each tensor that `types` gives one. Borrows `original`. */
struct assay_source *assay_draft_open(const struct assay_source *original,
                                      const struct assay_type *const *types,
                                      struct assay_draft_place place, struct assay_error *err);

/* The steps of its walk that an earlier process finished. */
size_t assay_draft_steps(const struct assay_source *draft);

/* Records on disk that `steps` are finished. Does nothing to a draft without a name. */
int assay_draft_keep(const struct assay_source *draft, size_t steps, struct assay_error *err);

/* Removes its file and gives back the room, after which it can only be closed. Takes NULL too. */
void assay_draft_discard(struct assay_source *draft);

/* What tensor number `index` is to become; NULL if it stays. */
const struct assay_type *assay_draft_type(const struct assay_source *draft, size_t index);

/* Safe from several threads at once. */
int assay_draft_write(const struct assay_source *draft, size_t index, const void *bytes,
                      size_t first_row, size_t rows, struct assay_error *err);

/* Shows the encoded form, if there is to be one, or else the original. */
void assay_draft_show(struct assay_source *draft, size_t index, bool encoded);

#endif
