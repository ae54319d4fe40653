/* Llama and the families that share its forward pass: RMS norm, RoPE, and a gated network or a
 * mixture of them. They differ in their tensors, their routers, and how RoPE pairs a head's values.
 */
#include "engine/sublayers.h"

void assay_plain_layer(struct assay_step *step, struct assay_view x)
{
    const struct assay_view h = assay_self_attention(step, assay_norm(step, ASSAY_ATTN_NORM, x));
    assay_project_onto(step, x, ASSAY_ATTN_OUTPUT, h, (float)step->hparams->scales.residual);
    assay_feed_forward(step, x, assay_norm(step, ASSAY_FFN_NORM, x));
}

/* With experts, it is Mixtral. */
const struct assay_family assay_llama = {
    .name = "llama",
    .has =
        {
            [ASSAY_ATTN_QKV] = {.weight = ASSAY_MAYBE, .bias = ASSAY_MAYBE},
            [ASSAY_ATTN_Q].bias = ASSAY_MAYBE,
            [ASSAY_ATTN_K].bias = ASSAY_MAYBE,
            [ASSAY_ATTN_V].bias = ASSAY_MAYBE,
            [ASSAY_ATTN_OUTPUT].bias = ASSAY_MAYBE,
            [ASSAY_FFN_GATE].bias = ASSAY_MAYBE,
            [ASSAY_FFN_UP].bias = ASSAY_MAYBE,
            [ASSAY_FFN_DOWN].bias = ASSAY_MAYBE,
        },
    .rope = ASSAY_ROPE_ADJACENT,
    .experts = ASSAY_MAYBE,
    .embed = assay_plain_embed,
    .layer = assay_plain_layer,
    .head = assay_plain_head,
};

const struct assay_family assay_granitemoe = {
    .name = "granitemoe",
    .traits = ASSAY_MULTIPLIERS,
    .has =
        {
            [ASSAY_ATTN_QKV] = {.weight = ASSAY_MAYBE, .bias = ASSAY_MAYBE},
            [ASSAY_ATTN_Q].bias = ASSAY_MAYBE,
            [ASSAY_ATTN_K].bias = ASSAY_MAYBE,
            [ASSAY_ATTN_V].bias = ASSAY_MAYBE,
            [ASSAY_ATTN_OUTPUT].bias = ASSAY_MAYBE,
        },
    .rope = ASSAY_ROPE_ADJACENT,
    .experts = ASSAY_ALWAYS,
    .embed = assay_plain_embed,
    .layer = assay_plain_layer,
    .head = assay_plain_head,
};

const struct assay_family assay_qwen2 = {
    .name = "qwen2",
    .has =
        {
            [ASSAY_ATTN_QKV] = {.weight = ASSAY_MAYBE, .bias = ASSAY_MAYBE},
            [ASSAY_ATTN_Q].bias = ASSAY_ALWAYS,
            [ASSAY_ATTN_K].bias = ASSAY_ALWAYS,
            [ASSAY_ATTN_V].bias = ASSAY_ALWAYS,
        },
    .rope = ASSAY_ROPE_HALVES,
    .embed = assay_plain_embed,
    .layer = assay_plain_layer,
    .head = assay_plain_head,
};

const struct assay_family assay_qwen3 = {
    .name = "qwen3",
    .has =
        {
            [ASSAY_ATTN_QKV].weight = ASSAY_MAYBE,
            [ASSAY_ATTN_Q_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_ATTN_K_NORM].weight = ASSAY_ALWAYS,
        },
    .rope = ASSAY_ROPE_HALVES,
    .embed = assay_plain_embed,
    .layer = assay_plain_layer,
    .head = assay_plain_head,
};

const struct assay_family assay_qwen3moe = {
    .name = "qwen3moe",
    .traits = ASSAY_OWN_EXPERT_WIDTH,
    .has =
        {
            [ASSAY_ATTN_QKV].weight = ASSAY_MAYBE,
            [ASSAY_ATTN_Q_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_ATTN_K_NORM].weight = ASSAY_ALWAYS,
        },
    .rope = ASSAY_ROPE_HALVES,
    .experts = ASSAY_ALWAYS,
    .embed = assay_plain_embed,
    .layer = assay_plain_layer,
    .head = assay_plain_head,
};

const struct assay_family assay_olmoe = {
    .name = "olmoe",
    .traits = ASSAY_WHOLE_QK_NORM,
    .has =
        {
            [ASSAY_ATTN_QKV].weight = ASSAY_MAYBE,
            [ASSAY_ATTN_Q_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_ATTN_K_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_OUTPUT].weight = ASSAY_ALWAYS,
        },
    .rope = ASSAY_ROPE_HALVES,
    .experts = ASSAY_ALWAYS,
    .gating.unnormalized = true,
    .embed = assay_plain_embed,
    .layer = assay_plain_layer,
    .head = assay_plain_head,
};
