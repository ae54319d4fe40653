#include "eval/selftest/arena.h"

#include <math.h>

#include "eval/selftest/placement.h"

static int take_image(struct assay_arena *arena, size_t number,
                      const struct assay_placement *placement, struct assay_error *err)
{
    struct assay_buffer *image = &arena->images[number];
    if (assay_buffer_resize(
            image, placement->bytes <= ASSAY_MOST_IMAGE_BYTES ? placement->bytes : 0, err) != 0)
        return -1;
    return arena->backend->download(arena->backend, image->data, arena->memory.data, image->size,
                                    err);
}

/* Whether anything changed but the rows of the results, which may be written up to a multiple of 16
 * bytes. */
static bool has_strays(struct assay_arena *arena, const struct assay_placement *placement,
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
            size_t at =
                placement->offsets[id] + (scattered ? (size_t)slots[r] : r) * operand.stride;
            memcpy(before + at, after + at,
                   assay_min(assay_round_up(operand.row_bytes, 16), operand.stride));
        }
    }
    return memcmp(before, after, arena->images[0].size) != 0;
}

static int run_once(struct assay_arena *arena, size_t number, struct assay_placement *placement,
                    const struct assay_snapshot *snapshot, struct assay_error *err)
{
    struct assay_backend *backend = arena->backend;
    assay_put_inputs(placement, backend, arena->memory.data, snapshot);
    assay_poison_workspace(backend);
    if (number == 1 && take_image(arena, 0, placement, err) != 0)
        return -1;
    if (!(placement->op.off & ASSAY_GRAPHS))
        assay_graph_begin(backend);
    assay_op_run(backend, &placement->op);
    assay_graph_end(backend);
    return take_image(arena, number, placement, err);
}

void assay_conclude_case(struct assay_case_result *result, const struct assay_audit *audit,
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
    struct assay_placement placement;
    struct assay_audit audit;
    assay_place_operands(&placement, snapshot, shift);
    const struct assay_kernel_entry *kernel = assay_pick_kernel(arena->backend, &placement.op);
    *result = (struct assay_case_result){.verdict = ASSAY_CASE_SKIPPED,
                                         .reason = "the device has no kernel for it"};
    if (!kernel)
        return 0;
    snprintf(result->kernel, sizeof result->kernel, "%s", kernel->name);
    if (assay_area_reserve(&arena->memory, arena->backend, assay_max(placement.bytes, 16 << 20),
                           err) != 0) {
        snprintf(result->reason, sizeof result->reason, "%.255s", err->message);
        return assay_backend_status(arena->backend, err);
    }
    result->reason[0] = '\0';
    if (run_once(arena, 1, &placement, snapshot, err) != 0 ||
        assay_snapshot_after(snapshot, arena->backend, &placement.op, err) != 0 ||
        run_once(arena, 2, &placement, snapshot, err) != 0 ||
        assay_audit(&audit, snapshot, arena->reference, err) != 0)
        return -1;
    bool repeats = memcmp(arena->images[1].data, arena->images[2].data, arena->images[1].size) == 0;
    assay_conclude_case(result, &audit, repeats, has_strays(arena, &placement, snapshot));
    if (placement.bytes > ASSAY_MOST_IMAGE_BYTES)
        assay_area_release(&arena->memory, arena->backend);
    return 0;
}

void assay_arena_free(struct assay_arena *arena)
{
    assay_area_release(&arena->memory, arena->backend);
    for (size_t i = 0; i < ASSAY_COUNT(arena->images); i++)
        assay_buffer_free(&arena->images[i]);
}
