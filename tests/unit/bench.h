/* A test bench for single operations. A test describes one with views of host memory, operands
 * being F32; the bench moves it to a back end, runs it, and brings back the result as floats. */
#ifndef ASSAY_TESTS_UNIT_BENCH_H
#define ASSAY_TESTS_UNIT_BENCH_H

#include "kernels/area.h"
#include "tests/unit/support.h"

/* Seeded values of the given spread, which fp16 holds exactly, stored as `type`. */
struct assay_view random_matrix(enum assay_type_id type, size_t rows, size_t cols, float spread);

/* Filled with NaN, so that a value that is not written shows. */
struct assay_view blank_matrix(enum assay_type_id type, size_t rows, size_t cols);

struct assay_view as_matmul_input(struct assay_view view, bool guarded);

/* [rows][cols] */
float *values_of(struct assay_view view);

/* `op->indices` has one entry for each row of the result. ROUTE and SQUARES give no floats: their
 * results are copied back to where `op` points. */
float *run_on(struct assay_backend *backend, const struct assay_op *op);

/* Checks `op` against `expected`, [rows][cols], within `tolerance` of each row's largest value.
 * With `gpu` NULL it is the plain C that is checked, and every other instruction set must match its
 * bits. */
void verify(struct assay_backend *gpu, const struct assay_op *op, const double *expected,
            double tolerance);

/* Lists a test twice. With a state, it is the GPU's turn. */
#define ON_BOTH(test)                                                                              \
    {#test " on the CPU", test, NULL, free_scraps, NULL},                                          \
    {                                                                                              \
#test " on the GPU", test, NULL, free_scraps, &error                                       \
    }

static inline struct assay_backend *device_for(void **state)
{
    return *state ? gpu_or_skip() : NULL;
}

#endif
