/* Distillation's learning rates. Adam moves every factor by about its rate, whatever the gradient,
 * and so adds noise. That must stay small beside a block's own rounding error, which halves with
 * each further bit. So the rate does too. */
#ifndef ASSAY_QUANTIZE_DISTIL_RATES_H
#define ASSAY_QUANTIZE_DISTIL_RATES_H

#include "quantize/distil/factors.h"

/* Sets the peak rate of each factor. The gains get that of the blocks' mean number of bits. */
void assay_set_learning_rates(float *rates, const struct assay_factors *factors,
                              const struct assay_source *source);

/* The share of its peak that a rate has at a step. It rises at first, and falls evenly to 0. */
double assay_rate_share(size_t step, size_t steps);

#endif
