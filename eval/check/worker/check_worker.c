#include "eval/check/worker/check_worker.h"

#include <math.h>

#include "engine/fit.h"
#include "eval/check/verdict.h"
#include "eval/check/worker/localize.h"
#include "eval/check/worker/routes.h"
#include "eval/statistics.h"
#include "kernels/cpu/cpu.h"

struct batch_check {
    struct assay_check_worker *worker;
    struct assay_check_request request;
    struct assay_check_reply *reply;
    struct assay_trace first;   /* the checksums of the first run */
    struct assay_score *scores; /* against a judge, for one batch */
};

static int first_run(struct batch_check *job, struct assay_error *err)
{
    struct assay_harness *harness = &job->worker->harness;
    const struct assay_chunks *batch = &job->request.batch;
    if (assay_harness_open(harness, job->worker->model, job->worker->device, &job->request.setup,
                           err) != 0 ||
        assay_harness_run(&job->first, harness, batch, NULL, err) != 0)
        return -1;
    for (size_t i = 0; i < batch->count; i++) {
        struct assay_chunk_check *chunk = &job->reply->chunks[i];
        const struct assay_site *broken = assay_first_broken(
            &chunk->broken_position, &harness->checksums, &job->first, batch->first + i);
        chunk->broken = broken ? *broken : (struct assay_site){0};
        chunk->device_ppl = assay_means(harness->scores + i * batch->scored, batch->scored).ppl;
    }
    return 0;
}

/* Whole waves, and every switch off. */
static struct assay_exec_options plain_exec(struct assay_exec_options exec)
{
    return (struct assay_exec_options){.off = ASSAY_ALL_SWITCHES, .activations = exec.activations};
}

/* Compares the batch with the device's own plain path. */
static int compare_with_plain_path(struct batch_check *job, bool in_fp16, struct assay_error *err)
{
    struct assay_check_worker *worker = job->worker;
    const struct assay_chunks *batch = &job->request.batch;
    struct assay_setup setup = job->request.setup;
    setup.exec = plain_exec(setup.exec);
    if (in_fp16)
        setup.exec.off &= ~(unsigned)ASSAY_TENSOR_CORES;
    if (!worker->plain.pass || !assay_same_setup(&setup, &worker->plain_setup)) {
        assay_pass_close(worker->plain.pass);
        worker->plain_setup = setup;
        worker->plain = (struct assay_logits_provider){
            .pass = assay_pass_open(worker->model, worker->device, assay_setup_kv(&setup),
                                    setup.context, setup.exec, err),
            .backend = worker->device};
    }
    if (!worker->plain.pass ||
        assay_pass_forward(worker->plain.pass, batch->tokens, batch->first, batch->count, NULL,
                           err) != 0 ||
        assay_score_chunks(job->scores, batch, &worker->harness.provider, &worker->plain, err) != 0)
        return -1;
    for (size_t i = 0; i < batch->count; i++) {
        job->reply->chunks[i].judge = ASSAY_BY_PLAIN_PATH;
        job->reply->chunks[i].judged_in_fp16 = in_fp16;
        if (assay_summarize(&job->reply->chunks[i], job->scores + i * batch->scored, batch, err) !=
            0)
            return -1;
    }
    return 0;
}

static bool has_suspect(const struct batch_check *job)
{
    for (size_t i = 0; i < job->request.batch.count; i++)
        if (assay_is_suspect(&job->reply->chunks[i], job->request.floor))
            return true;
    return false;
}

/* With switches off, the path under test could be the very one in fp16. */
static int compare_on_device(struct batch_check *job, struct assay_error *err)
{
    if (job->request.savings.tries_fp16_first && !job->request.setup.exec.off) {
        if (compare_with_plain_path(job, true, err) != 0)
            return -1;
        if (!has_suspect(job))
            return 0;
    }
    return compare_with_plain_path(job, false, err);
}

static void pause_watchdog(void *watchdog_paused, struct assay_backend *cpu,
                           const struct assay_op *op)
{
    (void)cpu;
    (void)op;
    *(volatile bool *)watchdog_paused = true;
}

static void resume_watchdog(void *watchdog_paused, struct assay_backend *cpu,
                            const struct assay_op *op)
{
    (void)cpu;
    (void)op;
    *(volatile bool *)watchdog_paused = false;
}

