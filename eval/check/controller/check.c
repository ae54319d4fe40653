#include "eval/check/controller/check.h"

#include <math.h>

#include "eval/check/baseline.h"
#include "eval/check/messages.h"
#include "eval/check/verdict.h"
#include "eval/check/workaround.h"

enum {
    /* Runs that show how repeatable a failure is: the first one, and any other. A run of many
     * micro-batches is slow, and counts as one of the others. */
    FIRST_FAILURE_RUNS = 20,
    LATER_FAILURE_RUNS = 3,
    MANY_MICRO_BATCHES = 16,
    MAX_WORKER_FAILURES_IN_A_ROW = 5, /* then the rest of a sweep is not run */
    MOST_WORKAROUNDS = 3,             /* to search for, each for a different kernel */
};

struct controller {
    struct assay_check *check;
    struct assay_baseline baseline;
    struct assay_buffer request, reply;
    struct assay_worker_failure worker_failure;
    size_t worker_failures_in_a_row;
    bool has_failed;
};

static const struct assay_check_reply *reply_of(const struct controller *job)
{
    return (const struct assay_check_reply *)job->reply.data;
}

static int send_request(struct controller *job, struct assay_check_request request,
                        const struct assay_sweep *sweep, struct assay_error *err)
{
    struct assay_link *link = job->check->link;
    request.model_hash = job->baseline.model_hash;
    request.floor = sweep->floor;
    request.alone = sweep->alone && request.batch.count > 1;
    job->request.size = 0;
    assay_buffer_append(&job->request, &request, sizeof request);
    assay_buffer_append(&job->request, request.batch.tokens,
                        request.batch.count * request.batch.context * sizeof(int32_t));
    if (assay_buffer_check(&job->request, err) != 0 ||
        link->call(link, &job->reply, &job->worker_failure, &job->request, err) != 0)
        return -1;
    for (size_t i = 0; !job->worker_failure.kind && i < link->facts.kernel_count; i++)
        job->check->kernel_runs[i] += reply_of(job)->kernel_runs[i];
    return 0;
}

/* The floor comes from the CPU alone. If it came from the device, a fault in every chunk would hide
 * itself. */
static int measure_floor(struct controller *job, struct assay_sweep *sweep, struct assay_error *err)
{
    const bool is_shard = sweep->skipped_head || sweep->skipped_tail;
    const size_t count = is_shard ? assay_min(sweep->baseline_chunks, ASSAY_SHARD_FLOOR_CHUNKS)
                                  : sweep->baseline_chunks;
    double *floors = assay_alloc(count, sizeof *floors, err);
    if (!floors)
        return -1;

    int status = 0;
    struct assay_progress progress;
    assay_progress_start(&progress, (double)count, "the CPU baseline for %s", sweep->label);
    for (size_t i = 0; i < count && status == 0; i++) {
        const size_t at = assay_sampled_chunk(sweep, i * sweep->baseline_chunks / count);
        struct assay_chunks chunk = assay_chunks_part(sweep->text, at, 1);
        status = assay_baseline_load(&job->baseline, &sweep->setup, &chunk, err);
        floors[i] = job->baseline.floor;
        sweep->cached +=
            job->baseline.was_cached && at >= sweep->skipped_head && at < assay_sweep_end(sweep);
        assay_progress_add(&progress, 1);
    }
    assay_progress_end(&progress);
    sweep->floor = status == 0 ? assay_pooled_floor(floors, count) : NAN;
    assay_baseline_free(&job->baseline);
    free(floors);
    return status;
}

/* Keeps the highest peak of each site. The search starts at the same index, where the site nearly
 * always is. */
static void merge_sites(struct assay_sweep *sweep, const struct assay_site *sites, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct assay_site *known = (struct assay_site *)sweep->sites.data;
        size_t known_count = sweep->sites.size / sizeof *known, step = 0, at = 0;
        for (; step < known_count; step++) {
            at = (i + step) % known_count;
            if (known[at].layer == sites[i].layer && known[at].kind == sites[i].kind &&
                strcmp(known[at].name, sites[i].name) == 0)
                break;
        }
        if (step < known_count)
            known[at].peak = fmaxf(known[at].peak, sites[i].peak);
        else
            assay_buffer_append(&sweep->sites, &sites[i], sizeof *sites);
    }
}

