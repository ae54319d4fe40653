#include "engine/experts.h"

static void *scratch_words(struct assay_step *step, size_t count)
{
    return assay_scratch(step, &assay_types[ASSAY_I32], 1, count).data;
}

struct assay_routing assay_route(struct assay_step *step, struct assay_op op, size_t used)
{
    op.kind = ASSAY_OP_ROUTE;
    op.routing =
        (struct assay_routing){.experts = op.in.cols, .used = used, .picks = op.in.rows * used};
    op.routing.expert = scratch_words(step, op.routing.picks);
    op.routing.weight = scratch_words(step, op.routing.picks);
    op.routing.order = scratch_words(step, op.routing.picks);
    op.routing.starts = scratch_words(step, op.routing.experts + 1);
    assay_step_run(step, op);
    return op.routing;
}

void assay_mix_experts(struct assay_step *step, struct assay_view out, bool accumulate,
                       struct assay_view logits, struct assay_view in, float scale)
{
    const struct assay_hparams *hparams = step->hparams;
    const struct assay_routing routing =
        assay_route(step,
                    (struct assay_op){.name = "routing",
                                      .in = logits,
                                      .weight = step->weights->weights[ASSAY_EXPERT_GAINS],
                                      .bias = step->weights->weights[ASSAY_ROUTER_BIAS],
                                      .gating = hparams->moe.gating},
                    hparams->n_experts_used);
    const struct assay_view inner = assay_ffn_inner(step, ASSAY_FFN_GATE_EXPERTS, in, routing);
    const struct assay_op combine = {.kind = ASSAY_OP_COMBINE,
                                     .name = "combine",
                                     .out = out,
                                     .in = assay_project_picks(step, (struct assay_view){0},
                                                               ASSAY_FFN_DOWN_EXPERTS, inner,
                                                               routing),
                                     .scale = scale * (float)hparams->moe.scale,
                                     .accumulate = accumulate,
                                     .routing = routing};
    assay_step_run(step, combine);
    if (step->tap) {
        step->tap->combine = combine;
        assay_tap_pass(step->tap, ASSAY_FFN_DOWN_EXPERTS);
    }
}

struct assay_view assay_mix_value_experts(struct assay_step *step, struct assay_view in)
{
    const struct assay_hparams *hparams = step->hparams;
    const struct assay_gating *gating = &hparams->moe.gating;
    const struct assay_routing routing = assay_route(
        step,
        (struct assay_op){.name = ASSAY_VALUE_ROUTING,
                          .in = assay_project(step, ASSAY_VALUE_ROUTER, in, 1),
                          .bias = step->weights->weights[ASSAY_VALUE_ROUTER_BIAS],
                          .gating = {.share = gating->share, .unnormalized = gating->unnormalized}},
        hparams->n_value_experts_used);
    const struct assay_view raw =
        assay_project_picks(step, (struct assay_view){0}, ASSAY_ATTN_V_EXPERTS, in, routing);
    const struct assay_view activated = assay_scratch(step, raw.type, raw.rows, raw.cols);
    const struct assay_view values = assay_scratch(step, raw.type, in.rows, raw.cols);
    assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_ACTIVATE,
                                           .name = "value_activation",
                                           .out = activated,
                                           .in = raw,
                                           .activation = ASSAY_SILU});
    assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_COMBINE,
                                           .name = "combine_values",
                                           .out = values,
                                           .in = activated,
                                           .scale = (float)hparams->moe.scale,
                                           .routing = routing});
    return values;
}

/* With a router of its own, the shared expert is a mixture of one. */
static void add_shared_expert(struct assay_step *step, struct assay_view x, struct assay_view in,
                              float scale)
{
    const struct assay_view inner =
        assay_ffn_inner(step, ASSAY_SHARED_GATE, in, (struct assay_routing){0});
    if (!assay_has(step, ASSAY_SHARED_ROUTER)) {
        assay_project_onto(step, x, ASSAY_SHARED_DOWN, inner, scale);
        return;
    }
    struct assay_op op = {.kind = ASSAY_OP_COMBINE,
                          .name = "shared_expert",
                          .out = x,
                          .scale = scale,
                          .accumulate = true};
    op.in = assay_project(step, ASSAY_SHARED_DOWN, inner, 1);
    op.routing =
        assay_route(step,
                    (struct assay_op){.name = op.name,
                                      .in = assay_project(step, ASSAY_SHARED_ROUTER, in, 1),
                                      .gating = {.share = ASSAY_BY_SIGMOID, .unnormalized = true}},
                    1);
    assay_step_run(step, op);
}

/* The router reads the residual stream's norm, and the experts a projection of it. */
static void add_latent_experts(struct assay_step *step, struct assay_view x,
                               struct assay_view logits, struct assay_view in, float scale)
{
    const struct assay_view latent = assay_project(step, ASSAY_LATENT_DOWN, in, 1);
    const struct assay_view mixed = assay_scratch(step, latent.type, latent.rows, latent.cols);
    assay_mix_experts(step, mixed, false, logits, assay_as_matmul_input(step, "latent", latent), 1);
    assay_project_onto(step, x, ASSAY_LATENT_UP, assay_as_matmul_input(step, "mixed_latent", mixed),
                       scale);
}

void assay_apply_experts(struct assay_step *step, struct assay_view x, bool accumulate,
                         struct assay_view in, float scale)
{
    assert(accumulate || !assay_has(step, ASSAY_LATENT_DOWN));
    const struct assay_view logits = assay_project(step, ASSAY_FFN_ROUTER, in, 1);
    if (assay_has(step, ASSAY_LATENT_DOWN))
        add_latent_experts(step, x, logits, in, scale);
    else
        assay_mix_experts(step, x, accumulate, logits, in, scale);
    if (assay_has(step, ASSAY_SHARED_UP))
        add_shared_expert(step, x, in, scale);
}
