#include "eval/audit/validate.h"

#define PIECE(name) (1u << ASSAY_PIECE_##name)
#define ROUTING (PIECE(PICKS) | PIECE(SHARES) | PIECE(ORDER) | PIECE(STARTS))

/* Beside `in`, and the places, which any may have. A kind that needs none is never saved. */
static const struct {
    unsigned needed, allowed;
} pieces_of[ASSAY_OP_LIMIT] = {
    [ASSAY_OP_DECODE] = {PIECE(OUT), 0},
    [ASSAY_OP_GATHER] = {PIECE(OUT), PIECE(INDICES)},
    [ASSAY_OP_NORM] = {PIECE(OUT) | PIECE(WEIGHT), PIECE(BIAS) | PIECE(OUT_GUARD)},
    [ASSAY_OP_MATMUL] = {PIECE(OUT) | PIECE(WEIGHT), PIECE(BIAS) | PIECE(IN_GUARD)},
    [ASSAY_OP_ACTIVATE] = {PIECE(OUT), PIECE(OTHER) | PIECE(OUT_GUARD)},
    [ASSAY_OP_HEADS] = {PIECE(OUT), PIECE(WEIGHT) | PIECE(ANGLES) | PIECE(INDICES) | PIECE(SLOTS)},
    [ASSAY_OP_ATTENTION] = {PIECE(OUT) | PIECE(OTHER) | PIECE(THIRD) | PIECE(SPANS),
                            PIECE(WEIGHT) | PIECE(BIAS) | PIECE(SINKS)},
    [ASSAY_OP_SCORE] = {PIECE(OUT) | PIECE(INDICES), PIECE(OTHER)},
    [ASSAY_OP_ROUTE] = {ROUTING, PIECE(WEIGHT) | PIECE(BIAS)},
    [ASSAY_OP_EXPERTS] = {PIECE(OUT) | PIECE(WEIGHT) | ROUTING, PIECE(IN_GUARD)},
    [ASSAY_OP_COMBINE] = {PIECE(OUT) | ROUTING, 0},
    [ASSAY_OP_ROUND] = {PIECE(OUT), PIECE(IN_GUARD) | PIECE(OUT_GUARD)},
    [ASSAY_OP_GATED] = {PIECE(OUT) | PIECE(WEIGHT),
                        PIECE(OTHER) | ROUTING | PIECE(IN_GUARD) | PIECE(OUT_GUARD)},
    [ASSAY_OP_CONVOLVE] = {PIECE(OUT) | PIECE(WEIGHT) | PIECE(SPANS), PIECE(STATE)},
    [ASSAY_OP_DELTA] = {PIECE(OUT) | PIECE(OTHER) | PIECE(THIRD) | PIECE(WEIGHT) | PIECE(BIAS) |
                            PIECE(SPANS),
                        PIECE(STATE)},
};

static bool is_count(size_t n)
{
    return n >= 1 && n <= INT32_MAX;
}

static bool is_view(const struct assay_view *view)
{
    if (!view->data)
        return !view->type && !view->cols;
    const struct assay_type *type = view->type;
    if (!type || !type->decode || !is_count(view->rows) || !is_count(view->cols) ||
        !is_count(view->stride) || view->cols % type->block_weights)
        return false;
    size_t bytes = assay_row_bytes(type, view->cols);
    return view->stored ? view->stride == bytes : view->stride >= bytes && view->stride % 16 == 0;
}

/* An absent one passes. */
static bool is_f32(const struct assay_view *view, size_t rows, size_t cols)
{
    return !view->data || (view->type->id == ASSAY_F32 && !view->stored && view->rows == rows &&
                           view->cols == cols);
}

static bool is_matmul_input(const struct assay_view *view)
{
    return !view->stored && (view->type->id == ASSAY_F32 || view->type->id == ASSAY_F16);
}

static bool is_head(size_t size, size_t cols)
{
    return size >= 8 && size <= ASSAY_MAX_KEY && size % 8 == 0 && cols % size == 0;
}

static bool is_cache(const struct assay_view *view, size_t head_dim)
{
    return view->type->round && !view->stored && is_head(head_dim, view->cols) &&
           head_dim % view->type->block_weights == 0;
}

