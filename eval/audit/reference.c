#include "eval/audit/reference.h"

#include "gguf/portable.h"
#include "kernels/cpu/cpu.h"

struct building {
    struct assay_reference *reference;
    const struct assay_snapshot *snapshot;
    bool failed;
};

/* Memory that lasts as long as the reference; a copy of `from`, unless that is NULL. */
static void *own(struct building *job, const void *from, size_t bytes)
{
    void *memory = job->failed ? NULL : assay_alloc_aligned(bytes);
    assay_buffer_append(&job->reference->owned, (const void *)&memory, sizeof memory);
    job->failed = !memory || job->reference->owned.failed;
    if (memory && job->failed)
        free(memory);
    if (job->failed)
        return NULL;
    return from ? memcpy(memory, from, bytes) : memory;
}

void assay_reference_free(struct assay_reference *reference)
{
    for (size_t i = 0; i < reference->owned.size / sizeof(void *); i++)
        free(((void **)reference->owned.data)[i]);
    assay_buffer_free(&reference->owned);
}

struct assay_view assay_held_view(const struct assay_snapshot *snapshot, struct assay_view view,
                                  enum assay_piece_id id)
{
    view.data = view.data ? snapshot->pieces[id].before.data : NULL;
    view.rows = snapshot->pieces[id].rows.count;
    view.row_scale = id == ASSAY_PIECE_IN && view.row_scale
                         ? (float *)snapshot->pieces[ASSAY_PIECE_IN_GUARD].before.data
                         : NULL;
    return view;
}

static struct assay_view blank(struct building *job, size_t rows, size_t cols)
{
    struct assay_view view = assay_view_of(&assay_types[ASSAY_F32], rows, cols);
    view.data = own(job, NULL, rows * view.stride);
    return view;
}

/* As F32, with its guard undone; rounded to fp16 on the way if `narrow`. */
static struct assay_view widened(struct building *job, struct assay_view view, bool narrow)
{
    struct assay_view wide = blank(job, view.rows, view.cols);
    size_t rows = job->failed ? 0 : view.rows;
#pragma omp parallel for if (rows * view.cols > 65536)
    for (size_t r = 0; r < rows; r++) {
        float *x = assay_view_row(&wide, r),
              scale = view.row_scale && view.type->id == ASSAY_F16 ? view.row_scale[r] : 1;
        view.type->decode(x, assay_view_row(&view, r), view.cols);
        for (size_t i = 0; i < view.cols; i++)
            x[i] = narrow ? assay_from_f16(assay_to_f16(x[i])) : x[i] * scale;
    }
    return wide;
}

static const void *held(const struct building *job, enum assay_piece_id id)
{
    return assay_op_piece(&job->snapshot->op, id).read ? job->snapshot->pieces[id].before.data
                                                       : NULL;
}

static void narrow_indices(struct building *job, struct assay_op *op)
{
    const struct assay_snapshot *snapshot = job->snapshot;
    if (!op->indices)
        return;
    int32_t *indices =
        own(job, (const int32_t *)held(job, ASSAY_PIECE_INDICES) + snapshot->window.first,
            snapshot->window.count * sizeof *indices);
    for (size_t i = 0; indices && op->kind == ASSAY_OP_GATHER && i < snapshot->window.count; i++)
        indices[i] -= (int32_t)snapshot->pieces[ASSAY_PIECE_IN].rows.first;
    op->indices = indices;
}

static void narrow_spans(struct building *job, struct assay_op *op)
{
    const struct assay_snapshot *snapshot = job->snapshot;
    const struct assay_span *all = held(job, ASSAY_PIECE_SPANS);
    struct assay_span *spans = own(job, NULL, op->attention.span_count * sizeof *spans);
    const size_t skipped =
        op->kind == ASSAY_OP_ATTENTION ? snapshot->pieces[ASSAY_PIECE_OTHER].rows.first : 0;
    size_t count = 0;
    for (size_t i = 0; spans && i < op->attention.span_count; i++)
        if (assay_in_window(snapshot->window, &all[i])) {
            spans[count] = all[i];
            spans[count].first_row -= (int32_t)snapshot->window.first;
            spans[count++].cache_row -= (int32_t)skipped;
        }
    op->attention.spans = spans;
    op->attention.span_count = count;
}

