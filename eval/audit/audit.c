#include "eval/audit/audit.h"

#include "base/parallel.h"
#include "eval/audit/bounds.h"
#include "gguf/rounding.h"
#include "kernels/cpu/cpu.h"
#include "kernels/guard.h"

static void keep_worse(struct assay_audit *worst, struct assay_audit other)
{
    other.broken |= worst->broken;
    if (other.excess > worst->excess)
        *worst = other;
    worst->broken = other.broken;
}

static void compare_number(struct assay_audit *worst, size_t row, size_t col, double found,
                           double expected, double bound)
{
    struct assay_audit own = {
        .row = row, .col = col, .broken = !isfinite(found) && !isfinite(expected)};
    double gap = isfinite(found - expected) ? fabs(found - expected) : INFINITY;
    if (!own.broken && gap > 0) {
        own.excess = isfinite(gap) ? gap / bound : INFINITY;
        own.error = gap / fabs(expected);
    }
    keep_worse(worst, own);
}

static const void *written_row(const struct assay_snapshot *snapshot, size_t row)
{
    const int32_t *slots = (const int32_t *)snapshot->pieces[ASSAY_PIECE_SLOTS].before.data;
    if (snapshot->op.kind == ASSAY_OP_HEADS && snapshot->op.slots)
        row = (size_t)slots[snapshot->window.first + row] -
              snapshot->pieces[ASSAY_PIECE_OUT].rows.first;
    return snapshot->pieces[ASSAY_PIECE_OUT].after.data + row * snapshot->op.out.stride;
}

struct row_work {
    struct assay_bounds bounds;
    struct assay_audit *tasks;
    size_t rows_per_task;
};

/* Fills `found` with the device's row, and `rounded` with the reference's as that type would hold
 * it. */
static void read_row(float *found, float *rounded, void *spare, const struct assay_bounds *bounds,
                     size_t row)
{
    const struct assay_snapshot *snapshot = bounds->snapshot;
    const struct assay_view *out = &snapshot->op.out;
    const float *exact = assay_view_row(&bounds->reference->op.out, row);
    bool guarded = out->row_scale && out->type->id == ASSAY_F16;
    float peak = 0;
    for (size_t i = 0; guarded && i < out->cols; i++)
        peak = assay_peak(peak, exact[i]);
    float scale = assay_guard_scale(peak);
    for (size_t i = 0; guarded && i < out->cols; i++)
        found[i] = exact[i] / scale;
    out->type->round(spare, guarded ? found : exact, out->cols);
    out->type->decode(rounded, spare, out->cols);
    out->type->decode(found, written_row(snapshot, row), out->cols);
    for (size_t i = 0; guarded && i < out->cols; i++) {
        rounded[i] *= scale;
        found[i] *= ((const float *)snapshot->pieces[ASSAY_PIECE_OUT_GUARD].after.data)[row];
    }
}

/* A value is allowed the error of the right rounding. One that rounds the other way, because it was
 * near the middle, then exceeds that by no more than twice its error before rounding. */
static struct assay_audit audit_segment(const struct assay_bounds *bounds, const float *found,
                                        const float *rounded, size_t row, size_t col)
{
    const float *exact = assay_view_row(&bounds->reference->op.out, row);
    struct assay_audit audit = {.row = bounds->snapshot->window.first + row, .col = col};
    double squares = 0, largest = 0;
    for (size_t i = col; i < col + bounds->segment; i++) {
        if (found[i] == rounded[i] && isfinite(found[i]))
            continue;
        double gap = fabs((double)found[i] - exact[i]) - fabs((double)rounded[i] - exact[i]);
        audit.broken |= !isfinite(found[i]) && !isfinite(rounded[i]);
        if (!isfinite(found[i]) || !isfinite(rounded[i]))
            gap = isfinite(found[i]) || isfinite(rounded[i]) ? INFINITY : 0;
        if (gap > largest) {
            audit.col = i;
            largest = gap;
        }
        squares += gap > 0 ? gap * gap : 0;
    }
    if (squares > 0) {
        audit.excess = sqrt(squares) / assay_bound(bounds, row, col);
        audit.excess = isnan(audit.excess) ? INFINITY : audit.excess;
        audit.error = sqrt(squares) / assay_length(exact + col, bounds->segment);
    }
    return audit;
}

