/* Seeded inputs for a case. Whatever an operation must not read is NaN. */
#include <math.h>

#include "base/random.h"
#include "eval/audit/reference.h"
#include "eval/selftest/cases.h"
#include "kernels/cpu/cpu.h"

/* Any bytes at all, so long as they give weights of an everyday size. */
static void random_block(unsigned char *block, const struct assay_type *type, uint64_t *state)
{
    float values[256], peak;
    do {
        for (size_t i = 0; i < type->block_bytes; i++)
            block[i] = (unsigned char)assay_random(state);
        type->decode(values, block, type->block_weights);
        peak = 0;
        for (size_t i = 0; i < type->block_weights; i++)
            peak = isfinite(values[i]) ? fmaxf(peak, fabsf(values[i])) : INFINITY;
    } while (!(peak >= 0x1p-4f && peak <= 16));
}

static void random_blocks(struct assay_view view, uint64_t *state)
{
    enum {
        KINDS = 37
    };
    const struct assay_type *type = view.type;
    unsigned char kinds[KINDS][256];
    for (size_t i = 0; i < KINDS; i++)
        random_block(kinds[i], type, state);
    for (size_t r = 0; r < view.rows; r++)
        for (size_t at = 0; at < assay_row_bytes(type, view.cols); at += type->block_bytes)
            memcpy((char *)assay_view_row(&view, r) + at, kinds[assay_random(state) % KINDS],
                   type->block_bytes);
}

static void random_row(const struct assay_view *view, size_t row, bool huge, uint64_t *state)
{
    float x[256] = {0};
    for (size_t col = 0; col < view->cols; col += ASSAY_COUNT(x)) {
        size_t count = assay_min(ASSAY_COUNT(x), view->cols - col);
        for (size_t i = 0; i < count; i++)
            x[i] = assay_random_bell(state);
        x[2] = huge && col == 0 ? 3e6f : x[2];
        view->type->round((char *)assay_view_row(view, row) + assay_row_bytes(view->type, col), x,
                          count);
    }
}

static bool is_cached(const struct assay_case *test, size_t row)
{
    for (const struct assay_span *span = test->spans; span < test->spans + ASSAY_CASE_SPANS; span++)
        if (row >= (size_t)span->cache_row &&
            row < (size_t)span->cache_row + (size_t)span->position + (size_t)span->rows)
            return true;
    return false;
}

static bool is_continued(const struct assay_case *test, size_t sequence)
{
    for (const struct assay_span *span = test->spans; span < test->spans + ASSAY_CASE_SPANS; span++)
        if (span->position && (size_t)span->cache_row / test->op.attention.context == sequence)
            return true;
    return false;
}

/* Numbers that would make no sense, or test little, as they come. */
static void adjust(struct assay_view view, const struct assay_op *op, enum assay_piece_id id)
{
    for (size_t r = 0; r < view.rows && view.type->id == ASSAY_F32; r++) {
        float *x = assay_view_row(&view, r);
        if (op->kind == ASSAY_OP_ROUTE && id == ASSAY_PIECE_IN && r % 3 == 0 && view.cols > 1)
            x[1] = x[0]; /* a tie */
        for (size_t i = 0;
             op->kind == ASSAY_OP_ACTIVATE && op->activation > ASSAY_IDENTITY && i < view.cols; i++)
            x[i] *= 5; /* past its limits */
        for (size_t i = 0; op->kind == ASSAY_OP_DELTA && id == ASSAY_PIECE_WEIGHT && i < view.cols;
             i++)
            x[i] = -fabsf(x[i]) * (i % 3 ? 0.02f : 20); /* long memories and short ones */
    }
}

