/* The stage that makes a run's files. It runs the quantize job, with the run's folder as the store
 * for the model's own text, the imatrix, the partial models and the files. */
#ifndef ASSAY_RUN_QUANTIZING_H
#define ASSAY_RUN_QUANTIZING_H

#include "run/state.h"

/* A failure that is one file's alone goes to that file's `failure`, and the others are still made.
 */
int assay_run_quantize(struct assay_run_state *run, struct assay_error *err);

#endif
