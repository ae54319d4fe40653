#include "eval/audit/snapshot.h"

void assay_snapshot_free(struct assay_snapshot *snapshot)
{
    for (size_t id = 0; id < ASSAY_PIECE_LIMIT; id++) {
        assay_buffer_free(&snapshot->pieces[id].before);
        assay_buffer_free(&snapshot->pieces[id].after);
    }
}

static struct assay_range listed_rows(const struct assay_snapshot *snapshot,
                                      enum assay_piece_id list)
{
    const int32_t *rows =
        (const int32_t *)snapshot->pieces[list].before.data + snapshot->window.first;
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
        (const struct assay_span *)snapshot->pieces[ASSAY_PIECE_SPANS].before.data;
    size_t low = SIZE_MAX, end = 0;
    for (size_t i = 0; i < snapshot->op.attention.span_count; i++, span++)
        if (assay_in_window(snapshot->window, span)) {
            low = assay_min(low, (size_t)span->cache_row);
            end = assay_max(end,
                            (size_t)span->cache_row + (size_t)span->position + (size_t)span->rows);
        }
    return (struct assay_range){low, end - low};
}

static struct assay_range rows_of(const struct assay_snapshot *snapshot, enum assay_piece_id id,
                                  size_t rows)
{
    const struct assay_op *op = &snapshot->op;
    bool sums = op->kind == ASSAY_OP_SQUARES || op->kind == ASSAY_OP_DIGEST;
    if (op->kind == ASSAY_OP_ATTENTION && id >= ASSAY_PIECE_OTHER && id <= ASSAY_PIECE_BIAS)
        return cached_rows(snapshot);
    if (sums || id < ASSAY_PIECE_OUT || (op->kind == ASSAY_OP_GATED && id == ASSAY_PIECE_OTHER) ||
        (id >= ASSAY_PIECE_WEIGHT && id <= ASSAY_PIECE_STATE))
        return (struct assay_range){0, rows};
    if (op->kind == ASSAY_OP_GATHER && id == ASSAY_PIECE_IN && op->indices)
        return listed_rows(snapshot, ASSAY_PIECE_INDICES);
    if (id == ASSAY_PIECE_OUT && op->slots)
        return listed_rows(snapshot, ASSAY_PIECE_SLOTS);
    size_t total = assay_op_rows(op);
    return (struct assay_range){snapshot->window.first * rows / total,
                                snapshot->window.count * rows / total};
}

size_t assay_snapshot_piece_bytes(const struct assay_snapshot *snapshot, enum assay_piece_id id)
{
    struct assay_piece piece = assay_op_piece(&snapshot->op, id);
    return piece.read ? rows_of(snapshot, id, piece.rows).count * piece.stride : 0;
}

int assay_snapshot_open_piece(struct assay_snapshot *snapshot, enum assay_piece_id id,
                              struct assay_error *err)
{
    struct assay_piece piece = assay_op_piece(&snapshot->op, id);
    snapshot->pieces[id].rows =
        piece.data ? rows_of(snapshot, id, piece.rows) : (struct assay_range){0};
    return assay_buffer_resize(&snapshot->pieces[id].before,
                               assay_snapshot_piece_bytes(snapshot, id), err);
}

static int download(struct assay_buffer *to, struct assay_backend *backend,
                    const struct assay_piece *piece, struct assay_range rows,
                    struct assay_error *err)
{
    return backend->download(backend, to->data,
                             (const char *)piece->data + rows.first * piece->stride,
                             assay_piece_bytes(piece, rows.count), err);
}

int assay_snapshot_before(struct assay_snapshot *snapshot, struct assay_backend *backend,
                          const struct assay_op *op, struct assay_range window,
                          struct assay_error *err)
{
    snapshot->op = *op;
    snapshot->window = window;
    snprintf(snapshot->name, sizeof snapshot->name, "%s", op->name);
    snprintf(snapshot->kernel, sizeof snapshot->kernel, "%s", op->kernel->name);
    for (enum assay_piece_id id = 0; id < ASSAY_PIECE_LIMIT; id++) {
        struct assay_piece piece = assay_op_piece(op, id);
        if (assay_snapshot_open_piece(snapshot, id, err) != 0 ||
            (piece.read && download(&snapshot->pieces[id].before, backend, &piece,
                                    snapshot->pieces[id].rows, err) != 0))
            return -1;
    }
    return 0;
}

int assay_snapshot_after(struct assay_snapshot *snapshot, struct assay_backend *backend,
                         const struct assay_op *op, struct assay_error *err)
{
    for (enum assay_piece_id id = 0; id < ASSAY_PIECE_LIMIT; id++) {
        struct assay_piece piece = assay_op_piece(op, id);
        struct assay_buffer *after = &snapshot->pieces[id].after;
        struct assay_range rows = snapshot->pieces[id].rows;
        if (piece.written && (assay_buffer_resize(after, rows.count * piece.stride, err) != 0 ||
                              download(after, backend, &piece, rows, err) != 0))
            return -1;
    }
    return 0;
}

/* Of a piece's held rows, keeps those from `first` up to `end`. */
static void keep_rows(struct assay_snapshot *snapshot, enum assay_piece_id id, size_t first,
                      size_t end)
{
    struct assay_buffer *held = &snapshot->pieces[id].before;
    size_t stride = assay_op_piece(&snapshot->op, id).stride;
    size_t from = assay_min(first * stride, held->size), to = assay_min(end * stride, held->size);
    if (held->size) {
        memset(held->data, 0, from);
        memset(held->data + to, 0, held->size - to);
    }
}

void assay_snapshot_focus(struct assay_snapshot *snapshot, size_t row, size_t col)
{
    enum {
        ROWS = 32,
        COLS = 128
    };
    const struct assay_op *op = &snapshot->op;
    size_t own = row - snapshot->window.first, first = own / ROWS * ROWS,
           first_col = col / COLS * COLS;
    const bool fused = op->kind == ASSAY_OP_GATED && !op->other.data;
    if (assay_recurs(op)) /* whose every row follows from those before it */
        return;
    if (op->routing.experts && assay_matmul_count(op))
        first_col +=
            (size_t)((const int32_t *)snapshot->pieces[ASSAY_PIECE_PICKS].before.data)[row] *
            (op->weight.rows / op->routing.experts);
    if (assay_matmul_count(op))
        keep_rows(snapshot, ASSAY_PIECE_WEIGHT, first_col,
                  first_col + (fused ? op->out.cols : 0) + COLS);
    for (enum assay_piece_id id = ASSAY_PIECE_OUT; id <= ASSAY_PIECE_OTHER; id++) {
        size_t held = snapshot->pieces[id].rows.count, count = snapshot->window.count;
        if (id == ASSAY_PIECE_IN && op->kind == ASSAY_OP_GATHER && op->indices) {
            size_t used =
                (size_t)((const int32_t *)snapshot->pieces[ASSAY_PIECE_INDICES].before.data)[row] -
                snapshot->pieces[id].rows.first;
            keep_rows(snapshot, id, used, used + 1);
        } else if (id == ASSAY_PIECE_OTHER && op->kind == ASSAY_OP_GATED) {
            keep_rows(snapshot, id, first_col, first_col + COLS);
        } else if (id != ASSAY_PIECE_OTHER || op->kind != ASSAY_OP_ATTENTION) {
            keep_rows(snapshot, id, first * held / count,
                      assay_ceil_div((first + ROWS) * held, count));
        }
    }
}
