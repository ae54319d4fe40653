/* Seeded properties of rounding against a Hessian, each checked in plain double arithmetic. They
 * run on the CPU, and again on the GPU. */
#include "kernels/cpu/routing.h"
#include "quantize/encode/encoders.h"
#include "quantize/gptq/hessian.h"
#include "quantize/gptq/rounding.h"
#include "tests/unit/support.h"

enum {
    COLS = 512,
    ROWS = 8,
    CAUSES = 48,
};

static struct assay_matrix noise(size_t rows, size_t cols, float scale, uint64_t seed)
{
    struct assay_matrix m = assay_matrix_at(scrap(rows * cols, sizeof(float)), rows, cols);
    for (size_t i = 0; i < rows * cols; i++)
        m.data[i] = scale * assay_random_bell(&seed);
    return m;
}

/* Both triangles of the Hessian of inputs that have few causes, and `own` noise in each column. */
static struct assay_matrix hessian_of(size_t cols, float own)
{
    const struct assay_matrix x = noise(cols, CAUSES, 1, cols), h = noise(cols, cols, 0, 0);
    for (size_t i = 0; i < cols; i++)
        for (size_t j = 0; j < cols; j++) {
            double sum = i == j ? own : 0;
            for (size_t k = 0; k < CAUSES; k++)
                sum += (double)assay_matrix_row(x, i)[k] * assay_matrix_row(x, j)[k];
            assay_matrix_row(h, i)[j] = (float)sum;
        }
    return h;
}

static struct assay_pool_thread *main_thread;
static struct assay_area areas[2];

static int stop(void **state)
{
    for (size_t i = 0; main_thread && i < ASSAY_COUNT(areas); i++)
        assay_area_release(&areas[i], main_thread->backend);
    assay_pool_close(main_thread);
    main_thread = NULL;
    return free_scraps(state);
}

/* A test's state is set for the GPU. */
static void start_for(void **state)
{
    static struct assay_backend *cpu;
    cpu = cpu ? cpu : assay_cpu_open(assay_best_isa(), ASSAY_EXACT, &error);
    require(cpu != NULL);
    main_thread = assay_pool_open(*state ? gpu_or_skip() : cpu, &error);
    require(main_thread && main_thread->algebra->open(&error) == 0);
}

static struct assay_matrix placed(struct assay_area *area, struct assay_matrix m)
{
    require(assay_area_fill(area, main_thread->backend, m.data, m.rows * m.cols * sizeof(float),
                            &error) == 0);
    return assay_matrix_at(area->data, m.rows, m.cols);
}

/* It is good until the next is made. */
static struct assay_factor factor_of(struct assay_matrix hessian, float damping)
{
    struct assay_factor factor;
    require(assay_factor_make(&factor, main_thread, placed(&areas[0], hessian), damping, &error) ==
            0);
    return factor;
}

struct rounded {
    float *values;
    double loss;
};

static const struct assay_tensor tensor = {.name = "w"};

static struct rounded round_rows(const struct assay_type *type, struct assay_matrix w,
                                 const struct assay_factor *factor, struct assay_matrix shift)
{
    const size_t size = assay_row_bytes(type, w.rows * w.cols);
    const struct assay_rows rows = {&tensor, &type, 1, placed(&main_thread->values, w),
                                    factor,  shift};
    struct rounded out = {scrap(w.rows * w.cols, sizeof(float)), 0};
    char *bytes = scrap(size, 1);
    require(assay_round_rows(&out.loss, main_thread, &rows, &error) == 0 &&
            main_thread->backend->download(main_thread->backend, bytes, main_thread->blocks.data,
                                           size, &error) == 0);
    type->decode(out.values, bytes, w.rows * w.cols);
    return out;
}

static float *without_gptq(const struct assay_type *type, struct assay_matrix w)
{
    const size_t count = w.rows * w.cols;
    char *bytes = scrap(assay_row_bytes(type, count), 1);
    float *values = scrap(count, sizeof *values);
    assay_encode(bytes, type, w.data, NULL, false, count, assay_best_isa());
    type->decode(values, bytes, count);
    return values;
}

static double loss_of(const float *values, struct assay_matrix w, struct assay_matrix hessian)
{
    double loss = 0;
    for (size_t at = 0; at < w.rows * w.cols; at += w.cols)
        for (size_t i = 0; i < w.cols; i++) {
            double sum = 0;
            for (size_t j = 0; j < w.cols; j++)
                sum += assay_matrix_row(hessian, i)[j] * ((double)w.data[at + j] - values[at + j]);
            loss += sum * ((double)w.data[at + i] - values[at + i]);
        }
    return loss;
}

static bool is_encoded(const struct assay_type *type)
{
    return type->name && assay_encoder_for(type, ASSAY_ISA_PLAIN);
}

