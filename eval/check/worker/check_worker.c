#include "eval/check/worker/check_worker.h"

#include <math.h>

#include "engine/fit.h"
#include "eval/check/verdict.h"
#include "eval/check/worker/localize.h"
#include "eval/check/worker/routes.h"
#include "eval/statistics.h"
#include "kernels/cpu/cpu.h"

struct examining {
    struct assay_examiner *examiner;
    struct assay_errand errand;
    struct assay_outcome *outcome;
    struct assay_record first;
    struct assay_score *scores; /* against a judge, for one batch */
};

static int first_run(struct examining *job, struct assay_error *err)
{
    struct assay_rig *rig = &job->examiner->rig;
    const struct assay_chunks *batch = &job->errand.batch;
    if (assay_rig_open(rig, job->examiner->model, job->examiner->device, &job->errand.setup, err) !=
            0 ||
        assay_rig_run(&job->first, rig, batch, NULL, err) != 0)
        return -1;
    for (size_t i = 0; i < batch->count; i++) {
        struct assay_chunk_check *chunk = &job->outcome->chunks[i];
        const struct assay_site *broken = assay_first_broken(&chunk->broken_position, &rig->ledger,
                                                             &job->first, batch->first + i);
        chunk->broken = broken ? *broken : (struct assay_site){0};
        chunk->device_ppl = assay_means(rig->scores + i * batch->scored, batch->scored).ppl;
    }
    return 0;
}

/* Whole waves, and every switch off. */
static struct assay_paths plain_paths(struct assay_paths paths)
{
    return (struct assay_paths){.off = ASSAY_ALL_SWITCHES, .activations = paths.activations};
}

/* Compares the batch with the device's own plain path. */
static int screen(struct examining *job, struct assay_error *err)
{
    struct assay_examiner *examiner = job->examiner;
    const struct assay_chunks *batch = &job->errand.batch;
    struct assay_setup setup = job->errand.setup;
    setup.paths = plain_paths(setup.paths);
    if (!examiner->plain.pass || !assay_same_setup(&setup, &examiner->plain_setup)) {
        assay_pass_close(examiner->plain.pass);
        examiner->plain_setup = setup;
        examiner->plain = (struct assay_side){
            .pass = assay_pass_open(examiner->model, examiner->device, assay_setup_kv(&setup),
                                    setup.context, setup.paths, err),
            .backend = examiner->device};
    }
    if (!examiner->plain.pass ||
        assay_pass_forward(examiner->plain.pass, batch->tokens, batch->first, batch->count, NULL,
                           err) != 0 ||
        assay_score_chunks(job->scores, batch, &examiner->rig.side, &examiner->plain, err) != 0)
        return -1;
    for (size_t i = 0; i < batch->count; i++) {
        job->outcome->chunks[i].judge = ASSAY_BY_PLAIN_PATH;
        if (assay_summarize(&job->outcome->chunks[i], job->scores + i * batch->scored, batch,
                            err) != 0)
            return -1;
    }
    return 0;
}

static void begin_rest(void *resting, struct assay_backend *cpu, const struct assay_op *op)
{
    (void)cpu;
    (void)op;
    *(volatile bool *)resting = true;
}

static void end_rest(void *resting, struct assay_backend *cpu, const struct assay_op *op)
{
    (void)cpu;
    (void)op;
    *(volatile bool *)resting = false;
}

/* The device's logits are scored on the CPU, so its head and its own scoring are judged too. */
static int score_on_cpu(struct examining *job, size_t member, struct assay_error *err)
{
    struct assay_examiner *examiner = job->examiner;
    const struct assay_chunks chunk = assay_chunks_part(job->errand.batch, member, 1);
    struct assay_side device = examiner->rig.side, *exact = &examiner->baseline.exact;
    device.first_chunk = member;
    exact->backend->observer = (void *)examiner->resting;
    exact->backend->foresee = begin_rest;
    exact->backend->observe = end_rest;
    const int status = assay_score_chunks(job->scores, &chunk, &device, exact, err);
    exact->backend->foresee = exact->backend->observe = NULL;
    return status;
}

