/* One operation on the host: what some of its rows were made from, and what a device made of them.
 * It keeps the sizes and offsets that the device saw, since a fault may depend on them. */
#ifndef ASSAY_KERNELS_AUDIT_SNAPSHOT_H
#define ASSAY_KERNELS_AUDIT_SNAPSHOT_H

#include "kernels/area.h"
#include "kernels/ops/info.h"

/* Start from {0}. */
struct assay_snapshot {
    struct assay_op op; /* its pointers only say which operands it has */
    char name[64], kernel[32];
    /* Of assay_op_rows: whole tokens, and for attention whole spans. */
    struct assay_range window;
    struct {
        struct assay_range rows;           /* those that matter to the window */
        struct assay_buffer before, after; /* if it is read, and if it is written */
    } operands[ASSAY_OPERAND_LIMIT];
};

void assay_snapshot_free(struct assay_snapshot *snapshot);

/* What is read of operand `id`. The operands before it must already be filled. */
size_t assay_snapshot_operand_bytes(const struct assay_snapshot *snapshot,
                                    enum assay_operand_id id);

/* Sets the rows of that operand, and makes room for those bytes. */
int assay_snapshot_open_operand(struct assay_snapshot *snapshot, enum assay_operand_id id,
                                struct assay_error *err);

/* Downloads what `op` will read, and later what it wrote. */
int assay_snapshot_before(struct assay_snapshot *snapshot, struct assay_backend *backend,
                          const struct assay_op *op, struct assay_range window,
                          struct assay_error *err);
int assay_snapshot_after(struct assay_snapshot *snapshot, struct assay_backend *backend,
                         const struct assay_op *op, struct assay_error *err);

/* Whether a span's rows are in the window. */
static inline bool assay_in_window(struct assay_range window, const struct assay_span *span)
{
    return (size_t)span->first_row >= window.first &&
           (size_t)span->first_row < window.first + window.count;
}

/* Zeroes the inputs that have nothing to do with the neighbourhood of one result, so that they
 * compress away. */
void assay_snapshot_focus(struct assay_snapshot *snapshot, size_t row, size_t col);

#endif
