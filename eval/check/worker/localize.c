#include "eval/check/worker/localize.h"

#include "eval/audit/evidence.h"
#include "eval/check/verdict.h"

enum {
    SAMPLED_STEPS = 8, /* of a chunk in micro-batches */
    MOST_APPEALS = 4,  /* replays that try to meet the bits that most runs gave */
};

struct defendant {
    const struct assay_site *unsteady; /* the first site at which any run differed from the first */
    const struct assay_site *dependent; /* the same for a run without the other chunks */
    uint64_t replay_signature;
    bool replay_convicted;
};

struct inquest {
    struct assay_examiner *examiner;
    struct assay_rig *rig;
    const struct assay_errand *errand;
    const struct assay_record *first;
    struct assay_record latest;
    struct assay_buffer signatures; /* [run][member] */
    size_t runs;
    struct defendant members[ASSAY_MAX_BATCH];
};

static void note_run(struct inquest *job, const struct assay_record *record)
{
    const struct assay_chunks *batch = &job->errand->batch;
    for (size_t i = 0; i < batch->count; i++) {
        uint64_t signature = assay_signature(&job->rig->ledger, record, batch->first + i);
        assay_buffer_append(&job->signatures, &signature, sizeof signature);
        job->members[i].unsteady = assay_earlier(
            job->members[i].unsteady,
            assay_first_difference(&job->rig->ledger, job->first, record, batch->first + i, true));
    }
    job->runs++;
}

static int run_until(struct inquest *job, size_t runs, struct assay_error *err)
{
    if (job->runs == 0)
        note_run(job, job->first);
    while (job->runs < runs) {
        if (assay_rig_run(&job->latest, job->rig, &job->errand->batch, NULL, err) != 0)
            return -1;
        note_run(job, &job->latest);
    }
    return assay_buffer_check(&job->signatures, err);
}

static int run_alone(struct inquest *job, size_t member, struct assay_error *err)
{
    struct assay_chunks chunk = assay_chunks_part(job->errand->batch, member, 1);
    if (assay_rig_run(&job->latest, job->rig, &chunk, NULL, err) != 0)
        return -1;
    job->members[member].dependent =
        assay_first_difference(&job->rig->ledger, job->first, &job->latest, chunk.first, false);
    return 0;
}

static struct assay_replay replay_of(const struct inquest *job, size_t member, long hint)
{
    size_t context = job->errand->batch.context;
    return (struct assay_replay){.cpu = job->examiner->cpu,
                                 .resting = job->examiner->resting,
                                 .chunk = job->errand->batch.first + member,
                                 .layer = ASSAY_EVERY_LAYER,
                                 .context = context,
                                 .stride = assay_ceil_div(context, SAMPLED_STEPS),
                                 .hint = hint};
}

/* Losing the file must not lose the finding. */
static int save_evidence(struct assay_finding *finding, struct inquest *job,
                         struct assay_replay *replay, const struct assay_site *site,
                         struct assay_error *err)
{
    if (replay->stopped_at != site) {
        assay_snapshot_free(&replay->snapshot);
        *replay = replay_of(job, replay->chunk - job->errand->batch.first, replay->hint);
        replay->wanted = site;
        if (assay_rig_run(&job->latest, job->rig, &job->errand->batch, replay, err) != 0)
            return -1;
    }
    if (!replay->stopped_at)
        return 0;
    struct assay_snapshot *snapshot = &replay->snapshot;
    bool convicted = assay_replay_convicts(replay), product = assay_products_in(&snapshot->op) > 0;
    struct assay_error problem;
    *job->examiner->resting = true;
    if (convicted || (replay->wanted && (product || snapshot->op.kind == ASSAY_OP_GATHER)))
        assay_snapshot_focus(snapshot, convicted ? replay->audit.row : snapshot->window.first,
                             replay->audit.col);
    if (assay_evidence_save(finding->evidence, snapshot, job->examiner->evidence, &problem) != 0) {
        assay_note("the operation's inputs are not saved: %s", problem.message);
        finding->evidence[0] = '\0';
    }
    *job->examiner->resting = false;
    return 0;
}

