/* What some work needs of a device's memory is learned by a dry run, on a copy of the back end that
 * counts memory and does nothing else. So no family has to say how much scratch it uses. */
#ifndef ASSAY_ENGINE_DRY_RUN_H
#define ASSAY_ENGINE_DRY_RUN_H

#include "kernels/backend.h"

/* The copy has no limit, starts with no memory in use, and needs no closing. Its downloads give
 * zeros. */
void assay_copy_for_dry_run(struct assay_backend *copy, const struct assay_backend *backend);

#endif
