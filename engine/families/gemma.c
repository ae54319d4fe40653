/* Gemma 3 and 4: sliding and full layers, and a norm on either side of every branch. Gemma 4 may
 * add experts beside the dense network, and a third branch that reads the layer's own embedding. */
#include <math.h>

#include "engine/sublayers.h"

static void settle_gemma3(struct assay_hparams *hparams)
{
    hparams->scales.embedding = sqrt((double)hparams->hidden_dim);
    if (hparams->n_layers == 62) /* by which llama.cpp knows the 27B model */
        hparams->scales.attention =
            1 / sqrt((double)hparams->hidden_dim / (double)hparams->n_heads);
}

static void settle_gemma4(struct assay_hparams *hparams)
{
    hparams->scales.embedding = sqrt((double)hparams->hidden_dim);
    hparams->scales.attention = 1;
}

/* The layers' inputs are left sqrt(2) too large, and each layer makes up for that. */
static void embed(struct assay_step *step, struct assay_view x)
{
    const struct assay_hparams *hparams = step->hparams;
    assay_plain_embed(step, x);
    if (!hparams->layer_input_dim)
        return;
    const struct assay_view inputs = assay_inputs_in(step->stream, hparams),
                            h = assay_as_matmul_input(step, "embedded", x);
    assay_norm_heads(
        step, inputs, ASSAY_INPUTS_NORM,
        assay_project(step, ASSAY_INPUTS_PROJECTION, h, 1 / sqrtf((float)hparams->hidden_dim)));
    assay_look_up(step, inputs, ASSAY_INPUTS_EMBD, step->tokens,
                  sqrtf((float)hparams->layer_input_dim), true);
}

static struct assay_view with_experts(struct assay_step *step, struct assay_view dense,
                                      struct assay_view x)
{
    const struct assay_view logits = assay_project(step, ASSAY_FFN_ROUTER,
                                                   assay_norm(step, ASSAY_ROUTER_NORM, x),
                                                   1 / sqrtf((float)x.cols)),
                            routed = assay_scratch(step, x.type, x.rows, x.cols),
                            both = assay_scratch(step, x.type, x.rows, x.cols);
    assay_mix_experts(step, routed, false, logits, assay_norm(step, ASSAY_EXPERTS_NORM, x), 1);
    assay_norm_into(step, both, ASSAY_POST_DENSE_NORM, dense, false);
    assay_norm_into(step, both, ASSAY_POST_EXPERTS_NORM, routed, true);
    return both;
}

static void add_input(struct assay_step *step, struct assay_view x)
{
    const size_t width = step->hparams->layer_input_dim,
                 first = (size_t)step->weights->stage->layer * width;
    struct assay_view h =
        assay_project(step, ASSAY_INPUT_GATE, assay_as_matmul_input(step, "stream", x), 1);
    h = assay_activate(step, "layer_input", ASSAY_GELU, h,
                       assay_view_cols(assay_inputs_in(step->stream, step->hparams), first, width));
    assay_norm_into(step, x, ASSAY_POST_INPUT_NORM,
                    assay_project(step, ASSAY_INPUT_OUTPUT, h, sqrtf(0.5f)), true);
}

static void layer(struct assay_step *step, struct assay_view x)
{
    struct assay_view h = assay_self_attention(step, assay_norm(step, ASSAY_ATTN_NORM, x));
    assay_norm_into(step, x, ASSAY_POST_ATTN_NORM, assay_project(step, ASSAY_ATTN_OUTPUT, h, 1),
                    true);

    h = assay_gated(step, ASSAY_FFN_GATE, assay_norm(step, ASSAY_FFN_NORM, x),
                    (struct assay_routing){0});
    h = assay_project(step, ASSAY_FFN_DOWN, h, 1);
    assay_norm_into(step, x, ASSAY_POST_FFN_NORM,
                    step->hparams->n_experts ? with_experts(step, h, x) : h, true);

    if (step->hparams->layer_input_dim)
        add_input(step, x);
    if (step->weights->layer_scale != 1)
        assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_GATHER,
                                               .name = assay_roles[ASSAY_LAYER_SCALE].name,
                                               .out = x,
                                               .in = x,
                                               .scale = step->weights->layer_scale});
}

const struct assay_family assay_gemma3 = {
    .name = "gemma3",
    .traits = ASSAY_WINDOW | ASSAY_OWN_SLIDING_ROPE | ASSAY_SOFT_CAPPED,
    .has =
        {
            [ASSAY_ATTN_QKV].weight = ASSAY_MAYBE,
            [ASSAY_ATTN_Q_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_ATTN_K_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_POST_ATTN_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_POST_FFN_NORM].weight = ASSAY_ALWAYS,
        },
    .rope = ASSAY_ROPE_HALVES,
    .period = 6,
    .activation = ASSAY_GELU,
    .settle = settle_gemma3,
    .embed = assay_plain_embed,
    .layer = layer,
    .head = assay_plain_head,
};

const struct assay_family assay_gemma4 = {
    .name = "gemma4",
    .traits = ASSAY_WINDOW | ASSAY_OWN_SLIDING_ROPE | ASSAY_SOFT_CAPPED | ASSAY_UNEVEN_LAYERS |
              ASSAY_VALUE_NORM | ASSAY_LAYER_INPUTS | ASSAY_OWN_EXPERT_WIDTH |
              ASSAY_DENSE_BESIDE_EXPERTS,
    .has =
        {
            [ASSAY_ATTN_QKV].weight = ASSAY_MAYBE,
            [ASSAY_ATTN_V].weight = ASSAY_MAYBE,
            [ASSAY_ATTN_Q_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_ATTN_K_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_POST_ATTN_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_POST_DENSE_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_ROUTER_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_EXPERTS_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_FFN_GATE_UP_EXPERTS].weight = ASSAY_PREFERRED,
            [ASSAY_EXPERT_GAINS].weight = ASSAY_MAYBE,
            [ASSAY_POST_EXPERTS_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_POST_FFN_NORM].weight = ASSAY_ALWAYS,
            [ASSAY_LAYER_SCALE].weight = ASSAY_MAYBE,
        },
    .rope = ASSAY_ROPE_HALVES,
    .experts = ASSAY_MAYBE,
    .activation = ASSAY_GELU,
    .settle = settle_gemma4,
    .embed = embed,
    .layer = layer,
    .head = assay_plain_head,
};
