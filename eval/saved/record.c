#include "eval/saved/record.h"

#include <math.h>

#include "base/elementary.h"
#include "kernels/cpu/cpu.h"

/* A log-probability whose exponential is 0, and finite, so that the product of the two is 0 too. */
static const float no_chance = -1e4f;

/* NaN if a logit is not finite. */
static double log_sum(const float *logits, float top, size_t count)
{
    struct assay_logit_sums sums = assay_best_loops()->sum_logits(logits, top, logits, top, count);
    return assay_log(sums.exp_x) + sums.gap;
}

void assay_record_encode(struct assay_logits_record *record, const float *logits, size_t vocabulary)
{
    float top = assay_best_loops()->largest(logits, vocabulary), least = top;
    for (size_t i = 0; i < vocabulary; i++)
        least = logits[i] < least ? logits[i] : least;
    least = fmaxf(least, top - 16);
    record->step = (top - least) / 65535;
    record->floor = (float)(least - top - log_sum(logits, top, vocabulary));

    float inverse = record->step > 0 && isfinite(record->floor) ? 1 / record->step : 0;
    record->codes[(vocabulary - 1) | 1] = 0;
    for (size_t i = 0; i < vocabulary; i++) {
        float code = (logits[i] - least) * inverse + 0.5f;
        record->codes[i] = (uint16_t)(code > 65535 ? 65535 : code > 0 ? code : 0);
    }
}

/* Fills `out` with log-probabilities, and returns the likeliest token. */
static size_t expand(float *out, struct assay_distribution from, size_t count)
{
    if (from.record) {
        for (size_t i = 0; i < count; i++)
            out[i] = from.record->step * (float)from.record->codes[i] + from.record->floor;
    } else {
        float top = assay_best_loops()->largest(from.logits, count),
              sum = (float)log_sum(from.logits, top, count);
        for (size_t i = 0; i < count; i++)
            out[i] = (from.logits[i] - top) - sum;
    }
    float most = assay_best_loops()->largest(out, count);
    size_t best = 0;
    while (best < count && out[best] != most)
        best++;
    return best;
}

static double as_llama_perplexity(const float *x, float *y, size_t count)
{
    for (size_t i = 0; i < count; i++)
        y[i] = y[i] <= -16 ? no_chance : y[i];
    return assay_best_loops()->sum_logits(x, 0, y, 0, count).gap;
}

static double renormalized(float *x, float *y, const struct assay_logits_record *tested,
                           const struct assay_logits_record *base, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        bool x_clipped = assay_is_clipped(tested, i), y_clipped = base && assay_is_clipped(base, i);
        float lower = x_clipped && y_clipped ? no_chance : x[i] < y[i] ? x[i] : y[i];
        x[i] = x_clipped ? lower : x[i];
        y[i] = y_clipped ? lower : y[i];
    }
    struct assay_logit_sums sums = assay_best_loops()->sum_logits(x, 0, y, 0, count);
    double kld = sums.gap / sums.exp_y + assay_log(sums.exp_x / sums.exp_y);
    return kld < 0 ? 0 : kld;
}

struct assay_score assay_score_records(struct assay_distribution tested,
                                       struct assay_distribution base, size_t vocabulary,
                                       size_t target, float *scratch)
{
    float *x = scratch, *y = scratch + vocabulary;
    size_t best = expand(x, tested, vocabulary);
    struct assay_score score = {-x[target], -x[target], 0, 1};
    if (base.logits || base.record) {
        score.same_top = expand(y, base, vocabulary) == best;
        score.base_nll = -y[target];
        if (tested.record)
            score.kld = (float)renormalized(x, y, tested.record, base.record, vocabulary);
        else
            score.kld = (float)as_llama_perplexity(x, y, vocabulary);
    }
    if (!isfinite(score.nll + score.base_nll + score.kld))
        return (struct assay_score){NAN, NAN, NAN, 0};
    return score;
}