static bool heads_fit(const struct assay_op *op)
{
    const struct assay_heads_settings *heads = &op->heads;
    const struct assay_view *angles = &heads->angles;
    size_t n = heads->hadamard;
    return is_matmul_input(&op->in) && is_cache(&op->out, heads->size) &&
           heads->size <= ASSAY_MAX_HEAD && heads->nope_dims % 8 == 0 &&
           heads->nope_dims < heads->size && op->in.cols == op->out.cols &&
           (op->slots || op->in.rows == op->out.rows) && is_f32(&op->weight, 1, heads->size) &&
           ((n == 0 && !heads->signs) || (n >= 8 && !(n & (n - 1)) && heads->size % n == 0)) &&
           (!angles->data ||
            (op->indices && op->in.type->id == ASSAY_F32 && angles->type->id == ASSAY_F32 &&
             angles->cols % 2 == 0 && angles->cols <= heads->size - heads->nope_dims));
}

static bool is_recent(const struct assay_view *view, const struct assay_view *cache, size_t tail)
{
    return !view->data ? !tail
                       : is_count(tail) && view->type->id == ASSAY_F16 && !view->stored &&
                             view->rows == cache->rows && view->cols == cache->cols;
}

static bool rounding_fits(const struct assay_op *op)
{
    enum assay_rounding to = op->rounding;
    bool in_runs = to == ASSAY_IN_32S || to == ASSAY_IN_64S || to == ASSAY_IN_256S;
    return is_matmul_input(&op->in) && op->in.matmul_input && op->out.type == op->in.type &&
           !op->out.stored && op->out.rows == op->in.rows && op->out.cols == op->in.cols &&
           !op->out.row_scale == !op->in.row_scale &&
           (in_runs ? op->in.cols % to == 0 : to == ASSAY_TO_F16 || to == ASSAY_TO_BF16);
}

static bool attention_fits(const struct assay_op *op)
{
    const struct assay_attention_settings *settings = &op->attention;
    if (!is_cache(&op->other, settings->head_dim) || op->in.cols % op->other.cols)
        return false;
    size_t value_size = assay_value_size(op);
    return is_matmul_input(&op->in) && op->in.matmul_input && op->out.type == op->in.type &&
           !op->out.stored && op->out.rows == op->in.rows && is_cache(&op->third, value_size) &&
           value_size <= assay_min(settings->head_dim, ASSAY_MAX_HEAD) &&
           is_f32(&op->sinks, 1, op->in.cols / settings->head_dim) &&
           op->out.cols == op->in.cols / settings->head_dim * value_size &&
           op->third.cols == op->other.cols / settings->head_dim * value_size &&
           op->third.rows == op->other.rows && is_recent(&op->weight, &op->other, settings->tail) &&
           is_recent(&op->bias, &op->third, settings->tail) && is_count(settings->span_count) &&
           settings->most_rows <= op->in.rows && settings->most_keys <= op->other.rows;
}

static bool matmul_fits(const struct assay_op *op, size_t matrices)
{
    return is_matmul_input(&op->in) && op->in.matmul_input &&
           is_f32(&op->out, op->out.rows, op->out.cols) && op->weight.cols == op->in.cols &&
           op->weight.rows == matrices * op->out.cols &&
           (op->weight.stored || op->weight.type == op->in.type) &&
           is_f32(&op->bias, 1, op->out.cols);
}

static bool is_gating(const struct assay_op *op, const struct assay_view *matrix, size_t matrices)
{
    return matrix->type == op->in.type && !matrix->stored &&
           matrix->rows == matrices * op->out.cols && matrix->cols == op->in.cols;
}

static bool gated_fits(const struct assay_op *op, size_t matrices)
{
    return is_matmul_input(&op->in) && op->in.matmul_input && op->out.type == op->in.type &&
           !op->out.stored && op->activation <= ASSAY_IDENTITY &&
           (op->other.data
                ? is_gating(op, &op->weight, matrices) && is_gating(op, &op->other, matrices)
                : op->routing.experts && is_gating(op, &op->weight, 2 * matrices));
}

static bool route_fits(const struct assay_op *op, size_t tokens)
{
    const struct assay_gating *gating = &op->gating;
    const size_t experts = op->routing.experts;
    return is_f32(&op->in, tokens, experts) && is_f32(&op->weight, 1, experts) &&
           is_f32(&op->bias, 1, experts) && assay_gating_fits(gating, experts, op->routing.used);
}

