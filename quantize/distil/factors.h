/* What distillation tunes: a factor for the stored scales of each quantized block, and for each
 * gain of a norm. The codes stay as they are, so a factor multiplies every weight of its block. */
#ifndef ASSAY_QUANTIZE_DISTIL_FACTORS_H
#define ASSAY_QUANTIZE_DISTIL_FACTORS_H

#include "engine/model.h"
#include "quantize/distil/block_scales.h"

struct assay_factors {
    float *values;
    size_t count;
    size_t starts[]; /* into `values`, for each tensor of the source and then for the end */
};

/* Factors of 1 for the tensors of `model` that `is_tunable` picks, by their number in its source,
 * as far as they are gains in F32 or have blocks of under 8 bits with fp16 scales. */
struct assay_factors *assay_factors_open(const struct assay_model *model, const bool *is_tunable,
                                         struct assay_error *err);

/* Takes NULL too. */
void assay_factors_close(struct assay_factors *factors);

/* How many factors each row of tensor number `index` has; 0 if it is not tuned. */
static inline size_t assay_factors_in_row(const struct assay_factors *factors,
                                          const struct assay_source *source, size_t index)
{
    const size_t count = factors->starts[index + 1] - factors->starts[index];
    return count ? count / source->tensors[index].rows : 0;
}

/* Multiplies `count` blocks of `type` by their factors; or only describes that. */
struct assay_block_scaling assay_scaling_of(void *blocks, const struct assay_type *type,
                                            const float *factors, size_t count);
void assay_apply_factors(void *blocks, const struct assay_type *type, const float *factors,
                         size_t count);

/* `untuned` with the factors applied as its rows are read. It has the tensors and types that the
 * factors were opened for. Borrows both. */
struct assay_source *assay_tuned_open(const struct assay_source *untuned,
                                      const struct assay_factors *factors, struct assay_error *err);

#endif
