#include "kernels/audit/snapshot.h"

void assay_snapshot_free(struct assay_snapshot *snapshot)
{
    for (size_t id = 0; id < ASSAY_OPERAND_LIMIT; id++) {
        assay_buffer_free(&snapshot->operands[id].before);
        assay_buffer_free(&snapshot->operands[id].after);
    }
}

static struct assay_range listed_rows(const struct assay_snapshot *snapshot,
                                      enum assay_operand_id list)
{
    const int32_t *rows =
        (const int32_t *)snapshot->operands[list].before.data + snapshot->window.first;
    size_t low = SIZE_MAX, high = 0;
    for (size_t i = 0; i < snapshot->window.count; i++) {
        low = assay_min(low, (size_t)rows[i]);
        high = assay_max(high, (size_t)rows[i]);
    }
    return (struct assay_range){low, high + 1 - low};
}

static struct assay_range cached_rows(const struct assay_snapshot *snapshot)
{
    const struct assay_span *span =
        (const struct assay_span *)snapshot->operands[ASSAY_OPERAND_SPANS].before.data;
    size_t low = SIZE_MAX, end = 0;
    for (size_t i = 0; i < snapshot->op.sequences.span_count; i++, span++)
        if (assay_in_window(snapshot->window, span)) {
            low = assay_min(low, (size_t)span->cache_row);
            end = assay_max(end,
                            (size_t)span->cache_row + (size_t)span->position + (size_t)span->rows);
        }
    return (struct assay_range){low, end - low};
}

static struct assay_range rows_of(const struct assay_snapshot *snapshot, enum assay_operand_id id,
                                  size_t rows)
{
    const struct assay_op *op = &snapshot->op;
    const enum assay_extent extent = assay_operand_info(op, id)->extent;
    if (extent == ASSAY_ALL_ROWS || extent == ASSAY_WEIGHT_ROWS)
        return (struct assay_range){0, rows};
    if (extent == ASSAY_CACHED_ROWS)
        return cached_rows(snapshot);
    if (extent == ASSAY_INDEXED_ROWS && op->indices)
        return listed_rows(snapshot, ASSAY_OPERAND_INDICES);
    if (extent == ASSAY_SLOT_ROWS && op->slots)
        return listed_rows(snapshot, ASSAY_OPERAND_SLOTS);
    size_t total = assay_op_rows(op);
    return (struct assay_range){snapshot->window.first * rows / total,
                                snapshot->window.count * rows / total};
}

size_t assay_snapshot_operand_bytes(const struct assay_snapshot *snapshot, enum assay_operand_id id)
{
    struct assay_operand operand = assay_op_operand(&snapshot->op, id);
    return operand.read ? rows_of(snapshot, id, operand.rows).count * operand.stride : 0;
}

static struct assay_range choose_rows(struct assay_snapshot *snapshot, enum assay_operand_id id)
{
    const struct assay_operand operand = assay_op_operand(&snapshot->op, id);
    snapshot->operands[id].rows =
        operand.data ? rows_of(snapshot, id, operand.rows) : (struct assay_range){0};
    return snapshot->operands[id].rows;
}

int assay_snapshot_open_operand(struct assay_snapshot *snapshot, enum assay_operand_id id,
                                struct assay_error *err)
{
    choose_rows(snapshot, id);
    return assay_buffer_resize(&snapshot->operands[id].before,
                               assay_snapshot_operand_bytes(snapshot, id), err);
}

static int download(struct assay_buffer *to, struct assay_backend *backend,
                    const struct assay_operand *operand, struct assay_range rows,
                    struct assay_error *err)
{
    const size_t bytes = assay_operand_bytes(operand, rows.count);
    if (assay_buffer_resize_to_fill(to, rows.count * operand->stride, bytes, err) != 0)
        return -1;
    return backend->download(
        backend, to->data, (const char *)operand->data + rows.first * operand->stride, bytes, err);
}

