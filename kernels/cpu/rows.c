/* The CPU's operations that treat each row alone. Each is a function of one row that reads like its
 * formula in ops.h. */
#include "kernels/cpu/rows.h"

#include "base/elementary.h"
#include "base/memory.h"
#include "gguf/rounding.h"
#include "kernels/cpu/internal.h"
#include "kernels/guard.h"
#include "kernels/hadamard.h"
#include "kernels/ops/info.h"
#include "kernels/round.h"
#include "kernels/signs.h"
#include "kernels/streams.h"

/* `spare` has room for one row of the result, in floats. */
typedef void row_function(const struct assay_cpu *cpu, const struct assay_op *op, size_t row,
                          float *spare);

/* Rounds a finished row as the GPU would, if that is this back end's arithmetic. */
static void settle(const struct assay_cpu *cpu, const struct assay_view *out, float *y,
                   size_t count)
{
    if (!cpu->like_gpu || !out->matmul_input)
        return;
    float peak = 0;
    for (size_t i = 0; i < count; i++)
        peak = assay_peak(peak, y[i]);
    float scale = out->row_scale ? assay_guard_scale(peak) : 1, inverse = 1 / scale;
    for (size_t i = 0; i < count; i++)
        y[i] *= inverse;
    cpu->loops->narrow(y, count);
    for (size_t i = 0; i < count; i++)
        y[i] *= scale;
}

static void decode_row(const struct assay_cpu *cpu, const struct assay_op *op, size_t row,
                       float *spare)
{
    (void)cpu;
    op->in.type->decode(spare, assay_view_row(&op->in, row), op->in.cols);
    op->out.type->round(assay_view_row(&op->out, row), spare, op->out.cols);
}

static void gather_row(const struct assay_cpu *cpu, const struct assay_op *op, size_t row,
                       float *spare)
{
    (void)cpu;
    float *y = assay_view_row(&op->out, row);
    size_t from = op->indices ? (size_t)op->indices[row] : row;
    op->in.type->decode(spare, assay_view_row(&op->in, from), op->in.cols);
    for (size_t i = 0; i < op->out.cols; i++)
        y[i] = op->accumulate ? y[i] + op->scale * spare[i] : op->scale * spare[i];
}

/* The mean of x - centre, or of its square. Four running sums hide the latency of an addition. */
static double moment(const float *x, size_t count, float centre, bool squared)
{
    double sums[4] = {0};
    for (size_t i = 0; i < count; i += 4)
        for (size_t lane = 0; lane < 4; lane++) {
            double term = i + lane < count ? x[i + lane] - centre : 0;
            sums[lane] += squared ? term * term : term;
        }
    return ((sums[0] + sums[1]) + (sums[2] + sums[3])) / (double)count;
}

static void normalize(float *y, const float *x, size_t count, const float *gain,
                      const struct assay_op *op)
{
    const float *bias = op->bias.data;
    float centre = op->centre ? (float)moment(x, count, 0, false) : 0;
    float factor = (float)(1 / sqrt(moment(x, count, centre, true) + op->epsilon));
    for (size_t i = 0; i < count; i++)
        y[i] = (x[i] - centre) * factor * (gain ? gain[i] : 1);
    for (size_t i = 0; bias && i < count; i++)
        y[i] += bias[i];
}

static void norm_row(const struct assay_cpu *cpu, const struct assay_op *op, size_t row,
                     float *spare)
{
    float *y = assay_view_row(&op->out, row);
    normalize(op->accumulate ? spare : y, assay_view_row(&op->in, row), op->out.cols,
              op->weight.data, op);
    for (size_t i = 0; op->accumulate && i < op->out.cols; i++)
        y[i] += spare[i];
    settle(cpu, &op->out, y, op->out.cols);
}

static void group_norm_row(const struct assay_cpu *cpu, const struct assay_op *op, size_t row,
                           float *spare)
{
    (void)spare;
    const float *x = assay_view_row(&op->in, row);
    float *y = assay_view_row(&op->out, row);
    const size_t size = op->weight.cols;
    for (size_t group = 0; group < op->weight.rows; group++)
        normalize(y + group * size, x + group * size, size, assay_view_row(&op->weight, group), op);
    settle(cpu, &op->out, y, op->out.cols);
}

static float held_within(float x, float limit)
{
    return x > limit ? limit : x < -limit ? -limit : x;
}

static void activate_row(const struct assay_cpu *cpu, const struct assay_op *op, size_t row,
                         float *spare)
{
    float *y = assay_view_row(&op->out, row);
    if (op->activation == ASSAY_IDENTITY)
        memcpy(y, assay_view_row(&op->in, row), op->out.cols * sizeof *y);
    else
        cpu->loops->activate(op->head_dim ? spare : y, assay_view_row(&op->in, row), op->in.cols,
                             op->activation, op->scale);
    for (size_t i = 0; op->head_dim && i < op->out.cols; i++)
        y[i] = spare[i / op->head_dim];
    const float *factor = op->factor.data ? assay_view_row(&op->factor, row) : NULL;
    if (factor && op->activation == ASSAY_CLAMPED)
        for (size_t i = 0; i < op->out.cols; i++)
            y[i] *= held_within(factor[i], 7) + 1;
    else if (factor && op->activation == ASSAY_CLAMPED_SILU)
        for (size_t i = 0; i < op->out.cols; i++)
            y[i] *= held_within(factor[i], op->scale);
    else if (factor)
        for (size_t i = 0; i < op->out.cols; i++)
            y[i] *= factor[i];
    settle(cpu, &op->out, y, op->out.cols);
}

