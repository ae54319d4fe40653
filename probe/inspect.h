/* All that the probe does to one split. It runs the split whole several times, to meet races and
 * CUDA graphs; replays its groups; and compares the two results. A range that fails is shrunk to
 * the fewest nodes. */
#ifndef ASSAY_PROBE_INSPECT_H
#define ASSAY_PROBE_INSPECT_H

#include "probe/split.h"

/* The split has run when it returns. True if it added a finding to the page. */
bool probe_inspect(struct probe_split *split);

#endif
