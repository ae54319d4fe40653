/* The part of a job that runs the model on a text. */
#ifndef ASSAY_QUANTIZE_CALIBRATION_H
#define ASSAY_QUANTIZE_CALIBRATION_H

#include "quantize/job.h"

/* Decides which outputs are calibrated, on what text and at what effort. If any is, the job gets
 * its model. */
int assay_calibration_plan(struct assay_quantize_job *job, struct assay_error *err);

bool assay_encodes_below_8_bits(const struct assay_plan *plan);

/* Whether the text is the model's own; and how many chunks of it there are, or will be. */
bool assay_samples_own_text(const struct assay_quantize_job *job);
size_t assay_calibration_chunks(const struct assay_quantize_job *job);

/* Whether an output that is not skipped is asked for by size. */
bool assay_has_sizes(const struct assay_quantize_job *job);

/* Gives the job its chunks, if the model is to write them and has not yet. */
int assay_calibration_sample(struct assay_quantize_job *job, struct assay_error *err);

/* Does that, and all else that comes before the encoding: the imatrix of the fast effort, unless
 * the job has it; rescaling; and the types for each size. */
int assay_calibration_choose(struct assay_quantize_job *job, struct assay_error *err);

/* Then leaves each output with its final plan and, above the fast effort, its encoded tensors. If
 * the order only plans, these two do no more than sizes need. */
int assay_calibration_encode(struct assay_quantize_job *job, struct assay_error *err);

#endif
