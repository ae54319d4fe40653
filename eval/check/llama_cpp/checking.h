/* What the files of the check of a build share. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_CHECKING_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_CHECKING_H

#include "eval/check/llama_cpp/check.h"
#include "eval/check/llama_cpp/fault.h"

enum {
    /* llama-perplexity's default. A run that is cut short keeps a chunk's batch whole. */
    ASSAY_LLAMA_BATCH = 2048
};

/* One way of running the build, and what came of its runs. Each chunk keeps its first failure. */
struct assay_build_sweep {
    char purpose[64];      /* for the list of what was covered */
    char flags[64];        /* that follow the user's */
    size_t context, count; /* of its chunks */
    size_t sample_from;    /* as the probe's plan has it */
    unsigned switches;     /* a set of the user's, or of the likely cures */
    bool is_retry;         /* of switches */
    char skipped[320];     /* why it was not run; or empty */

    struct assay_sweep kept, latest; /* whose text is `kept`'s to free */
    uint64_t *checksums;             /* [2][count] */
    size_t *fault_of;                /* for each chunk: 1 + an index of the job's faults; or 0 */
    size_t runs;
    size_t batch_tokens; /* as the probe saw it */
    size_t most_tokens;  /* in a replayed evaluation */
};

struct assay_build_job {
    const struct assay_build_check *request;
    struct assay_llama llama;  /* the request's, perhaps with likely cures as its switches */
    struct assay_source *file; /* for the probe's weights; or NULL */
    enum assay_activation_rounding activations;
    struct assay_baseline baseline;
    char no_probe[400];              /* why there is no replay; or empty */
    struct assay_probe_page *totals; /* see coverage.h */
    struct assay_buffer sweeps, faults;

    const struct assay_build_sweep
        *failed; /* the sweep and the chunk for which a workaround was sought */
    size_t failed_chunk;
    unsigned workaround;
};

static inline struct assay_build_sweep *assay_build_sweeps(const struct assay_build_job *job)
{
    return (struct assay_build_sweep *)job->sweeps.data;
}

static inline size_t assay_build_sweep_count(const struct assay_build_job *job)
{
    return job->sweeps.size / sizeof(struct assay_build_sweep);
}

/* NULL for the number 0. */
static inline struct assay_build_fault *assay_build_fault(const struct assay_build_job *job,
                                                          size_t number)
{
    return number ? (struct assay_build_fault *)job->faults.data + number - 1 : NULL;
}

/* sweeps.c: lists them. The first is the one that was asked for. */
int assay_plan_build_sweeps(struct assay_build_job *job, struct assay_error *err);

/* process.c: one run of the build, with the probe unless the job has none. Start from {0}, and
 * close it whatever happens. */
struct assay_build_run {
    struct assay_llama llama;
    struct assay_probe probe;
    struct assay_llama_process process;
    enum assay_cause crash_or_hang; /* a crash or a hang */
    char detail[160];
    uint64_t *checksums; /* after assay_build_replay, for each of the sweep's chunks; 0 if it was
                            not run */
};

int assay_build_start(struct assay_build_run *run, const struct assay_build_job *job,
                      const struct assay_build_sweep *sweep, size_t chunks,
                      struct assay_probe_plan plan, const struct assay_token_span *spans,
                      struct assay_error *err);

/* Ends the process. `status` is that of starting it and reading its logits; a worker failure turns
 * it to 0.
 */
int assay_build_end(struct assay_build_run *run, int status, struct assay_error *err);
void assay_build_close(struct assay_build_run *run);

/* Both steps, for a run whose logits are not scored. It takes the chunks that its spans need.
 */
int assay_build_replay(struct assay_build_run *run, const struct assay_build_job *job,
                       const struct assay_build_sweep *sweep, struct assay_probe_plan plan,
                       const struct assay_token_span *spans, struct assay_error *err);

/* runs.c: runs a sweep once more, judges its chunks by KLD, and takes what the probe found. */
int assay_run_build_sweep(struct assay_build_job *job, struct assay_build_sweep *sweep,
                          struct assay_error *err);
void assay_build_sweep_free(struct assay_build_sweep *sweep);

/* The number of chunks, if none has failed. One whose fault is known comes before any other. */
size_t assay_first_failure(const struct assay_build_sweep *sweep);

/* tracing.c: from failures to faults. The first takes the findings of a run that has ended. */
int assay_take_findings(struct assay_build_job *job, struct assay_build_sweep *sweep,
                        const struct assay_build_run *run, struct assay_error *err);

/* Runs the build again, in cuts, to name the operation that was in flight. */
int assay_trace_crash_or_hang(struct assay_build_job *job, struct assay_build_sweep *sweep,
                              size_t chunk, const struct assay_build_run *run,
                              struct assay_error *err);

/* Replays each suspect of the latest run. If every operation is right, the layers decide. */
int assay_trace_suspects(struct assay_build_job *job, struct assay_build_sweep *sweep,
                         struct assay_error *err);

/* layers.c: gives each layer of our engine the input that the build's had, and compares their
 * outputs.
 */
struct assay_layer_verdict {
    bool is_known; /* false if the build does not show its layers' outputs */
    bool differs;
    enum assay_cause crash_or_hang; /* of that run, and then nothing is known */
    char detail[160];
    long layer;   /* the first that does; -1 for the head */
    double error; /* relative to what that layer adds */
    double kld;   /* of the chunk in that run; or else an estimate from its roundings */
};

int assay_compare_layers(struct assay_layer_verdict *verdict, struct assay_build_job *job,
                         const struct assay_build_sweep *sweep, size_t chunk,
                         struct assay_error *err);

/* evidence.c: the files for an upstream report. The first names them, and writes the graph that
 * `probe` has saved, if it is not NULL. The second writes the rest. */
int assay_save_graph(struct assay_build_fault *fault, const struct assay_build_job *job,
                     const struct assay_probe *probe, struct assay_error *err);
int assay_save_report(const struct assay_build_fault *fault, const struct assay_build_job *job,
                      const struct assay_build_sweep *sweep, const char *summary,
                      struct assay_error *err);

/* result.c */
json_t *assay_build_result(const struct assay_build_job *job);
void assay_append_build_summary(struct assay_buffer *out, const struct assay_build_job *job,
                                const struct assay_build_sweep *sweep, size_t index);

#endif
