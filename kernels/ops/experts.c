/* EXPERTS: a matmul for each of a token's picks, by that expert's matrix. */
#include "kernels/audit/bounds.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"

static bool validate(const struct assay_op *op, struct assay_range window)
{
    return picks_fit(op, window) && matmul_fits(op, op->routing.experts);
}

static double bound(const struct assay_bounds *bounds, size_t row, size_t col)
{
    (void)col;
    return assay_matmul_bound(bounds, row, 1);
}

static void list_stored_types(struct assay_listing *list)
{
    for (enum assay_type_id type = 0; type < ASSAY_TYPE_LIMIT; type++) {
        if (!assay_types[type].decode)
            continue;
        for (size_t tokens = 1; tokens < 9; tokens += 7) {
            struct assay_op op = {.kind = ASSAY_OP_EXPERTS,
                                  .out = matrix(ASSAY_F32, 2 * tokens, 24),
                                  .weight = stored(type, 5 * (size_t)24, 288),
                                  .routing = routing_for((struct routing_size){tokens, 5, 2})};
            op.in = matmul_input(list, tokens == 1 ? 2 : tokens, op.weight.cols, true);
            assay_add_case(list, (struct assay_case){.op = op}, "%s,tokens=%zu",
                           op.weight.type->name, tokens);
        }
    }
}

static void list_decoded(struct assay_listing *list)
{
    for (size_t n = 0; n < 2 * ASSAY_COUNT(routing_sizes); n++) {
        const struct assay_routing routing = routing_for(routing_sizes[n / 2]);
        const size_t outputs = expert_shapes[n / 2][0], inputs = expert_shapes[n / 2][1];
        const bool by_pick = n % 2;
        const struct assay_op op = {
            .kind = ASSAY_OP_EXPERTS,
            .out = matrix(ASSAY_F32, routing.picks, outputs),
            .in = matmul_input(list, by_pick ? routing.picks : routing_sizes[n / 2].tokens, inputs,
                               true),
            .weight = decoded(list, routing.experts * outputs, inputs),
            .routing = routing};
        add_routed_case(list, op, by_pick ? ",by-pick" : "");
    }
}

static void list_cases(struct assay_listing *list)
{
    list_stored_types(list);
    list_decoded(list);
}

/* clang-format off */
const struct assay_op_info assay_experts_info = {
    .name = "experts",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_WRITTEN, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN_GUARD, in.row_scale, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(WEIGHT, weight, ASSAY_READ, ASSAY_WEIGHT_ROWS),
        ASSAY_ROUTING_OPERANDS(ASSAY_READ),
        ASSAY_PLACES_OPERAND,
    },
    .matmuls = 1,
    .takes_bf16 = true,
    .validate = validate,
    .prepare_bounds = assay_prepare_matmul_bounds,
    .bound = bound,
    .list_cases = list_cases,
};
/* clang-format on */
