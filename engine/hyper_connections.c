#include "engine/hyper_connections.h"

static const struct connection {
    enum assay_role norm, down, inject, up;
} connections[] = {
    {ASSAY_HC_ATTN_NORM, ASSAY_HC_ATTN_DOWN, ASSAY_HC_ATTN_INJECT, ASSAY_HC_ATTN_UP},
    {ASSAY_HC_FFN_NORM, ASSAY_HC_FFN_DOWN, ASSAY_HC_FFN_INJECT, ASSAY_HC_FFN_UP},
    {ASSAY_HC_OUTPUT_NORM, ASSAY_HC_OUTPUT_DOWN, .up = ASSAY_HC_OUTPUT_UP},
};

/* The mean over the streams of sigmoid(gates) * normed, as a matmul input. */
static struct assay_view gated_mean(struct assay_step *step, struct assay_view gates,
                                    struct assay_view normed)
{
    const struct assay_view mean =
        assay_scratch_matmul_input(step, normed.rows, step->hparams->hidden_dim, true);
    assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_MIX,
                                           .name = "mixed_streams",
                                           .out = mean,
                                           .in = normed,
                                           .factor = gates});
    return mean;
}

/* The same in steps, from a `normed` in F32. */
static struct assay_view unfused_gated_mean(struct assay_step *step, struct assay_view gates,
                                            struct assay_view normed)
{
    const size_t dim = step->hparams->hidden_dim, streams = step->hparams->hc.streams;
    const struct assay_view gated = assay_scratch(step, normed.type, normed.rows, normed.cols),
                            mean = assay_scratch(step, normed.type, normed.rows, dim);
    assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_ACTIVATE,
                                           .name = "stream_gates",
                                           .out = gated,
                                           .in = gates,
                                           .factor = normed,
                                           .activation = ASSAY_SIGMOID});
    for (size_t stream = 0; stream < streams; stream++)
        assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_GATHER,
                                               .name = "stream_mean",
                                               .out = mean,
                                               .in = assay_view_cols(gated, stream * dim, dim),
                                               .scale = 1 / (float)streams,
                                               .accumulate = stream > 0});
    return assay_as_matmul_input(step, "mixed_streams", mean);
}

struct assay_stream_mix assay_mix_streams(struct assay_step *step, enum assay_role norm,
                                          struct assay_view x)
{
    const struct connection *roles = connections;
    while (roles->norm != norm)
        roles++;
    const size_t streams = step->hparams->hc.streams;
    const float scale = 1 / (float)streams;
    const bool fused = assay_step_fuses_rows(step) && step->hparams->hidden_dim % 4 == 0;
    const struct assay_view normed = fused ? assay_norm_groups_for_matmul(step, norm, x, streams)
                                           : assay_norm_groups(step, norm, x, streams),
                            in = fused
                                     ? normed
                                     : assay_as_matmul_input(step, assay_roles[norm].name, normed),
                            low = assay_project(step, roles->down, in, scale);
    struct assay_stream_mix mix = {0};
    if (roles->inject)
        mix.injection = assay_project(step, roles->inject, in, scale);
    const struct assay_view inner =
        assay_activate(step, "stream_activation", ASSAY_SILU, low, (struct assay_view){0});
    const struct assay_view gates = assay_project(step, roles->up, inner, 1);
    mix.in = fused ? gated_mean(step, gates, normed) : unfused_gated_mean(step, gates, normed);
    return mix;
}

void assay_inject(struct assay_step *step, struct assay_view x, struct assay_stream_mix mix,
                  struct assay_view result)
{
    assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_INJECT,
                                           .name = "injection",
                                           .out = x,
                                           .in = result,
                                           .factor = mix.injection,
                                           .scale = 2,
                                           .accumulate = true});
}