static int compare_with_cpu(struct examining *job, size_t member, struct assay_error *err)
{
    struct assay_examiner *examiner = job->examiner;
    struct assay_baseline *baseline = &examiner->baseline;
    struct assay_chunk_check *result = &job->outcome->chunks[member];
    struct assay_chunks chunk = assay_chunks_part(job->errand.batch, member, 1);
    *examiner->resting = true;
    int status = assay_baseline_load(baseline, &job->errand.setup, &chunk, err);
    *examiner->resting = false;
    if (status != 0 || score_on_cpu(job, member, err) != 0)
        return -1;
    result->judge = ASSAY_BY_CPU;
    result->floor = baseline->floor;
    result->baseline_ppl = baseline->ppl;
    const struct assay_score *own = examiner->rig.scores + member * chunk.scored;
    for (size_t i = 0; i < chunk.scored; i++)
        result->scoring_gap = fmax(result->scoring_gap, fabsf(own[i].nll - job->scores[i].nll));
    return assay_summarize(result, job->scores, &chunk, err);
}

/* A chunk that the CPU has judged, and that is far off though nothing convicts it, is judged anew
 * with the same experts on both sides. */
static int allow_for_ties(struct examining *job, size_t member, struct assay_error *err)
{
    const struct assay_chunks *batch = &job->errand.batch;
    struct assay_chunk_check *chunk = &job->outcome->chunks[member];
    if (!job->examiner->model->shape.experts || chunk->judge != ASSAY_BY_CPU ||
        chunk->finding.cause || assay_is_within(chunk, job->errand.floor, ASSAY_SUSPECT_FACTOR))
        return 0;
    if (assay_follow_routes(job->examiner, batch, member, err) != 0 ||
        score_on_cpu(job, member, err) != 0)
        return -1;
    chunk->rerouted = true;
    return assay_trimmed_kld(&chunk->trimmed_kld, job->scores, batch->scored, err);
}

/* Returns the chunks on which the plain path is far off, though the path under test is not. */
static int compare(uint64_t *misscreened, struct examining *job, struct assay_error *err)
{
    const struct assay_errand *errand = &job->errand;
    if ((size_t)__builtin_popcountll(errand->to_cpu) < errand->batch.count && screen(job, err) != 0)
        return -1;
    for (size_t i = 0; i < errand->batch.count; i++) {
        struct assay_chunk_check *chunk = &job->outcome->chunks[i];
        bool screened = chunk->judge == ASSAY_BY_PLAIN_PATH;
        bool far_off = screened && !assay_is_within(chunk, errand->floor, ASSAY_COLLAPSE_FACTOR);
        chunk->suspect = screened && assay_is_suspect(chunk, errand->floor);
        if ((chunk->suspect || errand->to_cpu >> i & 1) && compare_with_cpu(job, i, err) != 0)
            return -1;
        chunk->suspect |= assay_is_suspect(chunk, errand->floor);
        *misscreened |= (uint64_t)(far_off && !assay_is_suspect(chunk, errand->floor)) << i;
    }
    return 0;
}

/* The fault may be the plain path's own. */
static int examine_plain_path(struct examining *job, uint64_t chunks, struct assay_error *err)
{
    struct examining plain = {
        job->examiner, job->errand, assay_alloc(1, sizeof *job->outcome, err), {{0}}, NULL};
    plain.errand.setup = job->examiner->plain_setup;
    plain.errand.to_replay = chunks;
    plain.errand.alone = false;
    plain.errand.runs = 1;
    int status =
        plain.outcome && first_run(&plain, err) == 0
            ? assay_inquest(plain.outcome->chunks, job->examiner, &plain.errand, &plain.first, err)
            : -1;
    for (size_t i = 0; status == 0 && i < job->errand.batch.count; i++)
        if (!job->outcome->chunks[i].finding.cause && plain.outcome->chunks[i].finding.cause)
            job->outcome->chunks[i].finding = plain.outcome->chunks[i].finding;
    assay_buffer_free(&plain.first.digests);
    free(plain.outcome);
    return status;
}

