/* DIGEST: a checksum and the peak of another operation's result. */
#include "kernels/audit/audit.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/reference.h"

static int compare(struct assay_audit *audit, const struct assay_reference *reference,
                   struct assay_error *err)
{
    (void)err;
    const struct assay_snapshot *snapshot = reference->snapshot;
    const struct assay_op *op = &reference->op;
    for (size_t r = 0; r < op->out.rows; r++) {
        const bool same = memcmp(assay_written_row(snapshot, r), assay_view_row(&op->out, r),
                                 sizeof(struct assay_digest)) == 0;
        assay_audit_number(audit, r, 0, same, true, 0);
    }
    return 0;
}

static void list_cases(struct assay_listing *list)
{
    const size_t types = ASSAY_COUNT(cache_types);
    for (size_t n = 0; n < 2 * types; n++) {
        const struct assay_type *type = &assay_types[cache_types[n % types]];
        struct assay_op op = {
            .kind = ASSAY_OP_DIGEST,
            .out = matrix(ASSAY_I64, 3, 2),
            .in = matrix(type->id, 12, assay_is_quantized(type) ? 96 : 13 + 700 * n),
            .slots = n % 3 == 1 ? (int32_t *)present : NULL,
            .origin = {n % 3 * 3, n % 3 ? (struct assay_place *)present : NULL, NULL}};
        op.in.row_scale = n == types ? present : NULL;
        assay_add_case(list, (struct assay_case){.op = op, .huge = n >= types},
                       "%s,cols=%zu,form=%zu", op.in.type->name, op.in.cols, n);
    }
    for (size_t n = 0; n < ASSAY_COUNT(coarse_types); n++)
        assay_add_case(list,
                       (struct assay_case){.op = {.kind = ASSAY_OP_DIGEST,
                                                  .out = matrix(ASSAY_I64, 1, 2),
                                                  .in = matrix(coarse_types[n], 4, 192)}},
                       "%s", assay_types[coarse_types[n]].name);
}

/* clang-format off */
const struct assay_op_info assay_digest_info = {
    .name = "digest",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_READ | ASSAY_WRITTEN | ASSAY_RAW, ASSAY_ALL_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ | ASSAY_RAW, ASSAY_ALL_ROWS),
        ASSAY_OPERAND(IN_GUARD, in.row_scale, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_ALL_ROWS),
        ASSAY_OPERAND(SLOTS, slots, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_ALL_ROWS),
        ASSAY_PLACES_OPERAND,
    },
    .rows = assay_digest_rows,
    .compare = compare,
    .list_cases = list_cases,
};
/* clang-format on */
