/* The probe's verdicts on matmuls and attention, against kernels written here with the roundings of
 * back ends that no test machine has. Inputs have outliers, as real activations do. */
#include "gguf/portable.h"
#include "probe/attention.h"
#include "probe/compare.h"
#include "probe/matmul.h"
#include "tests/unit/support.h"

enum {
    COLS = 1024,
    ROWS = 200,
    TOKENS = 9,
    HEADS = 4,
    HEAD_SIZE = 64,
    KEYS = 300,
    SEEDS = 4,
};

static struct probe_tensor tensor_of(enum assay_type_id id, size_t ne0, size_t ne1, size_t ne2)
{
    const struct assay_type *type = &assay_types[id];
    const size_t row = assay_row_bytes(type, ne0);
    return (struct probe_tensor){{id == ASSAY_MXFP4 ? "mxfp4" : type->name, type->block_weights,
                                  type->block_bytes, type, NULL},
                                 {ne0, ne1, ne2, 1},
                                 {type->block_bytes, row, row * ne1, row * ne1 * ne2},
                                 scrap(ne1 * ne2, row)};
}

/* Fills it, and returns its values as they are stored. */
static float *fill(const struct probe_tensor *tensor, float size, float outlier, uint64_t *seed)
{
    const size_t count = tensor->ne[0] * probe_rows(tensor);
    float *values = scrap(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = size * assay_random_bell(seed) * (i % tensor->ne[0] % 97 == 5 ? outlier : 1);
    if (tensor->type.ours->round)
        tensor->type.ours->round(tensor->data, values, count);
    else /* MXFP4: a scale's byte, and any codes */
        for (size_t i = 0; i < tensor->nb[3]; i++)
            tensor->data[i] = (char)(i % tensor->type.block_bytes ? assay_random(seed) : 120);
    tensor->type.ours->decode(values, tensor->data, count);
    return values;
}

static float to_half(double value)
{
    return assay_from_f16(assay_to_f16((float)value));
}

/* `levels` codes either side of 0, or floats in fp16 if that is 0. Q4_0's offset is -8 times its
 * scale. */
struct kernel {
    const char *backend;
    enum assay_type_id type;
    int levels;
    size_t step; /* terms between roundings of the sum to fp16; or 0 */
    bool exact_sums;
    enum assay_precision precision;
};

static float kernel_dot(const struct kernel *kernel, const float *w, const char *blocks,
                        const float *x)
{
    double sum = 0;
    for (size_t first = 0; first < COLS; first += 32) {
        float largest = 0;
        uint16_t scale;
        memcpy(&scale, blocks + first / 32 * 18, sizeof scale);
        for (size_t i = first; i < first + 32; i++)
            largest = fmaxf(largest, fabsf(x[i]));
        const float step = largest / (float)(kernel->levels ? kernel->levels : 1);
        for (size_t i = first; i < first + 32; i++) {
            const float rounded =
                kernel->levels ? roundf(x[i] / step) * to_half(step) : to_half(x[i]);
            sum += (double)(kernel->levels ? w[i] : to_half(w[i])) * rounded;
            sum += kernel->exact_sums ? -8 * assay_from_f16(scale) * (x[i] - rounded) : 0;
            sum = kernel->step && (i + 1) % kernel->step == 0 ? to_half(sum) : sum;
        }
    }
    return (float)sum;
}

static void add_noise(float *values, size_t count, float amount, uint64_t *seed)
{
    for (size_t i = 0; i < count; i++)
        values[i] *= assay_random(seed) & 1 ? 1 + amount : 1 - amount;
}

static void try_kernel(const struct kernel *kernel, uint64_t seed)
{
    struct probe_arithmetic arithmetic = probe_arithmetic_of(kernel->backend);
    const struct probe_matmul matmul = {.result = tensor_of(ASSAY_F32, ROWS, TOKENS, 1),
                                        .weights = tensor_of(kernel->type, COLS, ROWS, 1),
                                        .input = tensor_of(ASSAY_F32, COLS, TOKENS, 1)};
    const float *w = fill(&matmul.weights, 0.02f, 1, &seed), *x = fill(&matmul.input, 1, 12, &seed);
    float *y = (float *)matmul.result.data;
    for (size_t t = 0; t < TOKENS; t++)
        for (size_t r = 0; r < ROWS; r++)
            y[t * ROWS + r] =
                kernel_dot(kernel, w + r * COLS,
                           probe_row(&matmul.weights, kernel->exact_sums ? r : 0), x + t * COLS);

    const bool is_coarse = kernel->precision == ASSAY_FP4_ACTIVATIONS;
    if (is_coarse) /* only on a card that has them */
        assert_true(probe_judge_matmul(&matmul, &arithmetic, seed).excess > 1);
    arithmetic.has_fp4 = is_coarse;
    struct probe_deviation deviation = probe_judge_matmul(&matmul, &arithmetic, seed);
    assert_true(deviation.has_reference && deviation.excess < 0.7 && deviation.cost > 1e-4);
    assert_int_equal(deviation.precision, kernel->precision);

    add_noise(y + ROWS * (seed % TOKENS), ROWS,
              is_coarse           ? 2
              : kernel->step == 1 ? 0.06f
                                  : 0.03f,
              &seed);
    deviation = probe_judge_matmul(&matmul, &arithmetic, seed);
    assert_true(probe_is_wrong(&deviation));
}

static void sound_matmuls_pass_and_one_wrong_row_fails(void **state)
{
    static const struct kernel kernels[] = {
        {"CPU", ASSAY_F16, 0, 0, false, ASSAY_FP16_OPERANDS},
        {"CUDA0", ASSAY_F16, 0, 16, false, ASSAY_FP16_SUMS},
        {"CUDA0", ASSAY_Q8_0, 127, 0, false, ASSAY_INT8_ACTIVATIONS},
        {"CUDA0", ASSAY_Q4_0, 127, 0, false, ASSAY_INT8_ACTIVATIONS},
        {"CUDA0", ASSAY_Q4_0, 127, 0, true, ASSAY_INT8_ACTIVATIONS},
        {"CUDA0", ASSAY_Q4_0, 0, 16, false, ASSAY_FP16_SUMS},
        {"CUDA0", ASSAY_MXFP4, 6, 0, false, ASSAY_FP4_ACTIVATIONS},
        {"Vulkan0", ASSAY_Q4_0, 0, 1, false, ASSAY_FP16_SUMS},
        {"Vulkan0", ASSAY_Q5_1, 127, 32, false, ASSAY_INT8_ACTIVATIONS},
    };
    (void)state;
    for (size_t k = 0; k < ASSAY_COUNT(kernels); k++)
        for (uint64_t seed = 0; seed < SEEDS; seed++)
            try_kernel(&kernels[k], seed);
}

/* As on tensor cores: fp16 queries and probabilities, and a sum in fp16 after every 16 keys. */
static void attend(float *out, const float *q, const float *k, const float *v, size_t keys)
{
    double scores[KEYS], top = -INFINITY, total = 0;
    for (size_t j = 0; j < keys; j++) {
        scores[j] = 0;
        for (size_t i = 0; i < HEAD_SIZE; i++)
            scores[j] += (double)to_half(q[i] / 8) * k[j * HEAD_SIZE + i];
        top = fmax(top, scores[j]);
    }
    for (size_t j = 0; j < keys; j++)
        total += scores[j] = exp(scores[j] - top) / 8;
    for (size_t i = 0; i < HEAD_SIZE; i++) {
        double sum = 0;
        for (size_t j = 0; j < keys; j++) {
            sum += to_half(scores[j]) * v[j * HEAD_SIZE + i];
            sum = j % 16 == 15 || j + 1 == keys ? to_half(sum) : sum;
        }
        out[i] = (float)(sum / total);
    }
}

static void sound_attention_passes_and_one_percent_fails(void **state)
{
    const struct probe_arithmetic cuda = probe_arithmetic_of("CUDA0");
    (void)state;
    for (uint64_t n = 0, seed = 0; n < SEEDS; n++) {
        const struct probe_attention a = {.result = tensor_of(ASSAY_F32, HEAD_SIZE, HEADS, TOKENS),
                                          .q = tensor_of(ASSAY_F32, HEAD_SIZE, TOKENS, HEADS),
                                          .k = tensor_of(ASSAY_F16, HEAD_SIZE, KEYS, 2),
                                          .v = tensor_of(ASSAY_F16, HEAD_SIZE, KEYS, 2),
                                          .mask = tensor_of(ASSAY_F16, KEYS, TOKENS, 1),
                                          .scale = 1.0f / 8};
        const float *q = fill(&a.q, 1, 3, &seed), *k = fill(&a.k, 1.5f, 3, &seed),
                    *v = fill(&a.v, 1, 1, &seed);
        for (size_t t = 0; t < TOKENS; t++) {
            const size_t keys = KEYS - TOKENS + t;
            for (size_t j = keys; j < KEYS; j++)
                ((uint16_t *)probe_row(&a.mask, t))[j] = assay_to_f16(-INFINITY);
            for (size_t h = 0; h < HEADS; h++)
                attend((float *)probe_row(&a.result, t * HEADS + h),
                       q + (h * TOKENS + t) * HEAD_SIZE, k + h / 2 * KEYS * HEAD_SIZE,
                       v + h / 2 * KEYS * HEAD_SIZE, keys);
        }
        const struct probe_deviation valid = probe_judge_attention(&a, &cuda, seed);
        assert_true(valid.has_reference && valid.excess > 0.01 && valid.excess < 0.7);
        add_noise((float *)a.result.data, (size_t)HEAD_SIZE * HEADS * TOKENS, 0.01f, &seed);
        assert_true(probe_judge_attention(&a, &cuda, seed).excess > 1);
    }
}

/* One key has most of the weight, and the others' values are alike, so a sum in fp16 drops them. */
static void a_sum_that_drops_small_terms_is_sound(void **state)
{
    enum {
        MANY = 4096
    };
    const struct probe_arithmetic cpu = probe_arithmetic_of("CPU");
    const struct probe_attention a = {.result = tensor_of(ASSAY_F32, HEAD_SIZE, 1, 1),
                                      .q = tensor_of(ASSAY_F32, HEAD_SIZE, 1, 1),
                                      .k = tensor_of(ASSAY_F16, HEAD_SIZE, MANY, 1),
                                      .v = tensor_of(ASSAY_F16, HEAD_SIZE, MANY, 1),
                                      .mask = tensor_of(ASSAY_F16, MANY, 1, 1),
                                      .scale = 1};
    float sum = 0, total = 0;
    (void)state;
    for (size_t j = 0; j < MANY; j++) {
        ((uint16_t *)a.mask.data)[j] = assay_to_f16(j ? -9 : 0);
        for (size_t i = 0; i < HEAD_SIZE; i++)
            ((uint16_t *)probe_row(&a.v, j))[i] = assay_to_f16(1);
        sum = to_half(sum + (j ? expf(-9) : 1));
        total += j ? expf(-9) : 1;
    }
    for (size_t i = 0; i < HEAD_SIZE; i++)
        ((float *)a.result.data)[i] = sum / total;
    const struct probe_deviation deviation = probe_judge_attention(&a, &cpu, 0);
    assert_true(deviation.error > 0.3 && deviation.excess < 1);
}

static void picks_may_differ_only_where_scores_tie(void **state)
{
    const struct probe_tensor scores = tensor_of(ASSAY_F32, 4, 1, 1),
                              ours = tensor_of(ASSAY_I32, 2, 1, 1),
                              theirs = tensor_of(ASSAY_I32, 2, 1, 1);
    static const struct {
        int32_t picks[2];
        bool passes;
    } cases[] = {
        {{0, 2}, true}, {{0, 3}, false}, {{0, 0}, false}, {{0, 4}, false}, {{1, 0}, false}};
    (void)state;
    memcpy(scores.data, (const float[]){0.5f, 0.2f, 0.199999f, 0.1f}, scores.nb[1]);
    memcpy(ours.data, (const int32_t[]){0, 1}, ours.nb[1]);
    for (size_t i = 0; i < ASSAY_COUNT(cases); i++) {
        memcpy(theirs.data, cases[i].picks, sizeof cases[i].picks);
        const struct probe_deviation deviation = probe_compare_picks(&theirs, &ours, &scores, true);
        assert_int_equal(!probe_is_wrong(&deviation), cases[i].passes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(sound_matmuls_pass_and_one_wrong_row_fails, free_scraps),
        cmocka_unit_test_teardown(sound_attention_passes_and_one_percent_fails, free_scraps),
        cmocka_unit_test_teardown(a_sum_that_drops_small_terms_is_sound, free_scraps),
        cmocka_unit_test_teardown(picks_may_differ_only_where_scores_tie, free_scraps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
