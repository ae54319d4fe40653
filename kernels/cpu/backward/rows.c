/* The backward kernels of the operations that treat each row alone. Each is a function of one row.
 */
#include <math.h>

#include "base/random.h"
#include "kernels/cpu/backward/backward.h"
#include "kernels/cpu/routing.h"
#include "kernels/cpu/rows.h"
#include "kernels/hadamard.h"
#include "kernels/ops/info.h"
#include "kernels/slopes.h"
#include "kernels/streams.h"

/* `spare` has room for two rows of the input or of the result, whichever is longer. */
typedef void row_function(const struct assay_backward_job *job, size_t row, float *spare);

static void gather_row(const struct assay_backward_job *job, size_t row, float *spare)
{
    (void)spare;
    const struct assay_op *op = job->op;
    assay_add_scaled(assay_float_row(&job->d->in, op->indices ? (size_t)op->indices[row] : row),
                     op->scale, assay_view_row(&job->d->out, row), op->out.cols);
}

/* With n = (x - mean) / rms and g = gain * dy: dx = (g - mean(g) - n mean(g n)) / rms. The two
 * plain means are there only if the norm centres. */
static void normalize(const struct assay_backward_job *job, float *dx, const float *dy,
                      const float *x, size_t count)
{
    const struct assay_op *op = job->op;
    const float *gain = op->weight.data;
    float *d_gain = job->d->weight.data;
    double centre = 0, squares = 0, g_sum = 0, gn_sum = 0;
    for (size_t i = 0; op->centre && i < count; i++)
        centre += x[i] / (double)count;
    for (size_t i = 0; i < count; i++) {
        const double g = (double)dy[i] * (gain ? gain[i] : 1);
        squares += (x[i] - centre) * (x[i] - centre);
        g_sum += g;
        gn_sum += g * (x[i] - centre);
    }
    const double inverse_rms = 1 / sqrt(squares / (double)count + op->epsilon),
                 g_mean = op->centre ? g_sum / (double)count : 0,
                 gn_mean = gn_sum * inverse_rms / (double)count;
    for (size_t i = 0; i < count; i++) {
        const double n = (x[i] - centre) * inverse_rms, g = (double)dy[i] * (gain ? gain[i] : 1);
        dx[i] += (float)((g - g_mean - n * gn_mean) * inverse_rms);
        if (d_gain)
            d_gain[i] += (float)(dy[i] * n);
    }
}

static void norm_row(const struct assay_backward_job *job, size_t row, float *spare)
{
    (void)spare;
    normalize(job, assay_view_row(&job->d->in, row), assay_view_row(&job->d->out, row),
              assay_view_row(&job->op->in, row), job->op->out.cols);
}

/* The transpose of RoPE. */
static void rope_back(float *head, const float *angles, size_t pairs, bool adjacent)
{
    for (size_t j = 0; j < pairs; j++) {
        float *a = head + (adjacent ? 2 * j : j), *b = a + (adjacent ? 1 : pairs);
        const float cosine = angles[2 * j], sine = angles[2 * j + 1], first = *a;
        *a = first * cosine + *b * sine;
        *b = *b * cosine - first * sine;
    }
}

/* Only a quantized cache has a Hadamard rotation, and only a persistent one has slots. */
static void heads_row(const struct assay_backward_job *job, size_t row, float *spare)
{
    const struct assay_op *op = job->op;
    const struct assay_heads_settings *heads = &op->heads;
    assert(!heads->hadamard && !op->slots);
    const float *x = assay_view_row(&op->in, row);
    float *dx = assay_view_row(&job->d->in, row);
    memcpy(spare, assay_view_row(&job->d->out, row), op->out.cols * sizeof *spare);
    for (size_t at = 0; at < op->out.cols; at += heads->size) {
        if (heads->angles.data)
            rope_back(spare + at + heads->nope_dims,
                      assay_view_row(&heads->angles, (size_t)op->indices[row]),
                      heads->angles.cols / 2, heads->adjacent);
        if (op->weight.data || heads->normed)
            normalize(job, dx + at, spare + at, x + at, heads->size);
        else
            assay_add_scaled(dx + at, 1, spare + at, heads->size);
    }
}

