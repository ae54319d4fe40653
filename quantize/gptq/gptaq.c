#include "quantize/gptq/gptaq.h"

#include "gguf/scales.h"
#include "kernels/device.h"
#include "quantize/gptq/layer_pass.h"
#include "quantize/gptq/residuals.h"

bool assay_wants_gptaq(const struct assay_quantize_params *params, const struct assay_model *model,
                       const struct assay_backend *backend)
{
    if (params->effort != ASSAY_NORMAL)
        return params->effort == ASSAY_BEST;
    return !params->engine && !assay_is_cpu(backend) && !model->hparams.n_experts;
}

/* How far the text is through a layer, in each model: past the matmul of that role, or 0. */
struct position {
    enum assay_role partial, original;
};

/* A matrix that writes is alone in its group. The fit does not allow for a stack's own scales. */
static bool is_refitted(const struct assay_group *group, const struct assay_source *source)
{
    const struct assay_role_info *info = &assay_roles[group->roles[0]];
    return info->writes && (info->stack == ASSAY_ONE || !assay_scale_of(source, group->tensors[0]));
}

/* Runs the partial model up to the group's first matmul, and collects its Hessian. If the group is
 * refitted, the original runs that far too. It keeps its progress only where a sublayer ends. */
static int collect(const struct assay_layer_pass *pass, struct position *position,
                   struct assay_group *group, struct assay_error *err)
{
    struct assay_pool_thread *main_thread = pass->gptq->main_thread;
    const enum assay_role role = assay_uses_of(group->stage, group->roles[0]).roles[0];
    const bool refits = is_refitted(group, pass->gptq->model->source),
               commits = role != ASSAY_LATENT_UP && role != ASSAY_SHARED_DOWN;
    if (refits) {
        group->residual_sums =
            assay_zeros_in(&group->residual_memory, main_thread, group->tensors[0]->rows,
                           group->tensors[0]->cols, err);
        if (!group->residual_sums.data)
            return -1;
    }
    for (size_t first = 0, count; first < pass->chunks->count; first += count) {
        struct assay_tap partial = {.after = position->partial, .last = role},
                         original = {.after = position->partial, .last = role, .commits = commits};
        count = assay_layer_pass_tile(pass, first);
        if (assay_pass_layer(pass->partial, first, count, &partial, err) != 0 ||
            assay_layer_pass_add_input(pass, group, &partial.matmuls[role], err) != 0)
            return -1;
        if (!refits)
            continue;
        if (assay_pass_layer(pass->original, first, count, &original, err) != 0 ||
            assay_add_residuals(group->residual_sums, main_thread, &original, &partial, role,
                                pass->chunks->context, err) != 0)
            return -1;
        if (commits && original.matmuls[role].accumulate)
            position->original = role;
    }
    return 0;
}

/* Takes the whole text in one model from the matmul of `after` on to that of `last`. */
static int advance(struct assay_pass *model_pass, const struct assay_chunks *chunks,
                   enum assay_role after, enum assay_role last, struct assay_error *err)
{
    struct assay_tap tap = {.after = after, .last = last, .commits = true};
    return assay_pass_layer(model_pass, 0, chunks->count, &tap, err);
}

/* Afterwards the partial model runs with the encoded group, and is as far as the original. */
static int encode_group(const struct assay_layer_pass *pass, struct position *position,
                        struct assay_group *group, const struct assay_stage *partial_stage,
                        struct assay_error *err)
{
    if (assay_group_open(group, pass->gptq, pass->chunks->context, err) != 0 ||
        collect(pass, position, group, err) != 0 ||
        assay_group_encode(group, pass->gptq, err) != 0 ||
        assay_pass_load(pass->partial, partial_stage, err) != 0)
        return -1;
    if (position->partial != position->original &&
        advance(pass->partial, pass->chunks, position->partial, position->original, err) != 0)
        return -1;
    position->partial = position->original;
    return 0;
}

static int encode_layer(struct assay_layer_pass *pass, size_t layer, struct assay_error *err)
{
    const struct assay_stage *stage = &pass->gptq->model->layers[layer],
                             *partial_stage = &pass->partial_model->layers[layer];
    const bool resumed = assay_layer_pass_resume_step(pass, stage);
    if (assay_pass_load(pass->original, stage, err) != 0 ||
        assay_pass_load(pass->partial, partial_stage, err) != 0)
        return -1;

    struct position position = {0};
    struct assay_group group;
    enum assay_role role = 0;
    while (!resumed && assay_next_group(&group, &role, pass->gptq, stage)) {
        const int status = encode_group(pass, &position, &group, partial_stage, err);
        assay_group_free(&group);
        if (status != 0)
            return -1;
    }
    if (assay_layer_pass_end_step(pass, err) != 0 ||
        advance(pass->partial, pass->chunks, position.partial, ASSAY_ROLE_LIMIT, err) != 0)
        return -1;
    return advance(pass->original, pass->chunks, position.original, ASSAY_ROLE_LIMIT, err);
}

/* The head goes first, since it may be the embedding too. */
static int encode_model(struct assay_layer_pass *pass, struct assay_error *err)
{
    const struct assay_model *model = pass->gptq->model;
    const struct assay_chunks *chunks = pass->chunks;
    struct assay_group group;
    const bool encodes_head =
        !pass->resumed_steps &&
        assay_next_group(&group, &(enum assay_role){0}, pass->gptq, &model->head);
    if (encodes_head &&
        assay_pass_forward(pass->original, chunks->tokens, 0, chunks->count, NULL, err) != 0)
        return -1;
    if (assay_encode_embedding_and_head(pass, err) != 0)
        return -1;

    if (assay_pass_embed(pass->original, chunks->tokens, 0, chunks->count, err) != 0 ||
        assay_pass_embed(pass->partial, chunks->tokens, 0, chunks->count, err) != 0)
        return -1;
    for (size_t layer = 0; layer < assay_calibrated_layers(model); layer++)
        if (encode_layer(pass, layer, err) != 0)
            return -1;
    return model->mtp_layer ? assay_encode_mtp_head(pass, err) : 0;
}

int assay_gptaq(const struct assay_gptq_context *gptq, const struct assay_chunks *chunks,
                enum assay_activation_rounding activations, struct assay_error *err)
{
    struct assay_model *partial_model = assay_model_open(gptq->partials[0], err);
    if (!partial_model)
        return -1;
    struct assay_layer_pass pass = {
        .gptq = gptq, .chunks = chunks, .partial_model = partial_model, .activations = activations};
    int status = assay_layer_pass_open(&pass, "running GPTAQ on", err);
    if (status == 0)
        status = encode_model(&pass, err);
    assay_layer_pass_close(&pass);
    free(partial_model);
    return status;
}
