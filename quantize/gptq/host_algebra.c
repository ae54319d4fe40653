#include "kernels/cpu/blas.h"
#include "quantize/encode/encoders.h"
#include "quantize/gptq/algebra.h"

enum {
    TILE = 384
};

static const struct assay_blas *blas;

static int open_blas(struct assay_error *err)
{
    blas = assay_blas_open(assay_best_isa(), err);
    if (!blas)
        return -1;
    blas->set_threads(1);
    return 0;
}

static void blend(struct assay_backend *backend, const struct assay_blend *job)
{
    (void)backend;
    const struct assay_matrix out = job->out;
    const bool halves = job->in.type->id == ASSAY_F16;
#pragma omp parallel for if (out.rows * out.cols > 1 << 16)
    for (size_t r = 0; r < out.rows; r++) {
        float factor = job->scale, *y = assay_matrix_row(out, r);
        const void *x = assay_view_row(&job->in, assay_blended_row(&factor, job, r));
        for (size_t j = 0; j < out.cols; j++)
            y[j] = (job->kept != 0 ? job->kept * y[j] : 0) +
                   factor *
                       (halves ? assay_from_f16(((const uint16_t *)x)[j]) : ((const float *)x)[j]);
    }
}

static int form_of(struct assay_matrix m)
{
    return m.transposed ? ASSAY_TRANSPOSED : ASSAY_AS_IS;
}

/* Some rows of what `m` stands for. */
static struct assay_matrix rows_of(struct assay_matrix m, size_t first, size_t count)
{
    return m.transposed ? assay_matrix_part(m, 0, first, m.rows, count)
                        : assay_matrix_part(m, first, 0, count, m.cols);
}

static void multiply_tiles(struct assay_matrix c, float kept, float scale, struct assay_matrix a,
                           struct assay_matrix b, bool square)
{
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (size_t row = 0; row < c.rows; row += TILE)
        for (size_t col = 0; col < c.cols; col += TILE) {
            const size_t rows = assay_min(TILE, c.rows - row), cols = assay_min(TILE, c.cols - col);
            const struct assay_matrix left = rows_of(a, row, rows),
                                      right = rows_of(assay_transposed(b), col, cols);
            float *tile = assay_matrix_row(c, row) + col;
            if (!square || col > row)
                blas->sgemm(ASSAY_ROW_MAJOR, form_of(a), form_of(b), (int)rows, (int)cols,
                            assay_depth_of(a), scale, left.data, (int)a.stride, right.data,
                            (int)b.stride, kept, tile, (int)c.stride);
            else if (col == row)
                blas->ssyrk(ASSAY_ROW_MAJOR, ASSAY_UPPER, form_of(a), (int)rows, assay_depth_of(a),
                            scale, left.data, (int)a.stride, kept, tile, (int)c.stride);
        }
}

static void gemm(struct assay_backend *backend, struct assay_matrix c, float kept, float scale,
                 struct assay_matrix a, struct assay_matrix b)
{
    (void)backend;
    multiply_tiles(c, kept, scale, a, b, false);
}

static void add_square(struct assay_backend *backend, struct assay_matrix c, float scale,
                       struct assay_matrix a)
{
    (void)backend;
    multiply_tiles(c, 1, scale, a, assay_transposed(a), true);
}

/* With rows and columns in reverse order, u is the inverse of the lower Cholesky factor; and what
 * is lower here is upper to Fortran. */
static void inverse_root(struct assay_backend *backend, struct assay_matrix u,
                         struct assay_matrix h)
{
    (void)backend;
    const size_t n = h.rows;
    for (size_t r = 0; r < n; r++)
        for (size_t c = 0; c < n; c++)
            assay_matrix_row(u, n - 1 - r)[n - 1 - c] = c >= r ? assay_matrix_row(h, r)[c] : 0;
    int side = (int)n, stride = (int)u.stride, problem = 0;
    blas->spotrf("U", &side, u.data, &stride, &problem, 1);
    if (!problem)
        blas->strtri("U", "N", &side, u.data, &stride, &problem, 1, 1);
    for (size_t r = 0; r < n; r++)
        for (size_t c = 0; c < n && 2 * (r * n + c) < n * n; c++) {
            float *early = assay_matrix_row(u, r) + c,
                  *late = assay_matrix_row(u, n - 1 - r) + n - 1 - c, value = *early;
            *early = *late;
            *late = value;
        }
    if (problem)
        u.data[0] = NAN;
}

/* Encodes the panel of row `r` that starts at the job's column `first`. */
static void round_row(const struct assay_panel_job *job, size_t r, size_t first)
{
    const struct assay_type *type = job->types[r * job->type_count / job->w.rows];
    const struct assay_encoder *encoder = assay_encoder_for(type, assay_best_isa());
    const size_t count = assay_min(job->w.cols - first, ASSAY_PANEL);
    struct assay_panel panel = {.count = (int)count,
                                .block_weights = (int)type->block_weights,
                                .block_bytes = (int)type->block_bytes,
                                .w = job->weights + first,
                                .coefficients = job->coefficients + first * ASSAY_PANEL};
    memcpy(panel.x, assay_matrix_row(job->moved, r) + first, count * sizeof(float));
    job->losses[first / ASSAY_PANEL * job->w.rows + r] += encoder->encode_panel(
        job->out + r * job->out_stride + assay_row_bytes(type, job->at + first), encoder, &panel);
    float *w = assay_matrix_row(job->w, r) + first;
    int finite = 1;
    for (size_t j = 0; j < count; j++) {
        finite &= fabsf(w[j]) < INFINITY;
        w[j] -= panel.x[j];
    }
    if (!finite)
        *job->unusable = 1;
}

static void round_panel(struct assay_backend *backend, const struct assay_panel_job *job)
{
    (void)backend;
    for (size_t first = 0; first < job->w.cols; first += ASSAY_PANEL)
        for (size_t r = 0; r < job->w.rows; r++)
            round_row(job, r, first);
}

const struct assay_algebra assay_host_algebra = {
    .strip_rows = 64,
    .types_at_once = 1,
    .open = open_blas,
    .blend = blend,
    .gemm = gemm,
    .add_square = add_square,
    .inverse_root = inverse_root,
    .round_panel = round_panel,
};