/* The chunk that is always replayed is the last of the first batch, where offsets are largest. */
static int check_batch(struct controller *job, struct assay_sweep *sweep, size_t first,
                       size_t count, struct assay_error *err)
{
    size_t replayed =
        assay_min(sweep->skipped_head +
                      assay_batch_chunks(&sweep->setup, job->check->link->facts.tile_rows),
                  assay_sweep_end(sweep)) -
        1;
    size_t ubatch = sweep->setup.exec.ubatch;
    bool slow = ubatch && sweep->setup.context / ubatch > MANY_MICRO_BATCHES;
    struct assay_check_request request = {
        .setup = sweep->setup,
        .batch = assay_chunks_part(sweep->text, first, count),
        .runs = job->check->repeat,
        .savings = job->check->savings,
        .runs_on_failure = job->has_failed || slow ? LATER_FAILURE_RUNS : FIRST_FAILURE_RUNS};
    for (size_t i = 0; i < count; i++) {
        request.to_cpu |= (uint64_t)assay_is_sampled(sweep, first + i) << i;
        request.to_replay |= (uint64_t)(first + i == replayed) << i;
    }
    if (send_request(job, request, sweep, err) != 0)
        return -1;
    if (job->worker_failure.kind) {
        job->worker_failures_in_a_row++;
        return 0;
    }
    job->worker_failures_in_a_row = 0;
    const struct assay_check_reply *reply = reply_of(job);
    memcpy(sweep->chunks + first, reply->chunks, count * sizeof *sweep->chunks);
    merge_sites(sweep, (const struct assay_site *)(reply + 1),
                (job->reply.size - sizeof *reply) / sizeof(struct assay_site));
    for (size_t i = first; i < first + count && !job->has_failed; i++) {
        job->has_failed = sweep->chunks[i].finding.cause != ASSAY_NO_CAUSE;
        if (job->has_failed)
            assay_note("chunk %zu fails in the kernel %s; going on", i,
                       sweep->chunks[i].finding.site.kernel);
    }
    return assay_buffer_check(&sweep->sites, err);
}

static struct assay_finding finding_of(const struct assay_worker_failure *worker_failure,
                                       const struct assay_sweep *sweep, size_t first, size_t count)
{
    const struct assay_marker *marker = &worker_failure->marker;
    struct assay_finding finding = {
        .cause = worker_failure->kind == ASSAY_HUNG ? ASSAY_HANG : ASSAY_CRASH,
        .site = {.known = marker->kernel[0] != '\0',
                 .kind = (enum assay_op_kind)marker->kind,
                 .layer = marker->layer},
        .setup = sweep->setup,
        .first_chunk = first,
        .chunk_count = count,
        .whole_batch = count > 1,
        .position = -1,
        .runs = 2,
        .bad_runs = 1,
    };
    memcpy(finding.site.name, marker->name, sizeof finding.site.name);
    memcpy(finding.site.kernel, marker->kernel, sizeof finding.site.kernel);
    memcpy(finding.detail, worker_failure->detail, sizeof finding.detail);
    memcpy(finding.evidence, worker_failure->dump, sizeof finding.evidence);
    return finding;
}

static bool has_given_up(const struct controller *job)
{
    return job->worker_failures_in_a_row >= MAX_WORKER_FAILURES_IN_A_ROW;
}

/* After a crash or a hang, the batch's chunks run one by one, which saves the sound ones and shows
 * which is not. If none fails alone, the first that has no finding takes the blame for
 * the batch. */
static int recover(struct controller *job, struct assay_sweep *sweep, size_t first, size_t count,
                   struct assay_error *err)
{
    const struct assay_finding original = finding_of(&job->worker_failure, sweep, first, count);
    bool recurred = false;
    int status = 0;
    assay_note("%s; going on in a fresh process", job->worker_failure.detail);
    for (size_t i = first; i < first + count && !has_given_up(job); i++) {
        status = check_batch(job, sweep, i, 1, err);
        if (status != 0)
            break;
        if (!job->worker_failure.kind)
            continue;
        struct assay_finding *finding = &sweep->chunks[i].finding;
        *finding = finding_of(&job->worker_failure, sweep, i, 1);
        finding->bad_runs = finding->runs;
        finding->repeatable = true;
        if (!recurred) /* only the first worker failure leaves a core dump */
            memcpy(finding->evidence, original.evidence, sizeof finding->evidence);
        recurred = true;
    }
    for (size_t i = first; i < first + count && !recurred; i++)
        if (!sweep->chunks[i].finding.cause) {
            sweep->chunks[i].finding = original;
            break;
        }
    return status;
}

static int check_batches(struct controller *job, struct assay_sweep *sweep,
                         struct assay_progress *progress, struct assay_error *err)
{
    const size_t end = assay_sweep_end(sweep);
    const size_t step = assay_batch_chunks(&sweep->setup, job->check->link->facts.tile_rows);
    job->worker_failures_in_a_row = 0;
    for (size_t first = sweep->skipped_head; first < end && !has_given_up(job); first += step) {
        const size_t count = assay_min(step, end - first);
        if (check_batch(job, sweep, first, count, err) != 0)
            return -1;
        if (job->worker_failure.kind && recover(job, sweep, first, count, err) != 0)
            return -1;
        assay_progress_add(progress, (double)count);
    }
    return 0;
}

/* The chunks that were finished are judged even after an error. */
static int run_sweep(struct controller *job, struct assay_sweep *sweep, struct assay_error *err)
{
    const size_t end = assay_sweep_end(sweep);
    const double started = assay_now();
    int status = measure_floor(job, sweep, err);
    if (status == 0) {
        struct assay_progress progress;
        assay_progress_start(&progress, (double)(end - sweep->skipped_head), "checking %s on %s",
                             sweep->label, job->check->link->facts.name);
        status = check_batches(job, sweep, &progress, err);
        assay_progress_end(&progress);
    }
    sweep->seconds = assay_now() - started;

    struct assay_error later; /* must not replace the first error */
    if (assay_judge(sweep->chunks, end, sweep->floor, status == 0 ? err : &later) != 0)
        return -1;
    return status;
}

