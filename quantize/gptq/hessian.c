#include "quantize/gptq/hessian.h"

enum {
    NOISE_STEP = 13, /* rows from one that is rounded to the next */
};

const enum assay_rounding assay_byte_roundings[] = {ASSAY_IN_32S, ASSAY_IN_64S, ASSAY_IN_256S};

static size_t rows_of_sums(size_t cols, size_t matrices)
{
    return (matrices + (matrices > 1)) * cols;
}

size_t assay_hessian_bytes(size_t cols, size_t matrices)
{
    return rows_of_sums(cols, matrices) * cols * sizeof(float);
}

static int allocate(struct assay_hessian *hessian, size_t cols, struct assay_error *err)
{
    const size_t rows = hessian->keeps_inputs ? cols : rows_of_sums(cols, hessian->matrices);
    hessian->counts = assay_alloc(hessian->matrices, sizeof(double), err);
    hessian->noise = assay_matrix_at(assay_alloc(ASSAY_ROUNDINGS * cols, sizeof(float), err),
                                     ASSAY_ROUNDINGS, cols);
    hessian->sums = assay_zeros_in(&hessian->memory, hessian->main_thread, rows, cols, err);
    return hessian->sums.data && hessian->counts && hessian->noise.data ? 0 : -1;
}

int assay_hessian_open(struct assay_hessian *hessian, struct assay_pool_thread *main_thread,
                       size_t cols, size_t matrices, size_t sink_every, struct assay_error *err)
{
    *hessian = (struct assay_hessian){
        .main_thread = main_thread, .matrices = matrices, .sink_every = sink_every};
    return allocate(hessian, cols, err);
}

int assay_hessian_open_keeping(struct assay_hessian *hessian, struct assay_pool_thread *main_thread,
                               size_t cols, size_t matrices, struct assay_error *err)
{
    *hessian = (struct assay_hessian){
        .main_thread = main_thread, .matrices = matrices, .keeps_inputs = true};
    return allocate(hessian, cols, err);
}

void assay_hessian_free(struct assay_hessian *hessian)
{
    if (hessian->main_thread) {
        assay_area_release(&hessian->memory, hessian->main_thread->backend);
        assay_area_release(&hessian->noise_memory, hessian->main_thread->backend);
        assay_kept_inputs_free(&hessian->inputs, hessian->main_thread->backend);
    }
    free(hessian->counts);
    free(hessian->noise.data);
    assay_buffer_free(&hessian->fetched);
    *hessian = (struct assay_hessian){0};
}

static struct assay_matrix sums_of(const struct assay_hessian *hessian, size_t matrix)
{
    const size_t cols = hessian->sums.cols;
    return assay_matrix_part(hessian->sums, matrix * cols, 0, cols, cols);
}

/* As SQUARES keeps them: a row for each rounding, which ends with the count. */
static struct assay_view noise_sums_at(void *data, size_t cols)
{
    struct assay_view sums = assay_view_of(&assay_types[ASSAY_F64], ASSAY_ROUNDINGS, cols + 1);
    sums.data = data;
    return sums;
}

/* `errors` is scratch, of the shape of `x`. */
static void add_noise(struct assay_hessian *hessian, size_t rounding, struct assay_matrix errors,
                      struct assay_matrix x)
{
    struct assay_pool_thread *main_thread = hessian->main_thread;
    const struct assay_view in = assay_matrix_view(x), out = assay_matrix_view(errors);
    struct assay_view sums = noise_sums_at(hessian->noise_memory.data, x.cols);
    sums.data = assay_view_row(&sums, rounding);
    sums.rows = 1;
    assay_op_run(main_thread->backend,
                 &(struct assay_op){.kind = ASSAY_OP_ROUND,
                                    .name = "noise",
                                    .layer = -1,
                                    .out = out,
                                    .in = in,
                                    .rounding = assay_byte_roundings[rounding]});
    assay_matrix_add(main_thread, errors, 1, -1, x);
    assay_op_run(
        main_thread->backend,
        &(struct assay_op){
            .kind = ASSAY_OP_SQUARES, .name = "noise", .layer = -1, .out = sums, .in = out});
}

