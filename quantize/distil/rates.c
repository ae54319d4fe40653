#include "quantize/distil/rates.h"

#include <math.h>

#include "base/elementary.h"

static const double rate_of_q3_k = 1e-3, bits_of_q3_k = 3.44, ln_2 = 0.6931471805599453;
static const double warmup_share = 3.0 / 16; /* of the steps */

static float rate_for(size_t bytes, size_t weights)
{
    const double bits = 8 * (double)bytes / (double)weights;
    return (float)(rate_of_q3_k * assay_exp(ln_2 * (bits_of_q3_k - bits)));
}

void assay_set_learning_rates(float *rates, const struct assay_factors *factors,
                              const struct assay_source *source)
{
    size_t bytes = 0, weights = 0;
    for (size_t t = 0; t < source->tensor_count; t++) {
        const struct assay_tensor *tensor = &source->tensors[t];
        if (assay_is_quantized(tensor->type) && assay_factors_in_row(factors, source, t)) {
            bytes += tensor->bytes;
            weights += tensor->rows * tensor->cols;
        }
    }
    for (size_t t = 0; t < source->tensor_count; t++) {
        const struct assay_type *type = source->tensors[t].type;
        const float rate = assay_is_quantized(type)
                               ? rate_for(type->block_bytes, type->block_weights)
                               : rate_for(bytes, weights);
        for (size_t i = factors->starts[t]; i < factors->starts[t + 1]; i++)
            rates[i] = rate;
    }
}

double assay_rate_share(size_t step, size_t steps)
{
    return fmin((double)(step + 1) / (warmup_share * (double)steps), 1) *
           (1 - (double)step / (double)steps);
}
