/* The main job: quantize a model to several mixes, measure each against the original with each
 * cache type, check the GPU's kernels on each, and write the reports. Work that the folder already
 * has is not done again, and the model's files from earlier runs stay in its reports. */
#ifndef ASSAY_RUN_RUN_H
#define ASSAY_RUN_RUN_H

#include "run/job.h"

/* Everything that can be refused is refused before the first file is written. If a file then fails
 * in any way, the others are still finished and `*result` is set, but the call fails. Only the
 * stages that report have a result, which is of the files that were asked for. */
int assay_run_job(json_t **result, const struct assay_run_job *job, struct assay_error *err);

#endif