static void round_row(const struct assay_cpu *cpu, const struct assay_op *op, size_t row,
                      float *spare)
{
    (void)spare;
    const float *x = assay_view_row(&op->in, row);
    float *y = assay_view_row(&op->out, row);
    if (op->rounding == ASSAY_TO_E4M3) {
        for (size_t i = 0; i < op->out.cols; i++)
            y[i] = assay_rounded_to_e4m3(x[i], op->scale);
        return;
    }
    size_t run = op->rounding < ASSAY_IN_32S ? op->out.cols : op->rounding;
    for (size_t first = 0; first < op->out.cols; first += run) {
        float peak = 0;
        for (size_t i = first; i < first + run; i++)
            peak = assay_peak(peak, x[i]);
        for (size_t i = first; i < first + run; i++)
            y[i] = assay_rounded(x[i], peak, op->rounding);
    }
    settle(cpu, &op->out, y, op->out.cols);
}

static void rope_pairs(float *head, const float *angles, size_t pairs, bool adjacent)
{
    for (size_t j = 0; j < pairs; j++) {
        float *a = head + (adjacent ? 2 * j : j), *b = a + (adjacent ? 1 : pairs);
        float cosine = angles[2 * j], sine = angles[2 * j + 1], first = *a;
        *a = first * cosine - *b * sine;
        *b = first * sine + *b * cosine;
    }
}

void assay_hadamard_transform(float *x, size_t count, size_t n)
{
    for (size_t half = 1; half < n; half *= 2)
        for (size_t first = 0; first < count; first += 2 * half)
            for (size_t i = first; i < first + half; i++) {
                float a = x[i], b = x[i + half];
                x[i] = a + b;
                x[i + half] = a - b;
            }
    float factor = 1 / sqrtf((float)n);
    for (size_t i = 0; i < count; i++)
        x[i] *= factor;
}

static void flip_signs(float *x, size_t count, const struct assay_heads_settings *heads)
{
    for (size_t i = 0; heads->signs && i < count; i++)
        x[i] *= assay_sign((uint32_t)(i & (heads->hadamard - 1)));
}

static void heads_row(const struct assay_cpu *cpu, const struct assay_op *op, size_t row,
                      float *spare)
{
    const struct assay_heads_settings *heads = &op->heads;
    size_t cols = op->out.cols;
    op->in.type->decode(spare, assay_view_row(&op->in, row), cols);
    for (float *head = spare; head < spare + cols; head += heads->size) {
        if (op->weight.data || heads->normed)
            normalize(head, head, heads->size, op->weight.data, op);
        if (heads->angles.data)
            rope_pairs(head + heads->nope_dims,
                       assay_view_row(&heads->angles, (size_t)op->indices[row]),
                       heads->angles.cols / 2, heads->adjacent);
    }
    if (heads->hadamard) {
        flip_signs(spare, cols, heads);
        assay_hadamard_transform(spare, cols, heads->hadamard);
        flip_signs(spare, cols, heads);
    }
    settle(cpu, &op->out, spare, cols);
    op->out.type->round(assay_view_row(&op->out, op->slots ? (size_t)op->slots[row] : row), spare,
                        cols);
}

static void hadamard_row(const struct assay_cpu *cpu, const struct assay_op *op, size_t row,
                         float *spare)
{
    const float *x = assay_view_row(&op->in, row), *before = op->weight.data,
                *after = op->factor.data;
    const int cols = (int)op->out.cols;
    for (int i = 0; i < cols; i++)
        spare[i] = x[assay_regrouped_col(i, cols, (int)op->heads.size, (int)op->head_dim)] *
                   (before ? before[i] : 1);
    assay_hadamard_transform(spare, op->out.cols, op->heads.hadamard);
    float *y = assay_view_row(&op->out, row);
    for (int i = 0; i < cols; i++)
        y[i] = spare[i] * (after ? after[i] : 1);
    settle(cpu, &op->out, y, op->out.cols);
}

static void combine_row(const struct assay_cpu *cpu, const struct assay_op *op, size_t row,
                        float *spare)
{
    (void)cpu;
    float *y = assay_view_row(&op->out, row);
    memset(spare, 0, op->out.cols * sizeof *spare);
    for (size_t pick = row * op->routing.used; pick < (row + 1) * op->routing.used; pick++) {
        const float *x = assay_view_row(&op->in, pick), weight = assay_pick_weight(op, pick);
        for (size_t i = 0; i < op->out.cols; i++)
            spare[i] += weight * x[i];
    }
    for (size_t i = 0; i < op->out.cols; i++)
        y[i] = (op->accumulate ? y[i] : 0) + op->scale * spare[i];
}