static bool all_finite(const float *x, size_t count)
{
    uint32_t peak = 0;
    for (size_t i = 0; i < count; i++)
        peak = assay_bits_of(x[i]) << 1 > peak ? assay_bits_of(x[i]) << 1 : peak;
    return peak < assay_bits_of(INFINITY) << 1;
}

static int audit_some_rows(void *context, size_t index, void *scratch, struct assay_error *err)
{
    (void)err;
    const struct row_work *work = context;
    const struct assay_view *out = &work->bounds.reference->op.out;
    float *found = scratch, *rounded = found + out->cols;
    for (size_t row = index * work->rows_per_task;
         row < assay_min((index + 1) * work->rows_per_task, out->rows); row++) {
        read_row(found, rounded, rounded + out->cols, &work->bounds, row);
        bool same =
            memcmp(found, rounded, out->cols * sizeof *found) == 0 && all_finite(found, out->cols);
        for (size_t col = 0; !same && col < out->cols; col += work->bounds.segment)
            keep_worse(&work->tasks[index], audit_segment(&work->bounds, found, rounded, row, col));
    }
    return 0;
}

/* A state that is left wrong would pass for the next operation's honest input. Its error counts as
 * that of the span's last row. */
static void audit_state(struct assay_audit *audit, const struct assay_bounds *bounds,
                        const struct assay_span *span)
{
    const struct assay_snapshot *snapshot = bounds->snapshot;
    const struct assay_op *op = &bounds->reference->op;
    const size_t row = (size_t)span->cache_row / op->attention.context,
                 size = op->kind == ASSAY_OP_DELTA ? bounds->segment * bounds->segment
                                                   : op->state.cols;
    const float *exact = assay_view_row(&op->state, row),
                *found = (const float *)(snapshot->pieces[ASSAY_PIECE_STATE].after.data +
                                         row * snapshot->op.state.stride);
    for (size_t first = 0; first < op->state.cols; first += size) {
        double squares = 0;
        for (size_t i = first; i < first + size; i++)
            if (isfinite(found[i]) || isfinite(exact[i]))
                squares += isfinite(found[i] - exact[i]) ? pow(found[i] - exact[i], 2) : INFINITY;
        if (squares > 0)
            keep_worse(audit,
                       (struct assay_audit){
                           .row = snapshot->window.first + (size_t)span->first_row +
                                  (size_t)span->rows - 1,
                           .col = first / assay_max(size, 1) * bounds->segment,
                           .excess = sqrt(squares) / assay_state_bound(bounds, exact + first, size),
                           .error = sqrt(squares) / assay_length(exact + first, size)});
    }
}

static int audit_rows(struct assay_audit *audit, const struct assay_snapshot *snapshot,
                      const struct assay_reference *reference, struct assay_error *err)
{
    const struct assay_view *out = &reference->op.out;
    struct row_work work = {assay_bounds_of(snapshot, reference), NULL,
                            assay_ceil_div(16384, out->cols)};
    size_t count = assay_ceil_div(out->rows, work.rows_per_task);
    work.tasks = assay_alloc(count, sizeof *work.tasks, err);
    int status = work.tasks ? assay_parallel(audit_some_rows, &work, count,
                                             3 * out->cols * sizeof(float), err)
                            : -1;
    for (size_t i = 0; status == 0 && i < count; i++)
        keep_worse(audit, work.tasks[i]);
    for (size_t i = 0; reference->op.state.data && i < reference->op.attention.span_count; i++)
        audit_state(audit, &work.bounds, &reference->op.attention.spans[i]);
    free(work.tasks);
    return status;
}

