
#include "eval/check/llama_cpp/tracing.h"

#include <math.h>

#include "eval/check/llama_cpp/coverage.h"
#include "eval/check/llama_cpp/evidence.h"
#include "eval/check/llama_cpp/layers.h"
#include "eval/check/verdict.h"

/* Sets `*number` to the fault's number. Files are written once for each kind of fault, and never in
 * the search for a workaround. `probe` is NULL unless it has saved the fault's graph. */
static int add_fault(size_t *number, struct assay_build_job *job,
                     const struct assay_build_sweep *sweep, struct assay_build_fault fault,
                     const struct assay_probe *probe, struct assay_error *err)
{
    const size_t count = job->faults.size / sizeof fault;
    bool is_new = !sweep->is_retry;
    for (size_t n = 1; n <= count; n++)
        is_new &= !assay_same_fault(assay_build_fault(job, n), &fault);
    if (is_new && assay_save_graph(&fault, job, probe, err) != 0) {
        assay_note("the finding's files are not saved: %s", err->message);
        fault.evidence[0] = '\0';
    }
    assay_buffer_append(&job->faults, &fault, sizeof fault);
    *number = count + 1;
    return assay_buffer_check(&job->faults, err);
}

static void blame(struct assay_build_sweep *sweep, size_t index, size_t number,
                  enum assay_cause cause)
{
    struct assay_chunk_check *chunk = &sweep->latest.chunks[index];
    if (!sweep->fault_of[index])
        sweep->fault_of[index] = number;
    chunk->finding.cause = cause;
    if (chunk->verdict != ASSAY_COLLAPSE)
        chunk->verdict = ASSAY_DRIFT;
}

/* The chunks, not tokens, that ran side by side with this token. */
static struct assay_token_span batch_containing(const struct assay_build_sweep *sweep, size_t token)
{
    const size_t chunks = assay_max(sweep->batch_tokens / sweep->context, 1),
                 first = token / sweep->context / chunks * chunks, count = sweep->latest.text.count;
    return (struct assay_token_span){assay_min(first, count - 1), assay_min(first + chunks, count)};
}

/* A fault is blamed on the suspects of its batch, or else on the batch's first chunk. */
int assay_take_findings(struct assay_build_job *job, struct assay_build_sweep *sweep,
                        const struct assay_build_run *run, struct assay_error *err)
{
    const struct assay_probe_page *page = run->probe.page;
    struct assay_chunk_check *chunks = sweep->latest.chunks;
    const struct assay_token_span sampled = batch_containing(sweep, sweep->sample_from);
    const bool is_whole = page->plan.has_sample &&
                          page->most_tokens >= (sampled.end - sampled.first) * sweep->context;
    for (size_t i = sampled.first; is_whole && i < sampled.end; i++)
        chunks[i].replayed = true;

    for (size_t f = 0; f < page->finding_count; f++) {
        const struct assay_build_fault fault = assay_fault_of(&page->findings[f]);
        const struct assay_token_span batch =
            batch_containing(sweep, fault.found.site.place.tokens.first);
        size_t number, blamed = 0;
        const struct assay_probe *saved_by = f == 0 && page->has_saved ? &run->probe : NULL;
        if (add_fault(&number, job, sweep, fault, saved_by, err) != 0)
            return -1;
        for (size_t i = batch.first; i < batch.end; i++)
            if (chunks[i].finding.cause) {
                blame(sweep, i, number, fault.cause);
                blamed++;
            }
        if (!blamed)
            blame(sweep, batch.first, number, fault.cause);
    }
    return 0;
}

/* The operation's inputs are saved by a run that stops just before it. */
static int save_crash_or_hang(size_t *number, struct assay_build_job *job,
                              const struct assay_build_sweep *sweep, struct assay_build_fault fault,
                              struct assay_error *err)
{
    const struct assay_probe_place *place = &fault.found.site.place;
    const struct assay_probe_plan plan = {
        .task = ASSAY_PROBE_SAVE, .place = *place, .span_count = 1};
    struct assay_build_run run = {0};
    if (fault.found.site.op[0] &&
        assay_build_replay(&run, job, sweep, plan, &place->tokens, err) != 0) {
        assay_build_close(&run);
        return -1;
    }
    const bool has_saved = run.probe.page && run.probe.page->has_saved;
    if (has_saved) {
        const struct assay_probe_finding *described = run.probe.page->findings;
        memcpy(fault.found.nodes, described->nodes, sizeof described->nodes);
        memcpy(fault.found.test_lines, described->test_lines, sizeof described->test_lines);
    }
    const int status = add_fault(number, job, sweep, fault, has_saved ? &run.probe : NULL, err);
    assay_build_close(&run);
    return status;
}

/* Runs the build again an operation at a time, and narrows the fault's site if it dies again. A
 * device reports an error late, so the evaluation before the one in `page` is run that way too. */
