#include "eval/audit/bounds.h"

#include <math.h>

/* All are relative. A few dozen roundings of fp32, or an approximate exponential: */
static const double fp32_slack = 2e-5;
/* Adding to a value that was already there, once for each run of a long sum: */
static const double addition_slack = 2e-6;
/* Tensor cores cut their sums short rather than rounding them, so the error grows with each term:
 */
static const double matmul_slack = 5e-5, slack_per_term = 1.5e-8;
/* The weights of attention rounded to fp16, and the least step that they then have: */
static const double fp16_slack = 6e-4, fp16_least = 0x1p-25;
/* A score's own error, against the lengths of its query and key: */
static const double score_slack = 2e-6;
/* A quantized block whose fp16 scale rounds the other way: */
static const double scale_slack = 2e-3;

double assay_length(const float *x, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += isfinite(x[i]) ? (double)x[i] * x[i] : 0;
    return sqrt(sum);
}

static double row_length(const struct assay_view *view, size_t row)
{
    return view->data ? assay_length(assay_view_row(view, row), view->cols) : 0;
}

static double longest_head(const struct assay_view *cache, size_t size)
{
    double longest = 0;
    for (size_t r = 0; r < cache->rows; r++)
        for (size_t col = 0; col < cache->cols; col += size)
            longest =
                fmax(longest, assay_length((const float *)assay_view_row(cache, r) + col, size));
    return longest;
}

/* From the starts of some rows. */
static double weight_size(const struct assay_view *weight)
{
    float x[1024];
    size_t cols = assay_min(weight->cols, ASSAY_COUNT(x)), rows = assay_min(weight->rows, 64);
    double sum = 0;
    for (size_t i = 0; i < rows; i++) {
        weight->type->decode(x, assay_view_row(weight, i * weight->rows / rows), cols);
        sum += pow(assay_length(x, cols), 2);
    }
    return sqrt(sum / (double)(rows * cols));
}

/* Of the matrices that the spans of a DELTA start from. */
static double largest_state(const struct assay_snapshot *snapshot, const struct assay_op *op)
{
    const struct assay_view before =
        assay_held_view(snapshot, snapshot->op.state, ASSAY_PIECE_STATE);
    double largest = 0;
    for (size_t i = 0; i < op->attention.span_count; i++) {
        const struct assay_span *span = &op->attention.spans[i];
        if (span->position == 0)
            continue;
        const struct assay_view own =
            assay_view_rows(before, (size_t)span->cache_row / op->attention.context, 1);
        largest =
            fmax(largest, longest_head(&own, op->attention.head_dim * op->attention.head_dim));
    }
    return largest;
}

struct assay_bounds assay_bounds_of(const struct assay_snapshot *snapshot,
                                    const struct assay_reference *reference)
{
    const struct assay_op *op = &reference->op;
    struct assay_bounds bounds = {
        .snapshot = snapshot, .reference = reference, .segment = op->out.cols};
    if (op->kind == ASSAY_OP_HEADS)
        bounds.segment = op->heads.size;
    if (assay_matmul_count(op))
        bounds.weight_size = weight_size(&op->weight);
    if (op->kind == ASSAY_OP_GATED)
        bounds.other_size = op->other.data ? weight_size(&op->other) : bounds.weight_size;
    if (op->kind == ASSAY_OP_ATTENTION) {
        bounds.segment = assay_value_size(op);
        bounds.longest_key = longest_head(&op->other, op->attention.head_dim);
        bounds.longest_value = longest_head(&op->third, bounds.segment);
    }
    if (op->kind == ASSAY_OP_DELTA) {
        const struct assay_view values =
            assay_view_cols(op->in, op->in.cols - op->out.cols, op->out.cols);
        bounds.segment = op->attention.head_dim;
        bounds.longest_value = longest_head(&values, bounds.segment) + largest_state(snapshot, op);
    }
    return bounds;
}

