/* GPT-2: learned positions, layer norm, one matrix for Q, K and V, and a plain GELU network. */
#include "engine/sublayers.h"

static void embed(struct assay_step *step, struct assay_view x)
{
    assay_plain_embed(step, x);
    assay_look_up(step, x, ASSAY_POSITION_EMBD, step->positions, 1, true);
}

static void layer(struct assay_step *step, struct assay_view x)
{
    struct assay_view h = assay_self_attention(step, assay_norm(step, ASSAY_ATTN_NORM, x));
    assay_project_onto(step, x, ASSAY_ATTN_OUTPUT, h, 1);

    h = assay_project(step, ASSAY_FFN_UP, assay_norm(step, ASSAY_FFN_NORM, x), 1);
    h = assay_activate(step, "ffn_activation", ASSAY_GELU, h, (struct assay_view){0});
    assay_project_onto(step, x, ASSAY_FFN_DOWN, h, 1);
}

const struct assay_family assay_gpt2 = {
    .name = "gpt2",
    .traits = ASSAY_LAYER_NORM,
    .has =
        {
            [ASSAY_POSITION_EMBD].weight = ASSAY_ALWAYS,
            [ASSAY_ATTN_NORM].bias = ASSAY_ALWAYS,
            [ASSAY_ATTN_QKV] = {.weight = ASSAY_ALWAYS, .bias = ASSAY_ALWAYS},
            [ASSAY_ATTN_OUTPUT].bias = ASSAY_ALWAYS,
            [ASSAY_FFN_NORM].bias = ASSAY_ALWAYS,
            [ASSAY_FFN_GATE].weight = ASSAY_NEVER,
            [ASSAY_FFN_UP].bias = ASSAY_ALWAYS,
            [ASSAY_FFN_DOWN].bias = ASSAY_ALWAYS,
            [ASSAY_OUTPUT_NORM].bias = ASSAY_ALWAYS,
        },
    .activation = ASSAY_GELU,
    .embed = embed,
    .layer = layer,
    .head = assay_plain_head,
};