/* The device's logits are scored on the CPU, so its head and its own scoring are judged too. */
static int score_on_cpu(struct batch_check *job, size_t index_in_batch, struct assay_error *err)
{
    struct assay_check_worker *worker = job->worker;
    const struct assay_chunks chunk = assay_chunks_part(job->request.batch, index_in_batch, 1);
    struct assay_logits_provider device = worker->harness.provider,
                                 *exact = &worker->baseline.exact;
    device.first_chunk = index_in_batch;
    exact->backend->observer = (void *)worker->watchdog_paused;
    exact->backend->observe_before = pause_watchdog;
    exact->backend->observe_after = resume_watchdog;
    const int status = assay_score_chunks(job->scores, &chunk, &device, exact, err);
    exact->backend->observe_before = exact->backend->observe_after = NULL;
    return status;
}

static int compare_with_cpu(struct batch_check *job, size_t index_in_batch, struct assay_error *err)
{
    struct assay_check_worker *worker = job->worker;
    struct assay_baseline *baseline = &worker->baseline;
    struct assay_chunk_check *result = &job->reply->chunks[index_in_batch];
    struct assay_chunks chunk = assay_chunks_part(job->request.batch, index_in_batch, 1);
    *worker->watchdog_paused = true;
    int status = assay_baseline_load(baseline, &job->request.setup, &chunk, err);
    *worker->watchdog_paused = false;
    if (status != 0 || score_on_cpu(job, index_in_batch, err) != 0)
        return -1;
    result->judge = ASSAY_BY_CPU;
    result->floor = baseline->floor;
    result->baseline_ppl = baseline->ppl;
    const struct assay_score *own = worker->harness.scores + index_in_batch * chunk.scored;
    for (size_t i = 0; i < chunk.scored; i++)
        result->scoring_gap = fmax(result->scoring_gap, fabsf(own[i].nll - job->scores[i].nll));
    return assay_summarize(result, job->scores, &chunk, err);
}

/* In a mixture of experts, a chunk that is far from the CPU though no operation is wrong is judged
 * again, with the CPU picking the device's experts. */
static int allow_for_ties(struct batch_check *job, size_t index_in_batch, struct assay_error *err)
{
    const struct assay_chunks *batch = &job->request.batch;
    struct assay_chunk_check *chunk = &job->reply->chunks[index_in_batch];
    if (!job->worker->model->hparams.n_experts || chunk->judge != ASSAY_BY_CPU ||
        chunk->finding.cause || assay_is_within(chunk, job->request.floor, ASSAY_SUSPECT_FACTOR))
        return 0;
    if (assay_follow_routes(job->worker, batch, index_in_batch, err) != 0 ||
        score_on_cpu(job, index_in_batch, err) != 0)
        return -1;
    chunk->rerouted = true;
    return assay_trimmed_kld(&chunk->trimmed_kld, job->scores, batch->scored, err);
}

/* Gives each chunk a judge. `plain_path_suspects` gets the chunks on which the plain path is far
 * off, though the path under test is not. */
static int compare(uint64_t *plain_path_suspects, struct batch_check *job, struct assay_error *err)
{
    const struct assay_check_request *request = &job->request;
    if ((size_t)__builtin_popcountll(request->to_cpu) < request->batch.count &&
        compare_on_device(job, err) != 0)
        return -1;
    for (size_t i = 0; i < request->batch.count; i++) {
        struct assay_chunk_check *chunk = &job->reply->chunks[i];
        bool by_plain_path = chunk->judge == ASSAY_BY_PLAIN_PATH;
        bool far_off =
            by_plain_path && !assay_is_within(chunk, request->floor, ASSAY_COLLAPSE_FACTOR);
        chunk->suspect = by_plain_path && assay_is_suspect(chunk, request->floor);
        if ((chunk->suspect || request->to_cpu >> i & 1) && compare_with_cpu(job, i, err) != 0)
            return -1;
        chunk->suspect |= assay_is_suspect(chunk, request->floor);
        *plain_path_suspects |= (uint64_t)(far_off && !assay_is_suspect(chunk, request->floor))
                                << i;
    }
    return 0;
}

/* Looks for a fault in the plain path itself, in these chunks. */
static int check_plain_path(struct batch_check *job, uint64_t chunks, struct assay_error *err)
{
    struct batch_check plain = {.worker = job->worker,
                                .request = job->request,
                                .reply = assay_alloc(1, sizeof *job->reply, err)};
    plain.request.setup = job->worker->plain_setup;
    plain.request.to_replay = chunks;
    plain.request.alone = false;
    plain.request.savings = (struct assay_check_savings){0};
    plain.request.runs = 1;

    int status = -1;
    if (!plain.reply || first_run(&plain, err) != 0 ||
        assay_localize(plain.reply->chunks, job->worker, &plain.request, &plain.first, err) != 0)
        goto done;
    for (size_t i = 0; i < job->request.batch.count; i++)
        if (!job->reply->chunks[i].finding.cause && plain.reply->chunks[i].finding.cause)
            job->reply->chunks[i].finding = plain.reply->chunks[i].finding;
    status = 0;
done:
    assay_buffer_free(&plain.first.digests);
    free(plain.reply);
    return status;
}

