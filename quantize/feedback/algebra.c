#include "quantize/feedback/algebra.h"

#include <math.h>

#include "kernels/cpu/blas.h"

enum {
    TILE = 384
};

static const struct assay_blas *blas;

int assay_algebra_open(struct assay_error *err)
{
    blas = assay_blas_open(assay_best_isa(), err);
    if (!blas)
        return assay_fail_machine(err, "%s; only --effort fast with a mix does without",
                                  err->message);
    blas->set_threads(1);
    return 0;
}

struct assay_matrix assay_matrix_new(size_t rows, size_t cols, struct assay_error *err)
{
    return assay_matrix_at(assay_alloc(rows, cols * sizeof(float), err), rows, cols);
}

void assay_matrix_copy(struct assay_matrix to, struct assay_matrix from)
{
    for (size_t r = 0; r < from.rows; r++)
        memcpy(assay_matrix_row(to, r), assay_matrix_row(from, r), from.cols * sizeof(float));
}

static int form_of(struct assay_matrix m)
{
    return m.transposed ? ASSAY_TRANSPOSED : ASSAY_AS_IS;
}

static int depth_of(struct assay_matrix a)
{
    return (int)(a.transposed ? a.rows : a.cols);
}

void assay_product(struct assay_matrix c, float kept, float scale, struct assay_matrix a,
                   struct assay_matrix b)
{
    blas->sgemm(ASSAY_ROW_MAJOR, form_of(a), form_of(b), (int)c.rows, (int)c.cols, depth_of(a),
                scale, a.data, (int)a.stride, b.data, (int)b.stride, kept, c.data, (int)c.stride);
}

/* Some rows of what `m` stands for. */
static struct assay_matrix rows_of(struct assay_matrix m, size_t first, size_t count)
{
    return m.transposed ? assay_matrix_part(m, 0, first, m.rows, count)
                        : assay_matrix_part(m, first, 0, count, m.cols);
}

static void add_tiles(struct assay_matrix c, float scale, struct assay_matrix a,
                      struct assay_matrix b, bool square)
{
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (size_t row = 0; row < c.rows; row += TILE)
        for (size_t col = 0; col < c.cols; col += TILE) {
            const struct assay_matrix tile = assay_matrix_part(c, row, col,
                                                               assay_min(TILE, c.rows - row),
                                                               assay_min(TILE, c.cols - col)),
                                      left = rows_of(a, row, tile.rows);
            if (!square || col > row)
                assay_product(tile, 1, scale, left,
                              assay_transposed(rows_of(assay_transposed(b), col, tile.cols)));
            else if (col == row)
                blas->ssyrk(ASSAY_ROW_MAJOR, ASSAY_UPPER, form_of(left), (int)tile.rows,
                            depth_of(left), scale, left.data, (int)left.stride, 1, tile.data,
                            (int)tile.stride);
        }
}

void assay_add_product(struct assay_matrix c, float scale, struct assay_matrix a,
                       struct assay_matrix b)
{
    add_tiles(c, scale, a, b, false);
}

void assay_add_square(struct assay_matrix c, float scale, struct assay_matrix a)
{
    add_tiles(c, scale, a, assay_transposed(a), true);
}

/* With rows and columns in reverse order, u is the inverse of the lower Cholesky factor; and what
 * is lower here is upper to Fortran. */
bool assay_inverse_root(struct assay_matrix u, struct assay_matrix h)
{
    const size_t n = h.rows, last = n * n - 1;
    for (size_t r = 0; r < n; r++)
        for (size_t c = 0; c < n; c++)
            u.data[last - r * n - c] = c >= r ? assay_matrix_row(h, r)[c] : 0;
    int side = (int)n, problem = 0;
    blas->spotrf("U", &side, u.data, &side, &problem, 1);
    if (!problem)
        blas->strtri("U", "N", &side, u.data, &side, &problem, 1, 1);
    bool finite = true;
    for (size_t i = 0; 2 * i <= last; i++) {
        const float early = u.data[i], late = u.data[last - i];
        finite &= isfinite(early) && isfinite(late);
        u.data[i] = late;
        u.data[last - i] = early;
    }
    return !problem && finite;
}
