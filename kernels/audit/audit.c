#include "kernels/audit/audit.h"

#include "base/parallel.h"
#include "gguf/rounding.h"
#include "kernels/audit/bounds.h"
#include "kernels/guard.h"

static void keep_worse(struct assay_audit *worst, struct assay_audit other)
{
    other.broken |= worst->broken;
    if (other.excess > worst->excess)
        *worst = other;
    worst->broken = other.broken;
}

void assay_audit_number(struct assay_audit *audit, size_t row, size_t col, double found,
                        double expected, double bound)
{
    struct assay_audit own = {
        .row = row, .col = col, .broken = !isfinite(found) && !isfinite(expected)};
    double gap = isfinite(found - expected) ? fabs(found - expected) : INFINITY;
    if (!own.broken && gap > 0) {
        own.excess = isfinite(gap) ? gap / bound : INFINITY;
        own.error = gap / fabs(expected);
    }
    keep_worse(audit, own);
}

const void *assay_written_row(const struct assay_snapshot *snapshot, size_t row)
{
    const int32_t *slots = (const int32_t *)snapshot->operands[ASSAY_OPERAND_SLOTS].before.data;
    if (assay_scatters_rows(&snapshot->op))
        row = (size_t)slots[snapshot->window.first + row] -
              snapshot->operands[ASSAY_OPERAND_OUT].rows.first;
    return snapshot->operands[ASSAY_OPERAND_OUT].after.data + row * snapshot->op.out.stride;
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
    out->type->decode(found, assay_written_row(snapshot, row), out->cols);
    for (size_t i = 0; guarded && i < out->cols; i++) {
        rounded[i] *= scale;
        found[i] *= ((const float *)snapshot->operands[ASSAY_OPERAND_OUT_GUARD].after.data)[row];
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
    const size_t row = (size_t)span->cache_row / op->sequences.context,
                 size = bounds->state_segment;
    const struct assay_op_info *info = assay_ops[op->kind];
    const float *exact = assay_view_row(&op->state, row),
                *found = (const float *)(snapshot->operands[ASSAY_OPERAND_STATE].after.data +
                                         row * snapshot->op.state.stride);
    for (size_t first = 0; first < op->state.cols; first += size) {
        double squares = 0;
        for (size_t i = first; i < first + size; i++)
            if (isfinite(found[i]) || isfinite(exact[i]))
                squares += isfinite(found[i] - exact[i]) ? pow(found[i] - exact[i], 2) : INFINITY;
        if (squares == 0)
            continue;
        const double bound = info->state_bound ? info->state_bound(bounds, exact + first, size) : 0;
        keep_worse(audit, (struct assay_audit){
                              .row = snapshot->window.first + (size_t)span->first_row +
                                     (size_t)span->rows - 1,
                              .col = first / assay_max(size, 1) * bounds->segment,
                              .excess = sqrt(squares) / bound,
                              .error = sqrt(squares) / assay_length(exact + first, size)});
    }
}

static int audit_rows(struct assay_audit *audit, const struct assay_reference *reference,
                      struct assay_error *err)
{
    const struct assay_op *op = &reference->op;
    struct row_work work = {.bounds = assay_bounds_of(reference),
                            .rows_per_task = assay_ceil_div(16384, op->out.cols)};
    const size_t count = assay_ceil_div(op->out.rows, work.rows_per_task);
    work.tasks = assay_alloc(count, sizeof *work.tasks, err);
    if (!work.tasks)
        return -1;
    const int status =
        assay_parallel(audit_some_rows, &work, count, 3 * op->out.cols * sizeof(float), err);
    for (size_t i = 0; i < count; i++)
        keep_worse(audit, work.tasks[i]);
    for (size_t i = 0; op->state.data && i < op->sequences.span_count; i++)
        audit_state(audit, &work.bounds, &op->sequences.spans[i]);
    free(work.tasks);
    return status;
}

int assay_audit(struct assay_audit *audit, const struct assay_snapshot *snapshot,
                struct assay_backend *cpu, struct assay_error *err)
{
    const struct assay_op_info *info = assay_ops[snapshot->op.kind];
    struct assay_reference reference;
    *audit = (struct assay_audit){.row = snapshot->window.first};
    int status = assay_reference_run(&reference, snapshot, cpu, err);
    if (status == 0 && info->compare)
        status = info->compare(audit, &reference, err);
    else if (status == 0)
        status = audit_rows(audit, &reference, err);
    assay_reference_free(&reference);
    return status;
}