static void narrow_routing(struct building *job, struct assay_op *op)
{
    struct assay_routing *routing = &op->routing;
    struct assay_range window = job->snapshot->window;
    size_t per_row = routing->picks / assay_op_rows(&job->snapshot->op),
           first = window.first * per_row;
    const int32_t *experts = held(job, ASSAY_PIECE_PICKS);
    const float *shares = held(job, ASSAY_PIECE_SHARES);
    routing->picks = window.count * per_row;
    routing->expert = own(job, experts ? experts + first : NULL, routing->picks * sizeof *experts);
    routing->weight = own(job, shares ? shares + first : NULL, routing->picks * sizeof *shares);
    routing->order = own(job, NULL, routing->picks * sizeof(int32_t));
    routing->starts = own(job, NULL, (routing->experts + 1) * sizeof(int32_t));
    if (experts && !job->failed)
        assay_group_picks(routing);
}

static void build(struct building *job)
{
    const struct assay_snapshot *snapshot = job->snapshot;
    struct assay_op *op = &job->reference->op;
    *op = snapshot->op;
    op->name = snapshot->name;
    for (enum assay_piece_id id = ASSAY_PIECE_OUT; assay_is_view(id); id++)
        *assay_op_view(op, id) = assay_held_view(snapshot, *assay_op_view(op, id), id);
    op->origin.places = held(job, ASSAY_PIECE_PLACES);
    op->slots = op->kind == ASSAY_OP_DIGEST ? held(job, ASSAY_PIECE_SLOTS) : NULL;

    if (op->kind == ASSAY_OP_SQUARES || op->kind == ASSAY_OP_DIGEST)
        op->out.data = own(job, op->out.data, op->out.rows * op->out.stride);
    else if (held(job, ASSAY_PIECE_OUT))
        op->out = widened(job, op->out, false);
    else if (op->out.data)
        op->out = blank(job, snapshot->window.count, op->out.cols);
    if (op->in.matmul_input && op->kind != ASSAY_OP_DIGEST)
        op->in = widened(job, op->in, false);
    narrow_indices(job, op);
    if (op->attention.spans)
        narrow_spans(job, op);
    if (op->kind == ASSAY_OP_ATTENTION) {
        op->other = widened(job, op->other, snapshot->op.in.type->id == ASSAY_F16);
        op->third = widened(job, op->third, snapshot->op.in.type->id == ASSAY_F16);
    }
    if (op->state.data)
        op->state = widened(job, op->state, false);
    if (op->routing.experts)
        narrow_routing(job, op);
}

static struct assay_view magnitudes(struct building *job, struct assay_view view)
{
    view = widened(job, view, false);
    for (size_t r = 0; r < view.rows && !job->failed; r++)
        for (float *x = assay_view_row(&view, r), *end = x + view.cols; x < end; x++)
            *x = fabsf(*x);
    return view;
}

static void measure_terms(struct building *job, struct assay_backend *cpu)
{
    struct assay_op op = job->reference->op;
    op.out = job->reference->magnitude = blank(job, op.out.rows, op.out.cols);
    op.third = magnitudes(job, op.third);
    if (op.attention.tail)
        op.bias = magnitudes(job, op.bias);
    if (!job->failed)
        assay_queue(cpu, &op);
}

int assay_reference_run(struct assay_reference *reference, const struct assay_snapshot *snapshot,
                        struct assay_backend *cpu, struct assay_error *err)
{
    struct building job = {reference, snapshot, false};
    *reference = (struct assay_reference){0};
    build(&job);
    if (!job.failed)
        assay_queue(cpu, &reference->op);
    if (!job.failed && reference->op.kind == ASSAY_OP_ATTENTION)
        measure_terms(&job, cpu);
    if (!job.failed && reference->op.kind == ASSAY_OP_GATED && !cpu->failed)
        reference->magnitude = widened(&job, assay_gated_matmuls(cpu, &reference->op), false);
    return job.failed ? assay_fail_machine(err, "out of memory") : cpu->finish(cpu, err);
}
