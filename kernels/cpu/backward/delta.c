/* CONVOLVE and DELTA, backward, for whole sequences. */
#include "kernels/cpu/delta.h"

#include <math.h>

#include "kernels/cpu/backward/recurrence.h"
#include "kernels/recurrent.h"
#include "kernels/slopes.h"

/* A task owns one span. */
static int convolve(void *context, size_t index, void *scratch, struct assay_error *err)
{
    (void)scratch;
    (void)err;
    const struct assay_backward_job *job = context;
    const struct assay_op *op = job->op;
    const struct assay_span *span = &op->sequences.spans[index];
    const size_t taps = op->weight.cols, dilation = assay_dilation(op);
    assert(span->position == 0);
    for (size_t t = 0; t < (size_t)span->rows; t++) {
        const size_t row = (size_t)span->first_row + t, seen = assay_min(taps, t / dilation + 1);
        const float *dy = assay_view_row(&job->d->out, row);
        for (size_t c = 0; c < op->in.cols; c++) {
            const float *newest = assay_float_row(&op->weight, c) + taps - 1;
            float sum = op->bias.data ? assay_float_row(&op->bias, 0)[c] : 0;
            for (size_t back = 0; back < seen; back++)
                sum += *(newest - back) * assay_float_row(&op->in, row - back * dilation)[c];
            const float d_sum =
                op->activation == ASSAY_SILU ? dy[c] * assay_swish_slope(sum, 1, 0) : dy[c];
            for (size_t back = 0; back < seen; back++)
                assay_float_row(&job->d->in, row - back * dilation)[c] += *(newest - back) * d_sum;
        }
    }
    return 0;
}

void assay_convolve_backward_cpu(struct assay_backend *backend, const struct assay_op *op,
                                 const struct assay_op *d)
{
    assay_backward_spread(backend, op, d, convolve, op->sequences.span_count, 0);
}

/* Of one token's members in struct assay_delta_token, with a decay for each row of the state. */
struct token_gradients {
    float query[ASSAY_MAX_DELTA_HEAD], key[ASSAY_MAX_DELTA_HEAD], value[ASSAY_MAX_DELTA_HEAD];
    double decays[ASSAY_MAX_DELTA_HEAD];
    float rate;
};

/* With G as the diagonal matrix of `decays`, the forward step is: miss = v - k G S;
 * S' = G S + k^T (rate miss); out = q S'. */
static void rule_backward(struct token_gradients *d, float *d_state, const float *d_out,
                          const struct assay_delta_token *token, const float *decays,
                          const float *state, const float *next, size_t size)
{
    float miss[ASSAY_MAX_DELTA_HEAD], d_change[ASSAY_MAX_DELTA_HEAD] = {0};
    memcpy(miss, token->value, size * sizeof *miss);
    for (size_t i = 0; i < size; i++) {
        assay_add_scaled(miss, -decays[i] * token->key[i], state + i * size, size);
        assay_add_scaled(d_state + i * size, token->query[i], d_out, size);
        assay_add_scaled(d_change, token->key[i], d_state + i * size, size);
    }
    for (size_t j = 0; j < size; j++)
        d->value[j] = token->rate * d_change[j];
    d->rate = (float)assay_dot(d_change, miss, size);
    for (size_t i = 0; i < size; i++) {
        float *d_row = d_state + i * size;
        d->query[i] = (float)assay_dot(next + i * size, d_out, size);
        d->key[i] = (float)(token->rate * assay_dot(d_row, miss, size) -
                            decays[i] * assay_dot(state + i * size, d->value, size));
        assay_add_scaled(d_row, -token->key[i], d->value, size);
        d->decays[i] = assay_dot(d_row, state + i * size, size);
        for (size_t j = 0; j < size; j++)
            d_row[j] *= decays[i];
    }
}

