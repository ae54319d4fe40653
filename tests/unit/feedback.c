/* Seeded properties of rounding against a Hessian, each checked in plain double arithmetic. */
#include "quantize/encode/encoders.h"
#include "quantize/feedback/moments.h"
#include "quantize/feedback/rounding.h"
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

static struct assay_factor factor_of(struct assay_matrix hessian)
{
    struct assay_factor factor;
    require(assay_algebra_open(&error) == 0 &&
            assay_factor_make(&factor, hessian, scrap(hessian.cols, sizeof(float)), &error) == 0);
    return factor;
}

struct rounded {
    float *values;
    double loss;
};

static struct rounded round_rows(const struct assay_type *type, struct assay_matrix w,
                                 const struct assay_factor *factor, struct assay_matrix shift)
{
    const struct assay_matrix copy = noise(w.rows, w.cols, 0, 0);
    char *bytes = scrap(w.rows, assay_row_bytes(type, w.cols));
    assay_matrix_copy(copy, w);
    const struct rounded out = {
        scrap(w.rows * w.cols, sizeof(float)),
        assay_round_rows(bytes, type, copy, factor, shift, noise(w.rows, ASSAY_PANEL, 0, 0))};
    type->decode(out.values, bytes, w.rows * w.cols);
    return out;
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
static void every_type_loses_what_it_says_and_less_than_without_feedback(void **state)
{
    (void)state;
    for (size_t cols = COLS; cols <= COLS + 64; cols += 64) { /* the second has a short panel */
        const struct assay_matrix h = hessian_of(cols, 4), w = noise(ROWS, cols, 0.02f, 1),
                                  none = {0};
        struct assay_factor factor = factor_of(h);
        for (const struct assay_type *type = assay_types; type < assay_types + ASSAY_TYPE_LIMIT;
             type++) {
            if (!is_encoded(type) || cols % type->block_weights != 0)
                continue;
            const struct rounded fed = round_rows(type, w, &factor, none);
            const double loss = loss_of(fed.values, w, h),
                         plain = loss_of(round_rows(type, w, NULL, none).values, w, h);
            if (!(fabs(fed.loss / loss - 1) < 2e-3 && loss < 0.5 * plain))
                fail_msg("%s: said %g, lost %g; without feedback %g", type->name, fed.loss, loss,
                         plain);
        }
        assay_factor_free(&factor);
    }
}

static void instruction_sets_agree(void **state)
{
    (void)state;
    if (assay_best_isa() == ASSAY_ISA_PLAIN)
        skip();
    struct assay_factor factor = factor_of(hessian_of(ASSAY_PANEL, 1));
    struct assay_panel start = {
        .count = ASSAY_PANEL, .w = factor.weights, .pulls = factor.pulls.data};
    memcpy(start.x, noise(1, ASSAY_PANEL, 0.02f, 2).data, sizeof start.x);
    for (const struct assay_type *type = assay_types; type < assay_types + ASSAY_TYPE_LIMIT;
         type++) {
        char *bytes = scrap(ASSAY_ISA_AVX512 + 1, sizeof start.x);
        for (enum assay_isa isa = ASSAY_ISA_PLAIN; is_encoded(type) && isa <= assay_best_isa();
             isa++) {
            struct assay_panel panel = start;
            assay_encode_panel(bytes + isa * sizeof start.x, type, &panel, isa);
            if (memcmp(bytes + isa * sizeof start.x, bytes, sizeof start.x) != 0)
                fail_msg("%s differs on instruction set %d", type->name, (int)isa);
        }
    }
    assay_factor_free(&factor);
}

static void a_shift_moves_the_weights_by_the_inverse_hessian(void **state)
{
    (void)state;
    const struct assay_matrix h = hessian_of(COLS, 4), w = noise(ROWS, COLS, 0.02f, 1),
                              moved = noise(ROWS, COLS, 0.01f, 3), want = noise(ROWS, COLS, 0, 0);
    struct assay_factor factor = factor_of(h);
    assay_add_product(want, 1, moved, h);
    assay_factor_solve(want, &factor, noise(ROWS, ASSAY_PANEL, 0, 0));
    const float *found = round_rows(&assay_types[ASSAY_Q8_0], w, &factor, want).values;
    for (size_t i = 0; i < ROWS * COLS; i++)
        assert_true(fabsf(found[i] - w.data[i] - moved.data[i]) < 1e-3f);
    assay_factor_free(&factor);
}

/* Too few tokens; then also dead columns and a massive one; then no tokens at all. */
static void singular_hessians_and_awkward_weights_are_survived(void **state)
{
    (void)state;
    const float scales[ROWS] = {0.02f, 0, 1e-41f, 1e-7f, 3e4f, 8e37f, 1, 100};
    const struct assay_matrix w = noise(ROWS, COLS, 1, 4), h = hessian_of(COLS, 0);
    for (size_t i = 0; i < ROWS * COLS; i++)
        w.data[i] *= scales[i / COLS];
    require(assay_algebra_open(&error) == 0);
    for (int kind = 0; kind < 3; kind++) {
        for (size_t i = 0; kind && i < COLS * COLS; i++) {
            const size_t row = i / COLS, col = i % COLS;
            h.data[i] *= kind == 2 || row % 3 == 0 || col % 3 == 0
                             ? 0
                             : (row == 7 ? 1e5f : 1) * (col == 7 ? 1e5f : 1);
        }
        struct assay_factor factor = {0};
        require(assay_moments_factor(&factor, &(struct assay_moments){.matrices = 1, .sums = h}, 0,
                                     false, &error) == 0);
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
            if (!(loss_of(y, usual, h) <=
                  loss_of(round_rows(type, usual, NULL, none).values, usual, h)))
                fail_msg("%s, Hessian of kind %d: feedback does harm", type->name, kind);
        }
        assay_factor_free(&factor);
    }
}

static void a_hessian_that_is_not_finite_is_refused(void **state)
{
    (void)state;
    const struct assay_matrix h = hessian_of(64, 1);
    struct assay_factor factor;
    h.data[5] = NAN;
    require(assay_algebra_open(&error) == 0);
    assert_int_equal(assay_factor_make(&factor, h, scrap(64, sizeof(float)), &error), -1);
    assert_non_null(strstr(error.message, "not finite"));
    assay_factor_free(&factor);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(every_type_loses_what_it_says_and_less_than_without_feedback,
                                  free_scraps),
        cmocka_unit_test_teardown(instruction_sets_agree, free_scraps),
        cmocka_unit_test_teardown(a_shift_moves_the_weights_by_the_inverse_hessian, free_scraps),
        cmocka_unit_test_teardown(singular_hessians_and_awkward_weights_are_survived, free_scraps),
        cmocka_unit_test_teardown(a_hessian_that_is_not_finite_is_refused, free_scraps),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
