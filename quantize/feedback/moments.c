#include "quantize/feedback/moments.h"

#include "base/parallel.h"
#include "base/sort.h"
#include "kernels/round.h"

enum {
    NOISE_STEP = 13, /* rows from one that is rounded to the next */
    GATHERED_ROWS = 512,
};

const enum assay_rounding assay_byte_roundings[] = {ASSAY_IN_32S, ASSAY_IN_64S, ASSAY_IN_256S};

int assay_moments_open(struct assay_moments *moments, size_t cols, size_t matrices,
                       size_t sink_every, struct assay_error *err)
{
    *moments = (struct assay_moments){
        .matrices = matrices,
        .sink_every = sink_every,
        .sums = assay_matrix_new((matrices + (matrices > 1)) * cols, cols, err),
        .counts = assay_alloc(matrices, sizeof(double), err),
        .noise = assay_matrix_new(ASSAY_ROUNDINGS, cols, err)};
    return moments->sums.data && moments->counts && moments->noise.data ? 0 : -1;
}

void assay_moments_free(struct assay_moments *moments)
{
    free(moments->sums.data);
    free(moments->counts);
    free(moments->noise.data);
    assay_buffer_free(&moments->rows);
    assay_buffer_free(&moments->routing);
    *moments = (struct assay_moments){0};
}

static struct assay_matrix sums_of(const struct assay_moments *moments, size_t matrix)
{
    const size_t cols = moments->sums.cols;
    return assay_matrix_part(moments->sums, matrix * cols, 0, cols, cols);
}

int assay_fetch_rows(struct assay_matrix *rows, struct assay_buffer *memory,
                     struct assay_backend *backend, const struct assay_view *view,
                     struct assay_error *err)
{
    const size_t stored = view->rows * view->stride, floats = view->rows * (view->cols + 1);
    if (assay_buffer_resize(memory, stored + floats * sizeof(float), err) != 0)
        return -1;
    const bool guarded = view->row_scale && view->type->id != ASSAY_F32; /* the CPU sets none */
    float *scales = (float *)(memory->data + stored);
    *rows = assay_matrix_at(scales + view->rows, view->rows, view->cols);
    if (backend->download(backend, memory->data, view->data, stored, err) != 0 ||
        (guarded && backend->download(backend, scales, view->row_scale, view->rows * sizeof *scales,
                                      err) != 0))
        return -1;
#pragma omp parallel for
    for (size_t r = 0; r < view->rows; r++) {
        float *row = assay_matrix_row(*rows, r);
        view->type->decode(row, memory->data + r * view->stride, view->cols);
        for (size_t j = 0; guarded && j < view->cols; j++)
            row[j] *= scales[r];
    }
    return 0;
}

/* Most heads give much of their attention to a chunk's first token, so an error in its key or value
 * reaches every token after it, and it counts as much as them all. Counted as one token, it would
 * become the place where feedback puts the others' errors. */
void assay_stress_sinks(struct assay_matrix rows, const struct assay_moments *moments)
{
    const size_t context = moments->sink_every;
    const float weight = sqrtf((float)context);
    for (size_t r = 0; context && r < rows.rows; r += context)
        for (size_t j = 0; j < rows.cols; j++)
            assay_matrix_row(rows, r)[j] *= weight;
}

static void add_noise(float *noise, const float *x, size_t cols, enum assay_rounding rounding)
{
    for (size_t at = 0; at + rounding <= cols; at += rounding) {
        float peak = 0;
        for (size_t j = at; j < at + rounding; j++)
            peak = assay_peak(peak, x[j]);
        for (size_t j = at; j < at + rounding; j++) {
            const float miss = x[j] - assay_rounded(x[j], peak, rounding);
            noise[j] += miss * miss;
        }
    }
}

struct routed {
    struct assay_moments *moments;
    struct assay_matrix x;
    struct assay_routing routing; /* on the host */
};

