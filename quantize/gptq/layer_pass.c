#include "quantize/gptq/layer_pass.h"

#include "engine/fit.h"

static const struct assay_kv f16_cache = {.keys = &assay_types[ASSAY_F16],
                                          .values = &assay_types[ASSAY_F16]};

/* Sets the back end's limits. The whole text's residual stream stays on the device, in each pass.
 */
static int fit(const struct assay_gptq_context *gptq, size_t chunks, size_t context,
               size_t partial_passes, enum assay_activation_rounding activations,
               struct assay_error *err)
{
    struct assay_backend *backend = gptq->main_thread->backend;
    struct assay_memory_request requests[1 + ASSAY_MAX_PARTIAL_PASSES];
    for (size_t i = 0; i <= partial_passes; i++)
        requests[i] = (struct assay_memory_request){.model = gptq->model,
                                                    .kv = f16_cache,
                                                    .exec.activations =
                                                        i ? activations : ASSAY_EXACT_ACTIVATIONS,
                                                    .drafting = ASSAY_DRAFTS_IN_PLACE};
    const size_t aside =
        assay_pool_overhead(gptq->main_thread) + assay_encoding_bytes(gptq, partial_passes) +
        (1 + partial_passes) * chunks * context * assay_wave_row_bytes(gptq->model, f16_cache);
    backend->memory_used += aside;
    const int status = assay_fit(backend, requests, 1 + partial_passes, context, err);
    backend->memory_used -= aside;
    return status;
}

static bool fits(const struct assay_gptq_context *gptq, size_t chunks, size_t context,
                 size_t partial_passes)
{
    struct assay_error ignored;
    return fit(gptq, chunks, context, partial_passes, ASSAY_EXACT_ACTIVATIONS, &ignored) == 0;
}

size_t assay_tokens_to_keep(const struct assay_gptq_context *gptq, size_t chunks, size_t context)
{
    struct assay_gptq_context keeping = *gptq;
    keeping.kept_tokens = chunks * context;
    const size_t bytes = assay_encoding_bytes(gptq, 0);
    if (assay_encoding_bytes(&keeping, 0) >= bytes ||
        (bytes <= assay_free_memory(gptq->main_thread->backend) && fits(gptq, chunks, context, 0)))
        return 0;
    return keeping.kept_tokens;
}

bool assay_layer_pass_fits(const struct assay_model *model, struct assay_pool_thread *main_thread,
                           size_t chunks, size_t context, size_t partial_passes)
{
    struct assay_gptq_context gptq = {.model = model, .main_thread = main_thread};
    gptq.kept_tokens = partial_passes ? 0 : assay_tokens_to_keep(&gptq, chunks, context);
    return fits(&gptq, chunks, context, partial_passes);
}

bool assay_layer_pass_takes_mtp(const struct assay_layer_pass *pass)
{
    return pass->gptq->model->mtp_layer && !pass->gptq->watch;
}

static void start_progress(struct assay_layer_pass *pass, const char *work)
{
    const size_t all =
        pass->gptq->model->hparams.n_layers + 1 + (assay_layer_pass_takes_mtp(pass) ? 2 : 0);
    pass->resumed_steps = all;
    for (size_t p = 0; p < pass->gptq->partial_count; p++)
        pass->resumed_steps =
            assay_min(pass->resumed_steps, assay_partial_steps(pass->gptq->partials[p]));
    if (pass->resumed_steps)
        assay_note("resuming: %zu of %zu layers are finished, with the embedding and head as one",
                   pass->resumed_steps, all);
    assay_progress_start(&pass->progress, (double)(all - pass->resumed_steps),
                         "%s the calibration text", work);
}

int assay_layer_pass_open(struct assay_layer_pass *pass, const char *work, struct assay_error *err)
{
    const struct assay_gptq_context *gptq = pass->gptq;
    const size_t context = pass->chunks->context;
    pass->backend = gptq->main_thread->backend;
    start_progress(pass, work);
    assay_pool_count_overhead(gptq->main_thread);
    if (fit(gptq, pass->chunks->count, context, pass->partial_passes, pass->activations, err) != 0)
        return -1;

    pass->original = assay_pass_open(gptq->model, pass->backend, f16_cache, context,
                                     (struct assay_exec_options){0}, err);
    if (!pass->original)
        return -1;
    for (size_t p = 0; p < pass->partial_passes; p++) {
        pass->partial_models[p] = assay_model_open(gptq->partials[p], err);
        if (!pass->partial_models[p])
            return -1;
        pass->partials[p] =
            assay_pass_open(pass->partial_models[p], pass->backend, f16_cache, context,
                            (struct assay_exec_options){.activations = pass->activations}, err);
        if (!pass->partials[p])
            return -1;
    }
    return 0;
}

void assay_layer_pass_close(struct assay_layer_pass *pass)
{
    assay_progress_end(&pass->progress);
    assay_pass_close(pass->original);
    for (size_t p = 0; p < pass->partial_passes; p++) {
        assay_pass_close(pass->partials[p]);
        free(pass->partial_models[p]);
    }
    assay_pool_trim(pass->gptq->main_thread);
}

bool assay_layer_pass_resume_step(const struct assay_layer_pass *pass,
                                  const struct assay_stage *stage)
{
    const struct assay_gptq_context *gptq = pass->gptq;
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
    for (size_t p = 0; p < pass->gptq->partial_count; p++)
        if (assay_partial_keep(pass->gptq->partials[p], pass->steps, err) != 0)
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
    if (pass->gptq->watch && assay_hessian_add_noise(&group->hessian, &matmul->in, err) != 0)
        return -1;
    return assay_hessian_add(&group->hessian, matmul, err);
}

static int encode_head(const struct assay_layer_pass *pass, struct assay_group *group,
                       struct assay_error *err)
{
    const size_t context = pass->chunks->context;
    if (assay_pass_load(pass->original, group->stage, err) != 0 ||
        assay_group_open(group, pass->gptq, context, err) != 0)
        return -1;
    for (size_t first = 0, count; first < pass->chunks->count; first += count) {
        struct assay_op matmul = {0};
        count = assay_layer_pass_tile(pass, first);
        if (assay_pass_head_input(&matmul.in, pass->original, group->roles[0], first * context,
                                  count * context, err) != 0 ||
            assay_layer_pass_add_input(pass, group, &matmul, err) != 0)
            return -1;
    }
    return assay_group_encode(group, pass->gptq, err);
}

/* Encodes those matrices of a head that a partial model takes. */
static int encode_head_stage(const struct assay_layer_pass *pass, const struct assay_stage *head,
                             struct assay_error *err)
{
    struct assay_group group;
    int status = 0;
    for (enum assay_role role = 0;
         status == 0 && assay_next_group(&group, &role, pass->gptq, head);) {
        status = encode_head(pass, &group, err);
        assay_group_free(&group);
    }
    return status;
}

int assay_encode_mtp_head(struct assay_layer_pass *pass, struct assay_error *err)
{
    const struct assay_model *model = pass->gptq->model;
    if (!assay_layer_pass_resume_step(pass, &model->mtp_head) &&
        encode_head_stage(pass, &model->mtp_head, err) != 0)
        return -1;
    return assay_layer_pass_end_step(pass, err);
}

int assay_encode_embedding_and_head(struct assay_layer_pass *pass, struct assay_error *err)
{
    const struct assay_gptq_context *gptq = pass->gptq;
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
        if (assay_group_encode(&group, gptq, err) != 0)
            return -1;
    return assay_layer_pass_end_step(pass, err);
}
