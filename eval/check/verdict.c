#include "eval/check/verdict.h"

#include <math.h>

#include "base/memory.h"
#include "base/sort.h"
#include "eval/statistics.h"

const char *const assay_verdict_names[] = {
    [ASSAY_NOT_RUN] = "not-run",
    [ASSAY_OK] = "ok",
    [ASSAY_DRIFT] = "drift",
    [ASSAY_COLLAPSE] = "collapse",
};

/* Scoring in fp32 cannot resolve a KLD much under this, so no floor is taken to be lower. */
static const double least_floor = 1e-7;

/* Two correct scorings of the same logits differ by about 1e-6. */
static const double most_scoring_gap = 1e-3;

/* Fewer chunks than this cannot show that most are raised. */
static const size_t least_for_drift = 3;

int assay_trimmed_kld(double *mean, const struct assay_score *scores, size_t count,
                      struct assay_error *err)
{
    float *sorted = assay_sorted_klds(scores, count, err);
    if (!sorted)
        return -1;
    size_t kept = assay_max(count - assay_max(count / 100, 1), 1);
    double sum = isnan(sorted[count - 1]) ? NAN : 0;
    for (size_t i = 0; i < kept; i++)
        sum += sorted[i];
    *mean = sum / (double)kept;
    free(sorted);
    return 0;
}

int assay_summarize(struct assay_chunk_check *chunk, const struct assay_score *scores,
                    const struct assay_chunks *chunks, struct assay_error *err)
{
    size_t worst = 0;
    for (size_t i = 0; i < chunks->scored; i++)
        if (scores[i].kld > scores[worst].kld)
            worst = i;
    chunk->worst_position = (long)(chunks->first_scored + worst);
    chunk->kld = assay_means(scores, chunks->scored).kld;
    return assay_trimmed_kld(&chunk->trimmed_kld, scores, chunks->scored, err);
}

double assay_pooled_floor(const double *floors, size_t count)
{
    double sum = 0;
    size_t finite = 0;
    for (size_t i = 0; i < count; i++) {
        finite += isfinite(floors[i]) != 0;
        sum += isfinite(floors[i]) ? floors[i] : 0;
    }
    return finite ? fmax(sum / (double)finite, least_floor) : NAN;
}

/* A chunk on which the CPU's own roundings matter more is allowed more. */
double assay_floor_ratio(const struct assay_chunk_check *chunk, double floor)
{
    double multiple = chunk->trimmed_kld / fmax(floor, chunk->floor > 0 ? chunk->floor : floor);
    return isnan(multiple) ? INFINITY : multiple;
}

bool assay_is_within(const struct assay_chunk_check *chunk, double floor, double factor)
{
    return assay_floor_ratio(chunk, floor) <= factor;
}

static bool is_misscored(const struct assay_chunk_check *chunk)
{
    return chunk->judge == ASSAY_BY_CPU && !(chunk->scoring_gap <= most_scoring_gap);
}

bool assay_is_suspect(const struct assay_chunk_check *chunk, double floor)
{
    return chunk->broken.known || isnan(chunk->device_ppl) || is_misscored(chunk) ||
           !assay_is_within(chunk, floor, ASSAY_SUSPECT_FACTOR);
}

/* The median multiple of the floor if most chunks are suspect by their KLD; else 1. */
static int common_level(double *level, const struct assay_chunk_check *chunks, size_t count,
                        double floor, struct assay_error *err)
{
    float *multiples = assay_alloc(count, sizeof *multiples, err);
    size_t judged = 0;
    if (!multiples)
        return -1;
    for (size_t i = 0; i < count; i++)
        if (chunks[i].judge != ASSAY_UNJUDGED)
            multiples[judged++] = (float)assay_floor_ratio(&chunks[i], floor);
    assay_sort_floats(multiples, judged);
    double median = judged >= least_for_drift ? multiples[(judged - 1) / 2] : 1;
    *level = median > ASSAY_SUSPECT_FACTOR ? median : 1;
    free(multiples);
    return 0;
}

static void judge_chunk(struct assay_chunk_check *chunk, double floor, double level)
{
    struct assay_finding *finding = &chunk->finding;
    double multiple = assay_floor_ratio(chunk, floor);
    bool broken = isnan(chunk->device_ppl) || !isfinite(multiple);
    if (!finding->cause &&
        (broken || multiple > ASSAY_GROSS_FACTOR || (level > 1 && multiple > ASSAY_SUSPECT_FACTOR)))
        finding->cause = ASSAY_UNEXPLAINED;
    if (!finding->cause && is_misscored(chunk))
        finding->cause = ASSAY_MISSCORED;
    bool collapsed = broken || is_misscored(chunk) || multiple > ASSAY_COLLAPSE_FACTOR * level ||
                     (chunk->trimmed_kld > ASSAY_RUINOUS_KLD && multiple > ASSAY_COLLAPSE_FACTOR);
    bool numbers_wrong =
        finding->cause && finding->cause != ASSAY_CRASH && finding->cause != ASSAY_HANG;
    if (!numbers_wrong)
        chunk->verdict = ASSAY_OK;
    else
        chunk->verdict = collapsed ? ASSAY_COLLAPSE : ASSAY_DRIFT;
}

int assay_judge(struct assay_chunk_check *chunks, size_t count, double floor,
                struct assay_error *err)
{
    double level;
    if (common_level(&level, chunks, count, floor, err) != 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        if (chunks[i].judge != ASSAY_UNJUDGED)
            judge_chunk(&chunks[i], floor, level);
    return 0;
}

enum assay_verdict assay_verdict_by_kld(const struct assay_chunk_check *chunk, double floor)
{
    double multiple = assay_floor_ratio(chunk, floor);
    if (multiple <= ASSAY_SUSPECT_FACTOR)
        return ASSAY_OK;
    if (multiple > ASSAY_COLLAPSE_FACTOR || chunk->trimmed_kld > ASSAY_RUINOUS_KLD)
        return ASSAY_COLLAPSE;
    return ASSAY_DRIFT;
}
