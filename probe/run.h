/* Runs a range of a split on its back end. */
#ifndef ASSAY_PROBE_RUN_H
#define ASSAY_PROBE_RUN_H

#include "probe/split.h"

/* Runs the range and waits, with the page saying so. The whole split keeps its identity, and so its
 * CUDA graph, unless `as_new`. */
void probe_run(struct probe_split *split, struct probe_range range, bool as_new);

/* Runs the range so that no CUDA graph is replayed, in this run or the next. */
void probe_run_afresh(struct probe_split *split, struct probe_range range);

/* Runs the range a group at a time. */
void probe_run_groups(struct probe_split *split, struct probe_range range);

#endif
