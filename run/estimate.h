/* How long the work that is left will take: its floating-point operations are counted, and each
 * device's speed at a matmul is measured. The constants are fitted to whole runs. */
#ifndef ASSAY_RUN_ESTIMATE_H
#define ASSAY_RUN_ESTIMATE_H

#include "run/state.h"

/* In seconds: 0 if no work is left, and NaN if a device's speed cannot be measured. */
double assay_run_estimate(const struct assay_run_state *run);

/* "about 3 minutes" and the like. Returns `out`. */
const char *assay_format_estimate(char out[48], double seconds);

/* Gives the estimate as a note, unless no work is left. */
void assay_run_note_estimate(const struct assay_run_state *run);

#endif
