/* The part of a batch that runs the model on a text. */
#ifndef ASSAY_PIPELINE_CALIBRATION_H
#define ASSAY_PIPELINE_CALIBRATION_H

#include "pipeline/batch.h"

/* Settles the order's text and effort, from what its products ask for. If there is a text, the
 * batch gets its model. */
int assay_calibration_plan(struct assay_batch *batch, struct assay_error *err);

/* Leaves each product with its final plan and, above the fast effort, its encoded tensors. If the
 * order only plans, it does no more than sizes need. */
int assay_calibration_run(struct assay_batch *batch, struct assay_error *err);

#endif
