/* A source seen through a plan: its rows are encoded as they are read. */
#ifndef ASSAY_QUANTIZE_QUANTIZER_H
#define ASSAY_QUANTIZE_QUANTIZER_H

#include "quantize/plan.h"
#include "quantize/pool.h"

/* Borrows `plan`; `weights`, which is the plan's source or has the same tensors in other types; and
 * `main_thread`, which may be NULL to encode on the CPU. Reading fails, naming the tensor, at a
 * weight that is not finite or that the new type cannot hold. */
struct assay_source *assay_quantizer_open(const struct assay_plan *plan,
                                          const struct assay_source *weights,
                                          struct assay_pool_thread *main_thread,
                                          struct assay_error *err);

#endif
