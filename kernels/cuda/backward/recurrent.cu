/* DELTA and SCAN, backward. With G as the diagonal matrix of a token's decays, both are
 *
 *     miss = v - k G S;   S' = G S + k^T (rate miss);   out = q S'
 *
 * but that a scan's miss is v alone. Its q is C, its k is B, and its rate is the step.
 *
 * No state is stored. The columns of S evolve apart from each other, and once every miss is known,
 * so do its rows. So a warp takes one column or row through its span, forward as S and back as dS.
 * The gradient of a row's log decay is the sum of q dq + k (dk of reading S - dk of writing S) over
 * that token and all later ones, as in gated linear attention (Yang and others, 2024). What a
 * token reads of its own writing cancels there, and is left out for accuracy. */
#include "kernels/cuda/items.cuh"
#include "kernels/recurrent.h"

namespace
{

/* Of one head of one token. */
struct scalars {
    float q_scale, k_scale, rate;
};

struct recurrence {
    rows in, d_out;
    const assay_span *spans;
    bool is_delta;
    int heads, key_heads, group; /* so many neighbouring heads share a key head */
    int size, width;             /* S has `size` rows of `width` */
    int q_at, k_at, v_at;        /* in a row of `in` */

    /* In the workspace, by token and head. The first three have `size` values for each, and the
     * next two `width`. The decays end as the gradients of their logarithms. */
    float *decays, *d_q, *d_k, *miss, *d_change;
    scalars *of_token;

    recurrence(const assay_op *op, const assay_op *d)
        : in(op->in), d_out(d->out), spans(op->sequences.spans),
          is_delta(op->kind == ASSAY_OP_DELTA), heads((int)(op->out.cols / op->head_dim)),
          size((int)(is_delta ? op->head_dim : op->heads.size)), width((int)op->head_dim)
    {
        const int inner = (int)op->out.cols, keys = (in.cols - inner) / 2;
        key_heads = keys / size;
        group = is_delta ? (int)assay_delta_group(op) : heads / key_heads;
        q_at = is_delta ? 0 : inner + keys;
        k_at = is_delta ? keys : inner;
        v_at = is_delta ? 2 * keys : 0;
        const size_t count = op->out.rows * heads;
        decays = (float *)d->workspace;
        d_q = decays + count * size;
        d_k = d_q + count * size;
        miss = d_k + count * size;
        d_change = miss + count * width;
        of_token = (scalars *)(d_change + count * width);
    }

    static size_t bytes(const assay_op *op)
    {
        const size_t size = op->kind == ASSAY_OP_DELTA ? op->head_dim : op->heads.size;
        return op->out.rows * (op->out.cols / op->head_dim) *
               ((3 * size + 2 * op->head_dim) * sizeof(float) + sizeof(scalars));
    }

    __device__ __forceinline__ int key_head(int head) const
    {
        return head / group % key_heads;
    }
};

/* Where the values of one head of one token are. */
struct token {
    const float *q, *k, *v, *d_out;
    float *decays, *d_q, *d_k, *miss, *d_change;
    scalars &own;

    __device__ __forceinline__ token(const recurrence &r, size_t row, int head)
        : q(r.in.row<float>(row) + r.q_at + r.key_head(head) * r.size), k(q + r.k_at - r.q_at),
          v(r.in.row<float>(row) + r.v_at + head * r.width),
          d_out(r.d_out.row<float>(row) + head * r.width), own(r.of_token[row * r.heads + head])
    {
        const size_t number = row * r.heads + head;
        decays = r.decays + number * r.size;
        d_q = r.d_q + number * r.size;
        d_k = r.d_k + number * r.size;
        miss = r.miss + number * r.width;
        d_change = r.d_change + number * r.width;
    }
};

/* What gives the decay of row `i` of a head's state: exp(a softplus(step)). */
struct decay_source {
    float a, step;
    int col; /* of the step, in `alpha` or `dt` */