static void activate_row(const struct assay_backward_job *job, size_t row, float *spare)
{
    const struct assay_op *op = job->op;
    const float *y = assay_view_row(&op->in, row);
    if (op->activation != ASSAY_IDENTITY) {
        job->cpu->loops->activate(spare, y, op->in.cols, op->activation, op->scale);
        y = spare;
    }
    for (size_t col = 0; col < op->in.cols; col++)
        assay_activate_backward_at(op, job->d, row, col, y[col]);
}

/* p = softmax(logits) times the result. */
static float exponentials(const struct assay_isa_loops *loops, float *p, const float *logits,
                          size_t count)
{
    memcpy(p, logits, count * sizeof *p);
    return loops->exponentiate(p, count, 1, loops->largest(p, count));
}

/* With r = sqrt(p) times random signs, r - p sum(r) has the covariance diag(p) - p^T p. It varies
 * far less than the gradient of a sampled token's log-probability, which has that covariance too.
 */
static void fisher_row(const struct assay_backward_job *job, size_t row, float *spare)
{
    const struct assay_op *op = job->op;
    const size_t count = op->in.cols;
    float *p = spare, *roots = spare + count, *dx = assay_view_row(&job->d->in, row);
    const float sum = exponentials(job->cpu->loops, p, assay_view_row(&op->in, row), count);
    uint64_t random = assay_random_stream(0, (uint64_t)op->indices[row]);
    double root_sum = 0;
    for (size_t i = 0; i < count; i++) {
        p[i] /= sum;
        roots[i] = (assay_random(&random) & 1 ? 1.0f : -1.0f) * sqrtf(p[i]);
        root_sum += roots[i];
    }
    for (size_t i = 0; i < count; i++)
        dx[i] += job->d->scale * (roots[i] - p[i] * (float)root_sum);
}

static void score_row(const struct assay_backward_job *job, size_t row, float *spare)
{
    const struct assay_op *op = job->op;
    if (!op->base_logits.data) {
        fisher_row(job, row, spare);
        return;
    }
    const size_t count = op->in.cols;
    float *p = spare, *base = spare + count, *dx = assay_view_row(&job->d->in, row);
    const float sum = exponentials(job->cpu->loops, p, assay_view_row(&op->in, row), count),
                base_sum = exponentials(job->cpu->loops, base,
                                        assay_view_row(&op->base_logits, row), count);
    for (size_t i = 0; i < count; i++)
        dx[i] += job->d->scale * (p[i] / sum - base[i] / base_sum);
}

/* The choice of experts has no gradient, but their weights do. */
static void route_row(const struct assay_backward_job *job, size_t row, float *spare)
{
    const struct assay_op *op = job->op;
    const size_t count = op->routing.experts, used = op->routing.used;
    if (op->gating.share == ASSAY_ALL_ALIKE)
        return;
    const int32_t *experts = op->routing.expert + row * used;
    const float *d_weights = job->d->routing.weight + row * used, *gain = op->weight.data;
    float *shares = spare, *d_shares = memset(spare + count, 0, count * sizeof *spare), sum = 0;
    assay_router_shares(shares, assay_view_row(&op->in, row), count, op->gating.share);
    for (size_t k = 0; k < used; k++) {
        sum += shares[experts[k]];
        d_shares[experts[k]] = d_weights[k] * (gain ? gain[experts[k]] : 1);
    }
    if (!op->gating.unnormalized) {
        sum = fmaxf(sum, 1e-20f);
        const float mean = (float)(assay_dot(shares, d_shares, count) / sum);
        for (size_t k = 0; k < used; k++)
            d_shares[experts[k]] = (d_shares[experts[k]] - mean) / sum;
    }
    const float mean = (float)assay_dot(shares, d_shares, count);
    float *dx = assay_view_row(&job->d->in, row);
    for (size_t e = 0; e < count; e++)
        dx[e] += op->gating.share == ASSAY_BY_SOFTMAX ? shares[e] * (d_shares[e] - mean)
                                                      : shares[e] * (1 - shares[e]) * d_shares[e];
}

