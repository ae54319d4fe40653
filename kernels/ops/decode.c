/* DECODE: a stored weight, decoded. */
#include "kernels/audit/bounds.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"

static bool validate(const struct assay_op *op, struct assay_range window)
{
    (void)window;
    return is_f32_or_f16(&op->out) && op->in.rows == op->out.rows && op->in.cols == op->out.cols;
}

/* Decoding is exact. */
static double bound(const struct assay_bounds *bounds, size_t row, size_t col)
{
    (void)bounds;
    (void)row;
    (void)col;
    return 0;
}

static void list_cases(struct assay_listing *list)
{
    for (enum assay_type_id type = 0; type < ASSAY_TYPE_LIMIT; type++) {
        if (!assay_types[type].decode)
            continue;
        for (size_t n = 0; n < 2; n++) {
            struct assay_op op = {.kind = ASSAY_OP_DECODE, .in = stored(type, 67, n ? 776 : 13)};
            op.out = decoded(list, 67, op.in.cols);
            assay_add_case(list, (struct assay_case){.op = op}, "%s,cols=%zu", op.in.type->name,
                           op.in.cols);
        }
    }
}

/* clang-format off */
const struct assay_op_info assay_decode_info = {
    .name = "decode",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_WRITTEN, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_PLACES_OPERAND,
    },
    .of_weights = true,
    .validate = validate,
    .bound = bound,
    .list_cases = list_cases,
};
/* clang-format on */
