/* ROUTE: each token's experts, from the router's logits. */
#include <math.h>

#include "kernels/audit/audit.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"
#include "kernels/audit/reference.h"
#include "kernels/cpu/routing.h"

static bool validate(const struct assay_op *op, struct assay_range window)
{
    (void)window;
    const struct assay_routing *routing = &op->routing;
    return routing_fits(routing) &&
           is_f32(&op->in, routing->picks / routing->used, routing->experts) &&
           is_f32(&op->weight, 1, routing->experts) && is_f32(&op->bias, 1, routing->experts) &&
           assay_gating_fits(&op->gating, routing->experts, routing->used);
}

/* The logits are the same on both sides, so even a near-tie must fall the same way. The grouping is
 * of all the device's own picks. */
static int compare(struct assay_audit *audit, const struct assay_reference *reference,
                   struct assay_error *err)
{
    const struct assay_snapshot *snapshot = reference->snapshot;
    const struct assay_routing *expected = &reference->op.routing;
    struct assay_routing all = snapshot->op.routing;
    all.expert = (int32_t *)snapshot->operands[ASSAY_OPERAND_EXPERT_IDS].after.data;
    const float *shares =
        (const float *)snapshot->operands[ASSAY_OPERAND_EXPERT_WEIGHTS].after.data;
    for (size_t i = 0, pick = snapshot->window.first * all.used; i < expected->picks; i++, pick++) {
        assay_audit_number(audit, pick / all.used, pick % all.used, shares[pick],
                           expected->weight[i], 1e-5);
        if (isfinite(expected->weight[i]))
            assay_audit_number(audit, pick / all.used, pick % all.used, all.expert[pick],
                               expected->expert[i], 0);
    }
    bool valid = true;
    for (size_t pick = 0; pick < all.picks; pick++)
        valid &= (uint32_t)all.expert[pick] < all.experts;
    all.order = assay_alloc(all.picks + all.experts + 1, sizeof(int32_t), err);
    if (!all.order)
        return -1;
    all.starts = all.order + all.picks;
    if (valid)
        assay_group_picks(&all);
    valid &= memcmp(all.order, snapshot->operands[ASSAY_OPERAND_ORDER].after.data,
                    all.picks * sizeof(int32_t)) == 0 &&
             memcmp(all.starts, snapshot->operands[ASSAY_OPERAND_STARTS].after.data,
                    (all.experts + 1) * sizeof(int32_t)) == 0;
    assay_audit_number(audit, snapshot->window.first, 0, valid, true, 0);
    free(all.order);
    return 0;
}

static void list_gatings(struct assay_listing *list)
{
    static const struct {
        struct routing_size size;
        enum assay_share share;
        bool unnormalized;
        size_t groups, groups_used;
        bool biased, scaled;
    } routers[] = {
        {{37, 64, 8}, ASSAY_BY_SOFTMAX, true, 0, 0, false, false},
        {{37, 128, 8}, ASSAY_BY_SOFTMAX, false, 0, 0, false, true},
        {{37, 160, 6}, ASSAY_BY_SOFTMAX, true, 8, 3, false, false},
        {{37, 256, 8}, ASSAY_BY_SIGMOID, false, 8, 4, true, false},
        {{37, 12, 4}, ASSAY_BY_SIGMOID, false, 6, 2, true, true},
        {{37, 384, 8}, ASSAY_BY_SIGMOID, false, 0, 0, true, false},
        {{37, 1, 1}, ASSAY_BY_SIGMOID, true, 0, 0, false, false},
        {{5, 128, 128}, ASSAY_ALL_ALIKE, true, 0, 0, false, false},
    };
    for (size_t n = 0; n < ASSAY_COUNT(routers); n++) {
        const struct routing_size size = routers[n].size;
        const struct assay_op op = {.kind = ASSAY_OP_ROUTE,
                                    .in = matrix(ASSAY_F32, size.tokens, size.experts),
                                    .weight = matrix_if(routers[n].scaled, 1, size.experts),
                                    .bias = matrix_if(routers[n].biased, 1, size.experts),
                                    .routing = routing_for(size),
                                    .gating = {.share = routers[n].share,
                                               .unnormalized = routers[n].unnormalized,
                                               .groups = routers[n].groups,
                                               .groups_used = routers[n].groups_used}};
        assay_add_case(list, (struct assay_case){.op = op}, "experts=%zu/%zu,form=%zu", size.used,
                       size.experts, n);
    }
}

static void list_cases(struct assay_listing *list)
{
    for (size_t n = 0; n < ASSAY_COUNT(routing_sizes); n++) {
        const struct routing_size size = routing_sizes[n];
        const struct assay_op op = {.kind = ASSAY_OP_ROUTE,
                                    .in = matrix(ASSAY_F32, size.tokens, size.experts),
                                    .routing = routing_for(size)};
        add_routed_case(list, op, "");
    }
    list_gatings(list);
}

/* Gives some tokens a tie. */
static void adjust_case(float *values, size_t row, const struct assay_op *op,
                        enum assay_operand_id id)
{
    if (id == ASSAY_OPERAND_IN && row % 3 == 0 && op->in.cols > 1)
        values[1] = values[0];
}

/* clang-format off */
const struct assay_op_info assay_route_info = {
    .name = "route",
    .operands = {
        ASSAY_ROUTING_OPERANDS(ASSAY_WRITTEN),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(WEIGHT, weight, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_ALL_ROWS),
        ASSAY_OPERAND(BIAS, bias, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_ALL_ROWS),
        ASSAY_PLACES_OPERAND,
    },
    .rows = assay_input_rows,
    .validate = validate,
    .compare = compare,
    .list_cases = list_cases,
    .adjust_case = adjust_case,
};
/* clang-format on */
