/* The stage that measures each file against the base. What is measured is the file as it was
 * written, read back like anyone else's. */
#ifndef ASSAY_RUN_MEASURING_H
#define ASSAY_RUN_MEASURING_H

#include "run/state.h"

/* Saves the base's logits in the folder, if several tasks will need them. */
int assay_run_save_base(struct assay_run_state *run, struct assay_error *err);

/* Checks the GPU on each file that this process is to measure, measures it, and records the
 * figures. A failure that is one file's alone goes to that file's `failure`. */
int assay_run_measure(struct assay_run_state *run, struct assay_error *err);

/* Starts the early baseline of the first file from number `first` on that will be checked. Does
 * nothing if one is under way, or if that file is not made yet. */
void assay_run_start_baseline(struct assay_run_state *run, size_t first,
                              enum assay_check_extent extent);

#endif
