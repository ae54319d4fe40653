#include "quantize/gptq/factor.h"

#include "base/sort.h"

enum {
    ATTEMPTS = 12
};

static size_t last_panel(size_t cols)
{
    return (cols - 1) / ASSAY_PANEL * ASSAY_PANEL;
}

/* The weights follow the coefficients, so that one copy moves both. */
static int lay_out(struct assay_factor *factor, struct assay_pool_thread *thread, size_t cols,
                   size_t part_rows, struct assay_error *err)
{
    const struct assay_matrix all =
        assay_zeros_in(&thread->factor, thread, ASSAY_PANEL + 1 + part_rows, cols, err);
    if (!all.data)
        return -1;
    *factor = (struct assay_factor){
        .parts = assay_matrix_at(part_rows ? assay_matrix_row(all, ASSAY_PANEL + 1) : NULL,
                                 part_rows, cols),
        .coefficients = assay_matrix_at(all.data, cols, ASSAY_PANEL),
        .weights = assay_matrix_row(all, ASSAY_PANEL),
        .unit = 1};
    return 0;
}

size_t assay_factor_bytes(size_t cols)
{
    return (ASSAY_PANEL + 1 + cols) * cols * sizeof(float);
}

/* From the last panel to the first, each taken out of those before it. Each U goes to the
 * coefficients as well. `root` is as tall as the Hessian, and a panel wide. */
static void decompose(struct assay_pool_thread *thread, const struct assay_factor *factor,
                      struct assay_matrix root)
{
    const struct assay_matrix h = factor->parts;
    for (size_t end = h.cols, at; end; end = at) {
        root.rows = at = last_panel(end);
        const size_t n = root.cols = end - at;
        const struct assay_matrix corner = assay_matrix_part(h, at, at, n, n),
                                  above = assay_matrix_part(h, 0, at, at, n),
                                  u = assay_matrix_part(factor->coefficients, at, 0, n, n);
        thread->algebra->inverse_root(thread->backend, u, corner);
        assay_matrix_copy(thread, corner, u);
        assay_gemm(thread, root, 0, 1, above, assay_transposed(u));
        assay_add_square(thread, assay_matrix_part(h, 0, 0, at, at), -1, root);
        assay_gemm(thread, above, 0, 1, root, u);
    }
}

/* Turns the rows of each U, on the host, into coefficients and the weights after them. Returns the
 * unit, or 0 if a value is not finite. */
static double derive_coefficients(float *rows, size_t cols)
{
    float least = INFINITY, *weights = rows + cols * ASSAY_PANEL;
    int finite = 1;
    for (size_t j = 0; j < cols; j++) {
        float *u = rows + j * ASSAY_PANEL;
        const float own = weights[j] = u[j % ASSAY_PANEL];
        least = fminf(least, own);
        for (size_t k = 0; k < ASSAY_PANEL; k++) {
            finite &= fabsf(u[k] / own) < INFINITY;
            u[k] = k > j % ASSAY_PANEL ? u[k] / own : 0;
        }
    }
    for (size_t j = 0; j < cols; j++)
        weights[j] = fmaxf(least / weights[j] * (least / weights[j]), 1e-9f);
    return finite ? 1 / ((double)least * least) : 0;
}

/* The median of the diagonal, but never a negligible value; NaN if one is not finite. */
static float diagonal_median(const float *diagonal, float *spare, size_t cols)
{
    for (size_t j = 0; j < cols; j++)
        if (!isfinite(diagonal[j]))
            return NAN;
    assay_sort_floats(memcpy(spare, diagonal, cols * sizeof *spare), cols);
    return fmaxf(fmaxf(spare[cols / 2], 1e-7f * spare[cols - 1]), 1e-20f);
}

/* `host` has room for the coefficients, the weights and the diagonal. */
static int factor_with(struct assay_factor *factor, struct assay_pool_thread *thread,
                       struct assay_matrix hessian, float damping, float *host,
                       struct assay_error *err)
{
    struct assay_backend *backend = thread->backend;
    const size_t cols = hessian.cols;
    const struct assay_matrix spare =
                                  assay_matrix_in(&thread->spare, thread, cols, ASSAY_PANEL, err),
                              column = assay_matrix_at(spare.data, cols, 1);
    float *diagonal = host + cols * (ASSAY_PANEL + 1);
    if (!spare.data || lay_out(factor, thread, cols, cols, err) != 0)
        return -1;
    assay_matrix_copy(thread, column, assay_diagonal(hessian));
    if (assay_matrix_fetch(diagonal, thread, column, err) != 0)
        return -1;
    damping *= diagonal_median(diagonal, host, cols);
    float more = 0; /* as a share of the diagonal */
    for (int attempt = 0; attempt < ATTEMPTS && !isnan(damping); attempt++) {
        for (size_t j = 0; j < cols; j++)
            host[j] = diagonal[j] + (damping + more * diagonal[j]);
        backend->upload(backend, column.data, host, cols * sizeof *host);
        assay_matrix_copy(thread, factor->parts, hessian);
        assay_matrix_copy(thread, assay_diagonal(factor->parts), column);
        decompose(thread, factor, spare);
        if (assay_matrix_fetch(host, thread, factor->coefficients, err) != 0)
            return -1;
        factor->unit = derive_coefficients(host, cols);
        if (factor->unit > 0) {
            backend->upload(backend, factor->coefficients.data, host,
                            cols * (ASSAY_PANEL + 1) * sizeof *host);
            return 0;
        }
        more = more > 0 ? 10 * more : 1e-5f;
    }
    return assay_fail(err, "its inputs on the calibration text are too large or not finite");
}

int assay_factor_make(struct assay_factor *factor, struct assay_pool_thread *thread,
                      struct assay_matrix hessian, float damping, struct assay_error *err)
{
    float *host = assay_alloc(hessian.cols, (ASSAY_PANEL + 2) * sizeof *host, err);
    if (!host)
        return -1;
    const int status = factor_with(factor, thread, hessian, damping, host, err);
    free(host);
    return status;
}

int assay_factor_identity(struct assay_factor *factor, struct assay_pool_thread *thread,
                          size_t cols, struct assay_error *err)
{
    if (lay_out(factor, thread, cols, 0, err) != 0)
        return -1;
    float *ones = assay_alloc(cols, sizeof *ones, err);
    if (!ones)
        return -1;
    for (size_t j = 0; j < cols; j++)
        ones[j] = 1;
    thread->backend->upload(thread->backend, factor->weights, ones, cols * sizeof *ones);
    free(ones);
    return 0;
}

int assay_factor_solve(struct assay_pool_thread *thread, struct assay_matrix c,
                       const struct assay_factor *factor, struct assay_error *err)
{
    struct assay_matrix spare = assay_matrix_in(&thread->spare, thread, c.rows, ASSAY_PANEL, err);
    if (!spare.data)
        return -1;
    for (size_t end = c.cols, at; end; end = at) {
        at = last_panel(end);
        const size_t n = spare.cols = end - at;
        const struct assay_matrix panel = assay_matrix_part(c, 0, at, c.rows, n),
                                  u = assay_matrix_part(factor->parts, at, at, n, n);
        assay_gemm(thread, assay_matrix_part(c, 0, 0, c.rows, at), 1, -1, panel,
                   assay_transposed(assay_matrix_part(factor->parts, 0, at, at, n)));
        assay_gemm(thread, spare, 0, 1, panel, assay_transposed(u));
        assay_gemm(thread, panel, 0, 1, spare, u);
    }
    return 0;
}