static void fill_view(struct assay_snapshot *snapshot, const struct assay_case *test,
                      enum assay_piece_id id, uint64_t *state)
{
    const struct assay_op *op = &test->op;
    struct assay_view view = assay_held_view(snapshot, *assay_op_view(op, id), id);
    bool cache = op->kind == ASSAY_OP_ATTENTION && id > ASSAY_PIECE_IN && id <= ASSAY_PIECE_BIAS;
    bool huge =
        test->huge && id == (op->kind == ASSAY_OP_NORM ? ASSAY_PIECE_WEIGHT : ASSAY_PIECE_IN);
    memset(view.data, view.type->decode ? 0xff : 0, snapshot->pieces[id].before.size);
    if (!view.type->decode)
        return;
    if (view.stored && assay_is_quantized(view.type))
        random_blocks(view, state);
    else
        for (size_t r = 0; r < view.rows; r++)
            if (cache ? is_cached(test, snapshot->pieces[id].rows.first + r)
                      : id != ASSAY_PIECE_STATE || is_continued(test, r))
                random_row(&view, r, huge && r % 2 == 0, state);
    adjust(view, op, id);
}

/* Each token takes a run of experts. The last expert gets none, where it can be spared. */
static void fill_routing(struct assay_snapshot *snapshot, uint64_t *state)
{
    struct assay_routing routing = snapshot->op.routing;
    routing.expert = (int32_t *)snapshot->pieces[ASSAY_PIECE_PICKS].before.data;
    routing.weight = (float *)snapshot->pieces[ASSAY_PIECE_SHARES].before.data;
    routing.order = (int32_t *)snapshot->pieces[ASSAY_PIECE_ORDER].before.data;
    routing.starts = (int32_t *)snapshot->pieces[ASSAY_PIECE_STARTS].before.data;
    size_t popular = assay_max(routing.experts - 1, routing.used), start = 0;
    for (size_t pick = 0; pick < routing.picks; pick++) {
        start = pick % routing.used ? start + 1 : assay_random(state) % popular;
        routing.expert[pick] = (int32_t)(start % popular);
        routing.weight[pick] = fabsf(assay_random_bell(state));
    }
    assay_group_picks(&routing);
}

static void fill_list(struct assay_snapshot *snapshot, const struct assay_case *test,
                      enum assay_piece_id id, uint64_t *state)
{
    const struct assay_op *op = &test->op;
    struct assay_buffer *held = &snapshot->pieces[id].before;
    size_t choices = op->kind == ASSAY_OP_SCORE   ? op->in.cols
                     : op->kind == ASSAY_OP_HEADS ? assay_max(op->heads.angles.rows, 1)
                                                  : op->in.rows - test->first_row;
    for (size_t i = 0; i < snapshot->pieces[id].rows.count; i++) {
        if (id == ASSAY_PIECE_INDICES)
            ((int32_t *)held->data)[i] = (int32_t)(test->first_row + assay_random(state) % choices);
        if (id == ASSAY_PIECE_SLOTS) /* all different */
            ((int32_t *)held->data)[i] = (int32_t)(test->first_row + (7 * i + 3) % 12);
        if (id == ASSAY_PIECE_SPANS)
            ((struct assay_span *)held->data)[i] = test->spans[i];
        if (id == ASSAY_PIECE_PLACES)
            ((struct assay_place *)held->data)[i] =
                (struct assay_place){(int32_t)(7 + i / 2), (int32_t)(100 - i)};
        if (id == ASSAY_PIECE_IN_GUARD)
            ((float *)held->data)[i] = i % 3 == 0 ? 64 : 1;
    }
    if (id == ASSAY_PIECE_STARTS)
        fill_routing(snapshot, state);
}

int assay_case_fill(struct assay_snapshot *snapshot, const struct assay_case *test, uint64_t seed,
                    struct assay_error *err)
{
    snapshot->op = test->op;
    snapshot->window = (struct assay_range){0, assay_op_rows(&test->op)};
    snprintf(snapshot->name, sizeof snapshot->name, "%.63s", test->name);
    for (enum assay_piece_id id = 0; id < ASSAY_PIECE_LIMIT; id++) {
        if (assay_snapshot_open_piece(snapshot, id, err) != 0)
            return -1;
        if (snapshot->pieces[id].before.size && assay_is_view(id))
            fill_view(snapshot, test, id, &seed);
        else if (snapshot->pieces[id].before.size)
            fill_list(snapshot, test, id, &seed);
    }
    return 0;
}
