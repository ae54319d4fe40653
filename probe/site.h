/* Names the site of a range: its back end, its layer and its operations. */
#ifndef ASSAY_PROBE_SITE_H
#define ASSAY_PROBE_SITE_H

#include "probe/split.h"

/* The layer of node `index`; or -1. */
long probe_layer_of(const struct probe_split *split, size_t index);

/* Sets the place and the back end, and clears the rest. */
void probe_set_place(struct assay_probe_site *site, const struct probe_split *split,
                     struct probe_range range);

/* Then sets the layer, the operation, the tensor and the fusion. */
void probe_name_operations(struct assay_probe_site *site, const struct probe_split *split,
                           struct probe_range range);

/* Says in the page that the range is about to run. Its operations are named only for
 * ASSAY_IN_RANGE. */
void probe_mark(const struct probe_split *split, struct probe_range range,
                enum assay_probe_activity activity);

#endif
