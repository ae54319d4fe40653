#include <stdio.h>

#include "eval/check/controller/workaround.h"
#include "eval/check/llama_cpp/checking.h"
#include "gguf/reader.h"

enum {
    RUNS_BEFORE_A_WORKAROUND =
        3, /* the least that show how often a failure comes, where no replay has */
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

/* Only the sweep that was asked for may not be refused. */
static int run_sweeps(struct assay_build_job *job, struct assay_error *err)
{
    struct assay_build_sweep *sweeps = assay_build_sweeps(job);
    bool has_stopped = false;
    for (struct assay_build_sweep *sweep = sweeps; sweep < sweeps + assay_build_sweep_count(job);
         sweep++) {
        if (has_stopped) {
            snprintf(sweep->skipped, sizeof sweep->skipped, "the build had crashed or hung");
        } else if (repeat_sweep(job, sweep, err) != 0) {
            if (sweep == sweeps || sweep->runs || err->status != ASSAY_BAD_INPUT)
                return -1;
            const char *folder = job->llama.folder;
            const bool names_build = assay_starts_with(err->message, folder);
            snprintf(sweep->skipped, sizeof sweep->skipped, "%s%.300s",
                     names_build ? "the build" : "",
                     err->message + (names_build ? strlen(folder) : 0));
        }
        has_stopped |= has_crashed_or_hung(sweep);
        const size_t failed = assay_first_failure(sweep);
        if (failed < sweep->count && (!job->failed || (!job->failed->fault_of[job->failed_chunk] &&
                                                       sweep->fault_of[failed]))) {
            job->failed = sweep;
            job->failed_chunk = failed;
        }
    }
    return 0;
}

/* A switch that the build refuses cures nothing. A replay repeats itself, so a fault that it found
 * needs few runs. */
static int try_switches(bool *passes, void *context, unsigned set, struct assay_error *err)
{
    struct assay_build_job *job = context;
    const struct assay_build_sweep *failed = job->failed;
    const struct assay_finding *finding = &failed->kept.chunks[job->failed_chunk].finding;
    const struct assay_build_fault *fault =
        assay_build_fault(job, failed->fault_of[job->failed_chunk]);
    const size_t runs = !fault || finding->bad_runs < finding->runs
                            ? assay_runs_to_clear(finding->bad_runs, finding->runs)
                            : 1 + (fault->found.bad_runs < fault->found.runs);
    const size_t batch = assay_max(ASSAY_LLAMA_BATCH / failed->context, 1);
    struct assay_build_sweep attempt = {
        .context = failed->context,
        .count = assay_min(assay_round_up(job->failed_chunk + 1, batch), failed->kept.text.count),
        .sample_from = fault && fault->found.site.place.tokens.end > failed->sample_from
                           ? fault->found.site.place.tokens.end - 1
                           : failed->sample_from,
        .switches = set,
        .is_retry = true};
    memcpy(attempt.purpose, failed->purpose, sizeof attempt.purpose);
    memcpy(attempt.flags, failed->flags, sizeof attempt.flags);

    int status = 0;
    while (status == 0 && !has_failed(&attempt) && attempt.runs < runs)
        status = assay_run_build_sweep(job, &attempt, err);
    *passes = status == 0 && !has_failed(&attempt);
    assay_build_sweep_free(&attempt);
    if (status == 0 || err->status != ASSAY_BAD_INPUT)
        return status;
    assay_note("a trial of switches is passed over: %s", err->message);
    return 0;
}

/* Without switches of the user's, those that suit the fault are tried, unless each could mean
 * waiting for a hang. What the trials replay is not counted. */
static int seek_workaround(struct assay_build_job *job, struct assay_error *err)
{
    const struct assay_build_fault *fault =
        job->failed ? assay_build_fault(job, job->failed->fault_of[job->failed_chunk]) : NULL;
    if (!job->llama.switch_count && fault && fault->cause != ASSAY_HANG)
        job->llama.switch_count = assay_likely_workarounds(job->llama.switches, fault);
    if (!job->failed || !job->llama.switch_count || job->request->better_build) {
        job->failed = NULL;
        return 0;
    }

    assay_note("looking for switches that cure it");
    job->totals[1] = job->totals[0];
    bool is_gone = false; /* with no switch, and then any would seem to workaround it */
    int status = fault ? try_switches(&is_gone, job, 0, err) : 0;
    if (status == 0 && !is_gone)
        status = assay_smallest_workaround(&job->workaround, (1u << job->llama.switch_count) - 1, 0,
                                           try_switches, job, err);
    if (is_gone) {
        assay_note("the fault did not come again, so no switch can be tried");
        job->failed = NULL;
    }
    job->totals[0] = job->totals[1];
    return status;
}

/* A finding is worth having without its files. */
static void save_reports(const struct assay_build_job *job)
{
    for (size_t s = 0; s < assay_build_sweep_count(job); s++) {
        const struct assay_build_sweep *sweep = &assay_build_sweeps(job)[s];
        /* Backwards, so that the chunk whose workaround was sought has the last word. */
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
    struct assay_error ignored; /* a fork's own types; its weights are then read back */
    if (request->llama) {
        job->llama = *request->llama;
        job->file = assay_gguf_open(job->llama.model, &ignored);
    } else {
        snprintf(job->no_probe, sizeof job->no_probe, "a file of logits has no operations");
    }
    job->totals = assay_alloc(2, sizeof *job->totals, err);
    if (!job->totals || assay_plan_build_sweeps(job, err) != 0 ||
        (request->model && assay_model_hash_of(&job->baseline.key, request->model, err) != 0) ||
        run_sweeps(job, err) != 0 || seek_workaround(job, err) != 0)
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
    const int status = check(&job, err);
    *result = status == 0 ? assay_build_result(&job) : NULL;
    for (size_t s = 0; s < assay_build_sweep_count(&job); s++)
        assay_build_sweep_free(&assay_build_sweeps(&job)[s]);
    assay_buffer_free(&job.sweeps);
    assay_buffer_free(&job.faults);
    assay_baseline_free(&job.baseline);
    assay_source_close(job.file);
    free(job.totals);
    return status == 0 && !*result ? assay_fail_machine(err, "out of memory") : status;
}