int assay_hessian_add_noise(struct assay_hessian *hessian, const struct assay_view *in,
                            struct assay_error *err)
{
    struct assay_pool_thread *main_thread = hessian->main_thread;
    const size_t first = in->rows / 2 % NOISE_STEP, cols = in->cols,
                 rows = assay_ceil_div(in->rows - first, NOISE_STEP);
    const struct assay_matrix all = assay_matrix_in(&main_thread->values, main_thread, in->rows,
                                                    cols, err),
                              some = assay_matrix_in(&main_thread->spare, main_thread, rows, cols,
                                                     err);
    if (!all.data || !some.data)
        return -1;
    const size_t floats_in_row = noise_sums_at(NULL, cols).stride / sizeof(float);
    if (!hessian->noisy_rows &&
        !assay_zeros_in(&hessian->noise_memory, main_thread, ASSAY_ROUNDINGS, floats_in_row, err)
             .data)
        return -1;
    assay_blend(main_thread, (struct assay_blend){.out = all, .in = *in, .scale = 1});
    struct assay_matrix spaced = assay_matrix_part(all, first, 0, rows, cols);
    spaced.stride *= NOISE_STEP;
    assay_matrix_copy(main_thread, some, spaced);
    for (size_t i = 0; i < ASSAY_ROUNDINGS; i++)
        if (cols % assay_byte_roundings[i] == 0)
            add_noise(hessian, i, assay_matrix_part(all, 0, 0, rows, cols), some);
    hessian->noisy_rows += rows;
    return 0;
}

static int fetch_noise(struct assay_hessian *hessian, struct assay_error *err)
{
    struct assay_backend *backend = hessian->main_thread->backend;
    struct assay_view sums = noise_sums_at(NULL, hessian->noise.cols);
    if (assay_buffer_resize(&hessian->fetched, sums.rows * sums.stride, err) != 0 ||
        backend->download(backend, hessian->fetched.data, hessian->noise_memory.data,
                          hessian->fetched.size, err) != 0)
        return -1;
    sums.data = hessian->fetched.data;
    for (size_t i = 0; i < ASSAY_ROUNDINGS; i++)
        for (size_t j = 0; j < hessian->noise.cols; j++)
            assay_matrix_row(hessian->noise, i)[j] =
                (float)((const double *)assay_view_row(&sums, i))[j];
    return 0;
}

struct routed {
    struct assay_hessian *hessian;
    const struct assay_op *matmul;
    struct assay_routing routing; /* on the host */
};

static int add_expert(void *context, size_t expert, struct assay_pool_thread *thread,
                      struct assay_error *err)
{
    const struct routed *job = context;
    return assay_add_picks(sums_of(job->hessian, expert), thread, &thread->values, job->matmul,
                           (size_t)job->routing.starts[expert],
                           (size_t)job->routing.starts[expert + 1], err);
}

static void count_picks(struct assay_hessian *hessian, const struct assay_routing *on_host)
{
    hessian->picks += on_host->picks;
    for (size_t expert = 0; expert < on_host->experts; expert++)
        for (int32_t at = on_host->starts[expert]; at < on_host->starts[expert + 1]; at++) {
            const float weight = on_host->weight[on_host->order[at]];
            hessian->counts[expert] += weight * weight;
        }
}

static int add_routed(struct assay_hessian *hessian, const struct assay_op *matmul,
                      struct assay_error *err)
{
    struct assay_backend *backend = hessian->main_thread->backend;
    const struct assay_routing *routing = &matmul->routing;
    const size_t picks = routing->picks * sizeof(int32_t),
                 starts = (routing->experts + 1) * sizeof(int32_t);
    if (assay_buffer_resize(&hessian->fetched, 2 * picks + starts, err) != 0)
        return -1;
    char *host = hessian->fetched.data;
    struct routed job = {hessian,
                         matmul,
                         {.experts = routing->experts,
                          .picks = routing->picks,
                          .weight = (float *)host,
                          .order = (int32_t *)(host + picks),
                          .starts = (int32_t *)(host + 2 * picks)}};
    if (backend->download(backend, job.routing.weight, routing->weight, picks, err) != 0 ||
        backend->download(backend, job.routing.order, routing->order, picks, err) != 0 ||
        backend->download(backend, job.routing.starts, routing->starts, starts, err) != 0)
        return -1;
    count_picks(hessian, &job.routing);
    if (hessian->keeps_inputs)
        return assay_keep_input(&hessian->inputs, hessian->main_thread, matmul, job.routing.starts,
                                err);
    return assay_pool_for_each(hessian->main_thread, add_expert, &job, routing->experts, err);
}