    __device__ __forceinline__ decay_source(const assay_op &op, size_t row, int head, int i)
    {
        if (op.kind == ASSAY_OP_SCAN) {
            col = head;
            a = *assay_floats_at(&op.scan.a, head);
            step =
                assay_floats_at(&op.scan.dt, row)[col] + assay_floats_at(&op.scan.dt_bias, 0)[col];
            return;
        }
        const bool by_channel = assay_decays_by_channel(&op);
        col = by_channel ? head * (int)op.head_dim + i : head;
        a = by_channel ? *assay_floats_at(&op.delta.a, head)
                       : assay_floats_at(&op.delta.a, 0)[head];
        step =
            assay_floats_at(&op.delta.alpha, row)[col] + assay_floats_at(&op.delta.dt_bias, 0)[col];
    }
};

/* The squared length that a delta net divides a query or a key by. The warp must call it. */
__device__ __forceinline__ float squared_length(const assay_op &op, const float *head)
{
    return shared_dot(head, head, (int)op.head_dim) +
           (assay_decays_by_channel(&op) ? op.epsilon : 1e-6f);
}

/* A warp owns one head of one token. */
__global__ void prepare_kernel(item_grid grid, recurrence r, const assay_op op)
{
    const item at(grid);
    if (!at.exists)
        return;
    const token t(r, at.row, at.col);
    for (int i = at.lane; i < r.size; i += WARP) {
        const decay_source source(op, at.row, at.col, i);
        t.decays[i] = assay_exponential(source.a * assay_softplus(source.step));
    }
    scalars own = {1, 1, assay_softplus(decay_source(op, at.row, at.col, 0).step)};
    if (r.is_delta)
        own = {op.scale / sqrtf(squared_length(op, t.q)), 1 / sqrtf(squared_length(op, t.k)),
               assay_sigmoid(assay_floats_at(&op.delta.beta, at.row)[at.col])};
    if (at.lane == 0)
        t.own = own;
}

/* One column or row of S or of dS, which a warp's lanes share: N values to each. */
template <int N> struct state_line {
    float values[N] = {};
    int count;

    __device__ __forceinline__ state_line(int count) : count(count)
    {
    }

    /* Calls visit(value, its index) for this lane's values. */
    template <typename Visit> __device__ __forceinline__ void each(Visit visit)
    {
#pragma unroll
        for (int n = 0; n < N; n++)
            if (const int i = n * WARP + threadIdx.x % WARP; i < count)
                visit(values[n], i);
    }

    __device__ __forceinline__ void add_scaled(float scale, const float *x)
    {
        each([&](float &value, int i) { value += scale * x[i]; });
    }

    __device__ __forceinline__ float dot(const float *x)
    {
        float sum = 0;
        each([&](float &value, int i) { sum += value * x[i]; });
        return warp_reduce(sum, add());
    }
};

/* A warp owns column `at.col` of head `at.row`. It finds each token's miss, and the gradient of
 * rate times that. */
template <int N> __global__ void columns_kernel(item_grid grid, recurrence r)
{
    const item at(grid);
    if (!at.exists)
        return;
    const assay_span span = r.spans[blockIdx.y];
    state_line<N> state(r.size), d_state(r.size);
    for (int row = span.first_row; row < span.first_row + span.rows; row++) {
        const token t(r, row, (int)at.row);
        float miss = t.v[at.col];
        if (r.is_delta) {
            state.each([&](float &value, int i) { value *= t.decays[i]; });
            miss -= t.own.k_scale * state.dot(t.k);
            state.add_scaled(t.own.k_scale * t.own.rate * miss, t.k);
        }
        if (at.lane == 0)
            t.miss[at.col] = miss;
    }
    for (int row = span.first_row + span.rows; row-- > span.first_row;) {
        const token t(r, row, (int)at.row);
        d_state.add_scaled(t.own.q_scale * t.d_out[at.col], t.q);
        const float d_change = t.own.k_scale * d_state.dot(t.k);
        if (r.is_delta)
            d_state.add_scaled(-t.own.k_scale * t.own.rate * d_change, t.k);
        d_state.each([&](float &value, int i) { value *= t.decays[i]; });
        if (at.lane == 0)
            t.d_change[at.col] = d_change;
    }
}

/* A warp owns row `at.col` of head `at.row`. It finds that value of each token's gradients of the
 * scaled q and k, and of the log decays. */
template <int N> __global__ void rows_kernel(item_grid grid, recurrence r)
{
    const item at(grid);
    if (!at.exists)
        return;
    const assay_span span = r.spans[blockIdx.y];
    const int i = at.col;
    state_line<N> state(r.width), d_state(r.width);
    for (int row = span.first_row; row < span.first_row + span.rows; row++) {
        const token t(r, row, (int)at.row);
        const float decay = t.decays[i];
        state.each([&](float &value, int) { value *= decay; });
        const float of_reading = r.is_delta ? -t.own.rate * state.dot(t.d_change) : 0;
        const float of_earlier = state.dot(t.d_out);
        state.add_scaled(t.own.k_scale * t.k[i] * t.own.rate, t.miss);
        if (at.lane == 0) {
            t.d_q[i] = of_earlier;
            t.d_k[i] = of_reading;
        }
    }
    float d_log_decay = 0; /* in the first lane */
    for (int row = span.first_row + span.rows; row-- > span.first_row;) {
        const token t(r, row, (int)at.row);
        const float decay = t.decays[i], q = t.own.q_scale * t.q[i], k = t.own.k_scale * t.k[i],
                    of_later = t.own.rate * d_state.dot(t.miss),
                    of_itself = t.own.rate * shared_dot(t.miss, t.d_out, r.width);
        d_state.add_scaled(q, t.d_out);
        if (r.is_delta)
            d_state.add_scaled(-k * t.own.rate, t.d_change);
        d_state.each([&](float &value, int) { value *= decay; });
        __syncwarp(); /* every lane has read the decay */
        if (at.lane == 0) {
            d_log_decay += q * t.d_q[i] + k * (t.d_k[i] - of_later);
            t.decays[i] = d_log_decay;
            t.d_q[i] += k * of_itself;
            t.d_k[i] += of_later + q * of_itself;
        }
    }
}

/* A warp owns one head of one token, and adds to the gradients of its values and its gates. */
__global__ void values_kernel(item_grid grid, recurrence r, const assay_op op, const assay_op d)
{
    const item at(grid);
    if (!at.exists)
        return;
    const token t(r, at.row, at.col);
    const float rate = t.own.rate, d_rate = shared_dot(t.d_change, t.miss, r.width),
                skip = r.is_delta ? 0 : *assay_floats_at(&op.scan.d, at.col);
    float *d_v = assay_floats_at(&d.in, at.row) + r.v_at + at.col * r.width;
    for (int j = at.lane; j < r.width; j += WARP)
        d_v[j] += rate * t.d_change[j] + skip * t.d_out[j];

    const bool by_channel = r.is_delta && assay_decays_by_channel(&op);
    float *d_steps =
        r.is_delta ? assay_floats_at(&d.delta.alpha, at.row) : assay_floats_at(&d.scan.dt, at.row);
    float d_step = 0;
    for (int i = at.lane; i < r.size; i += WARP) {
        const decay_source source(op, at.row, at.col, i);
        const float term = t.decays[i] * source.a * assay_sigmoid(source.step);
        if (by_channel)
            d_steps[source.col] += term;
        d_step += term;
    }
    d_step = warp_reduce(d_step, add());
    if (at.lane != 0)
        return;
    if (r.is_delta)
        assay_floats_at(&d.delta.beta, at.row)[at.col] += d_rate * rate * (1 - rate);
    else
        d_step += d_rate * assay_sigmoid(decay_source(op, at.row, at.col, 0).step);
    if (!by_channel)
        d_steps[at.col] += d_step;
}

/* A warp owns one head of q or of k in one token, and takes the heads that share it in turn. A
 * delta net scales x to y = length x / |x|. */
__global__ void keys_kernel(item_grid grid, recurrence r, const assay_op op, rows d_in)
{
    const item at(grid);
    if (!at.exists)
        return;
    const bool is_key = at.col >= r.key_heads;
    const int key_head = at.col % r.key_heads,
              first = (is_key ? r.k_at : r.q_at) + key_head * r.size;
    const float *x = r.in.row<float>(at.row) + first;
    float *dx = d_in.row<float>(at.row) + first;
    const float squares = r.is_delta ? squared_length(op, x) : 1;
    for (int head = 0; head < r.heads; head++) {
        if (r.key_head(head) != key_head)
            continue;
        const token t(r, at.row, head);
        const float *dy = is_key ? t.d_k : t.d_q, scale = is_key ? t.own.k_scale : t.own.q_scale,
                    along = r.is_delta ? shared_dot(x, dy, r.size) / squares : 0;
        for (int i = at.lane; i < r.size; i += WARP)
            dx[i] += scale * (dy[i] - x[i] * along);
    }
}

void recurrence_backward(assay_backend *backend, const assay_op *op, const assay_op *d)
{
    constexpr int FEW = ASSAY_MAX_DELTA_HEAD / WARP, MOST = ASSAY_MAX_HEAD / WARP;
    static_assert(MOST * WARP >= ASSAY_MAX_SCAN_STATE, "a column must fit too");
    const char *name = "recurrence_backward";
    const recurrence r(op, d);
    const item_grid heads(op->out.rows, r.heads, WARP);
    launch_items(backend, name, prepare_kernel, heads, r, *op);
    launch_items(backend, name, r.size <= FEW * WARP ? columns_kernel<FEW> : columns_kernel<MOST>,
                 item_grid(r.heads, r.width, WARP).for_each_span(op), r);
    launch_items(backend, name, r.width <= FEW * WARP ? rows_kernel<FEW> : rows_kernel<MOST>,
                 item_grid(r.heads, r.size, WARP).for_each_span(op), r);
    launch_items(backend, name, values_kernel, heads, r, *op, *d);
    launch_items(backend, name, keys_kernel, item_grid(op->out.rows, 2 * r.key_heads, WARP), r, *op,
                 d->in);
}

} // namespace

void assay_add_recurrent_backward_cuda(assay_backend *backend, const assay_type *)
{
    backend->backward[ASSAY_OP_DELTA] = {recurrence_backward, recurrence::bytes, nullptr};
    backend->backward[ASSAY_OP_SCAN] = {recurrence_backward, recurrence::bytes, nullptr};
}
