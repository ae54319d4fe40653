#include "probe/sample.h"

#include <math.h>

#include "probe/support.h"

/* The bounds, in standard deviations: of one segment, and of many together. */
static const double segment_bound = 5, overall_bound = 2.5;
static const size_t many_segments = 16;

/* Twice the log-likelihood by which 8-bit activations must beat floats: 5 standard deviations. */
static const double least_evidence = 25;

void probe_segment_add(struct probe_segment *segment, float result, struct probe_estimate expected)
{
    if (!isfinite(expected.value + expected.variance))
        return;
    const double error = isfinite(result) ? result - expected.value : INFINITY;
    segment->count++;
    segment->error += error * error;
    segment->variance += expected.variance;
    segment->size += expected.value * expected.value;
}

static struct probe_segment *evaluate(const struct probe_sample *sample, size_t rounding,
                                      bool pilot)
{
    struct probe_segment *segments = probe_alloc(sample->segment_count, sizeof *segments);
    sample->evaluate(segments, sample->context, sample->roundings[rounding], pilot);
    return segments;
}

/* Geometric means, so that a few segments that are wrong or huge decide nothing. */
struct fit {
    double results;
    double log_error, log_variance; /* over the size */
};

static struct fit fit_of(const struct probe_segment *segments, size_t count)
{
    const double least = 1e-16;
    struct fit fit = {0};
    for (const struct probe_segment *at = segments; at < segments + count; at++) {
        if (!(at->size > 0 && isfinite(at->error)))
            continue;
        fit.results += (double)at->count;
        fit.log_error += (double)at->count * log(at->error / at->size + least);
        fit.log_variance += (double)at->count * log(at->variance / at->size + least);
    }
    fit.log_error = fit.results ? fit.log_error / fit.results : log(least);
    fit.log_variance = fit.results ? fit.log_variance / fit.results : log(least);
    return fit;
}

static size_t choose_rounding(double *cost, const struct probe_sample *sample)
{
    struct fit fits[PROBE_MAX_ROUNDINGS] = {0};
    size_t best = 0;
    for (size_t i = 0; i < sample->rounding_count; i++) {
        struct probe_segment *pilot = evaluate(sample, i, true);
        fits[i] = fit_of(pilot, sample->segment_count);
        if (fits[i].log_error < fits[best].log_error)
            best = i;
        free(pilot);
    }
    *cost = exp(fits[0].log_error / 2);
    return fits[0].results * (fits[0].log_error - fits[best].log_error) > least_evidence ? best : 0;
}

static void find_worst(struct probe_deviation *deviation, const struct probe_segment *segments,
                       size_t count)
{
    double ratios = 0, errors = 0, judged = 0;
    deviation->excess = deviation->error = 0;
    for (const struct probe_segment *at = segments; at < segments + count; at++) {
        if (!at->count)
            continue;
        const double ratio = at->error / (at->variance + 1e-60),
                     error = at->error / (at->size + 1e-60);
        if (sqrt(ratio) / segment_bound > deviation->excess) {
            deviation->excess = sqrt(ratio) / segment_bound;
            deviation->error = sqrt(error);
        }
        ratios += ratio;
        errors += error;
        judged++;
    }
    const double overall =
        judged >= (double)many_segments ? sqrt(ratios / judged) / overall_bound : 0;
    if (overall > deviation->excess) {
        deviation->excess = overall;
        deviation->error = sqrt(errors / judged);
    }
}

/* One node may use several kernels, as when each expert gets the one that suits its number of
 * tokens. So a segment may have another rounding, if that fits it clearly better. */
static void try_other_roundings(struct probe_segment *segments, const struct probe_sample *sample,
                                size_t chosen)
{
    for (size_t rounding = 0; rounding < sample->rounding_count; rounding++) {
        if (rounding == chosen)
            continue;
        struct probe_segment *others = evaluate(sample, rounding, false);
        for (size_t i = 0; i < sample->segment_count; i++)
            if (others[i].error < segments[i].error / 2)
                segments[i] = others[i];
        free(others);
    }
}

struct probe_deviation probe_judge_sample(const struct probe_sample *sample, double *used)
{
    struct probe_deviation deviation = {.has_reference = true};
    size_t chosen = 0;
    if (sample->rounding_count > 1)
        chosen = choose_rounding(&deviation.cost, sample);
    struct probe_segment *segments = evaluate(sample, chosen, false);
    find_worst(&deviation, segments, sample->segment_count);
    if (probe_is_wrong(&deviation)) {
        try_other_roundings(segments, sample, chosen);
        find_worst(&deviation, segments, sample->segment_count);
    }
    const struct fit fit = fit_of(segments, sample->segment_count);
    deviation.precision = chosen ? ASSAY_INT8_ACTIVATIONS : ASSAY_FP32;
    if (!chosen)
        deviation.cost = exp(fit.log_error / 2);
    deviation.spread = exp(fit.log_variance / 2);
    *used = exp(fit.log_error - fit.log_variance);
    free(segments);
    return deviation;
}
