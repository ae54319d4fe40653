/* A mixture of experts, built from ROUTE, EXPERTS and COMBINE. */
#include "engine/step.h"

static void *scratch_words(struct assay_step *step, size_t count)
{
    return assay_scratch(step, &assay_types[ASSAY_I32], 1, count).data;
}

static struct assay_routing route(struct assay_step *step, struct assay_view in)
{
    const struct assay_shape *shape = step->shape;
    struct assay_op op = {.kind = ASSAY_OP_ROUTE,
                          .name = "routing",
                          .in = assay_project(step, ASSAY_FFN_ROUTER, in, 1)};
    op.routing = (struct assay_routing){.experts = shape->experts,
                                        .used = shape->experts_used,
                                        .picks = in.rows * shape->experts_used};
    op.routing.expert = scratch_words(step, op.routing.picks);
    op.routing.weight = scratch_words(step, op.routing.picks);
    op.routing.order = scratch_words(step, op.routing.picks);
    op.routing.starts = scratch_words(step, shape->experts + 1);
    assay_step_run(step, op);
    return op.routing;
}

static struct assay_view project_picks(struct assay_step *step, enum assay_role role,
                                       struct assay_view in, struct assay_routing routing)
{
    struct assay_op op = {.kind = ASSAY_OP_EXPERTS,
                          .name = assay_roles[role].name,
                          .in = in,
                          .weight = step->weights->weights[role],
                          .routing = routing};
    op.out = assay_scratch(step, &assay_types[ASSAY_F32], routing.picks,
                           op.weight.rows / routing.experts);
    assay_step_multiply(step, op, role);
    return op.out;
}

void assay_mix_experts(struct assay_step *step, struct assay_view x, struct assay_view in,
                       float scale)
{
    struct assay_routing routing = route(step, in);
    struct assay_view gate = project_picks(step, ASSAY_FFN_GATE_EXPERTS, in, routing);
    struct assay_view up = project_picks(step, ASSAY_FFN_UP_EXPERTS, in, routing);
    struct assay_view down = project_picks(step, ASSAY_FFN_DOWN_EXPERTS,
                                           assay_activate(step, ASSAY_SILU, gate, up), routing);
    assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_COMBINE,
                                           .name = "combine",
                                           .out = x,
                                           .in = down,
                                           .scale = scale,
                                           .routing = routing});
}
