#include "eval/selftest/placement.h"

enum {
    GUARD_BYTES = 1024 /* on either side of each operand */
};

void assay_place_operands(struct assay_placement *placement, const struct assay_snapshot *snapshot,
                          size_t shift)
{
    *placement = (struct assay_placement){.op = snapshot->op, .bytes = GUARD_BYTES + 256 * shift};
    placement->op.name = snapshot->name;
    placement->op.origin.known =
        (const struct assay_place *)snapshot->operands[ASSAY_OPERAND_PLACES].before.data;
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++) {
        struct assay_operand operand = assay_op_operand(&snapshot->op, id);
        placement->offsets[id] = placement->bytes;
        placement->bytes +=
            operand.data ? assay_round_up(operand.rows * operand.stride, 256) + GUARD_BYTES : 0;
    }
}

void assay_put_inputs(struct assay_placement *placement, struct assay_backend *backend,
                      char *memory, const struct assay_snapshot *snapshot)
{
    if (placement->bytes <= ASSAY_MOST_IMAGE_BYTES)
        backend->fill(backend, memory, ASSAY_POISON, placement->bytes);
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++) {
        struct assay_operand operand = assay_op_operand(&snapshot->op, id);
        if (!operand.data)
            continue;
        struct assay_range rows = snapshot->operands[id].rows;
        char *start = memory + placement->offsets[id], *used = start + rows.first * operand.stride;
        assay_op_point(&placement->op, id, start);
        if (placement->bytes > ASSAY_MOST_IMAGE_BYTES)
            backend->fill(backend, used - GUARD_BYTES, ASSAY_POISON,
                          rows.count * operand.stride + 2 * (size_t)GUARD_BYTES);
        if (operand.read)
            backend->upload(backend, used, snapshot->operands[id].before.data,
                            assay_operand_bytes(&operand, rows.count));
    }
}

void assay_poison_workspace(struct assay_backend *backend)
{
    if (backend->workspace)
        backend->fill(backend, backend->workspace, ASSAY_POISON,
                      assay_min(backend->workspace_bytes, 4 << 20));
}
