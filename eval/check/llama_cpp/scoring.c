#include "eval/check/llama_cpp/scoring.h"

#include <math.h>

#include "engine/fit.h"
#include "eval/check/verdict.h"
#include "eval/statistics.h"

struct scoring {
    struct assay_sweep *sweep;
    struct assay_baseline *baseline;
    struct assay_logits_provider file, gpu;
    size_t wave_first, wave_end; /* the chunks that the GPU holds */
    struct assay_score *scores;
};

int assay_logits_fit(const struct assay_logits_file *file, const struct assay_chunks *chunks,
                     size_t vocabulary, struct assay_error *err)
{
    if (file->vocabulary != vocabulary)
        return assay_fail(err, "%s: its vocabulary has %zu tokens, but the base's has %zu",
                          file->name, file->vocabulary, vocabulary);
    if (assay_same_chunks(chunks, &file->chunks, err) != 0)
        return assay_fail_in(err, file->name);
    return 0;
}

static int take_scores(struct assay_sweep *sweep, size_t index, const struct assay_score *scores,
                       enum assay_judge judge, struct assay_error *err)
{
    struct assay_chunk_check *chunk = &sweep->chunks[index];
    double base_nll = 0;
    for (size_t i = 0; i < sweep->text.scored; i++)
        base_nll += scores[i].base_nll;
    *chunk = (struct assay_chunk_check){.judge = judge,
                                        .device_ppl = assay_means(scores, sweep->text.scored).ppl,
                                        .baseline_ppl = exp(base_nll / (double)sweep->text.scored),
                                        .floor = NAN};
    return assay_summarize(chunk, scores, &sweep->text, err);
}

/* Makes the GPU hold chunk `index`, running the next wave if it does not. */
static int advance_gpu(struct scoring *job, size_t index, struct assay_error *err)
{
    const struct assay_sweep *sweep = job->sweep;
    struct assay_logits_provider *gpu = &job->gpu;
    const struct assay_memory_request request = {.model = job->baseline->model,
                                                 .kv = assay_setup_kv(&sweep->setup)};
    if (!gpu->pass) {
        if (assay_fit(gpu->backend, &request, 1, sweep->setup.context, err) != 0)
            return -1;
        gpu->pass = assay_pass_open(request.model, gpu->backend, request.kv, sweep->setup.context,
                                    request.exec, err);
        if (!gpu->pass)
            return -1;
    }
    if (index >= job->wave_end) {
        struct assay_chunks wave = assay_chunks_part(
            sweep->text, index,
            assay_min(assay_max(gpu->backend->limits.tile_rows / sweep->setup.context, 1),
                      sweep->text.count - index));
        job->wave_first = index;
        job->wave_end = index + wave.count;
        if (assay_pass_forward(gpu->pass, wave.tokens, wave.first, wave.count, NULL, err) != 0)
            return -1;
    }
    gpu->first_chunk = index - job->wave_first;
    return 0;
}

static int score_without_baseline(struct scoring *job, size_t index, struct assay_error *err)
{
    const struct assay_chunks chunk = assay_chunks_part(job->sweep->text, index, 1);
    if (assay_score_chunks(job->scores, &chunk, &job->file, NULL, err) != 0)
        return -1;
    const double ppl = assay_means(job->scores, chunk.scored).ppl;
    job->sweep->chunks[index] = (struct assay_chunk_check){
        .judge = ASSAY_BY_REPLAY,
        .device_ppl = ppl,
        .kld = NAN,
        .trimmed_kld = NAN,
        .floor = NAN,
        .finding.cause = isfinite(ppl) ? ASSAY_NO_CAUSE : ASSAY_UNEXPLAINED,
        .verdict = isfinite(ppl) ? ASSAY_OK : ASSAY_COLLAPSE};
    return 0;
}

static int score_on_cpu(struct scoring *job, size_t index, struct assay_error *err)
{
    struct assay_sweep *sweep = job->sweep;
    const struct assay_chunks chunk = assay_chunks_part(sweep->text, index, 1);
    if (assay_baseline_load(job->baseline, &sweep->setup, &chunk, err) != 0 ||
        assay_score_chunks(job->scores, &chunk, &job->file, &job->baseline->exact, err) != 0 ||
        take_scores(sweep, index, job->scores, ASSAY_BY_CPU, err) != 0)
        return -1;
    sweep->chunks[index].floor = job->baseline->floor;
    sweep->cached += job->baseline->was_cached;
    return 0;
}

