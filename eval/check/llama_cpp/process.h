/* One run of a llama.cpp build as a child process, with the probe unless the job has none. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_PROCESS_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_PROCESS_H

#include "eval/check/llama_cpp/job.h"

/* Start from {0}, and close it whatever happens. */
struct assay_build_run {
    struct assay_llama llama;
    struct assay_probe probe;
    struct assay_llama_process process;
    enum assay_cause crash_or_hang; /* ASSAY_NO_CAUSE for neither */
    char detail[160];               /* how it crashed or hung */
    /* After assay_build_replay: of the logits of each of the sweep's chunks; 0 if it was
     * not run. */
    uint64_t *checksums;
};

int assay_build_start(struct assay_build_run *run, const struct assay_build_job *job,
                      const struct assay_build_sweep *sweep, size_t chunks,
                      struct assay_probe_plan plan, const struct assay_token_span *spans,
                      struct assay_error *err);

/* Ends the process. `status` is that of starting it and reading its logits, and is returned, unless
 * the cause was a crash or a hang: that is recorded in `run`, and 0 is returned. */
int assay_build_end(struct assay_build_run *run, int status, struct assay_error *err);
void assay_build_close(struct assay_build_run *run);

/* Starts and ends a run whose logits are not scored. It takes the chunks that `spans` need. */
int assay_build_replay(struct assay_build_run *run, const struct assay_build_job *job,
                       const struct assay_build_sweep *sweep, struct assay_probe_plan plan,
                       const struct assay_token_span *spans, struct assay_error *err);

#endif
