/* Llama and the families that share its forward pass: RMS norm, RoPE, and a gated SiLU network.
 * They differ in which tensors they have and in how RoPE pairs a head's values. */
#include <math.h>

#include "engine/step.h"

static void embed(struct assay_step *step, struct assay_view x)
{
    assay_look_up(step, x, ASSAY_TOKEN_EMBD, step->tokens, 1, false);
}

static void layer(struct assay_step *step, struct assay_view x)
{
    struct assay_view h = assay_norm(step, ASSAY_ATTN_NORM, x);
    h = assay_self_attention(step, h, 1 / sqrtf((float)step->shape->head_size));
    assay_project_onto(step, x, ASSAY_ATTN_OUTPUT, h, 1);

    h = assay_gated(step, ASSAY_SILU, assay_norm(step, ASSAY_FFN_NORM, x));
    assay_project_onto(step, x, ASSAY_FFN_DOWN, h, 1);
}

const struct assay_family assay_llama = {
    .name = "llama",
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
            [ASSAY_FFN_GATE] = {ASSAY_ALWAYS, ASSAY_MAYBE},
            [ASSAY_FFN_UP] = {ASSAY_ALWAYS, ASSAY_MAYBE},
            [ASSAY_FFN_DOWN] = {ASSAY_ALWAYS, ASSAY_MAYBE},
            [ASSAY_OUTPUT_NORM] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_OUTPUT] = {ASSAY_MAYBE, ASSAY_NEVER},
        },
    .rope = ASSAY_ROPE_ADJACENT,
    .embed = embed,
    .layer = layer,
    .head = assay_plain_head,
};

const struct assay_family assay_qwen2 = {
    .name = "qwen2",
    .has =
        {
            [ASSAY_TOKEN_EMBD] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_ATTN_NORM] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_ATTN_QKV] = {ASSAY_MAYBE, ASSAY_ALWAYS},
            [ASSAY_ATTN_Q] = {ASSAY_ALWAYS, ASSAY_ALWAYS},
            [ASSAY_ATTN_K] = {ASSAY_ALWAYS, ASSAY_ALWAYS},
            [ASSAY_ATTN_V] = {ASSAY_ALWAYS, ASSAY_ALWAYS},
            [ASSAY_ATTN_OUTPUT] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_FFN_NORM] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_FFN_GATE] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_FFN_UP] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_FFN_DOWN] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_OUTPUT_NORM] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_OUTPUT] = {ASSAY_MAYBE, ASSAY_NEVER},
        },
    .rope = ASSAY_ROPE_HALVES,
    .embed = embed,
    .layer = layer,
    .head = assay_plain_head,
};

const struct assay_family assay_qwen3 = {
    .name = "qwen3",
    .has =
        {
            [ASSAY_TOKEN_EMBD] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_ATTN_NORM] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_ATTN_QKV] = {ASSAY_MAYBE, ASSAY_NEVER},
            [ASSAY_ATTN_Q] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_ATTN_K] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_ATTN_V] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_ATTN_Q_NORM] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_ATTN_K_NORM] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_ATTN_OUTPUT] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_FFN_NORM] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_FFN_GATE] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_FFN_UP] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_FFN_DOWN] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_OUTPUT_NORM] = {ASSAY_ALWAYS, ASSAY_NEVER},
            [ASSAY_OUTPUT] = {ASSAY_MAYBE, ASSAY_NEVER},
        },
    .rope = ASSAY_ROPE_HALVES,
    .embed = embed,
    .layer = layer,
    .head = assay_plain_head,
};
