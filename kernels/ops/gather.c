/* GATHER: rows of a table, decoded. */
#include "kernels/audit/bounds.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"

static bool validate(const struct assay_op *op, struct assay_range window)
{
    (void)window;
    return is_f32(&op->out, op->indices ? op->out.rows : op->in.rows, op->in.cols);
}

static size_t index_limit(const struct assay_op *op)
{
    return op->in.rows;
}

static void list_stored_types(struct assay_listing *list)
{
    for (enum assay_type_id type = 0; type < ASSAY_TYPE_LIMIT; type++) {
        if (!assay_types[type].decode)
            continue;
        for (size_t n = 0; n < 2; n++) {
            struct assay_op op = {.kind = ASSAY_OP_GATHER,
                                  .in = stored(type, 67, n ? 776 : 13),
                                  .indices = (int32_t *)present,
                                  .scale = 3,
                                  .accumulate = n};
            op.out = matrix(ASSAY_F32, 5, op.in.cols);
            assay_add_case(list, (struct assay_case){.op = op}, "%s,cols=%zu", op.in.type->name,
                           op.in.cols);
        }
    }
}

static void list_cases(struct assay_listing *list)
{
    list_stored_types(list);
    const struct assay_op far = {.kind = ASSAY_OP_GATHER,
                                 .out = matrix(ASSAY_F32, 5, 1024),
                                 .in = stored(ASSAY_F16, FAR_ROW + 40, 1024),
                                 .indices = (int32_t *)present,
                                 .scale = 1};
    assay_add_case(list, (struct assay_case){.op = far, .first_row = FAR_ROW}, "far");
    const struct assay_op in_order = {.kind = ASSAY_OP_GATHER,
                                      .out = matrix(ASSAY_F32, 7, 577),
                                      .in = matrix(ASSAY_F32, 7, 577),
                                      .scale = 1,
                                      .accumulate = true};
    assay_add_case(list, (struct assay_case){.op = in_order}, "in-order");
}

/* clang-format off */
const struct assay_op_info assay_gather_info = {
    .name = "gather",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_WRITTEN | ASSAY_ACCUMULATED, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_INDEXED_ROWS),
        ASSAY_OPERAND(INDICES, indices, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_ALL_ROWS),
        ASSAY_PLACES_OPERAND,
    },
    .validate = validate,
    .index_limit = index_limit,
    .bound = assay_elementwise_bound,
    .list_cases = list_cases,
};
/* clang-format on */