/* Of y = length x / |x|, for one head. */
static void length_backward(float *dx, const float *dy, const float *x, const struct assay_op *op,
                            double length)
{
    const size_t size = op->head_dim;
    const double squares = assay_delta_epsilon(op) + assay_dot(x, x, size),
                 factor = length / sqrt(squares), along = assay_dot(x, dy, size) / squares;
    for (size_t i = 0; i < size; i++)
        dx[i] += (float)(factor * (dy[i] - x[i] * along));
}

/* Each value of `alpha` sets the decay of a whole head, or of one row of its state. */
static void decays_backward(const struct assay_backward_job *job, const double *d_decays,
                            const float *decays, size_t row, size_t head)
{
    const struct assay_op *op = job->op;
    const bool by_channel = assay_decays_by_channel(op);
    const size_t size = op->head_dim, run = by_channel ? 1 : size;
    const float a =
        by_channel ? *assay_float_row(&op->delta.a, head) : assay_float_row(&op->delta.a, 0)[head];
    for (size_t first = 0; first < size; first += run) {
        const size_t col = (head * size + first) / run;
        const float step = assay_float_row(&op->delta.alpha, row)[col] +
                           assay_float_row(&op->delta.dt_bias, 0)[col];
        double sum = 0;
        for (size_t i = first; i < first + run; i++)
            sum += d_decays[i];
        assay_float_row(&job->d->delta.alpha, row)[col] +=
            (float)sum * decays[first] * a * assay_sigmoid(step);
    }
}

static void step_forward(const struct assay_recurrence *recurrence, float *state, size_t row)
{
    float out[ASSAY_MAX_DELTA_HEAD];
    assay_delta_step(recurrence->job->cpu, out, state, recurrence->job->op, row, recurrence->head);
}

static void step_backward(const struct assay_recurrence *recurrence, float *d_state,
                          const float *state, const float *next, size_t row)
{
    const struct assay_backward_job *job = recurrence->job;
    const struct assay_op *op = job->op;
    const size_t head = recurrence->head, size = op->head_dim,
                 query = assay_delta_key_head(op, head) * size,
                 key = query + assay_delta_key_heads(op) * size;
    struct assay_delta_token token;
    struct token_gradients d;
    float decays[ASSAY_MAX_DELTA_HEAD];
    assay_read_delta_token(&token, op, row, head);
    for (size_t i = 0; i < size; i++)
        decays[i] = assay_decays_by_channel(op)
                        ? assay_channel_decay(op, row, head, head * size + i)
                        : token.decay;
    rule_backward(&d, d_state, assay_float_row(&job->d->out, row) + head * size, &token, decays,
                  state, next, size);

    const float *x = assay_view_row(&op->in, row);
    float *dx = assay_view_row(&job->d->in, row);
    length_backward(dx + query, d.query, x + query, op, op->scale);
    length_backward(dx + key, d.key, x + key, op, 1);
    assay_add_scaled(dx + (token.value - x), 1, d.value, size);
    decays_backward(job, d.decays, decays, row, head);
    assay_float_row(&job->d->delta.beta, row)[head] += d.rate * token.rate * (1 - token.rate);
}

/* A task owns one key head of one span, with the value heads that share it. */
static int key_head_backward(void *context, size_t index, void *scratch, struct assay_error *err)
{
    (void)err;
    const struct assay_backward_job *job = context;
    const struct assay_op *op = job->op;
    const size_t size = op->head_dim, key_heads = assay_delta_key_heads(op);
    for (size_t head = 0; head < op->out.cols / size; head++) {
        const struct assay_recurrence recurrence = {job, head, size * size, step_forward,
                                                    step_backward};
        if (assay_delta_key_head(op, head) == index % key_heads)
            assay_recurrence_backward(&recurrence, &op->sequences.spans[index / key_heads],
                                      scratch);
    }
    return 0;
}

void assay_delta_backward_cpu(struct assay_backend *backend, const struct assay_op *op,
                              const struct assay_op *d)
{
    assay_backward_spread(backend, op, d, key_head_backward,
                          op->sequences.span_count * assay_delta_key_heads(op),
                          assay_recurrence_bytes(op, op->head_dim * op->head_dim));
}