static bool routed_op_fits(const struct assay_op *op, struct assay_range window)
{
    const struct assay_routing *routing = &op->routing;
    if (routing->experts > ASSAY_MAX_EXPERTS || !is_count(routing->used) ||
        routing->used > routing->experts || !is_count(routing->picks) ||
        routing->picks % routing->used || !routing->weight || !routing->order || !routing->starts)
        return false;
    size_t tokens = routing->picks / routing->used;
    if (op->kind == ASSAY_OP_ROUTE)
        return route_fits(op, tokens);
    if (op->kind == ASSAY_OP_COMBINE)
        return is_f32(&op->in, routing->picks, op->out.cols) &&
               is_f32(&op->out, tokens, op->out.cols) && op->out.cols % 4 == 0;
    return (op->kind == ASSAY_OP_GATED ? gated_fits : matmul_fits)(op, routing->experts) &&
           op->out.rows == routing->picks &&
           (op->in.rows == tokens || op->in.rows == routing->picks) && op->in.cols % 8 == 0 &&
           window.first % routing->used == 0 && window.count % routing->used == 0;
}

static bool recurrence_fits(const struct assay_op *op)
{
    const struct assay_attention_settings *settings = &op->attention;
    const size_t rows = op->out.rows, cols = op->out.cols, size = settings->head_dim;
    if (!is_f32(&op->out, rows, cols) || !is_f32(&op->in, rows, op->in.cols) ||
        !is_count(settings->span_count) || settings->most_rows > rows ||
        (op->state.data && !is_count(settings->context)))
        return false;
    if (op->kind == ASSAY_OP_CONVOLVE)
        return op->in.cols == cols && is_f32(&op->weight, cols, op->weight.cols) &&
               op->weight.cols <= ASSAY_MAX_TAPS &&
               is_f32(&op->state, op->state.rows, (op->weight.cols - 1) * cols);
    return is_head(size, cols) && size <= ASSAY_MAX_DELTA_HEAD && op->in.cols > cols &&
           (op->in.cols - cols) % (2 * size) == 0 && is_f32(&op->other, rows, cols / size) &&
           is_f32(&op->third, rows, cols / size) && is_f32(&op->weight, 1, cols / size) &&
           is_f32(&op->bias, 1, cols / size) && is_f32(&op->state, op->state.rows, cols * size);
}

static bool op_fits(const struct assay_op *op, struct assay_range window)
{
    size_t rows = op->out.rows, cols = op->out.cols;
    switch (op->kind) {
    case ASSAY_OP_DECODE:
        return is_matmul_input(&op->out) && op->in.rows == rows && op->in.cols == cols;
    case ASSAY_OP_GATHER:
        return is_f32(&op->out, op->indices ? rows : op->in.rows, op->in.cols);
    case ASSAY_OP_NORM:
    case ASSAY_OP_ACTIVATE:
        return is_matmul_input(&op->out) && (!op->accumulate || op->out.type->id == ASSAY_F32) &&
               (unsigned)op->activation <= ASSAY_CLAMPED && is_f32(&op->in, rows, cols) &&
               is_f32(&op->other, rows, cols) && is_f32(&op->weight, 1, cols) &&
               is_f32(&op->bias, 1, cols);
    case ASSAY_OP_MATMUL:
        return matmul_fits(op, 1) && op->in.rows == rows;
    case ASSAY_OP_GATED:
        return op->routing.expert ? routed_op_fits(op, window)
                                  : gated_fits(op, 1) && op->in.rows == rows && !op->routing.picks;
    case ASSAY_OP_CONVOLVE:
    case ASSAY_OP_DELTA:
        return recurrence_fits(op);
    case ASSAY_OP_HEADS:
        return heads_fit(op);
    case ASSAY_OP_ATTENTION:
        return attention_fits(op);
    case ASSAY_OP_ROUND:
        return rounding_fits(op);
    case ASSAY_OP_SCORE:
        return is_f32(&op->out, rows, 4) && is_f32(&op->in, rows, op->in.cols) &&
               is_f32(&op->other, rows, op->in.cols);
    default:
        return routed_op_fits(op, window);
    }
}

