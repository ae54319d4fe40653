#include "quantize/gptq/layer_pass.h"

bool assay_layer_pass_takes_mtp(const struct assay_layer_pass *pass)
{
    return pass->gptq.model->mtp_layer && !pass->gptq.watch;
}

static void start_progress(struct assay_layer_pass *pass, const char *work)
{
    const size_t all =
        pass->gptq.model->hparams.n_layers + 1 + (assay_layer_pass_takes_mtp(pass) ? 2 : 0);
    pass->resumed_steps = all;
    for (size_t p = 0; p < pass->gptq.partial_count; p++)
        pass->resumed_steps =
            assay_min(pass->resumed_steps, assay_partial_steps(pass->gptq.partials[p]));
    if (pass->resumed_steps)
        assay_note("resuming: %zu of %zu layers are finished, with the embedding and head as one",
                   pass->resumed_steps, all);
    assay_progress_start(&pass->progress, (double)(all - pass->resumed_steps),
                         "%s the calibration text", work);
}

static int fit(struct assay_layer_pass *pass, struct assay_error *err)
{
    const struct assay_layer_work work = {pass->gptq.model,     pass->gptq.main_thread,
                                          pass->chunks->count,  pass->chunks->context,
                                          pass->partial_passes, pass->activations};
    struct assay_layer_savings savings;
    assay_pool_count_overhead(work.main_thread);
    if (assay_fit_layer_work(&savings, &work, err) != 0)
        return -1;
    pass->offloads = savings.offloads;
    pass->gptq.kept_tokens = savings.kept_tokens;
    if (savings.kept_tokens)
        assay_note(
            "%s cannot hold the Hessians of all experts, so each is summed when it is needed",
            pass->backend->name);
    if (savings.offloads)
        assay_note("%s is short of memory, so the text's activations wait on the host",
                   pass->backend->name);
    return 0;
}

int assay_layer_pass_open(struct assay_layer_pass *pass, const char *work, struct assay_error *err)
{
    const struct assay_gptq_context *gptq = &pass->gptq;
    const size_t context = pass->chunks->context;
    pass->backend = gptq->main_thread->backend;
    if (fit(pass, err) != 0)
        return -1;
    start_progress(pass, work);

    pass->original = assay_open_calibration_pass(gptq->model, pass->backend, context,
                                                 ASSAY_EXACT_ACTIVATIONS, pass->offloads, err);
    if (!pass->original)
        return -1;
    for (size_t p = 0; p < pass->partial_passes; p++) {
        pass->partial_models[p] = assay_model_open(gptq->partials[p], err);
        if (!pass->partial_models[p])
            return -1;
        pass->partials[p] =
            assay_open_calibration_pass(pass->partial_models[p], pass->backend, context,
                                        pass->activations, pass->offloads, err);
        if (!pass->partials[p])
            return -1;
    }
    return 0;
}

/* The table of tokens is larger than any layer, and so is given back at once. */
int assay_layer_pass_embed(const struct assay_layer_pass *pass, struct assay_pass *model_pass,
                           struct assay_error *err)
{
    assay_pool_trim(pass->gptq.main_thread);
    assay_pass_unload(model_pass);
    if (assay_pass_embed(model_pass, pass->chunks->tokens, 0, pass->chunks->count, err) != 0)
        return -1;
    assay_pass_unload(model_pass);
    return 0;
}

void assay_layer_pass_end_turn(const struct assay_layer_pass *pass)
{
    if (!pass->offloads)
        return;
    assay_pool_trim(pass->gptq.main_thread);
    assay_pass_unload(pass->original);
    for (size_t p = 0; p < pass->partial_passes; p++)
        assay_pass_unload(pass->partials[p]);
}

void assay_layer_pass_close(struct assay_layer_pass *pass)
{
    assay_progress_end(&pass->progress);
    assay_pass_close(pass->original);
    for (size_t p = 0; p < pass->partial_passes; p++) {
        assay_pass_close(pass->partials[p]);
        free(pass->partial_models[p]);
    }
    assay_pool_trim(pass->gptq.main_thread);
}

bool assay_layer_pass_resume_step(const struct assay_layer_pass *pass,
                                  const struct assay_stage *stage)
{
    const struct assay_gptq_context *gptq = &pass->gptq;
    if (pass->steps >= pass->resumed_steps)
        return false;
    for (size_t p = 0; p < gptq->partial_count; p++)
        for (size_t role = 0; role < ASSAY_ROLE_LIMIT; role++)
            if (stage->weights[role])
                assay_partial_show(gptq->partials[p], assay_index_in(gptq, stage->weights[role]),
                                   true);
    return true;
}

