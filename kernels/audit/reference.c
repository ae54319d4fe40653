#include "kernels/audit/reference.h"

#include "gguf/portable.h"
#include "kernels/cpu/routing.h"

/* Memory that lasts as long as the reference; a copy of `from`, unless that is NULL. */
static void *own(struct assay_reference *reference, const void *from, size_t bytes)
{
    void *memory = reference->failed ? NULL : assay_alloc_aligned(bytes);
    assay_buffer_append(&reference->owned, (const void *)&memory, sizeof memory);
    reference->failed = !memory || reference->owned.failed;
    if (memory && reference->failed)
        free(memory);
    if (reference->failed)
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
                                  enum assay_operand_id id)
{
    view.data = view.data ? snapshot->operands[id].before.data : NULL;
    view.rows = snapshot->operands[id].rows.count;
    view.row_scale = id == ASSAY_OPERAND_IN && view.row_scale
                         ? (float *)snapshot->operands[ASSAY_OPERAND_IN_GUARD].before.data
                         : NULL;
    return view;
}

struct assay_view assay_reference_matrix(struct assay_reference *reference, size_t rows,
                                         size_t cols)
{
    struct assay_view view = assay_view_of(&assay_types[ASSAY_F32], rows, cols);
    view.data = own(reference, NULL, rows * view.stride);
    return view;
}

struct assay_view assay_reference_widen(struct assay_reference *reference, struct assay_view view,
                                        bool through_f16)
{
    struct assay_view wide = assay_reference_matrix(reference, view.rows, view.cols);
    size_t rows = reference->failed ? 0 : view.rows;
#pragma omp parallel for if (rows * view.cols > 65536)
    for (size_t r = 0; r < rows; r++) {
        float *x = assay_view_row(&wide, r),
              scale = view.row_scale && view.type->id == ASSAY_F16 ? view.row_scale[r] : 1;
        view.type->decode(x, assay_view_row(&view, r), view.cols);
        for (size_t i = 0; i < view.cols; i++)
            x[i] = through_f16 ? assay_from_f16(assay_to_f16(x[i])) : x[i] * scale;
    }
    return wide;
}

static const void *held(const struct assay_reference *reference, enum assay_operand_id id)
{
    return assay_op_operand(&reference->snapshot->op, id).read
               ? reference->snapshot->operands[id].before.data
               : NULL;
}

static void narrow_indices(struct assay_reference *reference, struct assay_op *op)
{
    const struct assay_snapshot *snapshot = reference->snapshot;
    const bool picks_rows = assay_operand_info(op, ASSAY_OPERAND_IN)->extent == ASSAY_INDEXED_ROWS;
    int32_t *indices = own(
        reference, (const int32_t *)held(reference, ASSAY_OPERAND_INDICES) + snapshot->window.first,
        snapshot->window.count * sizeof *indices);
    for (size_t i = 0; indices && picks_rows && i < snapshot->window.count; i++)
        indices[i] -= (int32_t)snapshot->operands[ASSAY_OPERAND_IN].rows.first;
    op->indices = indices;
}

static void narrow_spans(struct assay_reference *reference, struct assay_op *op)
{
    const struct assay_snapshot *snapshot = reference->snapshot;
    const struct assay_span *all = held(reference, ASSAY_OPERAND_SPANS);
    struct assay_span *spans = own(reference, NULL, op->sequences.span_count * sizeof *spans);
    size_t skipped = 0; /* rows of the cache that the snapshot does not hold */
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++)
        if (assay_operand_info(op, id)->extent == ASSAY_CACHED_ROWS)
            skipped = assay_max(skipped, snapshot->operands[id].rows.first);
    size_t count = 0;
    for (size_t i = 0; spans && i < op->sequences.span_count; i++)
        if (assay_in_window(snapshot->window, &all[i])) {
            spans[count] = all[i];
            spans[count].first_row -= (int32_t)snapshot->window.first;
            spans[count++].cache_row -= (int32_t)skipped;
        }
    op->sequences.spans = spans;
    op->sequences.span_count = count;
}

static void narrow_routing(struct assay_reference *reference, struct assay_op *op)
{
    struct assay_routing *routing = &op->routing;
    struct assay_range window = reference->snapshot->window;
    size_t per_row = routing->picks / assay_op_rows(&reference->snapshot->op),
           first = window.first * per_row;
    const int32_t *experts = held(reference, ASSAY_OPERAND_EXPERT_IDS);
    const float *shares = held(reference, ASSAY_OPERAND_EXPERT_WEIGHTS);
    routing->picks = window.count * per_row;
    routing->expert =
        own(reference, experts ? experts + first : NULL, routing->picks * sizeof *experts);
    routing->weight =
        own(reference, shares ? shares + first : NULL, routing->picks * sizeof *shares);
    routing->order = own(reference, NULL, routing->picks * sizeof(int32_t));
    routing->starts = own(reference, NULL, (routing->experts + 1) * sizeof(int32_t));
    if (experts && !reference->failed)
        assay_group_picks(routing);
}

static void build(struct assay_reference *reference)
{
    const struct assay_snapshot *snapshot = reference->snapshot;
    struct assay_op *op = &reference->op;
    *op = snapshot->op;
    op->name = snapshot->name;
    for (enum assay_operand_id id = ASSAY_OPERAND_OUT; assay_is_view(id); id++) {
        struct assay_view *view = assay_op_view(op, id);
        if (view)
            *view = assay_held_view(snapshot, *view, id);
    }
    op->origin.places = held(reference, ASSAY_OPERAND_PLACES);

    /* A result that the device scattered to slots is computed in order. */
    const struct assay_operand_info *out = assay_operand_info(op, ASSAY_OPERAND_OUT);
    op->slots = out->extent == ASSAY_SLOT_ROWS ? NULL : held(reference, ASSAY_OPERAND_SLOTS);
    if (out->use & ASSAY_RAW)
        op->out.data = own(reference, op->out.data, op->out.rows * op->out.stride);
    else if (held(reference, ASSAY_OPERAND_OUT))
        op->out = assay_reference_widen(reference, op->out, false);
    else if (op->out.data)
        op->out = assay_reference_matrix(reference, snapshot->window.count, op->out.cols);

    if (op->in.matmul_input && !(assay_operand_info(op, ASSAY_OPERAND_IN)->use & ASSAY_RAW))
        op->in = assay_reference_widen(reference, op->in, false);
    if (op->indices)
        narrow_indices(reference, op);
    if (op->sequences.spans)
        narrow_spans(reference, op);
    if (op->state.data)
        op->state = assay_reference_widen(reference, op->state, false);
    if (op->routing.experts)
        narrow_routing(reference, op);
}

int assay_reference_run(struct assay_reference *reference, const struct assay_snapshot *snapshot,
                        struct assay_backend *cpu, struct assay_error *err)
{
    const struct assay_op_info *info = assay_ops[snapshot->op.kind];
    *reference = (struct assay_reference){.snapshot = snapshot};
    build(reference);
    if (!reference->failed && info->run_reference)
        info->run_reference(reference, cpu);
    else if (!reference->failed)
        assay_queue(cpu, &reference->op);
    if (reference->failed)
        return assay_fail_machine(err, "out of memory");
    return cpu->finish(cpu, err);
}