static void combine_row(const struct assay_backward_job *job, size_t row, float *spare)
{
    (void)spare;
    const struct assay_op *op = job->op;
    const float *dy = assay_view_row(&job->d->out, row);
    for (size_t pick = row * op->routing.used; pick < (row + 1) * op->routing.used; pick++) {
        assay_add_scaled(assay_view_row(&job->d->in, pick), op->scale * assay_pick_weight(op, pick),
                         dy, op->out.cols);
        if (!op->weight.data)
            job->d->routing.weight[pick] +=
                op->scale * (float)assay_dot(dy, assay_view_row(&op->in, pick), op->out.cols);
    }
}

/* The transform is its own transpose. */
static void hadamard_row(const struct assay_backward_job *job, size_t row, float *spare)
{
    const struct assay_op *op = job->op;
    const float *dy = assay_view_row(&job->d->out, row), *before = op->weight.data,
                *after = op->factor.data;
    const int cols = (int)op->out.cols;
    for (int i = 0; i < cols; i++)
        spare[i] = dy[i] * (after ? after[i] : 1);
    assay_hadamard_transform(spare, op->out.cols, op->heads.hadamard);
    float *dx = assay_view_row(&job->d->in, row);
    for (int i = 0; i < cols; i++)
        dx[assay_regrouped_col(i, cols, (int)op->heads.size, (int)op->head_dim)] +=
            spare[i] * (before ? before[i] : 1);
}

static void dots_row(const struct assay_backward_job *job, size_t row, float *spare)
{
    (void)spare;
    const struct assay_op *op = job->op;
    const float *dy = assay_view_row(&job->d->out, row);
    const size_t size = op->in.cols / op->out.cols;
    for (size_t part = 0, at = 0; part < op->out.cols; part++, at += size) {
        assay_add_scaled(assay_float_row(&job->d->in, row) + at, op->scale * dy[part],
                         assay_float_row(&op->factor, row) + at, size);
        assay_add_scaled(assay_float_row(&job->d->factor, row) + at, op->scale * dy[part],
                         assay_float_row(&op->in, row) + at, size);
    }
}

static void inject_row(const struct assay_backward_job *job, size_t row, float *spare)
{
    (void)spare;
    const struct assay_op *op = job->op;
    const float *x = assay_view_row(&op->in, row), *dy = assay_view_row(&job->d->out, row);
    float *d_logits = assay_view_row(&job->d->factor, row);
    for (size_t part = 0; part < op->factor.cols; part++, dy += op->in.cols) {
        const float gate = assay_inject_gate(op, row, part),
                    slope = assay_inject_slope(op, row, part);
        assay_add_scaled(assay_view_row(&job->d->in, row), op->scale * gate, dy, op->in.cols);
        d_logits[part] += op->scale * slope * (float)assay_dot(dy, x, op->in.cols);
    }
}

static const struct {
    row_function *function;
    bool is_serial; /* several rows may add to one gradient */
} kinds[ASSAY_OP_LIMIT] = {
    [ASSAY_OP_GATHER] = {gather_row, true},    [ASSAY_OP_NORM] = {norm_row, true},
    [ASSAY_OP_HEADS] = {heads_row, true},      [ASSAY_OP_ACTIVATE] = {activate_row, false},
    [ASSAY_OP_SCORE] = {score_row, false},     [ASSAY_OP_ROUTE] = {route_row, false},
    [ASSAY_OP_COMBINE] = {combine_row, false}, [ASSAY_OP_HADAMARD] = {hadamard_row, false},
    [ASSAY_OP_DOTS] = {dots_row, false},       [ASSAY_OP_INJECT] = {inject_row, false},
};

static size_t rows_per_task(const struct assay_op *op)
{
    return kinds[op->kind].is_serial ? assay_op_rows(op) : assay_ceil_div(16384, op->in.cols);
}

static int run_rows(void *context, size_t index, void *spare, struct assay_error *err)
{
    (void)err;
    const struct assay_backward_job *job = context;
    const size_t step = rows_per_task(job->op),
                 end = assay_min((index + 1) * step, assay_op_rows(job->op));
    for (size_t row = index * step; row < end; row++)
        kinds[job->op->kind].function(job, row, spare);
    return 0;
}

void assay_rows_backward_cpu(struct assay_backend *backend, const struct assay_op *op,
                             const struct assay_op *d)
{
    assay_backward_spread(backend, op, d, run_rows,
                          assay_ceil_div(assay_op_rows(op), rows_per_task(op)),
                          2 * assay_max(op->in.cols, op->out.cols) * sizeof(float));
}