int assay_layer_pass_end_step(struct assay_layer_pass *pass, struct assay_error *err)
{
    pass->steps++;
    assay_progress_add(&pass->progress, pass->steps > pass->resumed_steps);
    for (size_t p = 0; p < pass->gptq.partial_count; p++)
        if (assay_partial_keep(pass->gptq.partials[p], pass->steps, err) != 0)
            return -1;
    return 0;
}

size_t assay_layer_pass_tile(const struct assay_layer_pass *pass, size_t first)
{
    return assay_min(assay_tile_chunks(pass->backend, pass->chunks->context),
                     pass->chunks->count - first);
}

const struct assay_op *assay_first_matmul(const struct assay_tap *tap,
                                          const struct assay_group *group)
{
    return &tap->matmuls[assay_uses_of(group->stage, group->roles[0]).roles[0]];
}

/* The noise of rounded activations is needed only to measure sensitivities, which a watcher does.
 */
int assay_layer_pass_add_input(const struct assay_layer_pass *pass, struct assay_group *group,
                               const struct assay_op *matmul, struct assay_error *err)
{
    if (pass->gptq.watch && assay_hessian_add_noise(&group->hessian, &matmul->in, err) != 0)
        return -1;
    return assay_hessian_add(&group->hessian, matmul, err);
}

static int encode_in_turn(const struct assay_layer_pass *pass, struct assay_group *group,
                          struct assay_error *err)
{
    assay_layer_pass_end_turn(pass);
    const int status = assay_group_encode(group, &pass->gptq, err);
    assay_layer_pass_end_turn(pass);
    return status;
}

static int encode_head(const struct assay_layer_pass *pass, struct assay_group *group,
                       struct assay_error *err)
{
    const size_t context = pass->chunks->context;
    if (assay_pass_load(pass->original, group->stage, err) != 0 ||
        assay_group_open(group, &pass->gptq, context, err) != 0)
        return -1;
    for (size_t first = 0, count; first < pass->chunks->count; first += count) {
        struct assay_op matmul = {0};
        count = assay_layer_pass_tile(pass, first);
        if (assay_pass_head_input(&matmul.in, pass->original, group->roles[0], first * context,
                                  count * context, err) != 0 ||
            assay_layer_pass_add_input(pass, group, &matmul, err) != 0)
            return -1;
    }
    return encode_in_turn(pass, group, err);
}

/* Encodes those matrices of a head that a partial model takes. */
static int encode_head_stage(const struct assay_layer_pass *pass, const struct assay_stage *head,
                             struct assay_error *err)
{
    struct assay_group group;
    int status = 0;
    for (enum assay_role role = 0;
         status == 0 && assay_next_group(&group, &role, &pass->gptq, head);) {
        status = encode_head(pass, &group, err);
        assay_group_free(&group);
    }
    return status;
}

int assay_encode_mtp_head(struct assay_layer_pass *pass, struct assay_error *err)
{
    const struct assay_model *model = pass->gptq.model;
    if (!assay_layer_pass_resume_step(pass, &model->mtp_head) &&
        encode_head_stage(pass, &model->mtp_head, err) != 0)
        return -1;
    return assay_layer_pass_end_step(pass, err);
}

int assay_encode_embedding_and_head(struct assay_layer_pass *pass, struct assay_error *err)
{
    const struct assay_gptq_context *gptq = &pass->gptq;
    const struct assay_model *model = gptq->model;
    if (assay_layer_pass_resume_step(pass, &model->head) &&
        assay_layer_pass_resume_step(pass, &model->embedding))
        return assay_layer_pass_end_step(pass, err);

    if (encode_head_stage(pass, &model->head, err) != 0)
        return -1;
    /* The tables are only looked up, so they have no Hessian. A tied one was encoded as the head.
     */
    const bool tied =
        model->embedding.weights[ASSAY_TOKEN_EMBD] == model->head.weights[ASSAY_OUTPUT];
    struct assay_group group;
    for (enum assay_role role = ASSAY_TOKEN_EMBD + tied;
         assay_next_group(&group, &role, gptq, &model->embedding);)
        if (encode_in_turn(pass, &group, err) != 0)
            return -1;
    return assay_layer_pass_end_step(pass, err);
}
