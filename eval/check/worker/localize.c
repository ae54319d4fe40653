#include "eval/check/worker/localize.h"

#include "eval/check/verdict.h"
#include "eval/check/worker/repeated_layers.h"
#include "kernels/audit/evidence.h"

enum {
    SAMPLED_STEPS = 8,          /* of a chunk in micro-batches */
    MAX_CONFIRMING_REPLAYS = 4, /* that try to meet the bits that most runs gave */
};

/* What the runs so far have shown of one chunk. */
struct history {
    const struct assay_site *first_varying; /* at which any run differed from the first run */
    const struct assay_site *first_batch_dependent; /* at which the chunk differed when run alone */
    uint64_t replay_signature;
    bool replay_failed;
};

struct localization {
    struct assay_check_worker *worker;
    struct assay_harness *harness;
    const struct assay_check_request *request;
    const struct assay_trace *first;
    struct assay_trace latest;
    struct assay_buffer signatures; /* uint64_t [run][chunk of the batch] */
    size_t runs;
    struct history histories[ASSAY_MAX_BATCH];
};

static void note_run(struct localization *job, const struct assay_trace *trace)
{
    const struct assay_chunks *batch = &job->request->batch;
    for (size_t i = 0; i < batch->count; i++) {
        uint64_t signature = assay_signature(&job->harness->checksums, trace, batch->first + i);
        assay_buffer_append(&job->signatures, &signature, sizeof signature);
        job->histories[i].first_varying =
            assay_earlier(job->histories[i].first_varying,
                          assay_first_difference(&job->harness->checksums, job->first, trace,
                                                 batch->first + i, true));
    }
    job->runs++;
}

static int run_until(struct localization *job, size_t runs, struct assay_error *err)
{
    if (job->runs == 0)
        note_run(job, job->first);
    while (job->runs < runs) {
        if (assay_harness_run(&job->latest, job->harness, &job->request->batch, NULL, err) != 0)
            return -1;
        note_run(job, &job->latest);
    }
    return assay_buffer_check(&job->signatures, err);
}

static int run_alone(struct localization *job, size_t index_in_batch, struct assay_error *err)
{
    struct assay_chunks chunk = assay_chunks_part(job->request->batch, index_in_batch, 1);
    if (assay_harness_run(&job->latest, job->harness, &chunk, NULL, err) != 0)
        return -1;
    job->histories[index_in_batch].first_batch_dependent = assay_first_difference(
        &job->harness->checksums, job->first, &job->latest, chunk.first, false);
    return 0;
}

static struct assay_replay new_replay(const struct localization *job, size_t index_in_batch,
                                      long hint)
{
    size_t context = job->request->batch.context;
    return (struct assay_replay){.cpu = job->worker->cpu,
                                 .watchdog_paused = job->worker->watchdog_paused,
                                 .chunk = job->request->batch.first + index_in_batch,
                                 .layer = ASSAY_EVERY_LAYER,
                                 .context = context,
                                 .stride = assay_ceil_div(context, SAMPLED_STEPS),
                                 .hint = hint};
}

/* Saves the inputs of the operation at `site`, with another replay if the last did not stop there.
 * Losing the file must not lose the finding. */
static int save_evidence(struct assay_finding *finding, struct localization *job,
                         struct assay_replay *replay, const struct assay_site *site,
                         struct assay_error *err)
{
    if (replay->stopped_at != site) {
        assay_snapshot_free(&replay->snapshot);
        *replay = new_replay(job, replay->chunk - job->request->batch.first, replay->hint);
        replay->wanted = site;
        if (assay_harness_run(&job->latest, job->harness, &job->request->batch, replay, err) != 0)
            return -1;
    }
    if (!replay->stopped_at)
        return 0;
    struct assay_snapshot *snapshot = &replay->snapshot;
    const struct assay_op_info *info = assay_ops[snapshot->op.kind];
    const bool failed_audit = assay_replay_failed(replay),
               reads_large_matrix =
                   info->matmuls || info->operands[ASSAY_OPERAND_IN].extent == ASSAY_INDEXED_ROWS;
    struct assay_error problem;
    *job->worker->watchdog_paused = true;
    if (failed_audit || (replay->wanted && reads_large_matrix))
        assay_snapshot_focus(snapshot, failed_audit ? replay->audit.row : snapshot->window.first,
                             replay->audit.col);
    if (assay_evidence_save(finding->evidence, snapshot, job->worker->evidence, &problem) != 0) {
        assay_note("the operation's inputs are not saved: %s", problem.message);
        finding->evidence[0] = '\0';
    }
    *job->worker->watchdog_paused = false;
    return 0;
}

/* After a replay, gives the chunk the cause that shows earliest in the forward pass, if
 * any does. */
