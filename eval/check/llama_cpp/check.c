#include "eval/check/llama_cpp/check.h"

#include <stdio.h>

#include "eval/check/llama_cpp/evidence.h"
#include "eval/check/llama_cpp/result.h"
#include "eval/check/llama_cpp/runs.h"
#include "eval/check/llama_cpp/sweeps.h"
#include "eval/check/workaround.h"
#include "gguf/reader.h"

enum {
    /* The fewest runs that show how often a failure comes, if no replay has shown it. */
    RUNS_BEFORE_A_WORKAROUND = 3
};

static bool has_failed(const struct assay_build_sweep *sweep)
{
    return assay_first_failure(sweep) < sweep->count;
}

static bool has_crashed_or_hung(const struct assay_build_sweep *sweep)
{
    bool found = false;
    for (size_t i = 0; sweep->runs && i < sweep->kept.text.count; i++)
        found |= sweep->kept.chunks[i].finding.cause >= ASSAY_CRASH;
    return found;
}

static int repeat_sweep(struct assay_build_job *job, struct assay_build_sweep *sweep,
                        struct assay_error *err)
{
    size_t wanted = job->request->repeat;
    while (sweep->runs < wanted) {
        if (assay_run_build_sweep(job, sweep, err) != 0)
            return -1;
        const size_t failed = assay_first_failure(sweep);
        if (job->llama.switch_count && !job->failed && failed < sweep->count &&
            !sweep->fault_of[failed])
            wanted = assay_max(wanted, RUNS_BEFORE_A_WORKAROUND);
    }
    return 0;
}

/* The workaround is sought for the first failure, unless a later one has been traced to a fault and
 * the first has not. */
static void choose_failure(struct assay_build_job *job, const struct assay_build_sweep *sweep)
{
    const size_t chunk = assay_first_failure(sweep);
    if (chunk == sweep->count)
        return;
    if (!job->failed || (!job->failed->fault_of[job->failed_chunk] && sweep->fault_of[chunk])) {
        job->failed = sweep;
        job->failed_chunk = chunk;
    }
}

static void skip_refused_sweep(struct assay_build_sweep *sweep, const char *folder,
                               const char *refusal)
{
    if (assay_starts_with(refusal, folder))
        snprintf(sweep->skipped, sizeof sweep->skipped, "the build%.300s",
                 refusal + strlen(folder));
    else
        snprintf(sweep->skipped, sizeof sweep->skipped, "%.300s", refusal);
}

/* A sweep that the build refuses is skipped, unless it is the one that the user asked for. */
static int run_sweeps(struct assay_build_job *job, struct assay_error *err)
{
    bool has_stopped = false;
    for (size_t s = 0; s < assay_build_sweep_count(job); s++) {
        struct assay_build_sweep *sweep = &assay_build_sweeps(job)[s];
        if (has_stopped) {
            snprintf(sweep->skipped, sizeof sweep->skipped, "the build had crashed or hung");
            continue;
        }
        if (repeat_sweep(job, sweep, err) != 0) {
            if (s == 0 || sweep->runs || err->status != ASSAY_BAD_INPUT)
                return -1;
            skip_refused_sweep(sweep, job->llama.folder, err->message);
        }
        has_stopped = has_crashed_or_hung(sweep);
        choose_failure(job, sweep);
    }
    return 0;
}

/* How many runs a workaround must pass. A replay repeats each evaluation itself, so a fault that it
 * found in every start of the build needs only one or two. */
static size_t runs_to_pass(const struct assay_finding *finding,
                           const struct assay_build_fault *fault)
{
    if (!fault || finding->bad_runs < finding->runs)
        return assay_runs_to_clear(finding->bad_runs, finding->runs);
    return fault->found.bad_runs < fault->found.runs ? 2 : 1;
}

/* A switch that the build refuses is no workaround. */
static int try_switches(bool *passes, void *context, unsigned set, struct assay_error *err)
{
    struct assay_build_job *job = context;
    const struct assay_build_sweep *failed = job->failed;
    const struct assay_build_fault *fault =
        assay_build_fault(job, failed->fault_of[job->failed_chunk]);
    const size_t runs = runs_to_pass(&failed->kept.chunks[job->failed_chunk].finding, fault);
    const size_t batch = assay_max(ASSAY_LLAMA_BATCH / failed->context, 1);
    struct assay_build_sweep retry = {
        .context = failed->context,
        .count = assay_min(assay_round_up(job->failed_chunk + 1, batch), failed->kept.text.count),
        .sample_from = failed->sample_from,
        .switches = set,
        .is_retry = true};
    if (fault && fault->found.site.place.tokens.end > failed->sample_from)
        retry.sample_from = fault->found.site.place.tokens.end - 1;
    memcpy(retry.purpose, failed->purpose, sizeof retry.purpose);
    memcpy(retry.flags, failed->flags, sizeof retry.flags);

    int status = 0;
    while (!has_failed(&retry) && retry.runs < runs) {
        status = assay_run_build_sweep(job, &retry, err);
        if (status != 0)
            break;
    }
    *passes = status == 0 && !has_failed(&retry);
    assay_build_sweep_free(&retry);
    if (status != 0 && err->status == ASSAY_BAD_INPUT) {
        assay_note("a set of switches is skipped: %s", err->message);
        return 0;
    }
    return status;
}

