/* The mean KLD of some models from their original, for a step of the quantizer that needs no more.
 */
#ifndef ASSAY_EVAL_MEAN_KLDS_H
#define ASSAY_EVAL_MEAN_KLDS_H

#include "datasets/chunks.h"
#include "engine/model.h"
#include "kernels/backend.h"

/* Sets `klds[i]` for `sources[i]`, as `assay kld --score all` would measure it. */
int assay_mean_klds(double *klds, const struct assay_model *base,
                    const struct assay_source *const *sources, size_t count,
                    struct assay_chunks chunks, struct assay_backend *backend,
                    struct assay_error *err);

#endif