static int find_first_bad_op(struct assay_chunk_check *chunk, struct localization *job,
                             size_t index_in_batch, struct assay_replay *replay,
                             struct assay_error *err)
{
    const struct assay_checksums *checksums = &job->harness->checksums;
    struct history *history = &job->histories[index_in_batch];
    long broken_at;
    history->replay_signature = assay_signature(checksums, &job->latest, replay->chunk);
    history->replay_failed = assay_replay_failed(replay);
    const struct assay_site *sites[] = {
        [ASSAY_OUT_OF_BOUND] = history->replay_failed ? replay->stopped_at : NULL,
        [ASSAY_BITS_DIFFER] = assay_earlier(
            history->first_varying,
            assay_first_difference(checksums, job->first, &job->latest, replay->chunk, true)),
        [ASSAY_NOT_FINITE] = assay_first_broken(&broken_at, checksums, job->first, replay->chunk),
        [ASSAY_BATCH_MATTERS] = history->first_batch_dependent,
    };
    enum assay_cause cause = ASSAY_NO_CAUSE;
    for (enum assay_cause other = ASSAY_OUT_OF_BOUND; other < ASSAY_COUNT(sites); other++)
        if (assay_earlier(sites[cause], sites[other]) != sites[cause])
            cause = other;
    chunk->replayed = true;
    chunk->excess = replay->excess;
    if (!cause)
        return 0;
    chunk->finding = (struct assay_finding){.cause = cause,
                                            .site = *sites[cause],
                                            .position = cause == ASSAY_NOT_FINITE ? broken_at : -1};
    if (cause == ASSAY_OUT_OF_BOUND) {
        chunk->finding.position = replay->position;
        chunk->finding.error = replay->audit.error;
        chunk->finding.excess = replay->audit.excess;
    }
    return save_evidence(&chunk->finding, job, replay, sites[cause], err);
}

/* A replay audits a sample of the micro-batches. If the chunk is far off and those do not explain
 * it, a second replay audits them all. */
static int replay_chunk(struct assay_chunk_check *chunk, struct localization *job,
                        size_t index_in_batch, struct assay_error *err)
{
    const struct assay_check_request *request = job->request;
    struct assay_replay replay = new_replay(
        job, index_in_batch, chunk->broken.known ? chunk->broken_position : chunk->worst_position);
    uint64_t weights = assay_weights_signature(&job->harness->checksums, job->first);
    replay.weights_known = weights == job->harness->audited_weights;
    bool repeated[ASSAY_MAX_LAYERS] = {0};
    if (request->savings.skips_repeated_layers && !chunk->suspect &&
        !job->histories[index_in_batch].first_varying) {
        assay_find_repeated_layers(repeated, job->worker->model);
        replay.skipped_layers = repeated;
    }

    int status = -1;
    if (assay_harness_run(&job->latest, job->harness, &request->batch, &replay, err) != 0 ||
        find_first_bad_op(chunk, job, index_in_batch, &replay, err) != 0)
        goto done;
    if (!chunk->finding.cause && request->setup.exec.ubatch &&
        !assay_is_within(chunk, request->floor, ASSAY_COLLAPSE_FACTOR)) {
        replay.stride = 1;
        if (assay_harness_run(&job->latest, job->harness, &request->batch, &replay, err) != 0 ||
            find_first_bad_op(chunk, job, index_in_batch, &replay, err) != 0)
            goto done;
    }
    if (!chunk->finding.cause && !replay.skipped_layers)
        job->harness->audited_weights = weights;
    status = 0;
done:
    assay_snapshot_free(&replay.snapshot);
    return status;
}

static int replay_chunks(bool *any_failed, struct assay_chunk_check *chunks,
                         struct localization *job, struct assay_error *err)
{
    for (size_t i = 0; i < job->request->batch.count; i++) {
        const struct history *history = &job->histories[i];
        bool wanted =
            !chunks[i].replayed && (chunks[i].suspect || job->request->to_replay >> i & 1);
        if (!chunks[i].finding.cause &&
            (wanted || history->first_varying || history->first_batch_dependent) &&
            replay_chunk(&chunks[i], job, i, err) != 0)
            return -1;
        *any_failed |= chunks[i].finding.cause != ASSAY_NO_CAUSE;
    }
    return 0;
}

static size_t runs_giving(const struct localization *job, size_t index_in_batch, uint64_t signature)
{
    const uint64_t *signatures = (const uint64_t *)job->signatures.data;
    size_t count = 0, total = job->signatures.size / sizeof *signatures;
    for (size_t i = index_in_batch; i < total; i += job->request->batch.count)
        count += signatures[i] == signature;
    return count;
}

/* The signature that recurs most, other than the failed replay's. That one is returned if no other
 * recurs. */
static uint64_t commonest_bits(const struct localization *job, size_t index_in_batch)
{
    uint64_t wrong = job->histories[index_in_batch].replay_signature, commonest = wrong;
    for (size_t run = 0, most = 1; run < job->runs; run++) {
        uint64_t signature =
            ((const uint64_t *)
                 job->signatures.data)[run * job->request->batch.count + index_in_batch];
        const size_t count = runs_giving(job, index_in_batch, signature);
        if (signature != wrong && count > most) {
            commonest = signature;
            most = count;
        }
    }
    return commonest;
}

