/* A partial model is a source that shows another's tensors, and gradually their encoded forms
 * instead. Those are kept in a file, so memory does not follow the model. A model that was opened
 * on a partial model runs with whatever the partial model shows when a stage is loaded. */
#ifndef ASSAY_QUANTIZE_GPTQ_PARTIAL_MODEL_H
#define ASSAY_QUANTIZE_GPTQ_PARTIAL_MODEL_H

#include "base/fingerprint.h"
#include "gguf/source.h"

/* Where a partial model is kept. One with a name outlives the process, and is taken up again if its
 * `stamp`, which stands for all that its bytes depend on, is the same. */
struct assay_partial_place {
    const char *folder, *name;
    struct assay_fingerprint stamp;
};

/* Has room for each tensor that `types` gives one. Borrows `original`. */
struct assay_source *assay_partial_open(const struct assay_source *original,
                                        const struct assay_type *const *types,
                                        struct assay_partial_place place, struct assay_error *err);

/* How many steps of the layer-wise pass an earlier process finished. */
size_t assay_partial_steps(const struct assay_source *partial);

/* Records on disk that `steps` are finished. Does nothing to a partial model without a name. */
int assay_partial_keep(const struct assay_source *partial, size_t steps, struct assay_error *err);

/* From now on, each encoded row can be read only once, which gives its room back to the disk.
 * Returns the bytes that are to come free in `folder`, where it is kept: 0 if the file system
 * cannot do that, and for NULL. */
uint64_t assay_partial_drain(struct assay_source *partial, const char *folder);

/* Removes the partial model's file, after which it can only be closed. Takes NULL too. */
void assay_partial_discard(struct assay_source *partial);

/* What tensor number `index` is to become; NULL if it stays. */
const struct assay_type *assay_partial_type(const struct assay_source *partial, size_t index);

/* The descriptor of the file, in which each tensor's encoded form starts at its `offset`. */
int assay_partial_descriptor(const struct assay_source *partial);

/* Safe from several threads at once. */
int assay_partial_write(const struct assay_source *partial, size_t index, const void *bytes,
                        size_t first_row, size_t rows, struct assay_error *err);

/* Shows the encoded form, if there is to be one, or else the original. */
void assay_partial_show(struct assay_source *partial, size_t index, bool encoded);

#endif