/* The loss is summed from what each type's steps believe they stored, so a scale that is written to
 * the wrong bits shows here. */
static void every_type_loses_what_it_says_and_less_than_without_gptq(void **state)
{
    start_for(state);
    for (size_t cols = COLS; cols <= COLS + 64; cols += 64) { /* the second has a short panel */
        const struct assay_matrix h = hessian_of(cols, 4), w = noise(ROWS, cols, 0.02f, 1),
                                  none = {0};
        struct assay_factor factor = factor_of(h, 0);
        for (const struct assay_type *type = assay_types; type < assay_types + ASSAY_TYPE_LIMIT;
             type++) {
            if (!is_encoded(type) || cols % type->block_weights != 0)
                continue;
            const struct rounded fed = round_rows(type, w, &factor, none);
            const double loss = loss_of(fed.values, w, h),
                         plain = loss_of(without_gptq(type, w), w, h);
            if (!(fabs(fed.loss / loss - 1) < 2e-3 && loss < 0.5 * plain))
                fail_msg("%s: said %g, lost %g; without GPTQ %g", type->name, fed.loss, loss,
                         plain);
        }
    }
}

/* Given the same coefficients. On the device, all the types share one launch. */
static void every_instruction_set_and_the_device_agree(void **state)
{
    start_for(state);
    const struct assay_factor factor = factor_of(hessian_of(ASSAY_PANEL, 1), 0);
    const struct assay_type *types[ASSAY_TYPE_LIMIT];
    size_t count = 0;
    for (const struct assay_type *type = assay_types; type < assay_types + ASSAY_TYPE_LIMIT; type++)
        if (is_encoded(type))
            types[count++] = type;
    const struct assay_matrix w = noise(count * ROWS, ASSAY_PANEL, 0.02f, 2);
    const size_t stride = assay_row_bytes(&assay_types[ASSAY_Q8_0], ASSAY_PANEL);
    float *coefficients = scrap(ASSAY_PANEL + 1, ASSAY_PANEL * sizeof *coefficients);
    char *found = scrap(w.rows, stride), *expected = scrap(stride, 1);
    double losses[ASSAY_TYPE_LIMIT];
    const struct assay_rows rows = {&tensor, types, count, placed(&main_thread->values, w),
                                    &factor, {0}};
    placed(&main_thread->blocks, w); /* so that the gaps after short rows have been written */
    require(
        assay_round_rows(losses, main_thread, &rows, &error) == 0 &&
        main_thread->backend->download(main_thread->backend, found, main_thread->blocks.data,
                                       w.rows * stride, &error) == 0 &&
        assay_matrix_fetch(coefficients, main_thread,
                           assay_matrix_at(factor.coefficients.data, ASSAY_PANEL + 1, ASSAY_PANEL),
                           &error) == 0);
    for (size_t r = 0; r < w.rows; r++)
        for (enum assay_isa isa = ASSAY_ISA_PLAIN; isa <= assay_best_isa(); isa++) {
            const struct assay_type *type = types[r / ROWS];
            const struct assay_encoder *encoder = assay_encoder_for(type, isa);
            struct assay_panel panel = {.count = ASSAY_PANEL,
                                        .block_weights = (int)type->block_weights,
                                        .block_bytes = (int)type->block_bytes,
                                        .w = coefficients + ASSAY_PANEL * ASSAY_PANEL,
                                        .coefficients = coefficients};
            memcpy(panel.x, assay_matrix_row(w, r), sizeof panel.x);
            encoder->encode_panel(expected, encoder, &panel);
            if (memcmp(found + r * stride, expected, assay_row_bytes(type, ASSAY_PANEL)) != 0)
                fail_msg("%s differs from instruction set %d", type->name, (int)isa);
        }
}

