#include "quantize/feedback/factor.h"

#include <math.h>

enum {
    ATTEMPTS = 12
};

static size_t last_panel(size_t cols)
{
    return (cols - 1) / ASSAY_PANEL * ASSAY_PANEL;
}

/* From the last panel to the first, each taken out of those before it. */
static bool decompose(struct assay_matrix h, float *spare)
{
    for (size_t end = h.cols, at; end; end = at) {
        at = last_panel(end);
        const size_t n = end - at;
        const struct assay_matrix corner = assay_matrix_part(h, at, at, n, n),
                                  above = assay_matrix_part(h, 0, at, at, n),
                                  u = assay_matrix_at(spare, n, n),
                                  root = assay_matrix_at(spare + n * n, at, n);
        if (!assay_inverse_root(u, corner))
            return false;
        assay_matrix_copy(corner, u);
        memset(root.data, 0, at * n * sizeof(float));
        assay_add_product(root, 1, above, assay_transposed(u));
        assay_add_square(assay_matrix_part(h, 0, 0, at, at), -1, root);
        for (size_t r = 0; r < at; r++)
            memset(assay_matrix_row(above, r), 0, n * sizeof(float));
        assay_add_product(above, 1, root, u);
    }
    return true;
}

static void derive_pulls(struct assay_factor *factor)
{
    const size_t cols = factor->parts.cols;
    float least = INFINITY;
    for (size_t j = 0; j < cols; j++)
        least = fminf(least, assay_matrix_row(factor->parts, j)[j]);
    factor->unit = 1 / ((double)least * least);
    for (size_t j = 0; j < cols; j++) {
        const size_t at = last_panel(j + 1);
        const float *u = assay_matrix_row(factor->parts, j), share = least / u[j];
        factor->weights[j] = fmaxf(share * share, 1e-9f);
        for (size_t k = at; k < assay_min(at + ASSAY_PANEL, cols); k++)
            assay_matrix_row(factor->pulls, j)[k - at] = k > j ? u[k] / u[j] : 0;
    }
}

int assay_factor_make(struct assay_factor *factor, struct assay_matrix hessian,
                      const float *damping, struct assay_error *err)
{
    const size_t cols = hessian.cols;
    *factor = (struct assay_factor){.parts = assay_matrix_new(cols, cols, err),
                                    .pulls = assay_matrix_new(cols, ASSAY_PANEL, err),
                                    .weights = assay_alloc(cols, sizeof(float), err)};
    if (!factor->parts.data || !factor->pulls.data || !factor->weights)
        return -1;
    float more = 0; /* as a share of the diagonal */
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        assay_matrix_copy(factor->parts, hessian);
        for (size_t j = 0; j < cols; j++)
            assay_matrix_row(factor->parts, j)[j] +=
                damping[j] + more * assay_matrix_row(hessian, j)[j];
        if (decompose(factor->parts, factor->pulls.data)) {
            derive_pulls(factor);
            return 0;
        }
        more = more > 0 ? 10 * more : 1e-5f;
    }
    return assay_fail(err, "its inputs on the calibration text are too large or not finite");
}

void assay_factor_free(struct assay_factor *factor)
{
    free(factor->parts.data);
    free(factor->pulls.data);
    free(factor->weights);
    *factor = (struct assay_factor){0};
}

void assay_factor_solve(struct assay_matrix c, const struct assay_factor *factor,
                        struct assay_matrix spare)
{
    for (size_t end = c.cols, at; end; end = at) {
        at = last_panel(end);
        spare.cols = end - at;
        const struct assay_matrix panel = assay_matrix_part(c, 0, at, c.rows, spare.cols),
                                  u = assay_matrix_part(factor->parts, at, at, spare.cols,
                                                        spare.cols);
        assay_product(assay_matrix_part(c, 0, 0, c.rows, at), 1, -1, panel,
                      assay_transposed(assay_matrix_part(factor->parts, 0, at, at, spare.cols)));
        assay_product(spare, 0, 1, panel, assay_transposed(u));
        assay_product(panel, 0, 1, spare, u);
    }
}
