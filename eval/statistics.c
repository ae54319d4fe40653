#include "eval/statistics.h"

#include <math.h>

#include "base/elementary.h"
#include "base/memory.h"
#include "base/sort.h"

struct assay_means assay_means(const struct assay_score *scores, size_t count)
{
    double n = (double)count, nll = 0, kld = 0, same = 0, nll_spread = 0;
    for (size_t i = 0; i < count; i++) {
        nll += scores[i].nll;
        kld += scores[i].kld;
        same += scores[i].same_top;
    }
    nll /= n;
    kld /= n;
    for (size_t i = 0; i < count; i++)
        nll_spread += (scores[i].nll - nll) * (scores[i].nll - nll);
    double ppl = assay_exp(nll);
    return (struct assay_means){
        .ppl = ppl,
        .ppl_se = ppl * sqrt(nll_spread / n / (n - 1)),
        .kld = kld,
        .same_top = isfinite(kld) ? same / n : NAN,
    };
}

float *assay_sorted_klds(const struct assay_score *scores, size_t count, struct assay_error *err)
{
    float *sorted = assay_alloc(count, sizeof *sorted, err);
    if (!sorted)
        return NULL;
    for (size_t i = 0; i < count; i++)
        sorted[i] = scores[i].kld;
    assay_sort_floats(sorted, count);
    return sorted;
}

double assay_quantile(const float *sorted, size_t count, double share)
{
    if (isnan(sorted[count - 1]))
        return NAN;
    double place = share * (double)(count - 1);
    size_t below = (size_t)place, above = assay_min(below + 1, count - 1);
    return sorted[below] + (place - (double)below) * ((double)sorted[above] - sorted[below]);
}

/* The chance that Student's t lies within sqrt(freedom) * tan(angle) of 0 (Abramowitz and
 * Stegun, 26.7). */
static double t_coverage(double angle, size_t freedom)
{
    double cosine = cos(angle), term = freedom % 2 ? cosine : 1, sum = 0;
    for (size_t power = freedom % 2; power + 2 <= freedom; power += 2) {
        sum += term;
        term *= cosine * cosine * (double)(power + 1) / (double)(power + 2);
    }
    return freedom % 2 ? 2 / ASSAY_PI * (angle + sin(angle) * sum) : sin(angle) * sum;
}

static double t_95(size_t freedom)
{
    double low = 0, high = ASSAY_PI / 2;
    for (int step = 0; step < 48; step++) {
        const double middle = (low + high) / 2;
        if (t_coverage(middle, freedom) < 0.95)
            low = middle;
        else
            high = middle;
    }
    return sqrt((double)freedom) * tan(low);
}

struct assay_estimate assay_plain_mean(const float *values, size_t count)
{
    double n = (double)count, mean = 0, spread = 0;
    for (size_t i = 0; i < count; i++)
        mean += values[i];
    mean /= n;
    for (size_t i = 0; i < count; i++)
        spread += (values[i] - mean) * (values[i] - mean);
    return (struct assay_estimate){mean, sqrt(spread / n / (n - 1))};
}

struct assay_estimate assay_estimate(const float *values, const struct assay_chunks *chunks)
{
    size_t total = assay_scored_total(chunks);
    double mean = assay_plain_mean(values, total).mean, spread = 0, count = (double)chunks->count;
    for (size_t chunk = 0; chunk < chunks->count; chunk++) {
        size_t size = assay_scored_in(chunks, chunk);
        spread +=
            pow((assay_plain_mean(values + assay_scored_start(chunks, chunk), size).mean - mean) *
                    (double)size,
                2);
    }
    if (count < 2)
        return (struct assay_estimate){mean, NAN};
    return (struct assay_estimate){mean, t_95(chunks->count - 1) *
                                             sqrt(spread * count / (count - 1)) / (double)total};
}