/* Rows of halves with guards: every third is a sink, or they are picked and weighted. */
static void a_hessian_is_the_sum_of_its_tokens_squares(void **state)
{
    enum {
        TOKENS = 12,
        WIDTH = 40,
        EXPERTS = 3
    };
    start_for(state);
    struct {
        uint16_t x[TOKENS][WIDTH];
        float guards[TOKENS], weights[2 * TOKENS];
        int32_t experts[2 * TOKENS], order[2 * TOKENS], starts[EXPERTS + 1];
    } host, *there;
    uint64_t seed = 5;
    for (size_t i = 0; i < TOKENS * WIDTH; i++)
        host.x[i / WIDTH][i % WIDTH] = assay_to_f16(assay_random_bell(&seed));
    for (size_t pick = 0; pick < 2 * TOKENS; pick++) {
        host.guards[pick / 2] = pick / 2 % 4 ? 1 : 8;
        host.weights[pick] = 1 / (1 + (float)pick);
        host.experts[pick] = (int32_t)(pick % EXPERTS);
    }
    assay_group_picks(&(struct assay_routing){EXPERTS, 2, 2 * TOKENS, host.experts, host.weights,
                                              host.order, host.starts});
    require(assay_area_fill(&areas[0], main_thread->backend, &host, sizeof host, &error) == 0);
    there = areas[0].data;
    struct assay_op op = {.in = {there->x, &assay_types[ASSAY_F16], TOKENS, WIDTH, sizeof *host.x,
                                 .row_scale = there->guards}};
    for (size_t matrices = 1; matrices <= EXPERTS; matrices += EXPERTS - 1) {
        struct assay_hessian hessian;
        float sums[EXPERTS + 1][WIDTH][WIDTH];
        if (matrices > 1)
            op.routing = (struct assay_routing){
                EXPERTS,      2, 2 * TOKENS, there->experts, there->weights, there->order,
                there->starts};
        require(assay_hessian_open(&hessian, main_thread, WIDTH, matrices, matrices > 1 ? 0 : 3,
                                   &error) == 0 &&
                assay_hessian_add(&hessian, &op, &error) == 0 &&
                assay_matrix_fetch(&sums[0][0][0], main_thread, hessian.sums, &error) == 0);
        assay_hessian_free(&hessian);
        for (size_t i = 0; i < matrices * WIDTH * WIDTH; i++) {
            const size_t m = i / WIDTH / WIDTH, row = i / WIDTH % WIDTH, col = i % WIDTH;
            double sum = 0;
            for (size_t pick = m;
                 col >= row && pick<2 * TOKENS; pick += matrices> 1 ? EXPERTS : 2) {
                const size_t t = pick / 2;
                sum += (matrices > 1 ? host.weights[pick] * host.weights[pick]
                        : t % 3      ? 1.0
                                     : 3.0) *
                       host.guards[t] * host.guards[t] * assay_from_f16(host.x[t][row]) *
                       assay_from_f16(host.x[t][col]);
            }
            assert_true(fabs(sums[m][row][col] - sum) < 1e-3);
        }
    }
}

/* The widths pass a GPU's band of rows, and are no multiple of 8. Rounding both operands to BF16
 * moves a product by at most 2^-7 of itself. */
static void products_of_some_size_are_within_bf16s_rounding(void **state)
{
    enum {
        TOKENS = 9,
        WIDTH = 2315,
        NARROW = 37
    };
    start_for(state);
    const struct assay_matrix x = noise(TOKENS, WIDTH, 1, 6), y = noise(TOKENS, NARROW, 1, 7),
                              x_there = placed(&areas[0], x), y_there = placed(&areas[1], y);
    for (int is_square = 0; is_square < 2; is_square++) {
        const struct assay_matrix left = is_square ? x : y, before = noise(left.cols, WIDTH, 1, 8),
                                  found = noise(left.cols, WIDTH, 0, 0),
                                  sums = placed(&main_thread->values, before);
        require(assay_add_products(main_thread, sums, is_square ? x_there : y_there, x_there,
                                   &error) == 0 &&
                assay_matrix_fetch(found.data, main_thread, sums, &error) == 0);
        for (size_t i = 0; i < left.cols; i++)
            for (size_t j = is_square ? i : 0; j < WIDTH; j++) {
                double sum = assay_matrix_row(before, i)[j], bound = 1e-5;
                for (size_t t = 0; t < TOKENS; t++) {
                    const double product = assay_matrix_row(left, t)[i] * assay_matrix_row(x, t)[j];
                    sum += product;
                    bound += 0x1p-7 * fabs(product);
                }
                if (!(fabs(assay_matrix_row(found, i)[j] - sum) <= bound))
                    fail_msg("row %zu, column %zu is not %g", i, j, sum);
            }
    }
}

/* All the types share one call, and the last panel is short. */
static void estimated_losses_are_near_the_real_ones(void **state)
{
    start_for(state);
    const struct assay_type *types[] = {&assay_types[ASSAY_Q8_0], &assay_types[ASSAY_Q5_1],
                                        &assay_types[ASSAY_IQ4_NL]};
    const size_t count = ASSAY_COUNT(types), cols = COLS + 64;
    const struct assay_matrix w = noise(count * 4 * ROWS, cols, 0.02f, 1);
    const struct assay_factor factor = factor_of(hessian_of(cols, 4), 0);
    struct assay_rows rows = {&tensor, types, count, placed(&main_thread->values, w), &factor, {0}};
    double estimated[ASSAY_COUNT(types)], real[ASSAY_COUNT(types)];
    require(assay_estimate_losses(estimated, main_thread, &rows, &error) == 0);
    rows.w = placed(&main_thread->values, w);
    require(assay_round_rows(real, main_thread, &rows, &error) == 0);
    for (size_t i = 0; i < count; i++)
        if (!(fabs(estimated[i] / real[i] - 1) < 0.1))
            fail_msg("%s: estimated %g, lost %g", types[i]->name, estimated[i], real[i]);
}

