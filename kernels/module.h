/* The CUDA back end is a module loaded at run time, so that one program runs on any machine. It
 * exports this table, and one more for the encoders. */
#ifndef ASSAY_KERNELS_MODULE_H
#define ASSAY_KERNELS_MODULE_H

#include "kernels/backend.h"

/* How the message of a failure starts if the machine has no GPU at all. */
#define ASSAY_NO_GPU "no GPU"

/* Raise the number, here and in cuda/backend.c, whenever a structure that crosses this line
 * changes. */
#define ASSAY_MODULE_SYMBOL "assay_cuda_module_16"

struct assay_module {
    /* `types` is the program's table of types. */
    struct assay_backend *(*open)(int device, const struct assay_type *types,
                                  struct assay_error *err);
};

#endif
