#include "probe/dot.h"

#include <math.h>
#include <string.h>

#include "probe/support.h"

enum {
    SUB_BLOCK = 16, /* no type has fewer weights to an offset */
    LANES = 16,
};

/* Kernels differ in small ways that are not imitated, such as integer arithmetic on a lattice
 * type's scales. Each activation is allowed this much of its step: a tenth of what rounding itself
 * adds. */
static const double step_noise = 0.03;
/* A value this near to halfway between two codes may go to either. */
static const float near_tie = 1e-4f;
/* Half the step between fp16's subnormal numbers. */
static const double fp16_least = 0x1p-25;

/* Where the codes lie in a block of each type whose kernels multiply codes and offsets apart. */
static const struct {
    size_t first, end;
} code_bytes[ASSAY_TYPE_LIMIT] = {
    [ASSAY_Q4_0] = {2, 18},   [ASSAY_Q4_1] = {4, 20},  [ASSAY_Q5_0] = {2, 22},
    [ASSAY_Q5_1] = {4, 24},   [ASSAY_Q2_K] = {16, 80}, [ASSAY_Q4_K] = {16, 144},
    [ASSAY_Q5_K] = {16, 176},
};

static bool has_offsets(const struct probe_type *type)
{
    return type->ours && code_bytes[type->ours->id].end;
}

struct probe_arithmetic probe_arithmetic_of(const char *backend)
{
    /* Older builds add up attention's values in fp16, and Arm's vector code does so in matmuls. */
    struct probe_arithmetic cpu = {.value_step = 1};
#ifdef __aarch64__
    cpu.matmul_step = cpu.score_step = 32;
#endif
    if (probe_is_among(backend, "CPU BLAS"))
        return cpu;
    if (strncmp(backend, "CUDA", 4) == 0) /* tensor cores add 16 terms at once */
        return (struct probe_arithmetic){
            .matmul_step = 16, .value_step = 16, .has_bf16 = true, .has_fp8 = true};
    return (struct probe_arithmetic){
        .matmul_step = 1, .int8_step = 32, .score_step = 4, .value_step = 1, .has_bf16 = true};
}

/* Both operands may be rounded once. A partial sum's square is on average half the total's. */
static double relative_variance(double operand, size_t cols, size_t step)
{
    return 2 * operand + (step ? PROBE_FP16_VARIANCE * (double)cols / (double)step / 2 : 0);
}

size_t probe_list_roundings(struct probe_rounding roundings[PROBE_MAX_ROUNDINGS],
                            const struct probe_type *weights, size_t cols, size_t float_step,
                            size_t int8_step)
{
    const double operand =
        probe_is_type(weights, ASSAY_BF16) ? PROBE_BF16_VARIANCE : PROBE_FP16_VARIANCE;
    struct probe_rounding int8 = {.variance = relative_variance(operand, cols, int8_step),
                                  .noise = step_noise / 127};
    size_t count = 0;
    roundings[count++] =
        (struct probe_rounding){.variance = relative_variance(operand, cols, float_step)};
    for (int8.block = 32; weights->block_weights > 1 && int8.block <= 256; int8.block *= 2) {
        const bool is_used = int8.block == 32 || int8.block == weights->block_weights ||
                             (int8.block == 64 && probe_is_type(weights, ASSAY_Q2_K));
        if (!is_used || cols % int8.block)
            continue;
        roundings[count++] = int8;
        if (int8.block <= 64 && has_offsets(weights)) {
            roundings[count] = int8;
            roundings[count++].exact_sums = true;
        }
    }
    return count;
}

/* Decodes a copy of the row whose codes are all 0. `scratch` has room for a row of floats. */
static void decode_offsets(float *offsets, float *scratch, const struct probe_tensor *matrix,
                           const char *row)
{
    const struct assay_type *type = matrix->type.ours;
    const size_t cols = matrix->ne[0], bytes = assay_row_bytes(type, cols);
    const size_t first = code_bytes[type->id].first, end = code_bytes[type->id].end;
    char *blocks = memcpy(probe_alloc_bytes(bytes), row, bytes);
    for (size_t at = 0; at < bytes; at += type->block_bytes)
        memset(blocks + at + first, 0, end - first);
    type->decode(scratch, blocks, cols);
    for (size_t i = 0; i < cols / SUB_BLOCK; i++)
        offsets[i] = scratch[i * SUB_BLOCK];
    free(blocks);
}

struct probe_weight_rows probe_weight_rows_of(const struct probe_tensor *matrix,
                                              const char *const *rows, size_t count)
{
    const size_t cols = matrix->ne[0], sub_blocks = cols / SUB_BLOCK;
    struct probe_weight_rows weights = {
        .cols = cols, .values = probe_alloc_bytes(count * (2 * cols + sub_blocks) * sizeof(float))};
    weights.squares = weights.values + count * cols;
    const bool with_offsets = has_offsets(&matrix->type);
    weights.offsets = with_offsets ? weights.squares + count * cols : NULL;
    for (size_t r = 0; r < count; r++) {
        float *values = weights.values + r * cols, *squares = weights.squares + r * cols;
        if (with_offsets)
            decode_offsets(weights.offsets + r * sub_blocks, values, matrix, rows[r]);
        probe_decode_row(values, matrix, rows[r]);
        for (size_t i = 0; i < cols; i++)
            squares[i] = values[i] * values[i];
    }
    return weights;
}

