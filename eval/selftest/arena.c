#include "eval/selftest/arena.h"

#include <math.h>

enum {
    GUARD_BYTES = 1024, /* on either side of each operand */
    POISON = 0xff,      /* NaN in every float type, and -1 as an index */
    /* A larger arena is poisoned only around the rows in use, and is not searched for stray writes.
     */
    MOST_IMAGE_BYTES = 256 << 20,
};

struct layout {
    struct assay_op op;
    size_t offsets[ASSAY_OPERAND_LIMIT], bytes;
};

static void lay_out(struct layout *layout, const struct assay_snapshot *snapshot, size_t shift)
{
    *layout = (struct layout){.op = snapshot->op, .bytes = GUARD_BYTES + 256 * shift};
    layout->op.name = snapshot->name;
    layout->op.origin.known =
        (const struct assay_place *)snapshot->operands[ASSAY_OPERAND_PLACES].before.data;
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++) {
        struct assay_operand operand = assay_op_operand(&snapshot->op, id);
        layout->offsets[id] = layout->bytes;
        layout->bytes +=
            operand.data ? assay_round_up(operand.rows * operand.stride, 256) + GUARD_BYTES : 0;
    }
}

static void put_inputs(struct assay_arena *arena, struct layout *layout,
                       const struct assay_snapshot *snapshot)
{
    struct assay_backend *backend = arena->backend;
    if (layout->bytes <= MOST_IMAGE_BYTES)
        backend->fill(backend, arena->memory.data, POISON, layout->bytes);
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++) {
        struct assay_operand operand = assay_op_operand(&snapshot->op, id);
        if (!operand.data)
            continue;
        struct assay_range rows = snapshot->operands[id].rows;
        char *start = (char *)arena->memory.data + layout->offsets[id],
             *used = start + rows.first * operand.stride;
        assay_op_point(&layout->op, id, start);
        if (layout->bytes > MOST_IMAGE_BYTES)
            backend->fill(backend, used - GUARD_BYTES, POISON,
                          rows.count * operand.stride + 2 * (size_t)GUARD_BYTES);
        if (operand.read)
            backend->upload(backend, used, snapshot->operands[id].before.data,
                            assay_operand_bytes(&operand, rows.count));
    }
}

static int take_image(struct assay_arena *arena, size_t number, const struct layout *layout,
                      struct assay_error *err)
{
    struct assay_buffer *image = &arena->images[number];
    if (assay_buffer_resize(image, layout->bytes <= MOST_IMAGE_BYTES ? layout->bytes : 0, err) != 0)
        return -1;
    return arena->backend->download(arena->backend, image->data, arena->memory.data, image->size,
                                    err);
}

/* Whether anything changed but the rows of the results, which may be written up to a multiple of 16
 * bytes. */
static bool has_strays(struct assay_arena *arena, const struct layout *layout,
                       const struct assay_snapshot *snapshot)
{
    char *before = arena->images[0].data, *after = arena->images[1].data;
    const int32_t *slots = (const int32_t *)snapshot->operands[ASSAY_OPERAND_SLOTS].before.data;
    const bool scattered = assay_scatters_rows(&snapshot->op);
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT && arena->images[0].size; id++) {
        struct assay_operand operand = assay_op_operand(&snapshot->op, id);
        if (!operand.written)
            continue;
        const size_t rows = scattered ? snapshot->op.in.rows : operand.rows;
        for (size_t r = 0; r < rows; r++) {
            size_t at = layout->offsets[id] + (scattered ? (size_t)slots[r] : r) * operand.stride;
            memcpy(before + at, after + at,
                   assay_min(assay_round_up(operand.row_bytes, 16), operand.stride));
        }
    }
    return memcmp(before, after, arena->images[0].size) != 0;
}

static int run_once(struct assay_arena *arena, size_t number, struct layout *layout,
                    const struct assay_snapshot *snapshot, struct assay_error *err)
{
    struct assay_backend *backend = arena->backend;
    put_inputs(arena, layout, snapshot);
    if (backend->workspace)
        backend->fill(backend, backend->workspace, POISON,
                      assay_min(backend->workspace_bytes, 4 << 20));
    if (number == 1 && take_image(arena, 0, layout, err) != 0)
        return -1;
    if (!(layout->op.off & ASSAY_GRAPHS))
        assay_graph_begin(backend);
    assay_op_run(backend, &layout->op);
    assay_graph_end(backend);
    return take_image(arena, number, layout, err);
}

static void conclude(struct assay_case_result *result, const struct assay_audit *audit,
                     bool repeats, bool strays)
{
    result->excess = audit->excess;
    result->verdict = ASSAY_CASE_FAILED;
    if (!assay_audit_passed(audit))
        snprintf(result->reason, sizeof result->reason,
                 isfinite(audit->error)
                     ? "row %zu, column %zu: a relative error of %.2g, %.3g times the bound"
                     : "row %zu, column %zu is wholly wrong, or not finite",
                 audit->row, audit->col, audit->error, audit->excess);
    else if (audit->broken)
        snprintf(result->reason, sizeof result->reason,
                 "its result is not finite, nor is the reference's");
    else if (strays)
        snprintf(result->reason, sizeof result->reason, "it wrote outside its result");
    else if (!repeats)
        snprintf(result->reason, sizeof result->reason, "two runs gave different bits");
    else
        result->verdict = ASSAY_CASE_PASSED;
}

int assay_arena_run(struct assay_case_result *result, struct assay_arena *arena,
                    struct assay_snapshot *snapshot, size_t shift, struct assay_error *err)
{
    struct layout layout;
    struct assay_audit audit;
    lay_out(&layout, snapshot, shift);
    const struct assay_kernel_entry *kernel = assay_pick_kernel(arena->backend, &layout.op);
    *result = (struct assay_case_result){.verdict = ASSAY_CASE_SKIPPED,
                                         .reason = "the device has no kernel for it"};
    if (!kernel)
        return 0;
    snprintf(result->kernel, sizeof result->kernel, "%s", kernel->name);
    if (assay_area_reserve(&arena->memory, arena->backend, assay_max(layout.bytes, 16 << 20),
                           err) != 0) {
        snprintf(result->reason, sizeof result->reason, "%.255s", err->message);
        return assay_backend_status(arena->backend, err);
    }
    result->reason[0] = '\0';
    if (run_once(arena, 1, &layout, snapshot, err) != 0 ||
        assay_snapshot_after(snapshot, arena->backend, &layout.op, err) != 0 ||
        run_once(arena, 2, &layout, snapshot, err) != 0 ||
        assay_audit(&audit, snapshot, arena->reference, err) != 0)
        return -1;
    bool repeats = memcmp(arena->images[1].data, arena->images[2].data, arena->images[1].size) == 0;
    conclude(result, &audit, repeats, has_strays(arena, &layout, snapshot));
    if (layout.bytes > MOST_IMAGE_BYTES)
        assay_area_release(&arena->memory, arena->backend);
    return 0;
}

void assay_arena_free(struct assay_arena *arena)
{
    assay_area_release(&arena->memory, arena->backend);
    for (size_t i = 0; i < ASSAY_COUNT(arena->images); i++)
        assay_buffer_free(&arena->images[i]);
}
