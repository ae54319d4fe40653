/* A source as one output needs to see its .scale tensors (gguf/scales.h). A matrix that leaves
 * NVFP4 or F8_E4M3, or that changes type in an MTP layer, is multiplied by its scale, which is
 * dropped. A matrix that becomes NVFP4 is multiplied by a power of two that suits the range of that
 * type, and gets a scale that undoes it. Either is shown in F32. */
#ifndef ASSAY_QUANTIZE_RESCALING_H
#define ASSAY_QUANTIZE_RESCALING_H

#include "quantize/plan.h"

/* Sets `*out` to that view of the plan's source, or to NULL if the plan needs none. */
int assay_rescaling_open(struct assay_source **out, const struct assay_plan *plan,
                         struct assay_error *err);

/* Whether two views of one source are the same. */
bool assay_rescalings_agree(const struct assay_source *a, const struct assay_source *b);

/* Reads the matrices that become NVFP4, and chooses their powers of two. Until then, these are 1.
 */
int assay_rescaling_measure(struct assay_source *view, struct assay_error *err);

#endif
