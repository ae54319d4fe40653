/* Finds the layers that give a device no work of a new kind. */
#ifndef ASSAY_EVAL_CHECK_WORKER_REPEATED_LAYERS_H
#define ASSAY_EVAL_CHECK_WORKER_REPEATED_LAYERS_H

#include "engine/model.h"

/* Sets an entry of `repeated` for each layer: whether an earlier one has the same structure, and
 * tensors of the same shapes and types. */
void assay_find_repeated_layers(bool *repeated, const struct assay_model *model);

#endif
