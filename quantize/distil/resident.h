/* The student, kept on a GPU as it is stored, with its factors and their gradients. A step then
 * uploads no weights, and need not wait for each tensor's gradient. */
#ifndef ASSAY_QUANTIZE_DISTIL_RESIDENT_H
#define ASSAY_QUANTIZE_DISTIL_RESIDENT_H

#include "engine/backward.h"
#include "quantize/distil/factors.h"
#include "quantize/pool.h"

struct assay_resident;

/* About how much of the GPU's memory it takes. */
size_t assay_resident_bytes(const struct assay_model *student, const struct assay_factors *factors);

/* `student` is `untuned` with the factors applied. Borrows them all. */
struct assay_resident *assay_resident_open(const struct assay_source *untuned,
                                           const struct assay_model *student,
                                           const struct assay_factors *factors,
                                           struct assay_pool_thread *main_thread,
                                           struct assay_error *err);

/* Takes NULL too. */
void assay_resident_close(struct assay_resident *resident);

/* Gives the student's weights. */
struct assay_supplier assay_resident_supplier(struct assay_resident *resident);

/* Call it whenever the factors have changed. */
void assay_resident_update(struct assay_resident *resident);

/* Adds `share` times `dots`, which is on the GPU, to the gradients of the factors of those rows.
 * The rows are consecutive. */
void assay_resident_add(struct assay_resident *resident, const struct assay_gradient *gradient,
                        struct assay_view dots, float share);

/* Adds those gradients to `gradients`, on the host, and clears them. */
int assay_resident_collect(float *gradients, struct assay_resident *resident,
                           struct assay_error *err);

#endif
