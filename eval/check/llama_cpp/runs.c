
#include "eval/check/llama_cpp/runs.h"

#include <math.h>
#include <stdio.h>

#include "eval/check/llama_cpp/coverage.h"
#include "eval/check/llama_cpp/scoring.h"
#include "eval/check/llama_cpp/tracing.h"
#include "eval/check/verdict.h"

enum {
    /* The default number of chunks that give the floor. */
    CPU_BASELINE = 8,
    GPU_BASELINE = 1, /* where assay's GPU judges the other chunks, and replay the suspects */
};

/* The floor is multiplied by this where it is a poorer guide: if the build rounds in a way that the
 * floor does not imitate, or if a short chunk has no replay to clear it. */
static const double floor_allowance = 5;

void assay_build_sweep_free(struct assay_build_sweep *sweep)
{
    free(sweep->kept.text.tokens);
    free(sweep->kept.chunks);
    free(sweep->checksums);
    free(sweep->fault_of);
}

static bool is_requested_setup(const struct assay_build_job *job,
                               const struct assay_build_sweep *sweep)
{
    return !sweep->flags[0] && sweep->context == assay_build_sweeps(job)->context;
}

static int open_sweep(struct assay_build_sweep *sweep, const struct assay_build_job *job,
                      struct assay_error *err)
{
    const struct assay_build_check *request = job->request;
    struct assay_llama llama = job->llama;
    struct assay_kv kv = request->kv;
    llama.own_flags = sweep->flags;
    if (request->llama && assay_llama_check(&kv, &llama, sweep->switches, err) != 0)
        return -1;
    if (request->model && assay_pass_check(request->model, kv, sweep->context, err) != 0)
        return -1;
    struct assay_sweep *kept = &sweep->kept;
    char cache[ASSAY_KV_NAME];
    *kept = (struct assay_sweep){
        .setup = assay_setup_of(kv, sweep->context, (struct assay_exec_options){0}),
        .text = {.count = sweep->count, .context = sweep->context},
        .chunks = assay_alloc(2 * sweep->count, sizeof *kept->chunks, err),
        .floor = NAN};
    snprintf(kept->label, sizeof kept->label, "-c %zu --kv %s%s%s", sweep->context,
             assay_kv_name(cache, kv), sweep->flags[0] ? " -- " : "", sweep->flags);
    sweep->checksums = assay_alloc(2 * sweep->count, sizeof *sweep->checksums, err);
    sweep->fault_of = assay_alloc(sweep->count, sizeof *sweep->fault_of, err);
    if (!kept->chunks || !sweep->checksums || !sweep->fault_of)
        return -1;
    sweep->latest = *kept;
    sweep->latest.chunks = kept->chunks + sweep->count;
    return 0;
}

/* The sweep that the user asked for must have assay's tokens. The other sweeps take the build's
 * tokens, as do all if assay's engine cannot run the model. */
static int take_text(struct assay_build_sweep *sweep, const struct assay_build_job *job,
                     const struct assay_logits_file *file, struct assay_error *err)
{
    const struct assay_build_check *request = job->request;
    const bool is_ours = !file || (request->model && is_requested_setup(job, sweep));
    struct assay_chunks from = is_ours ? *request->chunks : file->chunks;
    from.bos = request->model ? request->chunks->bos : -1;
    if (from.context != sweep->context)
        return assay_fail(err, "%s: its context is %zu tokens, not %zu", request->name,
                          from.context, sweep->context);
    if (!sweep->kept.text.tokens &&
        assay_chunks_recut(&sweep->kept.text, &from, sweep->context,
                           assay_min(from.count, sweep->count), err) != 0)
        return -1;
    sweep->latest.text = sweep->kept.text;
    if (!file || !request->model)
        return 0;
    return assay_logits_fit(file, &sweep->kept.text, request->model->hparams.vocab_size, err);
}

/* Without flash attention, an F16 cache is the F16 operand of a matmul in any model. */
static bool has_f16_weights(const struct assay_build_job *job)
{
    for (size_t i = 0; job->file && i < job->file->tensor_count; i++) {
        const struct assay_tensor *tensor = &job->file->tensors[i];
        if (tensor->type->id == ASSAY_F16 && assay_starts_with(tensor->name, "blk."))
            return true;
    }
    return false;
}

