/* The state of one check of a llama.cpp build: its sweeps, and the faults found so far. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_JOB_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_JOB_H

#include "eval/check/baseline.h"
#include "eval/check/llama_cpp/fault.h"
#include "eval/check/llama_cpp/request.h"
#include "eval/check/sweep.h"

enum {
    /* llama-perplexity's default. A run that is cut short keeps a chunk's batch whole. */
    ASSAY_LLAMA_BATCH = 2048
};

/* One way of running the build, and the results of its runs. */
struct assay_build_sweep {
    char purpose[64];      /* for the list of what was covered */
    char flags[64];        /* passed after the user's */
    size_t context, count; /* of its chunks */
    size_t sample_from;    /* see struct assay_probe_plan */
    unsigned switches;     /* a bit for each of the job's llama.switches that is applied */
    bool is_retry;         /* it tests whether those switches are a workaround */
    char skipped[320];     /* why it was not run; or empty */

    /* `kept` has each chunk's first failure in any run, and owns the memory of both. */
    struct assay_sweep kept, latest;
    uint64_t *checksums; /* [2][count], of the logits: the first run's, then the latest run's */
    size_t *fault_of;    /* for each chunk: the number of its fault; or 0 */
    size_t runs;
    size_t batch_tokens; /* as the probe saw it */
    size_t most_tokens;  /* in a replayed evaluation */
};

struct assay_build_job {
    const struct assay_build_check *request;
    struct assay_llama llama;  /* the request's; its switches may be likely workarounds instead */
    struct assay_source *file; /* the model, from which the probe reads weights; or NULL */
    enum assay_activation_rounding activations;
    struct assay_baseline baseline;
    char no_probe[400];              /* why there is no replay; or empty */
    struct assay_probe_page *totals; /* see coverage.h */
    struct assay_buffer sweeps;      /* struct assay_build_sweep */
    struct assay_buffer faults;      /* struct assay_build_fault */

    /* The sweep and the chunk for which a workaround was sought, and the switches found. */
    const struct assay_build_sweep *failed;
    size_t failed_chunk;
    unsigned workaround;
};

/* The first sweep is the one that the user asked for. */
static inline struct assay_build_sweep *assay_build_sweeps(const struct assay_build_job *job)
{
    return (struct assay_build_sweep *)job->sweeps.data;
}

static inline size_t assay_build_sweep_count(const struct assay_build_job *job)
{
    return job->sweeps.size / sizeof(struct assay_build_sweep);
}

/* Faults are numbered from 1. Returns NULL for 0. */
static inline struct assay_build_fault *assay_build_fault(const struct assay_build_job *job,
                                                          size_t number)
{
    return number ? (struct assay_build_fault *)job->faults.data + number - 1 : NULL;
}

#endif
