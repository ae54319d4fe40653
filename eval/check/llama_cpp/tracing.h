/* Follows a failed or suspect chunk of a llama.cpp build to the layer and the operation. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_TRACING_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_TRACING_H

#include "eval/check/llama_cpp/process.h"

/* Adds what the probe found, in a run that has ended, to the job's faults. */
int assay_take_findings(struct assay_build_job *job, struct assay_build_sweep *sweep,
                        const struct assay_build_run *run, struct assay_error *err);

/* Runs the build again, an operation at a time, to name the one that was in flight. */
int assay_trace_crash_or_hang(struct assay_build_job *job, struct assay_build_sweep *sweep,
                              size_t chunk, const struct assay_build_run *run,
                              struct assay_error *err);

/* Replays each suspect of the latest run. If every operation is right, compares the layers. */
int assay_trace_suspects(struct assay_build_job *job, struct assay_build_sweep *sweep,
                         struct assay_error *err);

#endif
