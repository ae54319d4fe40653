#include "quantize/gptq/hessian.h"

#include "kernels/round.h"

enum {
    NOISE_STEP = 13, /* rows from one that is rounded to the next */
    GATHERED_ROWS = 1024,
};

const enum assay_rounding assay_byte_roundings[] = {ASSAY_IN_32S, ASSAY_IN_64S, ASSAY_IN_256S};

static size_t rows_of_sums(size_t cols, size_t matrices)
{
    return (matrices + (matrices > 1)) * cols;
}

size_t assay_moments_bytes(size_t cols, size_t matrices)
{
    return rows_of_sums(cols, matrices) * cols * sizeof(float);
}

int assay_moments_open(struct assay_moments *moments, struct assay_worker *chief, size_t cols,
                       size_t matrices, size_t sink_every, struct assay_error *err)
{
    *moments = (struct assay_moments){
        .chief = chief,
        .matrices = matrices,
        .sink_every = sink_every,
        .counts = assay_alloc(matrices, sizeof(double), err),
        .noise = assay_matrix_at(assay_alloc(ASSAY_ROUNDINGS * cols, sizeof(float), err),
                                 ASSAY_ROUNDINGS, cols)};
    moments->sums =
        assay_zeros_in(&moments->memory, chief, rows_of_sums(cols, matrices), cols, err);
    return moments->sums.data && moments->counts && moments->noise.data ? 0 : -1;
}

void assay_moments_free(struct assay_moments *moments)
{
    if (moments->chief)
        assay_area_release(&moments->memory, moments->chief->backend);
    free(moments->counts);
    free(moments->noise.data);
    assay_buffer_free(&moments->fetched);
    *moments = (struct assay_moments){0};
}

static struct assay_matrix sums_of(const struct assay_moments *moments, size_t matrix)
{
    const size_t cols = moments->sums.cols;
    return assay_matrix_part(moments->sums, matrix * cols, 0, cols, cols);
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

int assay_moments_add_noise(struct assay_moments *moments, const struct assay_view *in,
                            struct assay_error *err)
{
    struct assay_worker *chief = moments->chief;
    const size_t first = in->rows / 2 % NOISE_STEP, cols = in->cols,
                 rows = assay_ceil_div(in->rows - first, NOISE_STEP);
    struct assay_matrix all = assay_matrix_in(&chief->values, chief, in->rows, cols, err),
                        some = assay_matrix_in(&chief->spare, chief, rows, cols, err);
    if (!all.data || !some.data ||
        assay_buffer_resize(&moments->fetched, rows * cols * sizeof(float), err) != 0)
        return -1;
    assay_blend(chief, (struct assay_blend){.out = all, .in = *in, .scale = 1});
    all = assay_matrix_part(all, first, 0, rows, cols);
    all.stride *= NOISE_STEP;
    assay_matrix_copy(chief, some, all);
    float *x = (float *)moments->fetched.data;
    if (assay_matrix_fetch(x, chief, some, err) != 0)
        return -1;
#pragma omp parallel for collapse(2)
    for (size_t i = 0; i < ASSAY_ROUNDINGS; i++)
        for (size_t at = 0; at < cols; at += ASSAY_IN_256S)
            for (size_t r = 0; r < rows; r++)
                add_noise(assay_matrix_row(moments->noise, i) + at, x + r * cols + at,
                          assay_min(ASSAY_IN_256S, cols - at), assay_byte_roundings[i]);
    moments->noisy_rows += rows;
    return 0;
}

struct routed {
    struct assay_moments *moments;
    const struct assay_op *product;
    struct assay_routing routing; /* on the host */
};

static int add_expert(void *context, size_t expert, struct assay_worker *worker,
                      struct assay_error *err)
{
    const struct routed *job = context;
    const struct assay_op *op = job->product;
    const size_t start = (size_t)job->routing.starts[expert],
                 end = (size_t)job->routing.starts[expert + 1];
    struct assay_matrix own =
        assay_matrix_in(&worker->values, worker, GATHERED_ROWS, op->in.cols, err);
    if (!own.data)
        return -1;
    for (size_t at = start; at < end; at += GATHERED_ROWS) {
        own.rows = assay_min(GATHERED_ROWS, end - at);
        assay_blend(worker,
                    (struct assay_blend){.out = own,
                                         .in = op->in,
                                         .scale = 1,
                                         .picks = op->routing.order + at,
                                         .weights = op->routing.weight,
                                         .picks_per_token = op->routing.picks / op->in.rows});
        assay_add_square(worker, sums_of(job->moments, expert), 1, assay_transposed(own));
    }
    for (size_t at = start; at < end; at++) {
        const float weight = job->routing.weight[job->routing.order[at]];
        job->moments->counts[expert] += weight * weight;
    }
    return 0;
}

static int add_routed(struct assay_moments *moments, const struct assay_op *product,
                      struct assay_error *err)
{
    struct assay_backend *backend = moments->chief->backend;
    const struct assay_routing *routing = &product->routing;
    const size_t picks = routing->picks * sizeof(int32_t),
                 starts = (routing->experts + 1) * sizeof(int32_t);
    if (assay_buffer_resize(&moments->fetched, 2 * picks + starts, err) != 0)
        return -1;
    char *host = moments->fetched.data;
    moments->picks += routing->picks;
    struct routed job = {moments,
                         product,
                         {.weight = (float *)host,
                          .order = (int32_t *)(host + picks),
                          .starts = (int32_t *)(host + 2 * picks)}};
    if (backend->download(backend, job.routing.weight, routing->weight, picks, err) != 0 ||
        backend->download(backend, job.routing.order, routing->order, picks, err) != 0 ||
        backend->download(backend, job.routing.starts, routing->starts, starts, err) != 0)
        return -1;
    return assay_share_out(moments->chief, add_expert, &job, routing->experts, err);
}

/* Most heads give much of their attention to a chunk's first token, so an error in its key or value
 * reaches every token after it, and it counts as much as them all. Counted as one token, it would
 * become the place where feedback puts the others' errors. */
int assay_moments_add(struct assay_moments *moments, const struct assay_op *product,
                      struct assay_error *err)
{
    if (product->routing.experts)
        return add_routed(moments, product, err);
    struct assay_worker *chief = moments->chief;
    const struct assay_matrix x =
        assay_matrix_in(&chief->values, chief, product->in.rows, product->in.cols, err);
    if (!x.data)
        return -1;
    assay_blend(chief,
                (struct assay_blend){
                    .out = x, .in = product->in, .scale = 1, .sink_every = moments->sink_every});
    assay_add_square(chief, moments->sums, 1, assay_transposed(x));
    moments->counts[0] += (double)x.rows;
    return 0;
}

/* Each expert gets the layer's average token as often as half its columns, at the usual weight. */
void assay_moments_close(struct assay_moments *moments)
{
    if (moments->matrices <= 1)
        return;
    const struct assay_matrix total = sums_of(moments, moments->matrices);
    const float share = 0.5f * (float)total.cols / (float)moments->picks;
    for (size_t m = 0; m < moments->matrices; m++)
        assay_matrix_add(moments->chief, total, 1, 1, sums_of(moments, m));
    for (size_t m = 0; m < moments->matrices; m++)
        assay_matrix_add(moments->chief, sums_of(moments, m), 1, share, total);
}

int assay_moments_factor(struct assay_factor *factor, struct assay_worker *worker,
                         const struct assay_moments *moments, size_t matrix, bool looked_up,
                         struct assay_error *err)
{
    return assay_factor_make(factor, worker, sums_of(moments, matrix), looked_up ? 1 : 0.15f, err);
}