/* The sum may cancel, so it is judged by the size that it would have if it did not. */
static double matmul_bound(const struct assay_bounds *bounds, size_t row, const float *before)
{
    const struct assay_op *op = &bounds->reference->op;
    const float *y = assay_view_row(&op->out, row);
    double scale = op->kind == ASSAY_OP_MATMUL ? fabsf(op->scale) : 1, added = 0;
    for (size_t i = 0; i < op->out.cols; i++) {
        double step = y[i] - (before ? before[i] : 0);
        added += isfinite(step) ? step * step : 0;
    }
    double typical = row_length(&op->in, row * op->in.rows / op->out.rows) * bounds->weight_size *
                     sqrt((double)op->out.cols);
    return (matmul_slack + slack_per_term * (double)op->in.cols) *
           fmax(sqrt(added), scale * (typical + row_length(&op->bias, 0)));
}

/* Each factor has a matmul's error. No activation is larger than its argument, or steeper than
 * 1.13. */
static double gated_bound(const struct assay_bounds *bounds, size_t row)
{
    const struct assay_op *op = &bounds->reference->op;
    const float *gate = assay_view_row(&bounds->reference->magnitude, row),
                *up = assay_view_row(&bounds->reference->magnitude, op->out.rows + row);
    double input = row_length(&op->in, row * op->in.rows / op->out.rows), squares = 0;
    for (size_t i = 0; i < op->out.cols; i++) {
        double g = fabsf(gate[i]), u = fabsf(up[i]);
        double error = 1.13 * fmax(g, input * bounds->weight_size) * u +
                       g * fmax(u, input * bounds->other_size);
        squares += isfinite(error) ? error * error : 0;
    }
    return (matmul_slack + slack_per_term * (double)op->in.cols) * sqrt(squares) +
           fp32_slack * row_length(&op->out, row);
}

static double attention_bound(const struct assay_bounds *bounds, size_t row, size_t col)
{
    const struct assay_op *op = &bounds->reference->op;
    size_t size = op->attention.head_dim;
    double query = assay_length(
        (const float *)assay_view_row(&op->in, row) + col / bounds->segment * size, size);
    double terms = assay_length(
        (const float *)assay_view_row(&bounds->reference->magnitude, row) + col, bounds->segment);
    double bound =
        (fp32_slack + score_slack * fabsf(op->scale) * query * bounds->longest_key) * terms;
    if (bounds->snapshot->op.in.type->id == ASSAY_F16)
        bound += fp16_slack * terms +
                 fp16_least * (double)op->attention.most_keys * bounds->longest_value;
    return bound;
}

static double combine_bound(const struct assay_op *op, size_t row)
{
    double terms = 0;
    for (size_t pick = row * op->routing.used; pick < (row + 1) * op->routing.used; pick++)
        terms += fabsf(op->scale * op->routing.weight[pick]) * row_length(&op->in, pick);
    return fp32_slack * terms;
}

double assay_bound(const struct assay_bounds *bounds, size_t row, size_t col)
{
    const struct assay_op *op = &bounds->reference->op, *original = &bounds->snapshot->op;
    struct assay_view start = assay_held_view(bounds->snapshot, original->out, ASSAY_PIECE_OUT);
    const float *before =
        assay_op_piece(original, ASSAY_PIECE_OUT).read ? assay_view_row(&start, row) : NULL;
    double bound = before ? addition_slack * row_length(&start, row) : 0;
    if (op->kind == ASSAY_OP_DECODE)
        return 0;
    if (op->kind == ASSAY_OP_MATMUL || op->kind == ASSAY_OP_EXPERTS)
        return bound + matmul_bound(bounds, row, before);
    if (op->kind == ASSAY_OP_GATED)
        return gated_bound(bounds, row);
    if (op->kind == ASSAY_OP_ATTENTION)
        return attention_bound(bounds, row, col);
    if (op->kind == ASSAY_OP_DELTA) /* a query may be nearly at right angles to all that is kept */
        return fp32_slack * fabsf(op->scale) * bounds->longest_value + 1e-30;
    if (op->kind == ASSAY_OP_COMBINE)
        return bound + combine_bound(op, row);
    double size =
        assay_length((const float *)assay_view_row(&op->out, row) + col, bounds->segment) +
        row_length(&op->bias, 0);
    return bound + (assay_is_quantized(original->out.type) ? scale_slack : fp32_slack) * size +
           1e-30;
}

double assay_state_bound(const struct assay_bounds *bounds, const float *exact, size_t count)
{
    return bounds->reference->op.kind == ASSAY_OP_DELTA
               ? fp32_slack * (assay_length(exact, count) + bounds->longest_value)
               : 0;
}