static void audit_scores(struct assay_audit *audit, const struct assay_snapshot *snapshot,
                         const struct assay_op *op)
{
    for (size_t r = 0, row = snapshot->window.first; r < op->out.rows; r++, row++) {
        const struct assay_score *found = written_row(snapshot, r),
                                 *expected = assay_view_row(&op->out, r);
        compare_number(audit, row, 0, found->nll, expected->nll, 1e-5 + 1e-6 * expected->nll);
        if (!op->other.data)
            continue;
        compare_number(audit, row, 1, found->base_nll, expected->base_nll,
                       1e-5 + 1e-6 * expected->base_nll);
        compare_number(audit, row, 2, found->kld, expected->kld, 1e-6 + 1e-5 * expected->kld);
        compare_number(audit, row, 3, found->same_top, expected->same_top, 0);
    }
}

/* The logits are the same on both sides, so even a near-tie must fall the same way. The grouping is
 * of all the device's own picks. */
static int audit_routing(struct assay_audit *audit, const struct assay_snapshot *snapshot,
                         const struct assay_routing *expected, struct assay_error *err)
{
    struct assay_routing all = snapshot->op.routing;
    all.expert = (int32_t *)snapshot->pieces[ASSAY_PIECE_PICKS].after.data;
    const float *shares = (const float *)snapshot->pieces[ASSAY_PIECE_SHARES].after.data;
    for (size_t i = 0, pick = snapshot->window.first * all.used; i < expected->picks; i++, pick++) {
        compare_number(audit, pick / all.used, pick % all.used, shares[pick], expected->weight[i],
                       1e-5);
        if (isfinite(expected->weight[i]))
            compare_number(audit, pick / all.used, pick % all.used, all.expert[pick],
                           expected->expert[i], 0);
    }
    bool valid = true;
    for (size_t pick = 0; pick < all.picks; pick++)
        valid &= (uint32_t)all.expert[pick] < all.experts;
    all.order = assay_alloc(all.picks + all.experts + 1, sizeof(int32_t), err);
    if (!all.order)
        return -1;
    all.starts = all.order + all.picks;
    if (valid)
        assay_group_picks(&all);
    valid &= memcmp(all.order, snapshot->pieces[ASSAY_PIECE_ORDER].after.data,
                    all.picks * sizeof(int32_t)) == 0 &&
             memcmp(all.starts, snapshot->pieces[ASSAY_PIECE_STARTS].after.data,
                    (all.experts + 1) * sizeof(int32_t)) == 0;
    compare_number(audit, snapshot->window.first, 0, valid, true, 0);
    free(all.order);
    return 0;
}

static void audit_sums(struct assay_audit *audit, const struct assay_snapshot *snapshot,
                       const struct assay_op *op)
{
    for (size_t r = 0; r < op->out.rows; r++) {
        const double *found = written_row(snapshot, r), *expected = assay_view_row(&op->out, r);
        for (size_t i = 0; op->kind == ASSAY_OP_SQUARES && i < op->out.cols; i++)
            compare_number(audit, r, i, found[i], expected[i], 1e-6 * fabs(expected[i]));
        if (op->kind == ASSAY_OP_DIGEST)
            compare_number(audit, r, 0,
                           memcmp(written_row(snapshot, r), assay_view_row(&op->out, r),
                                  sizeof(struct assay_digest)) == 0,
                           true, 0);
    }
}

int assay_audit(struct assay_audit *audit, const struct assay_snapshot *snapshot,
                struct assay_backend *cpu, struct assay_error *err)
{
    struct assay_reference reference;
    const struct assay_op *op = &reference.op;
    *audit = (struct assay_audit){.row = snapshot->window.first};
    int status = assay_reference_run(&reference, snapshot, cpu, err);
    if (status == 0 && op->kind == ASSAY_OP_SCORE)
        audit_scores(audit, snapshot, op);
    else if (status == 0 && op->kind == ASSAY_OP_ROUTE)
        status = audit_routing(audit, snapshot, &op->routing, err);
    else if (status == 0 && (op->kind == ASSAY_OP_SQUARES || op->kind == ASSAY_OP_DIGEST))
        audit_sums(audit, snapshot, op);
    else if (status == 0)
        status = audit_rows(audit, snapshot, &reference, err);
    assay_reference_free(&reference);
    return status;
}