bool assay_sizes_are_valid(const struct assay_snapshot *snapshot)
{
    const struct assay_op *op = &snapshot->op;
    bool valid = (unsigned)op->kind < ASSAY_COUNT(pieces_of) && pieces_of[op->kind].needed &&
                 op->origin.count <= INT32_MAX && (op->routing.expert || !op->routing.experts);
    valid &= !op->accumulate || op->kind == ASSAY_OP_GATHER || op->kind == ASSAY_OP_MATMUL ||
             op->kind == ASSAY_OP_NORM || op->kind == ASSAY_OP_COMBINE;
    for (enum assay_piece_id id = ASSAY_PIECE_OUT; assay_is_view(id); id++)
        valid &= is_view(assay_op_view(op, id));
    if (!valid)
        return false;
    unsigned present = 0, needed = pieces_of[op->kind].needed | PIECE(IN);
    for (enum assay_piece_id id = 0; id < ASSAY_PIECE_LIMIT; id++)
        present |= (unsigned)(assay_op_piece(op, id).data != NULL) << id;
    struct assay_range window = snapshot->window;
    return (present & ~(pieces_of[op->kind].allowed | PIECE(PLACES))) == needed &&
           (op->origin.places || !op->origin.count) && op_fits(op, window) &&
           is_count(window.count) && window.first <= INT32_MAX &&
           window.first + window.count <= assay_op_rows(op);
}

static bool all_below(const struct assay_buffer *list, size_t limit)
{
    for (size_t i = 0; i < list->size / sizeof(int32_t); i++)
        if (((const uint32_t *)list->data)[i] >= limit)
            return false;
    return true;
}

/* Whether what came before the span is there. */
static bool has_past(const struct assay_op *op, const struct assay_span *span)
{
    const size_t keys = (size_t)(uint32_t)span->position + (uint32_t)span->rows;
    if (op->kind == ASSAY_OP_ATTENTION)
        return keys <= op->attention.most_keys &&
               (uint32_t)span->cache_row + keys <= op->other.rows;
    return op->state.data ? (uint32_t)span->cache_row / op->attention.context < op->state.rows
                          : span->position == 0;
}

/* They must cover the rows in order, and none may cross an end of the window. */
static bool spans_are_valid(const struct assay_snapshot *snapshot)
{
    const struct assay_op *op = &snapshot->op;
    const struct assay_span *span =
        (const struct assay_span *)snapshot->pieces[ASSAY_PIECE_SPANS].before.data;
    size_t row = 0, covered = 0;
    for (size_t i = 0; i < op->attention.span_count; i++, span++) {
        size_t rows = (uint32_t)span->rows;
        if ((uint32_t)span->first_row != row || !is_count(rows) || rows > op->attention.most_rows ||
            !has_past(op, span))
            return false;
        row += rows;
        covered += assay_in_window(snapshot->window, span) ? rows : 0;
        if (assay_in_window(snapshot->window, span) &&
            row > snapshot->window.first + snapshot->window.count)
            return false;
    }
    return row == op->in.rows && covered == snapshot->window.count;
}

static bool starts_rise(const struct assay_snapshot *snapshot)
{
    const struct assay_buffer *list = &snapshot->pieces[ASSAY_PIECE_STARTS].before;
    const int32_t *starts = (const int32_t *)list->data;
    for (size_t i = 1; i < list->size / sizeof *starts; i++)
        if (starts[i] < starts[i - 1])
            return false;
    return all_below(list, snapshot->op.routing.picks + 1);
}

bool assay_indices_are_valid(const struct assay_snapshot *snapshot)
{
    const struct assay_op *op = &snapshot->op;
    size_t choices = op->kind == ASSAY_OP_GATHER  ? op->in.rows
                     : op->kind == ASSAY_OP_SCORE ? op->in.cols
                     : op->heads.angles.data      ? op->heads.angles.rows
                                                  : SIZE_MAX;
    return all_below(&snapshot->pieces[ASSAY_PIECE_INDICES].before, choices) &&
           all_below(&snapshot->pieces[ASSAY_PIECE_SLOTS].before, op->out.rows) &&
           all_below(&snapshot->pieces[ASSAY_PIECE_PICKS].before, op->routing.experts) &&
           all_below(&snapshot->pieces[ASSAY_PIECE_ORDER].before, op->routing.picks) &&
           starts_rise(snapshot) && (!op->attention.spans || spans_are_valid(snapshot));
}
