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

enum assay_activation_rounding assay_gptaq_activations(const struct assay_quantize_params *params)
{
    return params->effort == ASSAY_BEST ? params->activations : ASSAY_EXACT_ACTIVATIONS;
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

/* Gives a partial model that takes any of the group's tensors a Hessian, and residual sums. */
static int open_group(const struct assay_layer_pass *pass, struct assay_group *group,
                      size_t partial, struct assay_error *err)
{
    const struct assay_gptq_context gptq = assay_one_partial(&pass->gptq, partial);
    bool is_taken = false;
    for (size_t i = 0; i < group->count; i++)
        is_taken |= assay_is_encoded(&gptq, group->tensors[i]);
    if (!is_taken)
        return 0;
    if (assay_group_open(group, &gptq, pass->chunks->context, err) != 0)
        return -1;
    if (!is_refitted(group, gptq.model->source))
        return 0;
    group->residual_sums = assay_zeros_in(&group->residual_memory, gptq.main_thread,
                                          group->tensors[0]->rows, group->tensors[0]->cols, err);
    return group->residual_sums.data ? 0 : -1;
}

/* Runs each partial model up to the group's first matmul, and collects its Hessian. If the group is
 * refitted, the original runs that far too. It keeps its progress only where a sublayer ends. */
static int collect(const struct assay_layer_pass *pass, struct position *position,
                   struct assay_group *groups, struct assay_error *err)
{
    const enum assay_role role = assay_uses_of(groups->stage, groups->roles[0]).roles[0];
    const bool refits = is_refitted(groups, pass->gptq.model->source),
               commits = role != ASSAY_LATENT_UP && role != ASSAY_SHARED_DOWN;
    for (size_t first = 0, count; first < pass->chunks->count; first += count) {
        struct assay_tap original = {.after = position->partial, .last = role, .commits = commits};
        count = assay_layer_pass_tile(pass, first);
        if (refits && assay_pass_layer(pass->original, first, count, &original, err) != 0)
            return -1;
        if (commits && original.matmuls[role].accumulate)
            position->original = role;
        for (size_t p = 0; p < pass->partial_passes; p++) {
            struct assay_tap tap = {
                .after = position->partial, .last = role, .skips_last = !refits};
            if (!groups[p].hessian.matrices)
                continue;
            if (assay_pass_layer(pass->partials[p], first, count, &tap, err) != 0 ||
                assay_layer_pass_add_input(pass, &groups[p], &tap.matmuls[role], err) != 0)
                return -1;
            if (refits &&
                assay_add_residuals(groups[p].residual_sums, pass->gptq.main_thread, &original,
                                    &tap, role, pass->chunks->context, err) != 0)
                return -1;
        }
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

/* See assay_pass_update for `changed`. */
static int load_partials(const struct assay_layer_pass *pass, size_t layer, const bool *changed,
                         struct assay_error *err)
{
    for (size_t p = 0; p < pass->partial_passes; p++)
        if (assay_pass_update(pass->partials[p], &pass->partial_models[p]->layers[layer], changed,
                              err) != 0)
            return -1;
    return 0;
}

static int advance_partials(const struct assay_layer_pass *pass, struct position *position,
                            enum assay_role last, struct assay_error *err)
{
    for (size_t p = 0; p < pass->partial_passes && position->partial != last; p++)
        if (advance(pass->partials[p], pass->chunks, position->partial, last, err) != 0)
            return -1;
    position->partial = last;
    return 0;
}

static int encode_in_partials(const struct assay_layer_pass *pass, struct position *position,
                              const struct assay_group *group, struct assay_error *err)
{
    struct assay_group groups[ASSAY_MAX_PARTIAL_PASSES] = {0};
    int status = -1;
    for (size_t p = 0; p < pass->partial_passes; p++) {
        groups[p] = *group;
        if (open_group(pass, &groups[p], p, err) != 0)
            goto done;
    }
    if (collect(pass, position, groups, err) != 0)
        goto done;
    assay_layer_pass_end_turn(pass);
    status = assay_groups_encode(groups, &pass->gptq, err);
    assay_layer_pass_end_turn(pass);
done:
    for (size_t p = 0; p < pass->partial_passes; p++)
        assay_group_free(&groups[p]);
    return status;
}

/* Afterwards the partial models run with the encoded group, and are as far as the original. */
static int encode_group(const struct assay_layer_pass *pass, struct position *position,
                        const struct assay_group *group, size_t layer, struct assay_error *err)
{
    bool changed[ASSAY_ROLE_LIMIT] = {0};
    for (size_t i = 0; i < group->count; i++)
        changed[group->roles[i]] = true;
    if (encode_in_partials(pass, position, group, err) != 0 ||
        (pass->offloads && assay_pass_load(pass->original, group->stage, err) != 0) ||
        load_partials(pass, layer, changed, err) != 0)
        return -1;
    return advance_partials(pass, position, position->original, err);
}

static int encode_layer(struct assay_layer_pass *pass, size_t layer, struct assay_error *err)
{
    const struct assay_stage *stage = &pass->gptq.model->layers[layer];
    const bool resumed = assay_layer_pass_resume_step(pass, stage);
    if (assay_pass_load(pass->original, stage, err) != 0 ||
        load_partials(pass, layer, NULL, err) != 0)
        return -1;

    struct position position = {0};
    struct assay_group group;
    enum assay_role role = 0;
    while (!resumed && assay_next_group(&group, &role, &pass->gptq, stage))
        if (encode_group(pass, &position, &group, layer, err) != 0)
            return -1;
    if (assay_layer_pass_end_step(pass, err) != 0 ||
        advance_partials(pass, &position, ASSAY_ROLE_LIMIT, err) != 0)
        return -1;
    return advance(pass->original, pass->chunks, position.original, ASSAY_ROLE_LIMIT, err);
}

static int run_original(const struct assay_layer_pass *pass, struct assay_error *err)
{
    if (assay_layer_pass_embed(pass, pass->original, err) != 0)
        return -1;
    return assay_pass_all_layers(pass->original, pass->chunks->count, NULL, err);
}

/* The head goes first, since it may be the embedding too. */
static int encode_model(struct assay_layer_pass *pass, struct assay_error *err)
{
    const struct assay_model *model = pass->gptq.model;
    struct assay_group group;
    const bool encodes_head =
        !pass->resumed_steps &&
        assay_next_group(&group, &(enum assay_role){0}, &pass->gptq, &model->head);
    if (encodes_head && run_original(pass, err) != 0)
        return -1;
    if (assay_encode_embedding_and_head(pass, err) != 0)
        return -1;

    if (assay_layer_pass_embed(pass, pass->original, err) != 0)
        return -1;
    for (size_t p = 0; p < pass->partial_passes; p++)
        if (assay_layer_pass_embed(pass, pass->partials[p], err) != 0)
            return -1;
    for (size_t layer = 0; layer < assay_calibrated_layers(model); layer++)
        if (encode_layer(pass, layer, err) != 0)
            return -1;
    return model->mtp_layer ? assay_encode_mtp_head(pass, err) : 0;
}

/* As many of the `left` as fit in the way that one does: smaller tiles would change the order of
 * the Hessians' sums. The CPU gains little from several, and has no limit to go by. */
static size_t partials_at_once(struct assay_layer_work work, size_t left)
{
    const struct assay_backend *backend = work.main_thread->backend;
    const size_t most = assay_is_cpu(backend) ? 1 : assay_min(left, ASSAY_MAX_PARTIAL_PASSES);
    struct assay_layer_savings alone, together;
    struct assay_error ignored;
    work.partial_passes = 1;
    if (assay_fit_layer_work(&alone, &work, &ignored) != 0)
        return 1;
    const struct assay_batch_limits limits = backend->limits;
    for (work.partial_passes = 2; work.partial_passes <= most; work.partial_passes++)
        if (assay_fit_layer_work(&together, &work, &ignored) != 0 ||
            together.offloads != alone.offloads || backend->limits.tile_rows != limits.tile_rows ||
            backend->limits.holding > assay_max(limits.holding, ASSAY_STAGE_STORED))
            break;
    return work.partial_passes - 1;
}

int assay_gptaq(const struct assay_gptq_context *gptq, const struct assay_chunks *chunks,
                enum assay_activation_rounding activations, struct assay_error *err)
{
    const struct assay_layer_work work = {gptq->model, gptq->main_thread, chunks->count,
                                          chunks->context, .activations = activations};
    int status = 0;
    for (size_t first = 0, count; status == 0 && first < gptq->partial_count; first += count) {
        struct assay_gptq_context some = assay_one_partial(gptq, first);
        some.partial_count = count = partials_at_once(work, gptq->partial_count - first);
        struct assay_layer_pass pass = {
            .gptq = some, .chunks = chunks, .partial_passes = count, .activations = activations};
        status = assay_layer_pass_open(&pass, "running GPTAQ on", err);
        if (status == 0)
            status = encode_model(&pass, err);
        assay_layer_pass_close(&pass);
    }
    return status;
}