struct probe_activations probe_activations_for(size_t cols, struct probe_rounding rounding)
{
    const size_t sub_blocks = assay_ceil_div(cols, SUB_BLOCK);
    float *memory = probe_alloc(2 * (cols + sub_blocks), sizeof *memory);
    return (struct probe_activations){.rounding = rounding,
                                      .cols = cols,
                                      .values = memory,
                                      .variances = memory + cols,
                                      .lost = memory + 2 * cols,
                                      .sizes = memory + 2 * cols + sub_blocks};
}

/* Up to 16 values from `first` on, in a block whose largest magnitude is `largest`. */
static void round_sub_block(struct probe_activations *x, size_t first, float largest)
{
    const bool to_int8 = x->rounding.block && largest > 1e-30f;
    const float step = largest / 127, inverse = to_int8 ? 127 / largest : 0;
    const float relative = (float)x->rounding.variance, least = (float)(fp16_least * fp16_least),
                noise = (float)x->rounding.noise * largest;
    float sum = 0, squares = 0, lost = 0, codes = 0, code_squares = 0;
    for (size_t i = first; i < assay_min(first + SUB_BLOCK, x->cols); i++) {
        const float value = x->values[i], scaled = value * inverse;
        const float code = (scaled + 0x1.8p23f) - 0x1.8p23f;
        const bool is_tie = fabsf(scaled - code) > 0.5f - near_tie;
        x->values[i] = to_int8 ? code * step : value;
        x->variances[i] = relative * value * value + noise * noise + least * (1 + code * code) +
                          (is_tie ? step * step : 0);
        sum += value;
        squares += value * value;
        lost += value - x->values[i];
        codes += code;
        code_squares += code * code;
    }
    x->lost[first / SUB_BLOCK] = lost;
    /* A subnormal step is off by as much as one of the least normal size. */
    x->sizes[first / SUB_BLOCK] =
        sum * sum + squares + least / (float)PROBE_FP16_VARIANCE * (codes * codes + code_squares);
    x->squares += squares;
}

void probe_activations_set(struct probe_activations *x, const struct probe_tensor *tensor,
                           const char *row)
{
    const size_t block = x->rounding.block ? x->rounding.block : 32;
    probe_decode_row(x->values, tensor, row);
    x->squares = 0;
    for (size_t first = 0; first < x->cols; first += block) {
        const size_t end = assay_min(first + block, x->cols);
        float largest = 0;
        for (size_t i = first; i < end; i++)
            largest = fabsf(x->values[i]) > largest ? fabsf(x->values[i]) : largest;
        for (size_t at = first; at < end; at += SUB_BLOCK)
            round_sub_block(x, at, largest);
    }
}

static double sum_products(const float *restrict a, const float *restrict b, size_t count)
{
    float lanes[LANES] = {0};
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] += a[i + lane] * b[i + lane];
    double sum = 0;
    for (; i < count; i++)
        sum += a[i] * b[i];
    for (size_t lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

/* The codes' part and the offsets' part are large and nearly cancel, and each has a scale and a sum
 * in fp16. CUDA keeps exact sums for only part of a block of 64, so the whole correction may be
 * off. */
static void add_offsets(struct probe_estimate *estimate, const float *offsets,
                        const struct probe_activations *x)
{
    const size_t sub_blocks = x->cols / SUB_BLOCK;
    float size = 0, correction = 0;
    for (size_t i = 0; i < sub_blocks; i++) {
        size += offsets[i] * offsets[i] * x->sizes[i];
        correction += offsets[i] * offsets[i] * x->lost[i] * x->lost[i];
    }
    estimate->variance += 4 * PROBE_FP16_VARIANCE * size;
    if (x->rounding.exact_sums) {
        estimate->value += sum_products(offsets, x->lost, sub_blocks);
        estimate->variance += x->rounding.block == 64 ? correction / 4 : 0;
    }
}

static double sum_in_fp16(const float *a, const float *b, size_t count, size_t step)
{
    float sum = 0;
    for (size_t first = 0; first < count; first += step) {
        for (size_t i = first; i < assay_min(first + step, count); i++)
            sum += a[i] * b[i];
        sum = probe_to_11_bits(sum);
    }
    return sum;
}

struct probe_estimate probe_dot(const struct probe_weight_rows *weights, size_t row,
                                const struct probe_activations *x)
{
    const size_t cols = weights->cols;
    const double value = sum_products(weights->values + row * cols, x->values, cols);
    const double subnormals =
        fp16_least * fp16_least * (x->squares + x->rounding.variance / PROBE_FP16_VARIANCE);
    struct probe_estimate estimate = {
        value, sum_products(weights->squares + row * cols, x->variances, cols) +
                   x->rounding.variance * value * value + subnormals};
    if (x->rounding.step)
        estimate.variance += pow(
            sum_in_fp16(weights->values + row * cols, x->values, cols, x->rounding.step) - value,
            2);
    if (weights->offsets)
        add_offsets(&estimate, weights->offsets + row * (cols / SUB_BLOCK), x);
    return estimate;
}