static void a_shift_moves_the_weights_by_the_inverse_hessian(void **state)
{
    start_for(state);
    const struct assay_matrix h = hessian_of(COLS, 4), w = noise(ROWS, COLS, 0.02f, 1),
                              moved = noise(ROWS, COLS, 0.01f, 3),
                              want = assay_matrix_in(&areas[1], main_thread, ROWS, COLS, &error);
    const struct assay_factor factor = factor_of(h, 0);
    assay_gemm(main_thread, want, 0, 1, placed(&main_thread->values, moved), placed(&areas[0], h));
    require(assay_factor_solve(main_thread, want, &factor, &error) == 0);
    const float *found = round_rows(&assay_types[ASSAY_Q8_0], w, &factor, want).values;
    for (size_t i = 0; i < ROWS * COLS; i++)
        assert_true(fabsf(found[i] - w.data[i] - moved.data[i]) < 1e-3f);
}

/* Too few tokens; then also dead columns and a massive one; then no tokens at all. */
static void singular_hessians_and_awkward_weights_are_survived(void **state)
{
    start_for(state);
    const float scales[ROWS] = {0.02f, 0, 1e-41f, 1e-7f, 3e4f, 8e37f, 1, 100};
    const struct assay_matrix w = noise(ROWS, COLS, 1, 4), h = hessian_of(COLS, 0);
    for (size_t i = 0; i < ROWS * COLS; i++)
        w.data[i] *= scales[i / COLS];
    for (int kind = 0; kind < 3; kind++) {
        for (size_t i = 0; kind && i < COLS * COLS; i++) {
            const size_t row = i / COLS, col = i % COLS;
            h.data[i] *= kind == 2 || row % 3 == 0 || col % 3 == 0
                             ? 0
                             : (row == 7 ? 1e5f : 1) * (col == 7 ? 1e5f : 1);
        }
        const struct assay_factor factor = factor_of(h, 0.15f);
        for (const struct assay_type *type = assay_types; type < assay_types + ASSAY_TYPE_LIMIT;
             type++) {
            if (!is_encoded(type))
                continue;
            const struct assay_matrix none = {0}, usual = assay_matrix_part(w, 0, 0, 1, COLS);
            const float *y = round_rows(type, w, &factor, none).values;
            for (size_t i = 0; i < ROWS * COLS; i++)
                if (!isfinite(y[i]) || (i / COLS == 1 && fabsf(y[i]) > 1e-30f))
                    fail_msg("%s, Hessian of kind %d, row %zu: %g", type->name, kind, i / COLS,
                             y[i]);
            if (!(loss_of(y, usual, h) <= loss_of(without_gptq(type, usual), usual, h)))
                fail_msg("%s, Hessian of kind %d: GPTQ does harm", type->name, kind);
        }
    }
}

static void what_is_not_finite_is_refused(void **state)
{
    start_for(state);
    const struct assay_type *type = &assay_types[ASSAY_Q4_0];
    const struct assay_matrix h = hessian_of(64, 1), w = noise(ROWS, 64, 1, 1);
    struct assay_factor factor;
    require(assay_factor_identity(&factor, main_thread, 64, &error) == 0);
    w.data[100] = INFINITY;
    const struct assay_rows rows = {&tensor, &type, 1, placed(&main_thread->values, w),
                                    &factor, {0}};
    assert_int_equal(assay_round_rows(&(double){0}, main_thread, &rows, &error), -1);
    assert_non_null(strstr(error.message, "w holds a NaN"));
    for (size_t at = 5; at <= 65; at += 60) { /* off the diagonal, then on it too */
        h.data[at] = NAN;
        assert_int_equal(assay_factor_make(&factor, main_thread, placed(&areas[0], h), 0, &error),
                         -1);
        assert_non_null(strstr(error.message, "not finite"));
    }
}

#define ON_BOTH(test)                                                                              \
    {#test, test, NULL, stop, NULL},                                                               \
    {                                                                                              \
#test "_on_the_GPU", test, NULL, stop, &error                                              \
    }

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ON_BOTH(every_type_loses_what_it_says_and_less_than_without_gptq),
        ON_BOTH(every_instruction_set_and_the_device_agree),
        ON_BOTH(a_hessian_is_the_sum_of_its_tokens_squares),
        ON_BOTH(products_of_some_size_are_within_bf16s_rounding),
        ON_BOTH(estimated_losses_are_near_the_real_ones),
        ON_BOTH(a_shift_moves_the_weights_by_the_inverse_hessian),
        ON_BOTH(singular_hessians_and_awkward_weights_are_survived),
        ON_BOTH(what_is_not_finite_is_refused),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