static int convict(struct assay_chunk_check *chunk, struct inquest *job, size_t member,
                   struct assay_replay *replay, struct assay_error *err)
{
    const struct assay_ledger *ledger = &job->rig->ledger;
    struct defendant *defendant = &job->members[member];
    long broken_at;
    defendant->replay_signature = assay_signature(ledger, &job->latest, replay->chunk);
    defendant->replay_convicted = assay_replay_convicts(replay);
    const struct assay_site *sites[] = {
        [ASSAY_OUT_OF_BOUND] = defendant->replay_convicted ? replay->stopped_at : NULL,
        [ASSAY_BITS_DIFFER] = assay_earlier(
            defendant->unsteady,
            assay_first_difference(ledger, job->first, &job->latest, replay->chunk, true)),
        [ASSAY_NOT_FINITE] = assay_first_broken(&broken_at, ledger, job->first, replay->chunk),
        [ASSAY_BATCH_MATTERS] = defendant->dependent,
    };
    enum assay_cause cause = ASSAY_NO_CAUSE;
    for (enum assay_cause other = ASSAY_OUT_OF_BOUND; other < ASSAY_COUNT(sites); other++)
        cause = assay_earlier(sites[cause], sites[other]) == sites[cause] ? cause : other;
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

/* A chunk that is far off, and that some of its micro-batches do not explain, has them all audited.
 */
static int try_chunk(struct assay_chunk_check *chunk, struct inquest *job, size_t member,
                     struct assay_error *err)
{
    const struct assay_errand *errand = job->errand;
    struct assay_replay replay = replay_of(
        job, member, chunk->broken.known ? chunk->broken_position : chunk->worst_position);
    uint64_t weights = assay_weights_signature(&job->rig->ledger, job->first);
    replay.weights_known = weights == job->rig->sound_weights;
    int status = assay_rig_run(&job->latest, job->rig, &errand->batch, &replay, err);
    if (status == 0)
        status = convict(chunk, job, member, &replay, err);
    if (status == 0 && !chunk->finding.cause && errand->setup.paths.ubatch &&
        !assay_is_within(chunk, errand->floor, ASSAY_COLLAPSE_FACTOR)) {
        replay.stride = 1;
        status = assay_rig_run(&job->latest, job->rig, &errand->batch, &replay, err);
        status = status != 0 ? -1 : convict(chunk, job, member, &replay, err);
    }
    if (status == 0 && !chunk->finding.cause)
        job->rig->sound_weights = weights;
    assay_snapshot_free(&replay.snapshot);
    return status;
}

static int try_chunks(bool *any_failed, struct assay_chunk_check *chunks, struct inquest *job,
                      struct assay_error *err)
{
    for (size_t i = 0; i < job->errand->batch.count; i++) {
        const struct defendant *defendant = &job->members[i];
        bool wanted = !chunks[i].replayed && (chunks[i].suspect || job->errand->to_replay >> i & 1);
        if (!chunks[i].finding.cause && (wanted || defendant->unsteady || defendant->dependent) &&
            try_chunk(&chunks[i], job, i, err) != 0)
            return -1;
        *any_failed |= chunks[i].finding.cause != ASSAY_NO_CAUSE;
    }
    return 0;
}

static size_t runs_giving(const struct inquest *job, size_t member, uint64_t signature)
{
    const uint64_t *signatures = (const uint64_t *)job->signatures.data;
    size_t count = 0, total = job->signatures.size / sizeof *signatures;
    for (size_t i = member; i < total; i += job->errand->batch.count)
        count += signatures[i] == signature;
    return count;
}

/* Those that recur most, but for the convicted replay's; which are returned if no others recur. */
static uint64_t commonest_bits(const struct inquest *job, size_t member)
{
    uint64_t wrong = job->members[member].replay_signature, commonest = wrong;
    for (size_t run = 0, most = 1; run < job->runs; run++) {
        uint64_t signature =
            ((const uint64_t *)job->signatures.data)[run * job->errand->batch.count + member];
        if (signature != wrong && runs_giving(job, member, signature) > most)
            most = runs_giving(job, member, commonest = signature);
    }
    return commonest;
}

/* Bits that recur may still be wrong, as when a kernel leaves stale memory in its result. */
static int appeal(bool *upheld, struct inquest *job, size_t member, uint64_t signature, long layer,
                  struct assay_error *err)
{
    *upheld = true;
    for (int n = 0; n < MOST_APPEALS; n++) {
        struct assay_replay replay = replay_of(job, member, -1);
        replay.layer = layer;
        int status = assay_rig_run(&job->latest, job->rig, &job->errand->batch, &replay, err);
        assay_snapshot_free(&replay.snapshot);
        if (status != 0 ||
            assay_signature(&job->rig->ledger, &job->latest, replay.chunk) == signature) {
            *upheld = !assay_replay_convicts(&replay);
            return status;
        }
    }
    return 0;
}

/* The right bits are those of a replay that passed, or else the commonest others. */
static int count_bad_runs(struct assay_finding *finding, struct inquest *job, size_t member,
                          struct assay_error *err)
{
    const struct defendant *defendant = &job->members[member];
    uint64_t right =
        defendant->replay_convicted ? commonest_bits(job, member) : defendant->replay_signature;
    bool known = !defendant->replay_convicted && finding->cause == ASSAY_BITS_DIFFER;
    if (right != defendant->replay_signature &&
        appeal(&known, job, member, right, finding->site.layer, err) != 0)
        return -1;

