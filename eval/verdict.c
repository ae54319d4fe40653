#include "eval/verdict.h"

#include <math.h>

#include "base/memory.h"
#include "eval/statistics.h"

const char *const assay_verdict_names[] = {
    [ASSAY_NOT_RUN] = "not-run",
    [ASSAY_OK] = "ok",
    [ASSAY_DRIFT] = "drift",
    [ASSAY_COLLAPSE] = "collapse",
};

/* Scoring in fp32 cannot resolve a KLD much under this, so no floor is taken to be lower. */
static const double least_floor = 1e-7;

/* Two honest scorings of the same logits differ by about 1e-6. */
static const double most_scoring_gap = 1e-3;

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

static void pool(struct assay_check *check)
{
    double floor = 0, kld = 0;
    size_t floors = 0;
    check->compared = 0;
    for (const struct assay_chunk_check *c = check->chunks; c < check->chunks + check->count; c++) {
        if (!c->compared)
            continue;
        check->compared++;
        kld += c->kld;
        floors += isfinite(c->floor) != 0;
        floor += isfinite(c->floor) ? c->floor : 0;
    }
    check->floor = floors ? fmax(floor / (double)floors, least_floor) : NAN;
    check->kld = kld / (double)check->compared;
}

/* A chunk on which the CPU's own roundings matter more is allowed more. Comparisons are written so
 * that NaN fails them. */
static bool within(const struct assay_chunk_check *chunk, double floor, double factor)
{
    return chunk->trimmed_kld <= factor * fmax(floor, chunk->floor);
}

static void judge_chunk(struct assay_chunk_check *chunk, double floor)
{
    chunk->verdict = ASSAY_COLLAPSE;
    chunk->reason = chunk->op = NULL;
    if (chunk->compared && isnan(chunk->baseline_ppl)) {
        chunk->reason = "the CPU baseline itself is not finite";
    } else if (isnan(chunk->device_ppl)) {
        chunk->reason = "the device's logits are not finite";
    } else if (!chunk->compared) {
        chunk->verdict = ASSAY_NOT_RUN;
    } else if (!within(chunk, floor, ASSAY_COLLAPSE_FACTOR)) {
        chunk->reason = "its KLD is far above the floor";
    } else if (!(chunk->scoring_gap <= most_scoring_gap)) {
        chunk->reason = "the device scores its own logits wrongly";
        chunk->op = "score";
    } else {
        chunk->verdict = ASSAY_OK;
    }
}

void assay_judge(struct assay_check *check)
{
    struct assay_chunk_check *chunk, *end = check->chunks + check->count;
    size_t raised = 0;
    pool(check);
    for (chunk = check->chunks; chunk < end; chunk++) {
        judge_chunk(chunk, check->floor);
        raised += chunk->compared && !within(chunk, check->floor, ASSAY_DRIFT_FACTOR);
    }
    check->passed = check->compared > 0;
    for (chunk = check->chunks; chunk < end; chunk++) {
        if (chunk->verdict == ASSAY_OK && 2 * raised > check->compared &&
            !within(chunk, check->floor, ASSAY_DRIFT_FACTOR)) {
            chunk->verdict = ASSAY_DRIFT;
            chunk->reason = "it is above the floor, as most chunks are";
        }
        check->passed &= chunk->verdict == ASSAY_OK || chunk->verdict == ASSAY_NOT_RUN;
    }
}