int assay_snapshot_before(struct assay_snapshot *snapshot, struct assay_backend *backend,
                          const struct assay_op *op, struct assay_range window,
                          struct assay_error *err)
{
    snapshot->op = *op;
    snapshot->window = window;
    snprintf(snapshot->name, sizeof snapshot->name, "%s", op->name);
    snprintf(snapshot->kernel, sizeof snapshot->kernel, "%s", op->kernel->name);
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++) {
        struct assay_operand operand = assay_op_operand(op, id);
        const int status = operand.read ? download(&snapshot->operands[id].before, backend,
                                                   &operand, choose_rows(snapshot, id), err)
                                        : assay_snapshot_open_operand(snapshot, id, err);
        if (status != 0)
            return -1;
    }
    return 0;
}

int assay_snapshot_after(struct assay_snapshot *snapshot, struct assay_backend *backend,
                         const struct assay_op *op, struct assay_error *err)
{
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++) {
        struct assay_operand operand = assay_op_operand(op, id);
        if (operand.written && download(&snapshot->operands[id].after, backend, &operand,
                                        snapshot->operands[id].rows, err) != 0)
            return -1;
    }
    return 0;
}

/* Of an operand's held rows, keeps those from `first` up to `end`. */
static void keep_rows(struct assay_snapshot *snapshot, enum assay_operand_id id, size_t first,
                      size_t end)
{
    struct assay_buffer *held = &snapshot->operands[id].before;
    size_t stride = assay_op_operand(&snapshot->op, id).stride;
    size_t from = assay_min(first * stride, held->size), to = assay_min(end * stride, held->size);
    if (held->size) {
        memset(held->data, 0, from);
        memset(held->data + to, 0, held->size - to);
    }
}

/* The neighbourhood of a result that assay_snapshot_focus keeps. */
enum {
    FOCUS_ROWS = 32,
    FOCUS_COLS = 128
};

static size_t item_of(const struct assay_snapshot *snapshot, enum assay_operand_id list, size_t row)
{
    return (size_t)((const int32_t *)snapshot->operands[list].before.data)[row];
}

static void focus_weight(struct assay_snapshot *snapshot, enum assay_operand_id id, size_t row,
                         size_t col)
{
    const struct assay_op *op = &snapshot->op;
    /* This is twice the result's columns where one matrix has both the gate and the up rows. */
    const size_t rows_per_expert =
        snapshot->operands[id].rows.count / assay_max(op->routing.experts, 1);
    size_t first = col / FOCUS_COLS * FOCUS_COLS;
    if (op->routing.experts)
        first += item_of(snapshot, ASSAY_OPERAND_EXPERT_IDS, row) * rows_per_expert;
    keep_rows(snapshot, id, first, first + rows_per_expert - op->out.cols + FOCUS_COLS);
}

void assay_snapshot_focus(struct assay_snapshot *snapshot, size_t row, size_t col)
{
    const struct assay_op *op = &snapshot->op;
    if (assay_ops[op->kind]->recurrent)
        return;
    const size_t first = (row - snapshot->window.first) / FOCUS_ROWS * FOCUS_ROWS,
                 count = snapshot->window.count;
    for (enum assay_operand_id id = ASSAY_OPERAND_OUT; assay_is_view(id); id++) {
        const enum assay_extent extent = assay_operand_info(op, id)->extent;
        const struct assay_range held = snapshot->operands[id].rows;
        if (!held.count || extent == ASSAY_ALL_ROWS || extent == ASSAY_CACHED_ROWS)
            continue;
        if (extent == ASSAY_WEIGHT_ROWS) {
            focus_weight(snapshot, id, row, col);
        } else if (extent == ASSAY_INDEXED_ROWS && op->indices) {
            const size_t used = item_of(snapshot, ASSAY_OPERAND_INDICES, row) - held.first;
            keep_rows(snapshot, id, used, used + 1);
        } else {
            keep_rows(snapshot, id, first * held.count / count,
                      assay_ceil_div((first + FOCUS_ROWS) * held.count, count));
        }
    }
}
