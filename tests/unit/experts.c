/* The operations on routed tokens against their formulas, on the CPU and on the GPU. */
#include "tests/unit/bench.h"

/* Tokens, experts, experts used. The last expert is made unpopular, so that one gets no token. */
static const size_t crowds[][3] = {{1, 2, 1}, {37, 5, 3}, {300, 3, 2}, {129, 70, 8}, {9, 512, 40}};

static struct assay_view router_logits(const size_t *crowd)
{
    struct assay_view logits = random_matrix(ASSAY_F32, crowd[0], crowd[1], 1);
    for (size_t r = 0; r < logits.rows; r++) {
        float *x = assay_view_row(&logits, r);
        x[1] = r % 3 ? x[1] : x[0]; /* a tie */
        x[crowd[1] - 1] = -20;
    }
    return logits;
}

/* An expert's place among a token's picks is the number of experts that beat it. */
static struct assay_routing expected_routing(struct assay_view logits, size_t used)
{
    size_t picks = logits.rows * used, placed = 0;
    struct assay_routing routing = {logits.cols,
                                    used,
                                    picks,
                                    scrap(picks, 4),
                                    scrap(picks, 4),
                                    scrap(picks, 4),
                                    scrap(logits.cols + 1, 4)};
    for (size_t r = 0; r < logits.rows; r++) {
        const float *x = assay_view_row(&logits, r);
        double sum = 0;
        for (size_t e = 0; e < logits.cols; e++) {
            size_t place = 0;
            for (size_t rival = 0; rival < logits.cols; rival++)
                place += x[rival] > x[e] || (x[rival] == x[e] && rival < e);
            if (place < used)
                routing.expert[r * used + place] = (int32_t)e;
            sum += place < used ? exp((double)x[e]) : 0;
        }
        for (size_t pick = r * used; pick < (r + 1) * used; pick++)
            routing.weight[pick] = (float)(exp((double)x[routing.expert[pick]]) / sum);
    }
    for (size_t e = 0; e < logits.cols; e++) {
        for (size_t pick = 0; pick < picks; pick++)
            if (routing.expert[pick] == (int32_t)e)
                routing.order[placed++] = (int32_t)pick;
        routing.starts[e + 1] = (int32_t)placed;
    }
    return routing;
}

static struct assay_backend *backend_for(void **state)
{
    static struct assay_backend *cpu;
    if (!cpu)
        cpu = assay_cpu_open(assay_best_isa(), ASSAY_EXACT, &error);
    require(cpu != NULL);
    return *state ? gpu_or_skip() : cpu;
}

static void route(void **state)
{
    struct assay_backend *backend = backend_for(state);
    for (size_t n = 0; n < ASSAY_COUNT(crowds); n++) {
        struct assay_op op = {.kind = ASSAY_OP_ROUTE, .in = router_logits(crowds[n])};
        struct assay_routing expected = expected_routing(op.in, crowds[n][2]);
        size_t picks = expected.picks;
        op.routing = (struct assay_routing){expected.experts,
                                            expected.used,
                                            picks,
                                            scrap(picks, 4),
                                            scrap(picks, 4),
                                            scrap(picks, 4),
                                            scrap(expected.experts + 1, 4)};
        run_on(backend, &op);
        assert_memory_equal(op.routing.expert, expected.expert, 4 * picks);
        assert_memory_equal(op.routing.order, expected.order, 4 * picks);
        assert_memory_equal(op.routing.starts, expected.starts, 4 * (expected.experts + 1));
        for (size_t pick = 0; pick < picks; pick++)
            assert_true(fabsf(op.routing.weight[pick] - expected.weight[pick]) < 1e-6f);

        /* A broken logit must show in the result, and must not send a token to no expert. */
        ((float *)op.in.data)[0] = NAN;
        run_on(backend, &op);
        assert_true(isnan(op.routing.weight[0]));
        assert_in_range(op.routing.expert[0], 0, expected.experts - 1);
        assert_int_equal(op.routing.starts[expected.experts], picks);
    }
}