/* `page` is NULL without a probe. */
static void configure_floor(struct assay_build_job *job, struct assay_build_sweep *sweep,
                            const struct assay_probe_page *page)
{
    const struct assay_build_check *request = job->request;
    const size_t usual = request->gpu && page ? GPU_BASELINE : CPU_BASELINE;
    if (page && !request->activations_given && sweep == assay_build_sweeps(job))
        job->activations = assay_activations_seen(page);
    assay_baseline_set_cublas_sums(&job->baseline,
                                   page && has_f16_weights(job) && assay_cublas_sums_seen(page));
    sweep->kept.setup.exec.activations = sweep->latest.setup.exec.activations = job->activations;
    sweep->kept.baseline_chunks = sweep->latest.baseline_chunks =
        assay_min(request->baseline ? request->baseline : usual, sweep->kept.text.count);
}

static int score_file(struct assay_build_job *job, struct assay_build_sweep *sweep,
                      struct assay_logits_file *file, const struct assay_probe *probe,
                      struct assay_error *err)
{
    if (take_text(sweep, job, file, err) != 0 || assay_logits_await(file, err) != 0)
        return -1;
    configure_floor(job, sweep, probe && assay_probe_works(probe) ? probe->page : NULL);
    return assay_score_logits(&sweep->latest, sweep->checksums + sweep->count, file,
                              job->request->model ? &job->baseline : NULL, job->request->gpu, err);
}

/* If the probe cannot be used, records why, so that later runs go without it. Returns whether the
 * build died inside the probe, in which case this run says nothing about the build. */
static bool probe_spoiled_run(struct assay_build_job *job, const struct assay_build_run *run)
{
    const struct assay_probe_page *page = run->probe.page;
    const bool died_in_probe = page && run->crash_or_hang && page->activity == ASSAY_IN_PROBE;
    if (!page || (assay_probe_works(&run->probe) && !died_in_probe) ||
        (!page->started && run->crash_or_hang))
        return false;
    if (!page->started)
        snprintf(job->no_probe, sizeof job->no_probe,
                 "the probe cannot enter a static build. With cmake -DBUILD_SHARED_LIBS=ON, faults "
                 "far under the floor are found, and named by layer, operation and kernel");
    else
        snprintf(job->no_probe, sizeof job->no_probe, "the probe %s: %s",
                 died_in_probe ? "gave up" : "stood aside",
                 page->problem[0] ? page->problem : run->detail);
    assay_note("KLD alone judges %s, since %s", job->llama.folder, job->no_probe);
    return died_in_probe;
}

static int run_build(struct assay_build_run *run, struct assay_build_job *job,
                     struct assay_build_sweep *sweep, bool has_scores, struct assay_error *err)
{
    const struct assay_probe_plan plan = {
        .task = ASSAY_PROBE_REPLAY, .has_sample = true, .sample_from = sweep->sample_from};
    struct assay_sweep *latest = &sweep->latest;
    memset(latest->chunks, 0, sweep->count * sizeof *latest->chunks);
    if (!has_scores) {
        int status = assay_build_start(run, job, sweep, sweep->count, plan, NULL, err);
        if (status == 0)
            status = score_file(job, sweep, &run->process.file, &run->probe, err);
        return assay_build_end(run, status, err);
    }
    if (!job->no_probe[0] && assay_build_replay(run, job, sweep, plan, NULL, err) != 0)
        return -1;
    if (take_text(sweep, job, NULL, err) != 0)
        return -1;
    configure_floor(job, sweep, assay_probe_works(&run->probe) ? run->probe.page : NULL);
    return assay_adopt_scores(latest, job->request->scores,
                              job->request->gpu ? ASSAY_BY_GPU : ASSAY_BY_CPU, err);
}

static int judge_by_kld(struct assay_build_job *job, struct assay_build_sweep *sweep,
                        struct assay_error *err)
{
    if (!job->request->model)
        return 0;
    bool needs_allowance;
    if (job->no_probe[0])
        needs_allowance = !is_requested_setup(job, sweep);
    else
        needs_allowance =
            !job->baseline.cublas_sums && assay_unimitated_cost(job->totals, false) > 0;
    return assay_judge_scored(&sweep->latest, &job->baseline, needs_allowance ? floor_allowance : 1,
                              err);
}

/* A crash or a hang is blamed on the first chunk whose logits did not all come. */
static int blame_crash_or_hang(struct assay_build_job *job, struct assay_build_sweep *sweep,
                               const struct assay_build_run *run, bool has_probe,
                               struct assay_error *err)
{
    const struct assay_logits_file *file = &run->process.file;
    const size_t chunk = file->rows_read ? file->rows_read / file->chunks.scored : 0;
    struct assay_finding *finding = &sweep->latest.chunks[chunk].finding;
    if (finding->cause && sweep->fault_of[chunk])
        return 0; /* the probe had already found what was wrong */
    finding->cause = run->crash_or_hang;
    memcpy(finding->detail, run->detail, sizeof finding->detail);
    if (!has_probe || sweep->fault_of[chunk])
        return 0;
    return assay_trace_crash_or_hang(job, sweep, chunk, run, err);
}

