/* Runs a split, and writes the residual stream after each layer to the data descriptor. */
#ifndef ASSAY_PROBE_LAYERS_H
#define ASSAY_PROBE_LAYERS_H

#include "probe/split.h"

void probe_write_layers(struct probe_split *split);

/* Drops what has been written. */
void probe_forget_layers(void);

#endif