int assay_hessian_queue_routed(struct assay_hessian *hessian, const struct assay_op *matmul,
                               const struct assay_routing *on_host, struct assay_error *err)
{
    struct routed job = {hessian, matmul, *on_host};
    count_picks(hessian, on_host);
    for (size_t expert = 0; expert < on_host->experts; expert++)
        if (add_expert(&job, expert, hessian->main_thread, err) != 0)
            return -1;
    return 0;
}

/* Most heads give much of their attention to a chunk's first token, so an error in its key or value
 * reaches every token after it, and it counts as much as them all. Counted as one token, it would
 * become the place where GPTQ puts the other tokens' errors. */
int assay_hessian_add(struct assay_hessian *hessian, const struct assay_op *matmul,
                      struct assay_error *err)
{
    if (matmul->routing.experts)
        return add_routed(hessian, matmul, err);
    struct assay_pool_thread *main_thread = hessian->main_thread;
    const struct assay_matrix x =
        assay_matrix_in(&main_thread->values, main_thread, matmul->in.rows, matmul->in.cols, err);
    if (!x.data)
        return -1;
    assay_blend(main_thread,
                (struct assay_blend){
                    .out = x, .in = matmul->in, .scale = 1, .sink_every = hessian->sink_every});
    hessian->counts[0] += (double)x.rows;
    return assay_add_products(main_thread, hessian->sums, x, x, err);
}

/* The sums of one matrix. `data` is NULL after a failure. */
static struct assay_matrix matrix_sums(const struct assay_hessian *hessian,
                                       struct assay_pool_thread *thread, size_t matrix,
                                       struct assay_error *err)
{
    if (hessian->keeps_inputs)
        return assay_sum_kept_inputs(&hessian->inputs, thread, matrix, hessian->sums.cols, err);
    return sums_of(hessian, matrix);
}

static struct assay_matrix total_of(const struct assay_hessian *hessian)
{
    return sums_of(hessian, hessian->keeps_inputs ? 0 : hessian->matrices);
}

/* The prior is the layer's average token, counted cols / 2 times. */
static void add_prior(struct assay_matrix sums, struct assay_pool_thread *thread,
                      const struct assay_hessian *hessian)
{
    assay_matrix_add(thread, sums, 1, 0.5f * (float)sums.cols / (float)hessian->picks,
                     total_of(hessian));
}

int assay_hessian_close(struct assay_hessian *hessian, struct assay_error *err)
{
    if (hessian->noisy_rows && fetch_noise(hessian, err) != 0)
        return -1;
    if (hessian->matrices <= 1)
        return 0;
    for (size_t m = 0; m < hessian->matrices; m++) {
        const struct assay_matrix sums = matrix_sums(hessian, hessian->main_thread, m, err);
        if (!sums.data)
            return -1;
        assay_matrix_add(hessian->main_thread, total_of(hessian), 1, 1, sums);
    }
    for (size_t m = 0; !hessian->keeps_inputs && m < hessian->matrices; m++)
        add_prior(sums_of(hessian, m), hessian->main_thread, hessian);
    return 0;
}

int assay_hessian_factor(struct assay_factor *factor, struct assay_pool_thread *thread,
                         const struct assay_hessian *hessian, size_t matrix, bool looked_up,
                         struct assay_error *err)
{
    const struct assay_matrix sums = matrix_sums(hessian, thread, matrix, err);
    if (!sums.data)
        return -1;
    if (hessian->keeps_inputs)
        add_prior(sums, thread, hessian);
    return assay_factor_make(factor, thread, sums, looked_up ? 1 : 0.15f, err);
}
