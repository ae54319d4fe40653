/* The gated delta net, built from CONVOLVE and DELTA. */
#include <math.h>

#include "engine/sublayers.h"

struct assay_view assay_delta_net(struct assay_step *step, struct assay_view in)
{
    const struct assay_view *weights = step->weights->weights;
    const size_t size = step->hparams->delta.size;
    struct assay_op causal_conv = {.kind = ASSAY_OP_CONVOLVE,
                                   .name = assay_roles[ASSAY_DELTA_TAPS].name,
                                   .weight = weights[ASSAY_DELTA_TAPS],
                                   .state = step->caches[ASSAY_LAST_ROWS],
                                   .sequences = step->sequences};
    struct assay_op rule = {.kind = ASSAY_OP_DELTA,
                            .name = "delta_rule",
                            .delta.a = weights[ASSAY_DELTA_DECAY],
                            .delta.dt_bias = weights[ASSAY_DELTA_STEP_BIAS],
                            .state = step->caches[ASSAY_MATRICES],
                            .scale = 1 / sqrtf((float)size),
                            .sequences = step->sequences};
    rule.head_dim = size;
    causal_conv.in = assay_project(step, ASSAY_DELTA_QKV, in, 1);
    const struct assay_view gate = assay_project(step, ASSAY_DELTA_GATE, in, 1);
    rule.delta.alpha = assay_project(step, ASSAY_DELTA_STEP, in, 1);
    rule.delta.beta = assay_project(step, ASSAY_DELTA_RATE, in, 1);
    rule.in = causal_conv.out = assay_scratch(step, gate.type, in.rows, causal_conv.in.cols);
    rule.out = assay_scratch(step, gate.type, in.rows, gate.cols);
    assay_step_run(step, causal_conv);
    assay_step_run(step, rule);

    const struct assay_view normed = assay_scratch(step, gate.type, in.rows, gate.cols);
    assay_norm_heads(step, normed, ASSAY_DELTA_NORM, rule.out);
    return assay_activate(step, "delta_gate", ASSAY_SILU, gate, normed);
}
