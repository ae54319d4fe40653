/* The runs of one sweep of a llama.cpp build, and the verdicts on its chunks. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_RUNS_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_RUNS_H

#include "eval/check/llama_cpp/job.h"

/* Runs the sweep once more, judges its chunks by KLD, and traces what is suspect or has failed. */
int assay_run_build_sweep(struct assay_build_job *job, struct assay_build_sweep *sweep,
                          struct assay_error *err);
void assay_build_sweep_free(struct assay_build_sweep *sweep);

/* The first chunk with a known fault; else the first that failed; else the number of chunks. */
size_t assay_first_failure(const struct assay_build_sweep *sweep);

#endif
