/* Seeded inputs for a case. Whatever an operation must not read is NaN. */
#include <math.h>

#include "base/random.h"
#include "kernels/audit/cases.h"
#include "kernels/audit/reference.h"
#include "kernels/cpu/routing.h"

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
        if (span->position && (size_t)span->cache_row / test->op.sequences.context == sequence)
            return true;
    return false;
}

/* Whether the operation reads a row of an operand. `row` counts from the operand's start. */
static bool is_read(const struct assay_case *test, enum assay_operand_id id, size_t row)
{
    if (assay_operand_info(&test->op, id)->extent == ASSAY_CACHED_ROWS)
        return is_cached(test, row);
    return id != ASSAY_OPERAND_STATE || is_continued(test, row);
}

static void fill_view(struct assay_snapshot *snapshot, const struct assay_case *test,
                      enum assay_operand_id id, uint64_t *state)
{
    const struct assay_op *op = &test->op;
    const struct assay_op_info *info = assay_ops[op->kind];
    const struct assay_view view = assay_held_view(snapshot, *assay_op_view(op, id), id);
    const bool huge =
        (test->huge && id == ASSAY_OPERAND_IN) || (test->huge_weight && id == ASSAY_OPERAND_WEIGHT);
    memset(view.data, view.type->decode ? 0xff : 0, snapshot->operands[id].before.size);
    if (!view.type->decode)
        return;
    if (view.stored && assay_holds_codes(view.type)) {
        random_blocks(view, state);
        return;
    }
    for (size_t r = 0; r < view.rows; r++) {
        if (is_read(test, id, snapshot->operands[id].rows.first + r))
            random_row(&view, r, huge && r % 2 == 0, state);
        if (info->adjust_case && view.type->id == ASSAY_F32)
            info->adjust_case(assay_view_row(&view, r), r, op, id);
    }
}

/* Each token takes consecutive experts. The last expert gets none, where it can be spared. */
static void fill_routing(struct assay_snapshot *snapshot, uint64_t *state)
{
    struct assay_routing routing = snapshot->op.routing;
    routing.expert = (int32_t *)snapshot->operands[ASSAY_OPERAND_EXPERT_IDS].before.data;
    routing.weight = (float *)snapshot->operands[ASSAY_OPERAND_EXPERT_WEIGHTS].before.data;
    routing.order = (int32_t *)snapshot->operands[ASSAY_OPERAND_ORDER].before.data;
    routing.starts = (int32_t *)snapshot->operands[ASSAY_OPERAND_STARTS].before.data;
    size_t popular = assay_max(routing.experts - 1, routing.used), start = 0;
    for (size_t pick = 0; pick < routing.picks; pick++) {
        start = pick % routing.used ? start + 1 : assay_random(state) % popular;
        routing.expert[pick] = (int32_t)(start % popular);
        routing.weight[pick] = fabsf(assay_random_bell(state));
    }
    assay_group_picks(&routing);
}

static void fill_list(struct assay_snapshot *snapshot, const struct assay_case *test,
                      enum assay_operand_id id, uint64_t *state)
{
    const struct assay_op *op = &test->op;
    struct assay_buffer *held = &snapshot->operands[id].before;
    const size_t limit = op->indices ? assay_ops[op->kind]->index_limit(op) : 0;
    const size_t choices = limit ? limit - test->first_row : 1;
    for (size_t i = 0; i < snapshot->operands[id].rows.count; i++) {
        if (id == ASSAY_OPERAND_INDICES)
            ((int32_t *)held->data)[i] = (int32_t)(test->first_row + assay_random(state) % choices);
        if (id == ASSAY_OPERAND_SLOTS) /* all different */
            ((int32_t *)held->data)[i] = (int32_t)(test->first_row + (7 * i + 3) % 12);
        if (id == ASSAY_OPERAND_SPANS)
            ((struct assay_span *)held->data)[i] = test->spans[i];
        if (id == ASSAY_OPERAND_PLACES)
            ((struct assay_place *)held->data)[i] =
                (struct assay_place){(int32_t)(7 + i / 2), (int32_t)(100 - i)};
        if (id == ASSAY_OPERAND_IN_GUARD)
            ((float *)held->data)[i] = i % 3 == 0 ? 64 : 1;
    }
    if (id == ASSAY_OPERAND_STARTS)
        fill_routing(snapshot, state);
}

int assay_case_fill(struct assay_snapshot *snapshot, const struct assay_case *test, uint64_t seed,
                    struct assay_error *err)
{
    snapshot->op = test->op;
    snapshot->window = (struct assay_range){0, assay_op_rows(&test->op)};
    snprintf(snapshot->name, sizeof snapshot->name, "%.63s", test->name);
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++) {
        if (assay_snapshot_open_operand(snapshot, id, err) != 0)
            return -1;
        if (snapshot->operands[id].before.size && assay_is_view(id))
            fill_view(snapshot, test, id, &seed);
        else if (snapshot->operands[id].before.size)
            fill_list(snapshot, test, id, &seed);
    }
    return 0;
}