static int score_on_gpu(struct scoring *job, size_t index, struct assay_error *err)
{
    const struct assay_chunks chunk = assay_chunks_part(job->sweep->text, index, 1);
    if (advance_gpu(job, index, err) != 0 ||
        assay_score_chunks(job->scores, &chunk, &job->file, &job->gpu, err) != 0)
        return -1;
    return take_scores(job->sweep, index, job->scores, ASSAY_BY_GPU, err);
}

static int score_chunk(struct scoring *job, size_t index, struct assay_error *err)
{
    if (!job->baseline)
        return score_without_baseline(job, index, err);
    if (!job->gpu.backend || assay_is_sampled(job->sweep, index))
        return score_on_cpu(job, index, err);
    return score_on_gpu(job, index, err);
}

int assay_score_logits(struct assay_sweep *sweep, uint64_t *checksums,
                       struct assay_logits_file *file, struct assay_baseline *baseline,
                       struct assay_backend *gpu, struct assay_error *err)
{
    struct scoring job = {.sweep = sweep,
                          .baseline = baseline,
                          .file.file = file,
                          .gpu.backend = gpu,
                          .scores = assay_alloc(sweep->text.scored, sizeof *job.scores, err)};
    if (!job.scores)
        return -1;

    struct assay_progress progress;
    assay_progress_start(&progress, (double)sweep->text.count, "judging %s", file->name);
    int status = 0;
    for (size_t i = 0; i < sweep->text.count && status == 0; i++) {
        file->checksum = 0;
        status = score_chunk(&job, i, err);
        checksums[i] = file->checksum;
        assay_progress_add(&progress, 1);
    }
    assay_progress_end(&progress);
    assay_pass_close(job.gpu.pass);
    free(job.scores);
    return status;
}

int assay_adopt_scores(struct assay_sweep *sweep, const struct assay_score *scores,
                       enum assay_judge judge, struct assay_error *err)
{
    for (size_t i = 0; i < sweep->text.count; i++)
        if (take_scores(sweep, i, scores + i * sweep->text.scored, judge, err) != 0)
            return -1;
    return 0;
}

static int learn_floor(struct assay_sweep *sweep, size_t index, struct assay_baseline *baseline,
                       struct assay_error *err)
{
    struct assay_chunks chunk = assay_chunks_part(sweep->text, index, 1);
    if (!isnan(sweep->chunks[index].floor))
        return 0;
    int status = assay_baseline_load(baseline, &sweep->setup, &chunk, err);
    sweep->chunks[index].floor = baseline->floor;
    return status;
}

/* Pools the floors of the first `scored` chunks, of which those that are sampled must have one. */
static int measure_floor(struct assay_sweep *sweep, size_t scored, struct assay_baseline *baseline,
                         double allowance, struct assay_error *err)
{
    double *floors = assay_alloc(scored, sizeof *floors, err);
    if (!floors)
        return -1;
    for (size_t i = 0; i < scored; i++) {
        if (assay_is_sampled(sweep, i) && learn_floor(sweep, i, baseline, err) != 0) {
            free(floors);
            return -1;
        }
        floors[i] = sweep->chunks[i].floor;
    }
    sweep->floor = allowance * assay_pooled_floor(floors, scored);
    free(floors);
    /* The imitated roundings may overflow where the build's do not. The least floor then stands. */
    if (scored && isnan(sweep->floor))
        sweep->floor = assay_pooled_floor(&(double){0}, 1);
    return 0;
}

/* A suspect gets its own floor, which may clear it; but no floor clears one that is grossly off. */
int assay_judge_scored(struct assay_sweep *sweep, struct assay_baseline *baseline, double allowance,
                       struct assay_error *err)
{
    size_t scored = 0;
    while (scored < sweep->text.count && sweep->chunks[scored].judge)
        scored++;
    if (measure_floor(sweep, scored, baseline, allowance, err) != 0)
        return -1;
    for (size_t i = 0; i < scored; i++) {
        struct assay_chunk_check *chunk = &sweep->chunks[i];
        chunk->suspect = !assay_is_within(chunk, sweep->floor, ASSAY_SUSPECT_FACTOR);
        if (chunk->suspect && assay_is_within(chunk, sweep->floor, ASSAY_GROSS_FACTOR) &&
            learn_floor(sweep, i, baseline, err) != 0)
            return -1;
        chunk->verdict = assay_verdict_by_kld(chunk, sweep->floor);
        chunk->finding.cause = chunk->verdict == ASSAY_OK ? ASSAY_NO_CAUSE : ASSAY_UNEXPLAINED;
    }
    return 0;
}
