#include "kernels/tape.h"

#include "kernels/ops/info.h"

struct entry {
    struct assay_op op;
    struct assay_view overwritten; /* what `out` held, if that may still be needed */
};

struct region {
    struct assay_view values; /* activations have only `data` */
    size_t bytes;
    struct assay_view gradient;
    size_t blank_bytes; /* of the gradient, until it is zeroed or written; then 0 */
};

static size_t entry_count(const struct assay_tape *tape)
{
    return tape->recording.entries.size / sizeof(struct entry);
}

static struct entry *entry_at(const struct assay_tape *tape, size_t index)
{
    return (struct entry *)tape->recording.entries.data + index;
}

/* Like an operation, the tape leaves its failures with the back end. */
static bool append(struct assay_tape *tape, struct assay_buffer *list, const void *item,
                   size_t size)
{
    struct assay_backend *backend = tape->backend;
    assay_buffer_append(list, item, size);
    if (!backend->failed)
        backend->failed = assay_buffer_check(list, &backend->failure) != 0;
    return !backend->failed;
}

static void *claim(struct assay_tape *tape, struct assay_area_list *list, size_t bytes)
{
    struct assay_backend *backend = tape->backend;
    if (list->used == list->areas.size / sizeof(struct assay_area))
        append(tape, &list->areas, &(struct assay_area){0}, sizeof(struct assay_area));
    if (backend->failed)
        return NULL;
    struct assay_area *area = (struct assay_area *)list->areas.data + list->used++;
    backend->failed = assay_area_reserve(area, backend, bytes, &backend->failure) != 0;
    return backend->failed ? NULL : area->data;
}

static void copy(struct assay_tape *tape, struct assay_view to, struct assay_view from, float scale)
{
    assay_queue(tape->backend, &(struct assay_op){.kind = ASSAY_OP_GATHER,
                                                  .name = "tape",
                                                  .layer = -1,
                                                  .out = to,
                                                  .in = from,
                                                  .scale = scale});
}

static struct assay_view copy_of(struct assay_tape *tape, struct assay_area_list *list,
                                 struct assay_view view)
{
    struct assay_view own = assay_view_of(&assay_types[ASSAY_F32], view.rows, view.cols);
    own.data = claim(tape, list, own.rows * own.stride);
    copy(tape, own, view, 1);
    return own;
}

static bool overlap(const struct assay_operand *a, const struct assay_operand *b)
{
    const uintptr_t a_start = (uintptr_t)a->data, b_start = (uintptr_t)b->data;
    return a->data && b->data && a_start < b_start + assay_operand_bytes(b, b->rows) &&
           b_start < a_start + assay_operand_bytes(a, a->rows);
}

/* Whether the last operation's result may lie where any other operand so far does. */
static bool overwrites(const struct assay_tape *tape)
{
    const size_t last = entry_count(tape) - 1;
    const struct assay_operand out = assay_op_operand(&entry_at(tape, last)->op, ASSAY_OPERAND_OUT);
    for (size_t i = 0; i <= last; i++)
        for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++) {
            const struct assay_operand other = assay_op_operand(&entry_at(tape, i)->op, id);
            if ((i < last || id != ASSAY_OPERAND_OUT) && overlap(&out, &other))
                return true;
        }
    return false;
}

static void record(void *observer, struct assay_backend *backend, const struct assay_op *op)
{
    (void)backend;
    struct assay_tape *tape = observer;
    if (assay_ops[op->kind]->of_weights ||
        !append(tape, &tape->recording.entries, &(struct entry){.op = *op}, sizeof(struct entry)))
        return;
    if (overwrites(tape))
        entry_at(tape, entry_count(tape) - 1)->overwritten =
            copy_of(tape, &tape->recording.saved, op->out);
}

static void forget_gradients(struct assay_tape *tape)
{
    tape->regions.size = tape->gradients.used = 0;
}

void assay_tape_start(struct assay_tape *tape)
{
    struct assay_backend *backend = tape->backend;
    assert(!backend->observe_before && !backend->observe_after);
    tape->recording.entries.size = tape->recording.saved.used = 0;
    forget_gradients(tape);
    backend->observe_before = record;
    backend->observer = tape;
}

void assay_tape_stop(struct assay_tape *tape)
{
    tape->backend->observe_before = NULL;
    tape->backend->observer = NULL;
}

void assay_tape_swap(struct assay_tape *tape, struct assay_recording *other)
{
    const struct assay_recording own = tape->recording;
    tape->recording = *other;
    *other = own;
    forget_gradients(tape);
}

void assay_tape_add_activations(struct assay_tape *tape, void *values, size_t bytes, void *gradient)
{
    const struct region region = {.values.data = values,
                                  .bytes = bytes,
                                  .gradient.data =
                                      gradient ? gradient : claim(tape, &tape->gradients, bytes),
                                  .blank_bytes = gradient ? 0 : bytes};
    append(tape, &tape->regions, &region, sizeof region);
}

void assay_tape_add_weight(struct assay_tape *tape, struct assay_view weight)
{
    struct assay_view gradient = assay_view_of(&assay_types[ASSAY_F32], weight.rows, weight.cols);
    const size_t bytes = weight.rows * gradient.stride;
    gradient.data = claim(tape, &tape->gradients, bytes);
    append(tape, &tape->regions,
           &(struct region){weight, weight.rows * weight.stride, gradient, bytes},
           sizeof(struct region));
}

