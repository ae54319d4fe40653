/* COMBINE: the weighted sum of a token's experts. */
#include <math.h>

#include "kernels/audit/bounds.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"

static bool validate(const struct assay_op *op, struct assay_range window)
{
    (void)window;
    const struct assay_routing *routing = &op->routing;
    return routing_fits(routing) && is_f32(&op->weight, 1, routing->experts) &&
           is_f32(&op->in, routing->picks, op->out.cols) &&
           is_f32(&op->out, routing->picks / routing->used, op->out.cols) && op->out.cols % 4 == 0;
}

static double bound(const struct assay_bounds *bounds, size_t row, size_t col)
{
    (void)col;
    const struct assay_op *op = &bounds->reference->op;
    double terms = 0;
    for (size_t pick = row * op->routing.used; pick < (row + 1) * op->routing.used; pick++)
        terms += fabsf(op->scale * assay_pick_weight(op, pick)) * assay_row_length(&op->in, pick);
    return ASSAY_FP32_SLACK * terms;
}

static void list_cases(struct assay_listing *list)
{
    for (size_t n = 0; n < ASSAY_COUNT(routing_sizes); n++) {
        const struct assay_routing routing = routing_for(routing_sizes[n]);
        const size_t cols = expert_shapes[n][1];
        struct assay_op op = {.kind = ASSAY_OP_COMBINE,
                              .out = matrix(ASSAY_F32, routing_sizes[n].tokens, cols),
                              .in = matrix(ASSAY_F32, routing.picks, cols),
                              .scale = 0.22f,
                              .accumulate = n % 2,
                              .routing = routing};
        add_routed_case(list, op, "");
        op.weight = matrix(ASSAY_F32, 1, routing.experts);
        add_routed_case(list, op, ",by-expert");
    }
}

/* clang-format off */
const struct assay_op_info assay_combine_info = {
    .name = "combine",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_WRITTEN | ASSAY_ACCUMULATED, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(WEIGHT, weight, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_ALL_ROWS),
        ASSAY_ROUTING_OPERANDS(ASSAY_READ),
        ASSAY_PLACES_OPERAND,
    },
    .validate = validate,
    .bound = bound,
    .list_cases = list_cases,
};
/* clang-format on */
