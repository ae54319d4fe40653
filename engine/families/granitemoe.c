/* Granite's mixture of experts: Llama's attention, routed experts, and four fixed multipliers. */
#include "engine/step.h"

static void embed(struct assay_step *step, struct assay_view x)
{
    assay_look_up(step, x, ASSAY_TOKEN_EMBD, step->tokens, (float)step->shape->scales.embedding,
                  false);
}

static void layer(struct assay_step *step, struct assay_view x)
{
    const struct assay_scales *scales = &step->shape->scales;
    struct assay_view h = assay_norm(step, ASSAY_ATTN_NORM, x);
    h = assay_self_attention(step, h, (float)scales->attention);
    assay_project_onto(step, x, ASSAY_ATTN_OUTPUT, h, (float)scales->residual);

    assay_mix_experts(step, x, assay_norm(step, ASSAY_FFN_NORM, x), (float)scales->residual);
}

static struct assay_view head(struct assay_step *step, struct assay_view x)
{
    return assay_project(step, ASSAY_OUTPUT, assay_norm(step, ASSAY_OUTPUT_NORM, x),
                         1 / (float)step->shape->scales.logit_divisor);
}

const struct assay_family assay_granitemoe = {
    .name = "granitemoe",
    .has =
        {
            [ASSAY_TOKEN_EMBD] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_ATTN_NORM] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_ATTN_QKV] = {ASSAY_MAYBE, ASSAY_MAYBE},
            [ASSAY_ATTN_Q] = {ASSAY_ALWAYS, ASSAY_MAYBE},
            [ASSAY_ATTN_K] = {ASSAY_ALWAYS, ASSAY_MAYBE},
            [ASSAY_ATTN_V] = {ASSAY_ALWAYS, ASSAY_MAYBE},
            [ASSAY_ATTN_OUTPUT] = {ASSAY_ALWAYS, ASSAY_MAYBE},
            [ASSAY_FFN_NORM] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_FFN_ROUTER] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_FFN_GATE_EXPERTS] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_FFN_UP_EXPERTS] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_FFN_DOWN_EXPERTS] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_OUTPUT_NORM] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_OUTPUT] = {ASSAY_MAYBE, ASSAY_NEVER},
        },
    .scaled = true,
    .rope = ASSAY_ROPE_ADJACENT,
    .embed = embed,
    .layer = layer,
    .head = head,
};