/* `values` start `offset` bytes into the region. */
static struct assay_view gradient_in(const struct region *region, struct assay_view values,
                                     size_t offset)
{
    const struct assay_view *weight = &region->values;
    if (!weight->type) {
        assert(values.type->id == ASSAY_F32);
        values.data = (char *)region->gradient.data + offset;
        return values;
    }
    const size_t col =
        offset % weight->stride / weight->type->block_bytes * weight->type->block_weights;
    return assay_view_cols(assay_view_rows(region->gradient, offset / weight->stride, values.rows),
                           col, values.cols);
}

/* NULL if the values have no gradient. */
static struct region *region_of(const struct assay_tape *tape, const void *values)
{
    struct region *regions = (struct region *)tape->regions.data;
    for (size_t i = 0; values && i < tape->regions.size / sizeof *regions; i++)
        if ((uintptr_t)values - (uintptr_t)regions[i].values.data < regions[i].bytes)
            return &regions[i];
    return NULL;
}

/* A gradient is zeroed only when it is first wanted, and not even then if it `may_be_blank` and is
 * wanted whole. */
static struct assay_view gradient_for(struct assay_tape *tape, struct assay_view values,
                                      bool may_be_blank)
{
    struct region *region = region_of(tape, values.data);
    if (!region)
        return (struct assay_view){0};
    struct assay_view gradient =
        gradient_in(region, values, (uintptr_t)values.data - (uintptr_t)region->values.data);
    gradient.blank =
        may_be_blank && gradient.rows * gradient.cols * sizeof(float) == region->blank_bytes;
    if (region->blank_bytes && !gradient.blank)
        tape->backend->fill(tape->backend, region->gradient.data, 0, region->blank_bytes);
    region->blank_bytes = 0;
    return gradient;
}

struct assay_view assay_tape_gradient(struct assay_tape *tape, struct assay_view values)
{
    return gradient_for(tape, values, false);
}

/* Whether anything that `op` reads has a gradient. */
static bool is_wanted(const struct assay_tape *tape, const struct assay_op *op)
{
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++) {
        const struct assay_view *values = assay_is_view(id) ? assay_op_view(op, id) : NULL;
        if (values && id != ASSAY_OPERAND_OUT && region_of(tape, values->data))
            return !assay_ops[op->kind]->is_choice;
    }
    return false;
}

/* Fills `d`, but for its `out`, as a backward kernel takes it. */
static void find_gradients(struct assay_op *d, struct assay_tape *tape, const struct assay_op *op)
{
    const struct assay_backward_entry *kernel = &tape->backend->backward[op->kind];
    const bool takes_blanks = kernel->takes_blanks && kernel->takes_blanks(op);
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++) {
        const struct assay_view *values = assay_is_view(id) ? assay_op_view(op, id) : NULL;
        if (values && id != ASSAY_OPERAND_OUT)
            *assay_op_view(d, id) = gradient_for(tape, *values, takes_blanks);
    }
    struct assay_view weights = assay_view_of(&assay_types[ASSAY_F32], 1, op->routing.picks);
    weights.data = op->routing.weight;
    d->routing.weight = assay_tape_gradient(tape, weights).data;
}

static void reverse_one(struct assay_tape *tape, const struct entry *entry)
{
    const struct assay_op *op = &entry->op;
    const size_t areas_used = tape->gradients.used;
    struct assay_op d = {.kind = op->kind, .out = assay_tape_gradient(tape, op->out)};
    if (entry->overwritten.data)
        copy(tape, op->out, entry->overwritten, 1);
    /* The old values reach the result only through a sum, or as an operand. */
    if (entry->overwritten.data && d.out.data) {
        const struct assay_view of_old_values = d.out;
        d.out = copy_of(tape, &tape->gradients, of_old_values);
        if (!op->accumulate)
            copy(tape, of_old_values, of_old_values, 0);
    }
    if (is_wanted(tape, op)) {
        find_gradients(&d, tape, op);
        assay_queue_backward(tape->backend, op, &d);
    }
    tape->gradients.used = areas_used;
}

void assay_tape_reverse(struct assay_tape *tape)
{
    for (size_t i = entry_count(tape); i-- > 0 && !tape->backend->failed;)
        reverse_one(tape, entry_at(tape, i));
}

static void release_areas(struct assay_area_list *list, struct assay_backend *backend)
{
    struct assay_area *areas = (struct assay_area *)list->areas.data;
    for (size_t i = 0; i < list->areas.size / sizeof *areas; i++)
        assay_area_release(&areas[i], backend);
    assay_buffer_free(&list->areas);
}

void assay_recording_release(struct assay_recording *recording, struct assay_backend *backend)
{
    release_areas(&recording->saved, backend);
    assay_buffer_free(&recording->entries);
}

void assay_tape_release(struct assay_tape *tape)
{
    assay_recording_release(&tape->recording, tape->backend);
    release_areas(&tape->gradients, tape->backend);
    assay_buffer_free(&tape->regions);
}