    size_t good = known ? runs_giving(job, member, right) : 0;
    finding->runs = job->runs + (good == job->runs); /* then only the replay went wrong */
    finding->bad_runs = finding->runs - good;
    finding->repeatable = good == 0 && !defendant->unsteady;
    return 0;
}

static int hold(struct assay_chunk_check *chunks, struct inquest *job, struct assay_error *err)
{
    const struct assay_errand *errand = job->errand;
    bool failed = false;
    if (run_until(job, errand->runs, err) != 0)
        return -1;
    for (size_t i = 0; errand->alone && i < errand->batch.count; i++)
        if (run_alone(job, i, err) != 0)
            return -1;
    if (try_chunks(&failed, chunks, job, err) != 0 ||
        (failed && (run_until(job, errand->runs_on_failure, err) != 0 ||
                    try_chunks(&failed, chunks, job, err) != 0)))
        return -1;
    for (size_t i = 0; i < errand->batch.count; i++) {
        struct assay_finding *finding = &chunks[i].finding;
        if (!finding->cause)
            finding->position = -1;
        else if (count_bad_runs(finding, job, i, err) != 0)
            return -1;
        finding->setup = errand->setup;
        finding->first_chunk = errand->batch.first;
        finding->chunk_count = errand->batch.count;
    }
    return 0;
}

static void adjourn(struct inquest *job)
{
    assay_buffer_free(&job->latest.digests);
    assay_buffer_free(&job->signatures);
}

int assay_inquest(struct assay_chunk_check *chunks, struct assay_examiner *examiner,
                  const struct assay_errand *errand, const struct assay_record *first,
                  struct assay_error *err)
{
    struct inquest job = {
        .examiner = examiner, .rig = &examiner->rig, .errand = errand, .first = first};
    int status = hold(chunks, &job, err);
    adjourn(&job);
    return status;
}

int assay_retrial(bool *passed, struct assay_examiner *examiner, const struct assay_errand *errand,
                  size_t member, const struct assay_record *first, struct assay_error *err)
{
    struct inquest job = {
        .examiner = examiner, .rig = &examiner->rig, .errand = errand, .first = first};
    const struct defendant *defendant = &job.members[member];
    struct assay_replay replay = replay_of(&job, member, -1);
    replay.layer = errand->trial_layer;
    int status = errand->alone ? run_alone(&job, member, err) : 0;
    *passed = !defendant->dependent;
    if (status == 0 && *passed && errand->to_replay) {
        status = assay_rig_run(&job.latest, job.rig, &errand->batch, &replay, err);
        *passed = !replay.stopped_at &&
                  !assay_first_difference(&job.rig->ledger, first, &job.latest, replay.chunk, true);
    }
    while (status == 0 && *passed && job.runs < errand->runs) {
        status = run_until(&job, job.runs + 1, err);
        *passed = !defendant->unsteady;
    }
    assay_snapshot_free(&replay.snapshot);
    adjourn(&job);
    return status;
}
