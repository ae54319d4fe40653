/* Qwen3.5: gated delta nets, with gated attention in every fourth layer. */
#include "engine/sublayers.h"

static void layer(struct assay_step *step, struct assay_view x)
{
    const struct assay_view h = assay_norm(step, ASSAY_ATTN_NORM, x);
    if (assay_this_layer(step).recurs)
        assay_project_onto(step, x, ASSAY_DELTA_OUTPUT, assay_delta_net(step, h), 1);
    else
        assay_project_onto(step, x, ASSAY_ATTN_OUTPUT, assay_self_attention(step, h), 1);
    assay_feed_forward(step, x, assay_norm(step, ASSAY_FFN_NORM, x));
}

const struct assay_family assay_qwen35 = {
    .name = "qwen35",
    .traits = ASSAY_DELTA_NET | ASSAY_GATED_ATTENTION,
    .has =
        {
            [ASSAY_DELTA_QKV_GATE].weight = ASSAY_MAYBE,
            [ASSAY_DELTA_RATE_STEP].weight = ASSAY_MAYBE,
            [ASSAY_ATTN_QKV].weight = ASSAY_MAYBE,
            [ASSAY_ATTN_Q_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_ATTN_K_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_FFN_NORM].name = "post_attention_norm",
        },
    .rope = ASSAY_ROPE_HALVES,
    .period = 4,
    .embed = assay_plain_embed,
    .layer = layer,
    .head = assay_plain_head,
};

const struct assay_family assay_qwen35moe = {
    .name = "qwen35moe",
    .traits =
        ASSAY_DELTA_NET | ASSAY_GATED_ATTENTION | ASSAY_OWN_EXPERT_WIDTH | ASSAY_OWN_SHARED_WIDTH,
    .has =
        {
            [ASSAY_DELTA_QKV_GATE].weight = ASSAY_MAYBE,
            [ASSAY_DELTA_RATE_STEP].weight = ASSAY_MAYBE,
            [ASSAY_ATTN_QKV].weight = ASSAY_MAYBE,
            [ASSAY_ATTN_Q_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_ATTN_K_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_FFN_NORM].name = "post_attention_norm",
            [ASSAY_FFN_GATE_UP_EXPERTS].weight = ASSAY_MAYBE,
            [ASSAY_SHARED_ROUTER].weight = ASSAY_ALWAYS,
        },
    .rope = ASSAY_ROPE_HALVES,
    .period = 4,
    .experts = ASSAY_ALWAYS,
    .embed = assay_plain_embed,
    .layer = layer,
    .head = assay_plain_head,
};
