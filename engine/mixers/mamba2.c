/* Mamba-2 (Dao and Gu, 2024), built from CONVOLVE and SCAN. */
#include "engine/mixer.h"
#include "engine/step.h"

/* Of x, B and C together, which go through the convolution. */
static size_t conv_channels(const struct assay_mamba *mamba)
{
    return mamba->inner_dim + 2 * mamba->groups * mamba->state_size;
}

/* One matrix gives the gate, the convolution's input, and each head's dt. */
static struct assay_view forward(struct assay_step *step, struct assay_view in)
{
    const struct assay_mamba *mamba = &step->hparams->mamba;
    const struct assay_view *weights = step->weights->weights;
    const size_t inner = mamba->inner_dim, channels = conv_channels(mamba);
    const struct assay_view all = assay_project(step, ASSAY_MAMBA_INPUT, in, 1);
    struct assay_op scan = {.kind = ASSAY_OP_SCAN,
                            .name = "selective_scan",
                            .scan = {.dt = assay_view_cols(all, inner + channels, mamba->heads),
                                     .dt_bias = weights[ASSAY_MAMBA_DT_BIAS],
                                     .a = weights[ASSAY_MAMBA_A],
                                     .d = weights[ASSAY_MAMBA_D]},
                            .state = step->caches[ASSAY_MATRIX_STATE],
                            .head_dim = inner / mamba->heads,
                            .heads.size = mamba->state_size,
                            .sequences = step->sequences};
    scan.in = assay_scratch(step, all.type, in.rows, channels);
    scan.out = assay_scratch(step, all.type, in.rows, inner);
    assay_convolve(step, scan.in, ASSAY_MAMBA_CONV, assay_view_cols(all, inner, channels),
                   step->caches[ASSAY_CONV_STATE], ASSAY_SILU);
    assay_step_run(step, scan);

    const struct assay_view gated = assay_scratch(step, all.type, in.rows, inner);
    assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_ACTIVATE,
                                           .name = "scan_gate",
                                           .out = gated,
                                           .in = assay_view_cols(all, 0, inner),
                                           .factor = scan.out,
                                           .activation = ASSAY_SILU});
    return assay_norm_groups_for_matmul(step, ASSAY_MAMBA_NORM, gated, mamba->groups);
}

/* clang-format off */
static const struct assay_known_key known_keys[] = {
    {"ssm.conv_kernel", ASSAY_EVERY_FAMILY, ASSAY_WHOLE, assay_if_zero,
     .member = ASSAY_HPARAM(mamba.conv_kernel)},
    {"ssm.inner_size", ASSAY_EVERY_FAMILY, ASSAY_WHOLE, assay_if_zero,
     .member = ASSAY_HPARAM(mamba.inner_dim)},
    {"ssm.state_size", ASSAY_EVERY_FAMILY, ASSAY_WHOLE, assay_if_zero,
     .member = ASSAY_HPARAM(mamba.state_size)},
    {"ssm.group_count", ASSAY_EVERY_FAMILY, ASSAY_WHOLE, assay_if_zero,
     .member = ASSAY_HPARAM(mamba.groups)},
    {"ssm.time_step_rank", ASSAY_EVERY_FAMILY, ASSAY_WHOLE, assay_if_zero,
     .member = ASSAY_HPARAM(mamba.heads)},
    {0},
};
/* clang-format on */

/* llama.cpp's granitehybrid takes no other inner size. */
static void set_synth_sizes(struct assay_hparams *hparams)
{
    const size_t inner = 2 * hparams->hidden_dim, heads = inner / (inner % 64 ? 8 : 64);
    hparams->mamba =
        (struct assay_mamba){.conv_kernel = 4,
                             .inner_dim = inner,
                             .heads = heads,
                             .groups = heads % 2 ? 1 : 2,
                             .state_size = assay_min(hparams->head_dim, ASSAY_MAX_SCAN_STATE)};
}

static void fill_layer(struct assay_layer *layer, const struct assay_hparams *hparams)
{
    const struct assay_mamba *mamba = &hparams->mamba;
    layer->role_groups |= ASSAY_OF_MAMBA;
    layer->state_floats[ASSAY_CONV_STATE] = (mamba->conv_kernel - 1) * conv_channels(mamba);
    layer->state_floats[ASSAY_MATRIX_STATE] = mamba->inner_dim * mamba->state_size;
}

static void fill_dims(size_t dims[ASSAY_DIM_LIMIT], const struct assay_hparams *hparams,
                      const struct assay_layer *layer)
{
    const struct assay_mamba *mamba = &hparams->mamba;
    (void)layer;
    dims[ASSAY_MAMBA_HEADS] = mamba->heads;
    dims[ASSAY_MAMBA_GROUPS] = mamba->groups;
    dims[ASSAY_MAMBA_GROUP_DIM] = mamba->inner_dim / mamba->groups;
    dims[ASSAY_MAMBA_INNER_DIM] = mamba->inner_dim;
    dims[ASSAY_MAMBA_CONV_DIM] = conv_channels(mamba);
    dims[ASSAY_MAMBA_INPUT_DIM] = mamba->inner_dim + conv_channels(mamba) + mamba->heads;
    dims[ASSAY_CONV_KERNEL] = mamba->conv_kernel;
}

/* The sizes are checked in order, so none is a step while it is still 0. */
static int check(const struct assay_hparams *hparams, struct assay_error *err)
{
    const struct assay_mamba *mamba = &hparams->mamba;
    const struct assay_size_limit sizes[] = {
        {"number of earlier tokens in Mamba's convolution", mamba->conv_kernel - 1,
         ASSAY_MAX_TAPS - 1, .step = 1},
        {"state size of Mamba", mamba->state_size, ASSAY_MAX_SCAN_STATE, .step = 4},
        {"number of Mamba's groups", mamba->groups, ASSAY_MAX_HEADS, .step = 1},
        {"number of Mamba's heads", mamba->heads, ASSAY_MAX_HEADS, .step = mamba->groups},
        {"inner size of Mamba", mamba->inner_dim, ASSAY_MAX_HEAD * mamba->heads,
         .step = 8 * mamba->heads},
    };
    return assay_check_sizes(sizes, ASSAY_COUNT(sizes), err);
}

const struct assay_mixer assay_mamba2_mixer = {
    .name = "Mamba-2 mixer",
    .output = ASSAY_MAMBA_OUTPUT,
    .marker = ASSAY_MAMBA_A,
    .keys = known_keys,
    .set_synth_sizes = set_synth_sizes,
    .fill_layer = fill_layer,
    .fill_dims = fill_dims,
    .check = check,
    .forward = forward,
};