static void dots_row(const struct assay_cpu *cpu, const struct assay_op *op, size_t row,
                     float *spare)
{
    (void)cpu;
    (void)spare;
    const float *x = assay_view_row(&op->in, row), *factor = assay_view_row(&op->factor, row);
    float *y = assay_view_row(&op->out, row);
    const size_t size = op->in.cols / op->out.cols;
    for (size_t part = 0; part < op->out.cols; part++) {
        double sum = 0;
        for (size_t i = part * size; i < (part + 1) * size; i++)
            sum += (double)x[i] * factor[i];
        y[part] = (float)(op->scale * sum);
    }
}

static void inject_row(const struct assay_cpu *cpu, const struct assay_op *op, size_t row,
                       float *spare)
{
    (void)cpu;
    (void)spare;
    const float *x = assay_view_row(&op->in, row);
    float *y = assay_view_row(&op->out, row);
    for (size_t part = 0; part < op->factor.cols; part++, y += op->in.cols) {
        const float weight = op->scale * assay_inject_gate(op, row, part);
        for (size_t i = 0; i < op->in.cols; i++)
            y[i] = (op->accumulate ? y[i] : 0) + weight * x[i];
    }
}

static void mix_row(const struct assay_cpu *cpu, const struct assay_op *op, size_t row,
                    float *spare)
{
    const float *x = assay_view_row(&op->in, row), *gates = assay_view_row(&op->factor, row);
    float *y = assay_view_row(&op->out, row);
    const size_t size = op->out.cols;
    const float share = (float)size / (float)op->in.cols;
    for (size_t first = 0; first < op->in.cols; first += size) {
        cpu->loops->activate(spare, gates + first, size, ASSAY_SIGMOID, 0);
        for (size_t i = 0; i < size; i++)
            y[i] = (first ? y[i] : 0) + share * (spare[i] * x[first + i]);
    }
    settle(cpu, &op->out, y, size);
}

static size_t index_of(float value, const float *x, size_t count)
{
    size_t at = 0;
    while (at < count && x[at] != value)
        at++;
    return at;
}

static void score_row(const struct assay_cpu *cpu, const struct assay_op *op, size_t row,
                      float *spare)
{
    (void)spare;
    size_t count = op->in.cols;
    const float *logits = assay_view_row(&op->in, row);
    const float *base = op->base_logits.data ? assay_view_row(&op->base_logits, row) : logits;
    float top = cpu->loops->largest(logits, count), base_top = cpu->loops->largest(base, count);
    struct assay_logit_sums sums = cpu->loops->sum_logits(logits, top, base, base_top, count);

    struct assay_score *score = assay_view_row(&op->out, row);
    double kld = sums.gap / sums.exp_y + assay_log(sums.exp_x / sums.exp_y);
    if (!isfinite(kld)) {
        *score = (struct assay_score){NAN, NAN, NAN, 0};
        return;
    }
    score->nll = (float)(assay_log(sums.exp_x) - (logits[op->indices[row]] - top));
    score->base_nll = (float)(assay_log(sums.exp_y) - (base[op->indices[row]] - base_top));
    score->kld = kld > 0 ? (float)kld : 0;
    score->same_top = index_of(top, logits, count) == index_of(base_top, base, count);
}

static row_function *const row_functions[ASSAY_OP_LIMIT] = {
    [ASSAY_OP_DECODE] = decode_row,     [ASSAY_OP_GATHER] = gather_row,
    [ASSAY_OP_NORM] = norm_row,         [ASSAY_OP_ACTIVATE] = activate_row,
    [ASSAY_OP_HEADS] = heads_row,       [ASSAY_OP_SCORE] = score_row,
    [ASSAY_OP_COMBINE] = combine_row,   [ASSAY_OP_ROUND] = round_row,
    [ASSAY_OP_HADAMARD] = hadamard_row, [ASSAY_OP_DOTS] = dots_row,
    [ASSAY_OP_INJECT] = inject_row,     [ASSAY_OP_GROUP_NORM] = group_norm_row,
    [ASSAY_OP_MIX] = mix_row,
};

static int run_rows(void *context, size_t index, void *spare, struct assay_error *err)
{
    (void)err;
    const struct assay_cpu_job *job = context;
    size_t end = assay_min((index + 1) * job->rows_per_task, assay_op_rows(job->op));
    for (size_t row = index * job->rows_per_task; row < end; row++)
        row_functions[job->op->kind](job->cpu, job->op, row, spare);
    return 0;
}

void assay_rows_cpu(struct assay_backend *backend, const struct assay_op *op)
{
    size_t rows_per_task = assay_ceil_div(16384, op->in.cols);
    assay_cpu_spread(backend, op, run_rows, assay_ceil_div(assay_op_rows(op), rows_per_task),
                     rows_per_task, op->out.cols * sizeof(float));
}