static int add_expert(void *context, size_t expert, void *scratch, struct assay_error *err)
{
    (void)err;
    const struct routed *job = context;
    const struct assay_routing *routing = &job->routing;
    const size_t end = (size_t)routing->starts[expert + 1], cols = job->x.cols;
    for (size_t at = (size_t)routing->starts[expert]; at < end; at += GATHERED_ROWS) {
        const struct assay_matrix own =
            assay_matrix_at(scratch, assay_min(GATHERED_ROWS, end - at), cols);
        for (size_t r = 0; r < own.rows; r++) {
            const size_t pick = (size_t)routing->order[at + r];
            const float *x = assay_matrix_row(job->x, pick / (routing->picks / job->x.rows)),
                        weight = routing->weight[pick];
            for (size_t j = 0; j < cols; j++)
                assay_matrix_row(own, r)[j] = weight * x[j];
            job->moments->counts[expert] += weight * weight;
        }
        assay_add_square(sums_of(job->moments, expert), 1, assay_transposed(own));
    }
    return 0;
}

static int add_routed(struct assay_moments *moments, struct assay_matrix x,
                      struct assay_backend *backend, const struct assay_routing *routing,
                      struct assay_error *err)
{
    const size_t picks = routing->picks * sizeof(int32_t),
                 starts = (routing->experts + 1) * sizeof(int32_t);
    if (assay_buffer_resize(&moments->routing, 2 * picks + starts, err) != 0)
        return -1;
    char *host = moments->routing.data;
    moments->picks += routing->picks;
    struct routed job = {moments,
                         x,
                         {.picks = routing->picks,
                          .weight = (float *)host,
                          .order = (int32_t *)(host + picks),
                          .starts = (int32_t *)(host + 2 * picks)}};
    if (backend->download(backend, job.routing.weight, routing->weight, picks, err) != 0 ||
        backend->download(backend, job.routing.order, routing->order, picks, err) != 0 ||
        backend->download(backend, job.routing.starts, routing->starts, starts, err) != 0)
        return -1;
    return assay_parallel(add_expert, &job, routing->experts,
                          GATHERED_ROWS * x.cols * sizeof(float), err);
}

int assay_moments_add(struct assay_matrix *x, struct assay_moments *moments,
                      struct assay_backend *backend, const struct assay_op *product,
                      struct assay_error *err)
{
    if (assay_fetch_rows(x, &moments->rows, backend, &product->in, err) != 0)
        return -1;
    for (size_t r = x->rows / 2 % NOISE_STEP; r < x->rows; r += NOISE_STEP, moments->noisy_rows++)
        for (size_t i = 0; i < ASSAY_ROUNDINGS; i++)
            add_noise(assay_matrix_row(moments->noise, i), assay_matrix_row(*x, r), x->cols,
                      assay_byte_roundings[i]);
    assay_stress_sinks(*x, moments);
    if (product->routing.experts)
        return add_routed(moments, *x, backend, &product->routing, err);
    assay_add_square(moments->sums, 1, assay_transposed(*x));
    moments->counts[0] += (double)x->rows;
    return 0;
}

/* Each expert gets the layer's average token as often as half its columns, at the usual weight. */
void assay_moments_close(struct assay_moments *moments)
{
    assay_buffer_free(&moments->rows);
    if (moments->matrices <= 1)
        return;
    const size_t cols = moments->sums.cols;
    const struct assay_matrix total = sums_of(moments, moments->matrices);
    const float share = 0.5f * (float)cols / (float)moments->picks;
#pragma omp parallel for
    for (size_t r = 0; r < cols; r++) {
        float *all = assay_matrix_row(total, r);
        for (size_t m = 0; m < moments->matrices; m++)
            for (size_t j = r; j < cols; j++)
                all[j] += assay_matrix_row(sums_of(moments, m), r)[j];
        for (size_t m = 0; m < moments->matrices; m++)
            for (size_t j = r; j < cols; j++)
                assay_matrix_row(sums_of(moments, m), r)[j] += share * all[j];
    }
}

int assay_moments_factor(struct assay_factor *factor, const struct assay_moments *moments,
                         size_t matrix, bool looked_up, struct assay_error *err)
{
    const struct assay_matrix hessian = sums_of(moments, matrix);
    const size_t cols = hessian.cols;
    float *damping = assay_alloc(cols, sizeof *damping, err);
    if (!damping)
        return -1;
    for (size_t j = 0; j < cols; j++)
        damping[j] = assay_matrix_row(hessian, j)[j];
    assay_sort_floats(damping, cols);
    const float usual = fmaxf(fmaxf(damping[cols / 2], 1e-7f * damping[cols - 1]), 1e-20f);
    for (size_t j = 0; j < cols; j++)
        damping[j] = looked_up ? usual : 0.15f * usual;
    int status = assay_factor_make(factor, hessian, damping, err);
    free(damping);
    return status;
}
