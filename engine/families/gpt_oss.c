/* gpt-oss: every other layer slides, heads have sinks, all has a bias, and experts are clamped. */
#include "engine/sublayers.h"

const struct assay_family assay_gpt_oss = {
    .name = "gpt-oss",
    .traits = ASSAY_OWN_EXPERT_WIDTH | ASSAY_WINDOW,
    .has =
        {
            [ASSAY_ATTN_QKV] = {.weight = ASSAY_MAYBE, .bias = ASSAY_MAYBE},
            [ASSAY_ATTN_Q].bias = ASSAY_ALWAYS,
            [ASSAY_ATTN_K].bias = ASSAY_ALWAYS,
            [ASSAY_ATTN_V].bias = ASSAY_ALWAYS,
            [ASSAY_ATTN_SINKS].weight = ASSAY_ALWAYS,
            [ASSAY_ATTN_OUTPUT].bias = ASSAY_ALWAYS,
            [ASSAY_FFN_NORM].name = "post_attention_norm",
            [ASSAY_FFN_ROUTER].bias = ASSAY_ALWAYS,
            [ASSAY_FFN_GATE_EXPERTS].bias = ASSAY_ALWAYS,
            [ASSAY_FFN_UP_EXPERTS].bias = ASSAY_ALWAYS,
            [ASSAY_FFN_DOWN_EXPERTS].bias = ASSAY_ALWAYS,
            [ASSAY_OUTPUT].weight = ASSAY_ALWAYS,
        },
    .rope = ASSAY_ROPE_HALVES,
    .period = 2,
    .experts = ASSAY_ALWAYS,
    .activation = ASSAY_CLAMPED,
    .embed = assay_plain_embed,
    .layer = assay_plain_layer,
    .head = assay_plain_head,
};