static int check_retry(struct batch_check *job, struct assay_error *err)
{
    const struct assay_check_request *request = &job->request;
    size_t index_in_batch = 0;
    if (request->to_cpu) {
        index_in_batch = (size_t)__builtin_ctzll(request->to_cpu);
        const struct assay_chunk_check *chunk = &job->reply->chunks[index_in_batch];
        if (compare_with_cpu(job, index_in_batch, err) != 0 ||
            allow_for_ties(job, index_in_batch, err) != 0)
            return -1;
        if (chunk->broken.known || !assay_is_within(chunk, request->floor, request->retry_factor))
            return 0;
    }
    return assay_retry_passes(&job->reply->retry_passed, job->worker, request, index_in_batch,
                              &job->first, err);
}

static int check_batch(struct assay_buffer *reply, struct batch_check *job, struct assay_error *err)
{
    struct assay_check_worker *worker = job->worker;
    const struct assay_checksums *checksums = &worker->harness.checksums;
    uint64_t plain_path_suspects = 0;
    if (first_run(job, err) != 0)
        return -1;
    if (job->request.is_retry)
        return check_retry(job, err);
    assay_buffer_append(reply, checksums->sites, checksums->site_count * sizeof *checksums->sites);
    if (compare(&plain_path_suspects, job, err) != 0 ||
        assay_localize(job->reply->chunks, worker, &job->request, &job->first, err) != 0)
        return -1;
    for (size_t i = 0; i < job->request.batch.count; i++)
        if (allow_for_ties(job, i, err) != 0)
            return -1;
    if (plain_path_suspects)
        return check_plain_path(job, plain_path_suspects, err);
    return 0;
}

int assay_check_worker_serve(struct assay_buffer *reply, struct assay_check_worker *worker,
                             const struct assay_buffer *request, struct assay_error *err)
{
    struct assay_backend *device = worker->device;
    struct batch_check job = {.worker = worker,
                              .request = *(const struct assay_check_request *)request->data};
    job.request.batch.tokens = (int32_t *)(request->data + sizeof job.request);
    job.reply = assay_alloc(1, sizeof *job.reply, err);
    job.scores =
        assay_alloc(job.request.batch.count * job.request.batch.scored, sizeof *job.scores, err);
    worker->baseline.model = worker->model;
    worker->baseline.model_hash = job.request.model_hash;
    if (!worker->cpu)
        worker->cpu = assay_cpu_open(assay_best_isa(), ASSAY_EXACT, err);
    for (size_t i = 0; i < device->kernel_count; i++)
        device->kernels[i].runs = 0;
    int status = -1;
    device->allow_overflow = true;
    if (!job.reply || !job.scores || !worker->cpu ||
        assay_buffer_resize(reply, sizeof *job.reply, err) != 0 ||
        check_batch(reply, &job, err) != 0)
        goto done;
    for (size_t i = 0; i < device->kernel_count; i++)
        job.reply->kernel_runs[i] = device->kernels[i].runs;
    memcpy(reply->data, job.reply, sizeof *job.reply);
    status = assay_buffer_check(reply, err);
done:
    device->allow_overflow = false;
    assay_buffer_free(&job.first.digests);
    free(job.scores);
    free(job.reply);
    return status;
}

void assay_check_worker_free(struct assay_check_worker *worker)
{
    assay_pass_close(worker->plain.pass);
    assay_harness_close(&worker->harness);
    assay_baseline_free(&worker->baseline);
    assay_backend_close(worker->cpu);
}

/* The search for a workaround may take the path under test all the way to the plain one. */
int assay_fit_check(struct assay_backend *device, const struct assay_model *model,
                    const struct assay_setup *setup, struct assay_error *err)
{
    const struct assay_memory_request plain = {
        .model = model, .kv = assay_setup_kv(setup), .exec = plain_exec(setup->exec)};
    /* The checksums are allocated without the limit, so that if even they pass it, assay_fit says
     * how much memory is needed. */
    struct assay_checksums checksums;
    const size_t limit = device->memory_limit;
    device->memory_limit = 0;
    int status =
        assay_checksums_open(&checksums, device, model->hparams.n_layers, ASSAY_MAX_BATCH, err);
    device->memory_limit = limit;
    if (status == 0)
        status = assay_fit(device, (struct assay_memory_request[]){plain, plain}, 2, setup->context,
                           err);
    assay_checksums_close(&checksums);
    return status;
}