/* Replays one layer until a run gives `signature`, and sets `*is_right` by that replay's audit; to
 * true if no run does. Bits that recur may still be wrong, as when a kernel leaves stale memory in
 * its result. */
static int confirm_bits(bool *is_right, struct localization *job, size_t index_in_batch,
                        uint64_t signature, long layer, struct assay_error *err)
{
    *is_right = true;
    for (int n = 0; n < MAX_CONFIRMING_REPLAYS; n++) {
        struct assay_replay replay = new_replay(job, index_in_batch, -1);
        replay.layer = layer;
        int status =
            assay_harness_run(&job->latest, job->harness, &job->request->batch, &replay, err);
        assay_snapshot_free(&replay.snapshot);
        if (status != 0 ||
            assay_signature(&job->harness->checksums, &job->latest, replay.chunk) == signature) {
            *is_right = !assay_replay_failed(&replay);
            return status;
        }
    }
    return 0;
}

/* The right bits are those of a replay that passed, or else the commonest others. */
static int count_bad_runs(struct assay_finding *finding, struct localization *job,
                          size_t index_in_batch, struct assay_error *err)
{
    const struct history *history = &job->histories[index_in_batch];
    uint64_t right = history->replay_signature;
    if (history->replay_failed)
        right = commonest_bits(job, index_in_batch);
    bool known = !history->replay_failed && finding->cause == ASSAY_BITS_DIFFER;
    if (right != history->replay_signature &&
        confirm_bits(&known, job, index_in_batch, right, finding->site.layer, err) != 0)
        return -1;

    size_t good = known ? runs_giving(job, index_in_batch, right) : 0;
    finding->runs = job->runs + (good == job->runs); /* then only the replay went wrong */
    finding->bad_runs = finding->runs - good;
    finding->repeatable = good == 0 && !history->first_varying;
    return 0;
}

static int localize(struct assay_chunk_check *chunks, struct localization *job,
                    struct assay_error *err)
{
    const struct assay_check_request *request = job->request;
    bool failed = false;
    if (run_until(job, request->runs, err) != 0)
        return -1;
    for (size_t i = 0; request->alone && i < request->batch.count; i++)
        if (run_alone(job, i, err) != 0)
            return -1;
    if (replay_chunks(&failed, chunks, job, err) != 0)
        return -1;
    /* More runs show how often the failure comes, and may show it in other chunks. */
    if (failed && (run_until(job, request->runs_on_failure, err) != 0 ||
                   replay_chunks(&failed, chunks, job, err) != 0))
        return -1;
    for (size_t i = 0; i < request->batch.count; i++) {
        struct assay_finding *finding = &chunks[i].finding;
        if (!finding->cause)
            finding->position = -1;
        else if (count_bad_runs(finding, job, i, err) != 0)
            return -1;
        finding->setup = request->setup;
        finding->first_chunk = request->batch.first;
        finding->chunk_count = request->batch.count;
    }
    return 0;
}

static void free_localization(struct localization *job)
{
    assay_buffer_free(&job->latest.digests);
    assay_buffer_free(&job->signatures);
}

int assay_localize(struct assay_chunk_check *chunks, struct assay_check_worker *worker,
                   const struct assay_check_request *request, const struct assay_trace *first,
                   struct assay_error *err)
{
    struct localization job = {
        .worker = worker, .harness = &worker->harness, .request = request, .first = first};
    int status = localize(chunks, &job, err);
    free_localization(&job);
    return status;
}

static int test_retry(bool *passed, struct localization *job, size_t index_in_batch,
                      struct assay_error *err)
{
    const struct assay_check_request *request = job->request;
    const struct history *history = &job->histories[index_in_batch];
    *passed = false;
    if (request->alone && run_alone(job, index_in_batch, err) != 0)
        return -1;
    if (history->first_batch_dependent)
        return 0;

    if (request->to_replay) {
        struct assay_replay replay = new_replay(job, index_in_batch, -1);
        replay.layer = request->retry_layer;
        const int status =
            assay_harness_run(&job->latest, job->harness, &request->batch, &replay, err);
        assay_snapshot_free(&replay.snapshot);
        if (status != 0)
            return -1;
        if (replay.stopped_at || assay_first_difference(&job->harness->checksums, job->first,
                                                        &job->latest, replay.chunk, true))
            return 0;
    }

    while (job->runs < request->runs) {
        if (run_until(job, job->runs + 1, err) != 0)
            return -1;
        if (history->first_varying)
            return 0;
    }
    *passed = true;
    return 0;
}

int assay_retry_passes(bool *passed, struct assay_check_worker *worker,
                       const struct assay_check_request *request, size_t index_in_batch,
                       const struct assay_trace *first, struct assay_error *err)
{
    struct localization job = {
        .worker = worker, .harness = &worker->harness, .request = request, .first = first};
    const int status = test_retry(passed, &job, index_in_batch, err);
    free_localization(&job);
    return status;
}
