/* From what the user says after --device to an open back end. */
#ifndef ASSAY_KERNELS_DEVICE_H
#define ASSAY_KERNELS_DEVICE_H

#include <limits.h>

#include "kernels/backend.h"

/* Opens "cpu", "cpu:avx2" and the like, "cuda", "cuda:N" or "auto". A GPU that was asked for by
 * name and is not there is an error. "auto" takes the first GPU, or else the CPU; it then succeeds,
 * but leaves in `err` why no GPU was used, and says so in a note unless there is none at all. */
struct assay_backend *assay_device_open(const char *spec, struct assay_error *err);

/* Has a GPU's library of matmuls set itself up now, rather than at its first matmul. The back end
 * remembers a failure. */
void assay_device_warm_up(struct assay_backend *backend);

bool assay_is_cpu(const struct assay_backend *backend);

/* Whether this build has the CUDA module. */
bool assay_built_with_cuda(void);

/* Loads the module, and finds one of the tables that it exports. */
const void *assay_module_symbol(const char *name, struct assay_error *err);

/* The path of a library that is installed with assay: the CUDA module, or the probe. */
int assay_find_module(char path[PATH_MAX], const char *name, struct assay_error *err);

#endif