static int try_setup(struct examining *job, struct assay_error *err)
{
    const struct assay_errand *errand = &job->errand;
    size_t member = errand->to_cpu ? (size_t)__builtin_ctzll(errand->to_cpu) : 0;
    const struct assay_chunk_check *chunk = &job->outcome->chunks[member];
    if (errand->to_cpu &&
        (compare_with_cpu(job, member, err) != 0 || allow_for_ties(job, member, err) != 0))
        return -1;
    if (errand->to_cpu &&
        (chunk->broken.known || !assay_is_within(chunk, errand->floor, errand->trial_factor)))
        return 0;
    return assay_retrial(&job->outcome->trial_passed, job->examiner, errand, member, &job->first,
                         err);
}

static int examine(struct assay_buffer *reply, struct examining *job, struct assay_error *err)
{
    struct assay_examiner *examiner = job->examiner;
    const struct assay_ledger *ledger = &examiner->rig.ledger;
    uint64_t misscreened = 0;
    if (first_run(job, err) != 0)
        return -1;
    if (job->errand.is_trial)
        return try_setup(job, err);
    assay_buffer_append(reply, ledger->sites, ledger->site_count * sizeof *ledger->sites);
    if (compare(&misscreened, job, err) != 0 ||
        assay_inquest(job->outcome->chunks, examiner, &job->errand, &job->first, err) != 0)
        return -1;
    for (size_t i = 0; i < job->errand.batch.count; i++)
        if (allow_for_ties(job, i, err) != 0)
            return -1;
    return misscreened ? examine_plain_path(job, misscreened, err) : 0;
}

int assay_examine(struct assay_buffer *reply, struct assay_examiner *examiner,
                  const struct assay_buffer *request, struct assay_error *err)
{
    struct assay_backend *device = examiner->device;
    struct examining job = {.examiner = examiner,
                            .errand = *(const struct assay_errand *)request->data};
    job.errand.batch.tokens = (int32_t *)(request->data + sizeof job.errand);
    job.outcome = assay_alloc(1, sizeof *job.outcome, err);
    job.scores =
        assay_alloc(job.errand.batch.count * job.errand.batch.scored, sizeof *job.scores, err);
    examiner->baseline.model = examiner->model;
    examiner->baseline.key = job.errand.model_key;
    if (!examiner->cpu)
        examiner->cpu = assay_cpu_open(assay_best_isa(), ASSAY_EXACT, err);
    for (size_t i = 0; i < device->kernel_count; i++)
        device->kernels[i].runs = 0;
    int status = -1;
    device->lenient = true;
    if (job.outcome && job.scores && examiner->cpu &&
        assay_buffer_resize(reply, sizeof *job.outcome, err) == 0 &&
        examine(reply, &job, err) == 0) {
        for (size_t i = 0; i < device->kernel_count; i++)
            job.outcome->kernel_runs[i] = device->kernels[i].runs;
        memcpy(reply->data, job.outcome, sizeof *job.outcome);
        status = assay_buffer_check(reply, err);
    }
    device->lenient = false;
    assay_buffer_free(&job.first.digests);
    free(job.scores);
    free(job.outcome);
    return status;
}

void assay_examiner_free(struct assay_examiner *examiner)
{
    assay_pass_close(examiner->plain.pass);
    assay_rig_close(&examiner->rig);
    assay_baseline_free(&examiner->baseline);
    assay_backend_close(examiner->cpu);
}

/* The search for a cure may take the path under test all the way to the plain one. */
int assay_fit_check(struct assay_backend *device, const struct assay_model *model,
                    const struct assay_setup *setup, struct assay_error *err)
{
    const struct assay_tenant plain = {
        .model = model, .kv = assay_setup_kv(setup), .paths = plain_paths(setup->paths)};
    /* Where even the checksums pass the limit, it is still the fit that says how much is needed. */
    struct assay_ledger ledger;
    const size_t limit = device->memory_limit;
    device->memory_limit = 0;
    int status = assay_ledger_open(&ledger, device, model->shape.layers, ASSAY_MAX_BATCH, err);
    device->memory_limit = limit;
    if (status == 0)
        status = assay_fit(device, (struct assay_tenant[]){plain, plain}, 2, setup->context, err);
    assay_ledger_close(&ledger);
    return status;
}