static int judge_build(struct assay_build_job *job, struct assay_build_sweep *sweep,
                       const struct assay_build_run *run, struct assay_error *err)
{
    if (job->no_probe[0] && !job->request->model)
        return assay_fail(err, "%s; nor can the build be replayed: %s", job->request->no_model,
                          job->no_probe);
    const struct assay_probe_page *page = job->no_probe[0] ? NULL : run->probe.page;
    if (page) {
        assay_coverage_add(job->totals, page);
        sweep->batch_tokens = assay_max(sweep->batch_tokens, page->batch_tokens);
        sweep->most_tokens = page->most_tokens;
    }
    if (judge_by_kld(job, sweep, err) != 0)
        return -1;
    if (page && assay_take_findings(job, sweep, run, err) != 0)
        return -1;
    if (run->crash_or_hang)
        return blame_crash_or_hang(job, sweep, run, page != NULL, err);
    if (page)
        return assay_trace_suspects(job, sweep, err);
    return 0;
}

/* Fills `sweep->latest`. */
static int run_latest(struct assay_build_job *job, struct assay_build_sweep *sweep,
                      struct assay_error *err)
{
    const struct assay_build_check *request = job->request;
    if (request->file) {
        if (score_file(job, sweep, request->file, NULL, err) != 0)
            return -1;
        return judge_by_kld(job, sweep, err);
    }

    const bool has_scores = request->scores && sweep == assay_build_sweeps(job) &&
                            request->repeat == 1 && !request->llama->switch_count;
    struct assay_build_run run = {0};
    int status = -1;
    if (run_build(&run, job, sweep, has_scores, err) != 0)
        goto done;
    if (probe_spoiled_run(job, &run)) {
        assay_build_close(&run);
        run = (struct assay_build_run){0};
        if (run_build(&run, job, sweep, has_scores, err) != 0)
            goto done;
    }
    status = judge_build(job, sweep, &run, err);
done:
    assay_build_close(&run);
    return status;
}

/* Adds a chunk's latest run to what is kept of it. */
static void merge_chunk(struct assay_build_sweep *sweep, size_t index, bool bits_must_repeat)
{
    struct assay_chunk_check *kept = &sweep->kept.chunks[index],
                             latest = sweep->latest.chunks[index];
    const uint64_t checksum = sweep->checksums[sweep->count + index];
    size_t runs = kept->finding.runs + (latest.judge || latest.finding.cause),
           bad_runs = kept->finding.bad_runs;
    const bool differs =
        bits_must_repeat && kept->judge && latest.judge && sweep->checksums[index] != checksum;
    if (differs && !kept->finding.cause && !latest.finding.cause) {
        latest.finding.cause = ASSAY_BITS_DIFFER;
        latest.verdict = ASSAY_DRIFT;
    }
    bad_runs += latest.finding.cause || (differs && kept->finding.cause == ASSAY_BITS_DIFFER);
    if (!kept->judge)
        sweep->checksums[index] = checksum;
    if (!kept->finding.cause && (latest.finding.cause || !kept->judge))
        *kept = latest;
    kept->finding.runs = runs;
    kept->finding.bad_runs = bad_runs;
}

int assay_run_build_sweep(struct assay_build_job *job, struct assay_build_sweep *sweep,
                          struct assay_error *err)
{
    const double started = assay_now();
    if (!sweep->runs && open_sweep(sweep, job, err) != 0)
        return -1;
    if (run_latest(job, sweep, err) != 0)
        return -1;
    struct assay_sweep *kept = &sweep->kept;
    for (size_t i = 0; i < kept->text.count; i++)
        merge_chunk(sweep, i, !job->totals->unordered);
    if (isnan(kept->floor))
        kept->floor = sweep->latest.floor;
    if (!sweep->runs)
        kept->cached = sweep->latest.cached;
    sweep->runs++;
    kept->seconds += assay_now() - started;
    return 0;
}

size_t assay_first_failure(const struct assay_build_sweep *sweep)
{
    const size_t count = sweep->runs ? sweep->kept.text.count : 0;
    for (size_t i = 0; i < count; i++)
        if (sweep->fault_of[i])
            return i;
    for (size_t i = 0; i < count; i++)
        if (sweep->kept.chunks[i].finding.cause)
            return i;
    return sweep->count;
}
