#include "eval/check.h"

#include <math.h>
#include <string.h>

#include "eval/statistics.h"
#include "kernels/cpu/cpu.h"

struct checking {
    struct assay_check *check;
    const struct assay_chunks *chunks;
    struct assay_side device, exact, rounded;
    struct assay_score *device_scores; /* of the wave */
    struct assay_score *scores;        /* of one chunk */
    /* The chunks that wait to go through the CPU together. */
    size_t *group, group_count, group_capacity;
    int32_t *group_tokens;
    struct assay_progress progress;
};

static double baseline_ppl(const struct assay_score *scores, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += scores[i].base_nll;
    return exp(sum / (double)count);
}

/* Compares member `member` of the group, in the wave that starts at chunk `first`. */
static int compare_chunk(struct checking *job, size_t member, size_t first, struct assay_error *err)
{
    size_t index = job->group[member], count = job->chunks->scored;
    struct assay_chunk_check *result = &job->check->chunks[index];
    struct assay_chunks chunk = assay_chunks_part(*job->chunks, index, 1);
    struct assay_side device = job->device, exact = job->exact, rounded = job->rounded;
    device.first_chunk = index - first;
    exact.first_chunk = rounded.first_chunk = member;

    if (assay_score_chunks(job->scores, &chunk, &rounded, &exact, err) != 0)
        return -1;
    result->floor = assay_means(job->scores, count).kld;
    if (isnan(result->floor) && assay_score_chunks(job->scores, &chunk, &exact, NULL, err) != 0)
        return -1;
    result->baseline_ppl = baseline_ppl(job->scores, count);

    if (assay_score_chunks(job->scores, &chunk, &device, &exact, err) != 0)
        return -1;
    result->kld = assay_means(job->scores, count).kld;
    const struct assay_score *own = job->device_scores + device.first_chunk * count;
    for (size_t i = 0; i < count; i++)
        result->scoring_gap = fmax(result->scoring_gap, fabsf(own[i].nll - job->scores[i].nll));
    return assay_trimmed_kld(&result->trimmed_kld, job->scores, count, err);
}

static int compare_group(struct checking *job, size_t first, struct assay_error *err)
{
    size_t count = job->group_count, context = job->chunks->context;
    job->group_count = 0;
    for (size_t member = 0; member < count; member++)
        memcpy(job->group_tokens + member * context,
               job->chunks->tokens + job->group[member] * context, context * sizeof(int32_t));
    if (assay_pass_forward(job->exact.pass, job->group_tokens, count, &job->progress, err) != 0 ||
        assay_pass_forward(job->rounded.pass, job->group_tokens, count, &job->progress, err) != 0)
        return -1;
    for (size_t member = 0; member < count; member++)
        if (compare_chunk(job, member, first, err) != 0)
            return -1;
    return 0;
}

static int check_wave(struct checking *job, size_t first, size_t count, struct assay_error *err)
{
    struct assay_chunks wave = assay_chunks_part(*job->chunks, first, count);
    if (assay_pass_forward(job->device.pass, wave.tokens, count, NULL, err) != 0 ||
        assay_score_chunks(job->device_scores, &wave, &job->device, NULL, err) != 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        struct assay_chunk_check *result = &job->check->chunks[first + i];
        result->device_ppl = assay_means(job->device_scores + i * wave.scored, wave.scored).ppl;
        if (result->compared)
            job->group[job->group_count++] = first + i;
        bool due = job->group_count == job->group_capacity || (job->group_count && i + 1 == count);
        if (due && compare_group(job, first, err) != 0)
            return -1;
    }
    return 0;
}

static int open_side(struct assay_side *side, struct assay_backend *backend,
                     const struct assay_entry *entry, size_t context, struct assay_error *err)
{
    side->backend = backend;
    side->pass = backend ? assay_pass_open(entry->model, backend, entry->kv, context, err) : NULL;
    return side->pass ? 0 : -1;
}

int assay_check_device(struct assay_check *check, const struct assay_entry *entry,
                       const struct assay_chunks *chunks, size_t baseline,
                       struct assay_backend *device, struct assay_error *err)
{
    int status = -1;
    size_t context = chunks->context;
    size_t step = assay_min(assay_wave_chunks(device, context), chunks->count);
    struct checking job = {.check = check, .chunks = chunks};
    *check = (struct assay_check){.count = chunks->count};
    if (open_side(&job.device, device, entry, context, err) != 0 ||
        open_side(&job.exact, assay_cpu_open(assay_best_isa(), ASSAY_EXACT, err), entry, context,
                  err) != 0 ||
        open_side(&job.rounded, assay_cpu_open(assay_best_isa(), ASSAY_LIKE_GPU, err), entry,
                  context, err) != 0)
        goto done;
    job.group_capacity = assay_wave_chunks(job.exact.backend, context);
    job.group = assay_alloc(job.group_capacity, sizeof *job.group, err);
    job.group_tokens = assay_alloc(job.group_capacity * context, sizeof *job.group_tokens, err);
    job.device_scores = assay_alloc(step * chunks->scored, sizeof *job.device_scores, err);
    job.scores = assay_alloc(chunks->scored, sizeof *job.scores, err);
    check->chunks = assay_alloc(chunks->count, sizeof *check->chunks, err);
    if (!job.group || !job.group_tokens || !job.device_scores || !job.scores || !check->chunks)
        goto done;

    baseline = assay_min(baseline, chunks->count);
    for (size_t i = 0; i < baseline; i++)
        check->chunks[i * chunks->count / baseline].compared = true;
    assay_progress_start(&job.progress, 2 * (double)baseline, "checking against the CPU");
    status = 0;
    for (size_t first = 0; first < chunks->count && status == 0; first += step)
        status = check_wave(&job, first, assay_min(step, chunks->count - first), err);
    assay_progress_end(&job.progress);
    if (status == 0)
        assay_judge(check);
done:
    free(job.scores);
    free(job.device_scores);
    free(job.group_tokens);
    free(job.group);
    assay_pass_close(job.rounded.pass);
    assay_pass_close(job.exact.pass);
    assay_pass_close(job.device.pass);
    assay_backend_close(job.rounded.backend);
    assay_backend_close(job.exact.backend);
    return status;
}
