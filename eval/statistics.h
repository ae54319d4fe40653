/* Figures from scores, defined as llama-perplexity defines them. A score that is not finite makes
 * every figure that it enters NaN. */
#ifndef ASSAY_EVAL_STATISTICS_H
#define ASSAY_EVAL_STATISTICS_H

#include "datasets/chunks.h"
#include "kernels/ops.h"

/* Standard errors take tokens as independent. */
struct assay_means {
    double ppl, ppl_se;
    double kld;
    double same_top; /* 0 to 1 */
};

struct assay_means assay_means(const struct assay_score *scores, size_t count);

/* The KLDs in rising order, NaNs last. Release them with free(). */
float *assay_sorted_klds(const struct assay_score *scores, size_t count, struct assay_error *err);

/* Interpolates linearly at index `share` * (count - 1). */
double assay_quantile(const float *sorted, size_t count, double share);

/* A mean, and half the width of its 95% confidence interval, which is NaN for a single chunk. */
struct assay_estimate {
    double mean, margin;
};

/* Of a figure for each scored position. Tokens in a chunk resemble each other, so the interval
 * takes only whole chunks as independent. */
struct assay_estimate assay_estimate(const float *values, const struct assay_chunks *chunks);

/* A mean whose margin is one standard error, with all the values taken as independent. */
struct assay_estimate assay_plain_mean(const float *values, size_t count);

#endif
