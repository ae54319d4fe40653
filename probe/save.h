/* Writes a range as a saved graph. */
#ifndef ASSAY_PROBE_SAVE_H
#define ASSAY_PROBE_SAVE_H

#include "probe/split.h"

/* Writes to the data descriptor. The page says whether that worked. */
void probe_save(const struct probe_split *split, struct probe_range range,
                const struct probe_memory *inputs);

#endif