static void experts(void **state)
{
    struct assay_backend *gpu = device_for(state);
    static const size_t sizes[][2] = {{8, 8}, {136, 288}, {200, 40}, {24, 544}, {16, 64}};
    for (size_t n = 0; n < 2 * ASSAY_COUNT(crowds); n++) {
        struct assay_routing routing =
            expected_routing(router_logits(crowds[n / 2]), crowds[n / 2][2]);
        size_t outputs = sizes[n / 2][0], inputs = sizes[n / 2][1],
               per_row = n % 2 ? 1 : routing.used;
        struct assay_op op = {
            .kind = ASSAY_OP_EXPERTS,
            .out = blank_matrix(ASSAY_F32, routing.picks, outputs),
            .in =
                as_matmul_input(random_matrix(ASSAY_F32, routing.picks / per_row, inputs, 1), true),
            .weight = random_matrix(inputs % 32 ? ASSAY_F16 : ASSAY_MXFP4,
                                    routing.experts * outputs, inputs, 1),
            .routing = routing};
        for (size_t k = 0; k < inputs; k++) /* a row that needs the guard */
            ((float *)assay_view_row(&op.in, op.in.rows / 2))[k] *= 0x1p18f;
        const float *x = values_of(op.in), *w = values_of(op.weight);
        double *expected = scrap(routing.picks * outputs, sizeof *expected);
        for (size_t i = 0; i < routing.picks * outputs; i++)
            for (size_t k = 0, pick = i / outputs; k < inputs; k++)
                expected[i] +=
                    (double)x[pick / per_row * inputs + k] *
                    w[((size_t)routing.expert[pick] * outputs + i % outputs) * inputs + k];
        verify(gpu, &op, expected, 1e-5);
    }
}

static void combine(void **state)
{
    struct assay_backend *gpu = device_for(state);
    for (size_t n = 0, cols = 8; n < 4; n++, cols = 5 * cols + 8) {
        struct assay_routing routing = expected_routing(router_logits(crowds[n]), crowds[n][2]);
        struct assay_op op = {.kind = ASSAY_OP_COMBINE,
                              .accumulate = true,
                              .out = random_matrix(ASSAY_F32, crowds[n][0], cols, 1),
                              .in = random_matrix(ASSAY_F32, routing.picks, cols, 1),
                              .scale = 0.22f,
                              .routing = routing};
        const float *before = values_of(op.out), *x = values_of(op.in);
        double *expected = scrap(op.out.rows * cols, sizeof *expected);
        for (size_t i = 0; i < op.out.rows * cols; i++)
            expected[i] = before[i];
        for (size_t i = 0; i < routing.picks * cols; i++)
            expected[i / cols / routing.used * cols + i % cols] +=
                (double)op.scale * routing.weight[i / cols] * x[i];
        verify(gpu, &op, expected, 1e-6);
    }
}

static void check_squares(struct assay_backend *backend, struct assay_routing routing, size_t rows,
                          size_t cols)
{
    size_t matrices = assay_max(routing.experts, 1), picks = routing.experts ? routing.picks : rows;
    struct assay_op op = {.kind = ASSAY_OP_SQUARES,
                          .out = blank_matrix(ASSAY_F64, matrices, cols + 1),
                          .in = as_matmul_input(random_matrix(ASSAY_F32, rows, cols, 1), true),
                          .routing = routing};
    for (size_t k = 0; k < cols; k++)
        ((float *)op.in.data)[k] *= 0x1p16f;
    const float *x = values_of(op.in);
    double *expected = scrap(matrices * (cols + 1), sizeof *expected);
    for (size_t pick = 0; pick < picks; pick++)
        for (size_t i = 0; i <= cols; i++)
            expected[(routing.experts ? (size_t)routing.expert[pick] : 0) * (cols + 1) + i] +=
                i < cols ? pow(x[pick / (picks / rows) * cols + i], 2) : 1;
    for (size_t i = 0; i < matrices * (cols + 1); i++)
        ((double *)assay_view_row(&op.out, i / (cols + 1)))[i % (cols + 1)] = 7;
    run_on(backend, &op);
    for (size_t i = 0; i < matrices * (cols + 1); i++) {
        double found = ((const double *)assay_view_row(&op.out, i / (cols + 1)))[i % (cols + 1)];
        assert_true(fabs(found - 7 - expected[i]) <= 1e-6 * (1 + expected[i]));
    }
}

static void squares(void **state)
{
    struct assay_backend *backend = backend_for(state);
    for (size_t n = 0, cols = 3; n < 4; n++, cols = 4 * cols + n) {
        struct assay_routing routing = expected_routing(router_logits(crowds[n]), crowds[n][2]);
        check_squares(backend, (struct assay_routing){0}, crowds[n][0], cols);
        check_squares(backend, routing, crowds[n][0], cols);
        check_squares(backend, routing, routing.picks, cols);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {ON_BOTH(route), ON_BOTH(experts), ON_BOTH(combine),
                                       ON_BOTH(squares)};
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
