#include "quantize/distil/factors.h"

#include "gguf/lattice_blocks.h"

/* Where a block's fp16 scales are. With two, the second is that of an offset. MXFP4's and NVFP4's
 * scales are too coarse to tune, and IQ1_M's is spread over the block. */
/* clang-format off */
static const struct {
    size_t count, at;
} scales[ASSAY_TABLE_LIMIT] = {
    [ASSAY_Q1_0] = {1, offsetof(struct assay_block_q4_0, d)},
    [ASSAY_Q2_0] = {1, offsetof(struct assay_block_q4_0, d)},
    [ASSAY_Q4_0] = {1, offsetof(struct assay_block_q4_0, d)},
    [ASSAY_Q4_1] = {2, offsetof(struct assay_block_q4_1, d)},
    [ASSAY_Q5_0] = {1, offsetof(struct assay_block_q5_0, d)},
    [ASSAY_Q5_1] = {2, offsetof(struct assay_block_q5_1, d)},
    [ASSAY_Q2_K] = {2, offsetof(struct assay_block_q2_k, d)},
    [ASSAY_Q3_K] = {1, offsetof(struct assay_block_q3_k, d)},
    [ASSAY_Q4_K] = {2, offsetof(struct assay_block_q4_k, scales.d)},
    [ASSAY_Q5_K] = {2, offsetof(struct assay_block_q5_k, scales.d)},
    [ASSAY_Q6_K] = {1, offsetof(struct assay_block_q6_k, d)},
    [ASSAY_IQ1_S] = {1, offsetof(struct assay_block_iq1_s, d)},
    [ASSAY_IQ2_XXS] = {1, offsetof(struct assay_block_iq2_xxs, d)},
    [ASSAY_IQ2_XS] = {1, offsetof(struct assay_block_iq2_xs, d)},
    [ASSAY_IQ2_S] = {1, offsetof(struct assay_block_iq2_s, d)},
    [ASSAY_IQ3_XXS] = {1, offsetof(struct assay_block_iq3_xxs, d)},
    [ASSAY_IQ3_S] = {1, offsetof(struct assay_block_iq3_s, d)},
    [ASSAY_IQ4_NL] = {1, offsetof(struct assay_block_q4_0, d)},
    [ASSAY_IQ4_XS] = {1, offsetof(struct assay_block_iq4_xs, d)},
    [ASSAY_TQ1_0] = {1, offsetof(struct assay_block_tq1_0, d)},
    [ASSAY_TQ2_0] = {1, offsetof(struct assay_block_tq2_0, d)},
};
/* clang-format on */

static size_t factor_count(const struct assay_tensor *tensor, enum assay_role role)
{
    if (assay_roles[role].form == ASSAY_GAIN)
        return tensor->type->id == ASSAY_F32 ? tensor->rows * tensor->cols : 0;
    if (assay_roles[role].form == ASSAY_NUMBERS || !scales[tensor->type->id].count)
        return 0;
    return tensor->bytes / tensor->type->block_bytes;
}

struct assay_factors *assay_factors_open(const struct assay_model *model, const bool *is_tunable,
                                         struct assay_error *err)
{
    const struct assay_source *source = model->source;
    struct assay_factors *factors =
        assay_alloc(1, sizeof *factors + (source->tensor_count + 1) * sizeof(size_t), err);
    if (!factors)
        return NULL;
    for (size_t stage = 0; stage < assay_stage_count(model); stage++)
        for (enum assay_role role = 0; role < ASSAY_ROLE_LIMIT; role++) {
            const struct assay_tensor *tensor = assay_stage_at(model, stage)->weights[role];
            if (tensor && is_tunable[tensor - source->tensors])
                factors->starts[tensor - source->tensors + 1] = factor_count(tensor, role);
        }
    for (size_t i = 0; i < source->tensor_count; i++)
        factors->starts[i + 1] += factors->starts[i];
    factors->count = factors->starts[source->tensor_count];
    factors->values = assay_alloc(factors->count, sizeof *factors->values, err);
    if (!factors->values) {
        free(factors);
        return NULL;
    }
    for (size_t i = 0; i < factors->count; i++)
        factors->values[i] = 1;
    return factors;
}

void assay_factors_close(struct assay_factors *factors)
{
    if (factors)
        free(factors->values);
    free(factors);
}

struct assay_block_scaling assay_scaling_of(void *blocks, const struct assay_type *type,
                                            const float *factors, size_t count)
{
    const size_t halves = scales[type->id].count;
    return (struct assay_block_scaling){.blocks = blocks,
                                        .factors = factors,
                                        .count = halves || type->id == ASSAY_F32 ? count : 0,
                                        .block_bytes = type->block_bytes,
                                        .halves = halves,
                                        .at = scales[type->id].at};
}

void assay_apply_factors(void *blocks, const struct assay_type *type, const float *factors,
                         size_t count)
{
    const struct assay_block_scaling job = assay_scaling_of(blocks, type, factors, count);
    for (size_t i = 0; i < job.count; i++)
        assay_scale_block(&job, i);
}

struct tuned {
    const struct assay_source *untuned;
    const struct assay_factors *factors;
};

static int read_rows(const struct assay_source *source, const struct assay_tensor *tensor,
                     void *out, size_t first_row, size_t rows, struct assay_error *err)
{
    const struct tuned *tuned = source->state;
    const struct assay_source *untuned = tuned->untuned;
    const size_t index = (size_t)(tensor - source->tensors),
                 in_row = assay_factors_in_row(tuned->factors, source, index);
    if (untuned->read(untuned, &untuned->tensors[index], out, first_row, rows, err) != 0)
        return -1;
    assay_apply_factors(out, tensor->type,
                        tuned->factors->values + tuned->factors->starts[index] + first_row * in_row,
                        rows * in_row);
    return 0;
}

struct assay_source *assay_tuned_open(const struct assay_source *untuned,
                                      const struct assay_factors *factors, struct assay_error *err)
{
    struct assay_source *source = assay_source_create(untuned->name, sizeof(struct tuned), err);
    if (!source)
        return NULL;
    *(struct tuned *)source->state = (struct tuned){untuned, factors};
    source->read = read_rows;
    assay_buffer_append(&source->files, untuned->files.data, untuned->files.size);
    assay_keys_copy(&source->keys, &untuned->keys);
    int status = 0;
    for (size_t i = 0; i < untuned->tensor_count && status == 0; i++)
        status = assay_source_add(source, &untuned->tensors[i], err);
    if (status == 0 && assay_source_seal(source, err) == 0)
        return source;
    assay_source_close(source);
    return NULL;
}
