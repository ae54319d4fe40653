/* GPT-2: learned positions, layer norm, one matrix for Q, K and V, and a plain GELU network. */
#include <math.h>

#include "engine/step.h"

static void embed(struct assay_step *step, struct assay_view x)
{
    assay_look_up(step, x, ASSAY_TOKEN_EMBD, step->tokens, 1, false);
    assay_look_up(step, x, ASSAY_POSITION_EMBD, step->positions, 1, true);
}

static void layer(struct assay_step *step, struct assay_view x)
{
    struct assay_view h = assay_norm(step, ASSAY_ATTN_NORM, x);
    h = assay_self_attention(step, h, 1 / sqrtf((float)step->shape->head_size));
    assay_project_onto(step, x, ASSAY_ATTN_OUTPUT, h, 1);

    h = assay_norm(step, ASSAY_FFN_NORM, x);
    h = assay_project(step, ASSAY_FFN_UP, h, 1);
    h = assay_activate(step, ASSAY_GELU, h, (struct assay_view){0});
    assay_project_onto(step, x, ASSAY_FFN_DOWN, h, 1);
}

const struct assay_family assay_gpt2 = {
    .name = "gpt2",
    .has =
        {
            [ASSAY_TOKEN_EMBD] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_POSITION_EMBD] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_ATTN_NORM] = {ASSAY_ALWAYS, ASSAY_ALWAYS},
            [ASSAY_ATTN_QKV] = {ASSAY_ALWAYS, ASSAY_ALWAYS},
            [ASSAY_ATTN_OUTPUT] = {ASSAY_ALWAYS, ASSAY_ALWAYS},
            [ASSAY_FFN_NORM] = {ASSAY_ALWAYS, ASSAY_ALWAYS},
            [ASSAY_FFN_UP] = {ASSAY_ALWAYS, ASSAY_ALWAYS},
            [ASSAY_FFN_DOWN] = {ASSAY_ALWAYS, ASSAY_ALWAYS},
            [ASSAY_OUTPUT_NORM] = {ASSAY_ALWAYS, ASSAY_ALWAYS},
            [ASSAY_OUTPUT] = {ASSAY_MAYBE, ASSAY_NEVER},
        },
    .layer_norm = true,
    .embed = embed,
    .layer = layer,
    .head = assay_plain_head,
};