struct workaround_search {
    struct controller *job;
    const struct assay_sweep *sweep;
    size_t chunk;
};

static int try_switches(bool *passes, void *context, unsigned set, struct assay_error *err)
{
    const struct workaround_search *search = context;
    const struct assay_finding *finding = &search->sweep->chunks[search->chunk].finding;
    uint64_t chunk_bit =
        finding->whole_batch ? 0 : (uint64_t)1 << (search->chunk - finding->first_chunk);
    struct assay_check_request request = {
        .setup = finding->setup,
        .batch = assay_chunks_part(search->sweep->text, finding->first_chunk, finding->chunk_count),
        .to_cpu = chunk_bit,
        .to_replay = finding->site.known || finding->cause == ASSAY_MISSCORED ? chunk_bit : 0,
        .runs = assay_runs_to_clear(finding->bad_runs, finding->runs),
        .is_retry = true,
        .retry_layer = finding->site.known ? finding->site.layer : -1,
        .retry_factor =
            finding->cause == ASSAY_UNEXPLAINED ? ASSAY_SUSPECT_FACTOR : ASSAY_GROSS_FACTOR,
    };
    request.setup.exec.off |= set;
    if (send_request(search->job, request, search->sweep, err) != 0)
        return -1;
    *passes = !search->job->worker_failure.kind && reply_of(search->job)->retry_passed;
    return 0;
}

/* Searches once for each kernel that failed. The switches of decoding mean nothing to
 * whole waves. */
static int seek_workarounds(struct controller *job, struct assay_error *err)
{
    const char *kernels[MOST_WORKAROUNDS + 1] = {NULL};
    size_t sought = 0;
    for (size_t s = 0; s < assay_sweep_count(job->check); s++) {
        struct assay_sweep *sweep = &assay_sweeps(job->check)[s];
        for (size_t i = 0; i < sweep->text.count && sought < MOST_WORKAROUNDS; i++) {
            struct assay_finding *finding = &sweep->chunks[i].finding;
            const struct assay_exec_options *exec = &finding->setup.exec;
            if (!finding->cause || assay_listed(finding->site.kernel, kernels))
                continue;
            kernels[sought++] = finding->site.kernel;
            unsigned idle = exec->ubatch ? 0 : ASSAY_SPLIT_KV | ASSAY_MATVEC | ASSAY_GRAPHS;
            /* A replay, which has no graphs, gave other bits. */
            unsigned likeliest = finding->cause == ASSAY_BITS_DIFFER ? ASSAY_GRAPHS : 0;
            assay_note("looking for switches that make chunk %zu pass", i);
            if (assay_smallest_workaround(
                    &finding->workaround, ASSAY_ALL_SWITCHES & ~idle & ~exec->off, likeliest,
                    try_switches, &(struct workaround_search){job, sweep, i}, err) != 0)
                return -1;
            finding->workaround_sought = true;
        }
    }
    return 0;
}

static int run_check(struct controller *job, struct assay_error *err)
{
    if (assay_model_hash_of(&job->baseline.model_hash, job->check->model, err) != 0)
        return -1;
    for (size_t s = 0; s < assay_sweep_count(job->check); s++)
        if (run_sweep(job, &assay_sweeps(job->check)[s], err) != 0)
            return -1;
    return seek_workarounds(job, err);
}

int assay_check_run(struct assay_check *check, struct assay_error *err)
{
    struct controller job = {.check = check, .baseline.model = check->model};
    const int status = run_check(&job, err);
    check->verdict = assay_overall_verdict(assay_sweeps(check), assay_sweep_count(check));
    assay_buffer_free(&job.request);
    assay_buffer_free(&job.reply);
    return status;
}

int assay_check_cache_baselines(const struct assay_check *check, struct assay_error *err)
{
    struct assay_baseline baseline = {.model = check->model, .has_noted_cache_problem = true};
    int status = assay_model_hash_of(&baseline.model_hash, check->model, err);
    for (size_t s = 0; s < assay_sweep_count(check); s++) {
        const struct assay_sweep *sweep = &assay_sweeps(check)[s];
        for (size_t i = 0; status == 0 && i < sweep->baseline_chunks; i++) {
            const struct assay_chunks chunk =
                assay_chunks_part(sweep->text, assay_sampled_chunk(sweep, i), 1);
            status = assay_baseline_load(&baseline, &sweep->setup, &chunk, err);
        }
    }
    assay_baseline_free(&baseline);
    return status;
}

void assay_check_free(struct assay_check *check)
{
    for (size_t s = 0; s < assay_sweep_count(check); s++) {
        struct assay_sweep *sweep = &assay_sweeps(check)[s];
        assay_buffer_free(&sweep->sites);
        free(sweep->text.tokens);
        free(sweep->chunks);
    }
    assay_buffer_free(&check->sweeps);
}
