#include "eval/statistics.h"

#include <math.h>

#include "base/elementary.h"
#include "base/memory.h"
#include "base/sort.h"

struct assay_means assay_means(const struct assay_score *scores, size_t count)
{
    double n = (double)count, nll = 0, kld = 0, same = 0, nll_spread = 0, kld_spread = 0;
    for (size_t i = 0; i < count; i++) {
        nll += scores[i].nll;
        kld += scores[i].kld;
        same += scores[i].same_top;
    }
    nll /= n;
    kld /= n;
    for (size_t i = 0; i < count; i++) {
        nll_spread += (scores[i].nll - nll) * (scores[i].nll - nll);
        kld_spread += (scores[i].kld - kld) * (scores[i].kld - kld);
    }
    double ppl = assay_exp(nll);
    return (struct assay_means){
        .ppl = ppl,
        .ppl_se = ppl * sqrt(nll_spread / n / (n - 1)),
        .kld = kld,
        .kld_se = sqrt(kld_spread / n / (n - 1)),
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