static int narrow_site(struct assay_build_fault *fault, const struct assay_build_job *job,
                       const struct assay_build_sweep *sweep, const struct assay_probe_page *page,
                       struct assay_error *err)
{
    const struct assay_token_span span = {
        assay_min(page->previous.first, page->site.place.tokens.first),
        page->site.place.tokens.end};
    const struct assay_probe_plan plan = {.task = ASSAY_PROBE_CUTS_ONLY, .span_count = 1};
    struct assay_build_run again = {0};
    assay_note("it %s; running it again, an operation at a time", fault->detail);
    const int status = assay_build_replay(&again, job, sweep, plan, &span, err);
    fault->found.runs++;
    if (status == 0 && again.crash_or_hang) {
        fault->found.bad_runs++;
        if (again.probe.page->activity == ASSAY_IN_RANGE)
            fault->found.site = again.probe.page->site;
    }
    assay_build_close(&again);
    return status;
}

int assay_trace_crash_or_hang(struct assay_build_job *job, struct assay_build_sweep *sweep,
                              size_t chunk, const struct assay_build_run *run,
                              struct assay_error *err)
{
    const struct assay_probe_page *page = run->probe.page;
    if (!page->site.place.tokens.end || sweep->is_retry)
        return 0;
    struct assay_build_fault fault = {
        .cause = run->crash_or_hang,
        .found = {.site = page->site, .error = NAN, .runs = 1, .bad_runs = 1}};
    memcpy(fault.detail, run->detail, sizeof fault.detail);

    /* Kernels that a CUDA graph launches have no names. */
    const bool lacks_kernel =
        assay_starts_with(page->site.backend, "CUDA") && !page->site.kernel_count;
    const bool is_vague = page->activity != ASSAY_IN_RANGE || lacks_kernel;
    if (is_vague && narrow_site(&fault, job, sweep, page, err) != 0)
        return -1;
    return save_crash_or_hang(&sweep->fault_of[chunk], job, sweep, fault, err);
}

static bool is_unexplained(const struct assay_chunk_check *chunk)
{
    return chunk->finding.cause == ASSAY_UNEXPLAINED;
}

static void set_crash_or_hang(struct assay_chunk_check *chunk, enum assay_cause crash_or_hang,
                              const char *detail)
{
    chunk->finding.cause = crash_or_hang;
    memcpy(chunk->finding.detail, detail, sizeof chunk->finding.detail);
}

/* A replay clears a chunk only if it gave the same logits again, which it does not after a rare
 * race. */
static void mark_replayed(const struct assay_build_job *job, struct assay_build_sweep *sweep,
                          const struct assay_build_run *run)
{
    const bool bits_must_repeat = !job->totals->unordered && !job->totals->changed_by_cut;
    for (size_t i = 0; i < sweep->latest.text.count; i++) {
        struct assay_chunk_check *chunk = &sweep->latest.chunks[i];
        const uint64_t earlier = sweep->checksums[sweep->count + i];
        if (!is_unexplained(chunk) || !run->checksums[i] ||
            run->probe.page->finding_count == ASSAY_PROBE_MAX_FINDINGS)
            continue;
        chunk->replayed = true;
        if (bits_must_repeat && earlier && earlier != run->checksums[i])
            chunk->finding.cause = ASSAY_BITS_DIFFER;
    }
}

/* A replay that crashed or hung is blamed on the first suspect that it did not finish. */
static int blame_unfinished_replay(struct assay_build_job *job, struct assay_build_sweep *sweep,
                                   const struct assay_build_run *run, struct assay_error *err)
{
    for (size_t i = 0; i < sweep->latest.text.count; i++) {
        struct assay_chunk_check *chunk = &sweep->latest.chunks[i];
        if (is_unexplained(chunk) && !run->checksums[i]) {
            set_crash_or_hang(chunk, run->crash_or_hang, run->detail);
            return assay_trace_crash_or_hang(job, sweep, i, run, err);
        }
    }
    return 0;
}

