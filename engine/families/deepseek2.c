/* DeepSeek V2 and V3: latent attention, a few dense layers, then experts with a shared one. */
#include "base/elementary.h"
#include "engine/sublayers.h"

static void settle(struct assay_hparams *hparams)
{
    const double gain = hparams->rope.factor > 1
                            ? 1 + hparams->rope.log_multiplier * assay_log(hparams->rope.factor)
                            : 1;
    hparams->scales.attention *= gain * gain;
}

static void layer(struct assay_step *step, struct assay_view x)
{
    const struct assay_view h = assay_mla(step, assay_norm(step, ASSAY_ATTN_NORM, x));
    assay_project_onto(step, x, ASSAY_ATTN_OUTPUT, h, 1);
    assay_feed_forward(step, x, assay_norm(step, ASSAY_FFN_NORM, x));
}

const struct assay_family assay_deepseek2 = {
    .name = "deepseek2",
    .traits = ASSAY_MLA | ASSAY_OWN_EXPERT_WIDTH | ASSAY_STATED_GATING,
    .has =
        {
            [ASSAY_ROUTER_BIAS].weight = ASSAY_MAYBE,
            [ASSAY_FFN_GATE_UP_EXPERTS].weight = ASSAY_MAYBE,
        },
    .rope = ASSAY_ROPE_ADJACENT,
    .experts = ASSAY_ALWAYS,
    .settle = settle,
    .embed = assay_plain_embed,
    .layer = layer,
    .head = assay_plain_head,
};