/* A fault that does not come again without any switch would make every switch seem to avoid it. */
static int search_switches(struct assay_build_job *job, bool is_traced, struct assay_error *err)
{
    bool is_gone = false;
    if (is_traced && try_switches(&is_gone, job, 0, err) != 0)
        return -1;
    if (is_gone) {
        assay_note("the fault did not come again, so no switch can be tried");
        job->failed = NULL;
        return 0;
    }
    const unsigned all = (1u << job->llama.switch_count) - 1;
    return assay_smallest_workaround(&job->workaround, all, 0, try_switches, job, err);
}

/* If the user gave no switches, those that suit the fault are tried, unless each try could mean
 * waiting for a hang. */
static int seek_workaround(struct assay_build_job *job, struct assay_error *err)
{
    if (!job->failed)
        return 0;
    const struct assay_build_fault *fault =
        assay_build_fault(job, job->failed->fault_of[job->failed_chunk]);
    if (!job->llama.switch_count && fault && fault->cause != ASSAY_HANG)
        job->llama.switch_count = assay_likely_workarounds(job->llama.switches, fault);
    if (!job->llama.switch_count || job->request->better_build) {
        job->failed = NULL;
        return 0;
    }

    /* The search adds to a copy of the totals, so that the result does not count its replays. */
    struct assay_probe_page *totals = job->totals, *copy = assay_alloc(1, sizeof *copy, err);
    if (!copy)
        return -1;
    *copy = *totals;
    job->totals = copy;
    assay_note("looking for switches that avoid the failure");
    const int status = search_switches(job, fault != NULL, err);
    job->totals = totals;
    free(copy);
    return status;
}

/* A finding is reported even if its files cannot be saved. */
static void save_reports(const struct assay_build_job *job)
{
    for (size_t s = 0; s < assay_build_sweep_count(job); s++) {
        const struct assay_build_sweep *sweep = &assay_build_sweeps(job)[s];
        /* Backwards, so that a shared report is last written for the chunk whose workaround was
         * sought. */
        for (size_t i = sweep->runs ? sweep->kept.text.count : 0; i-- > 0;) {
            struct assay_build_fault *fault = assay_build_fault(job, sweep->fault_of[i]);
            struct assay_buffer summary = {0};
            struct assay_error problem;
            if (!fault || !fault->evidence[0])
                continue;
            assay_append_build_summary(&summary, job, sweep, i);
            if (assay_buffer_check(&summary, &problem) != 0 ||
                assay_save_report(fault, job, sweep, summary.data, &problem) != 0) {
                assay_note("the finding's files are not saved: %s", problem.message);
                fault->evidence[0] = '\0';
            }
            assay_buffer_free(&summary);
        }
    }
}

static int check(struct assay_build_job *job, struct assay_error *err)
{
    const struct assay_build_check *request = job->request;
    struct assay_error
        ignored; /* a fork may have its own types; the probe then reads weights back */
    if (request->llama) {
        job->llama = *request->llama;
        job->file = assay_gguf_open(job->llama.model, &ignored);
    } else {
        snprintf(job->no_probe, sizeof job->no_probe, "a file of logits has no operations");
    }
    job->totals = assay_alloc(1, sizeof *job->totals, err);
    if (!job->totals || assay_plan_build_sweeps(job, err) != 0)
        return -1;
    if (request->model && assay_model_hash_of(&job->baseline.model_hash, request->model, err) != 0)
        return -1;
    if (run_sweeps(job, err) != 0 || seek_workaround(job, err) != 0)
        return -1;
    save_reports(job);
    return 0;
}

int assay_check_build(json_t **result, const struct assay_build_check *request,
                      struct assay_error *err)
{
    struct assay_build_job job = {.request = request,
                                  .activations = request->activations,
                                  .baseline = {.model = request->model, .for_llama = true}};
    *result = NULL;
    int status = check(&job, err);
    if (status == 0) {
        *result = assay_build_result(&job);
        if (!*result)
            status = assay_fail_machine(err, "out of memory");
    }
    for (size_t s = 0; s < assay_build_sweep_count(&job); s++)
        assay_build_sweep_free(&assay_build_sweeps(&job)[s]);
    assay_buffer_free(&job.sweeps);
    assay_buffer_free(&job.faults);
    assay_baseline_free(&job.baseline);
    assay_source_close(job.file);
    free(job.totals);
    return status;
}