/* Sets `*is_right` if every suspect was replayed to its end, and no operation was wrong. */
static int replay_suspects(bool *is_right, struct assay_build_job *job,
                           struct assay_build_sweep *sweep, struct assay_error *err)
{
    struct assay_chunk_check *chunks = sweep->latest.chunks;
    struct assay_token_span *spans = assay_alloc(sweep->count, sizeof *spans, err);
    struct assay_probe_plan plan = {.task = ASSAY_PROBE_REPLAY};
    if (!spans)
        return -1;
    for (size_t i = 0; i < sweep->latest.text.count; i++) {
        const struct assay_token_span batch = batch_containing(sweep, i * sweep->context);
        if (is_unexplained(&chunks[i]))
            spans[plan.span_count++] =
                (struct assay_token_span){batch.first * sweep->context, batch.end * sweep->context};
    }
    struct assay_build_run run = {0};
    assay_note("replaying %zu suspect chunk(s) of %s", plan.span_count, sweep->purpose);
    int status = -1;
    if (assay_build_replay(&run, job, sweep, plan, spans, err) != 0)
        goto done;
    *is_right = !run.crash_or_hang && !run.probe.page->finding_count;
    assay_coverage_add(job->totals, run.probe.page);
    mark_replayed(job, sweep, &run);
    status = assay_take_findings(job, sweep, &run, err);
    if (status == 0 && run.crash_or_hang && run.probe.page->activity != ASSAY_IN_PROBE)
        status = blame_unfinished_replay(job, sweep, &run, err);
done:
    assay_build_close(&run);
    free(spans);
    return status;
}

/* `harmless_kld` is that of a run in which each operation and each layer was right. In a mixture of
 * experts, a run with other batches may have other near-ties in its routers, which can give any KLD
 * under ASSAY_RUINOUS_KLD. */
static void clear_suspects(struct assay_build_sweep *sweep, const struct assay_build_job *job,
                           double harmless_kld)
{
    for (size_t i = 0; i < sweep->latest.text.count; i++) {
        struct assay_chunk_check *chunk = &sweep->latest.chunks[i];
        const bool is_harmless =
            assay_is_within(chunk, fmax(sweep->latest.floor, harmless_kld),
                            ASSAY_COLLAPSE_FACTOR) ||
            (job->request->model->hparams.n_experts && chunk->trimmed_kld < ASSAY_RUINOUS_KLD);
        if (is_unexplained(chunk) && is_harmless) {
            chunk->verdict = ASSAY_OK;
            chunk->finding.cause = ASSAY_NO_CAUSE;
        }
    }
}

/* The suspect with the highest KLD, or the number of chunks if there is none. In a build that is
 * known to be worse than another, the worst chunk is made a suspect. */
static size_t worst_suspect(const struct assay_build_job *job, struct assay_build_sweep *sweep)
{
    struct assay_chunk_check *chunks = sweep->latest.chunks;
    const size_t count = sweep->latest.text.count;
    size_t worst = count;
    for (size_t i = 0; i < count; i++)
        if ((is_unexplained(&chunks[i]) || job->request->better_build) &&
            (worst == count || !(chunks[i].trimmed_kld <= chunks[worst].trimmed_kld)))
            worst = i;
    if (worst < count && !chunks[worst].finding.cause) {
        chunks[worst].suspect = true;
        chunks[worst].verdict = ASSAY_DRIFT;
        chunks[worst].finding.cause = ASSAY_UNEXPLAINED;
    }
    return worst;
}

/* Once an operation has been found wrong, no suspect is cleared. The others are still replayed,
 * since they may have another fault; but an attempt at a workaround has already failed. */
static int replay_other_suspects(struct assay_build_job *job, struct assay_build_sweep *sweep,
                                 struct assay_error *err)
{
    bool is_right;
    for (size_t i = 0; !sweep->is_retry && i < sweep->latest.text.count; i++)
        if (is_unexplained(&sweep->latest.chunks[i]))
            return replay_suspects(&is_right, job, sweep, err);
    return 0;
}

int assay_trace_suspects(struct assay_build_job *job, struct assay_build_sweep *sweep,
                         struct assay_error *err)
{
    const size_t count = sweep->latest.text.count;
    for (size_t i = 0; i < count; i++)
        if (sweep->fault_of[i])
            return replay_other_suspects(job, sweep, err);
    const size_t worst = worst_suspect(job, sweep);
    struct assay_layer_verdict layers;
    bool is_right = false;
    if (worst == count)
        return 0;
    if (replay_suspects(&is_right, job, sweep, err) != 0)
        return -1;
    if (!is_right || !job->request->model || !is_unexplained(&sweep->latest.chunks[worst]) ||
        !isfinite(sweep->latest.chunks[worst].trimmed_kld))
        return 0;
    if (assay_compare_layers(&layers, job, sweep, worst, err) != 0)
        return -1;
    if (layers.crash_or_hang)
        set_crash_or_hang(&sweep->latest.chunks[worst], layers.crash_or_hang, layers.detail);
    if (!layers.differs) {
        if (!job->request->better_build && !layers.crash_or_hang)
            clear_suspects(sweep, job, layers.kld);
        return 0;
    }
    const struct assay_build_fault fault = {
        .cause = ASSAY_WRONG_GRAPH, .found = {.site.layer = layers.layer, .error = layers.error}};
    size_t number;
    if (add_fault(&number, job, sweep, fault, NULL, err) != 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        if (is_unexplained(&sweep->latest.chunks[i]))
            blame(sweep, i, number, ASSAY_WRONG_GRAPH);
    return 0;
}
