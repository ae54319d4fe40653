/* What the probe writes in the page: what it has replayed, and what it found. */
#ifndef ASSAY_PROBE_REPORT_H
#define ASSAY_PROBE_REPORT_H

#include "probe/deviation.h"
#include "probe/split.h"

/* Counts the split's multiplications for its back end. */
void probe_count_work(const struct probe_split *split);

void probe_tally(const struct probe_split *split, const struct ggml_tensor *node,
                 const struct probe_deviation *deviation);

/* Adds `finding`, with the range as its site. Runs the range once more, to learn its kernels, and
 * saves it if it is the first. */
void probe_report(struct probe_split *split, struct probe_range range,
                  const struct probe_memory *inputs, struct assay_probe_finding finding);

/* For a fault that shows first in the result of `node`, but may lie anywhere before it. */
void probe_report_unplaced(const struct probe_split *split, size_t node,
                           struct assay_probe_finding finding);

/* Fills in the site, the nodes and the test lines. */
void probe_describe(struct assay_probe_finding *finding, const struct probe_split *split,
                    struct probe_range range);

#endif
