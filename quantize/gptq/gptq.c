#include "quantize/gptq/gptq.h"

#include "engine/caches.h"
#include "engine/fit.h"
#include "engine/step.h"
#include "quantize/gptq/partial_model.h"

/* Of the way to the least-squares fit, which also fits the noise of a short text. */
static const float gptaq_share = 0.5f;

struct layer_pass {
    const struct assay_gptq_context *gptq;
    const struct assay_chunks *chunks;
    struct assay_backend *backend;
    struct assay_progress progress;
    struct assay_pass *original;
    size_t steps,
        resumed_steps; /* taken so far; and those that all the partial models had at the start */
    /* For a refit: */
    struct assay_model *partial_model;
    struct assay_pass *partial;
    enum assay_role partial_after, original_after; /* how far each wave is through the layer */
};

/* A step is a layer, or the embedding and the head. If an earlier process finished the next one,
 * this makes the partial models show what it wrote for `stage`. */
static bool resume_step(const struct layer_pass *layer_pass, const struct assay_stage *stage)
{
    const struct assay_gptq_context *gptq = layer_pass->gptq;
    if (layer_pass->steps >= layer_pass->resumed_steps)
        return false;
    for (size_t d = 0; d < gptq->partial_count; d++)
        for (size_t role = 0; role < ASSAY_ROLE_LIMIT; role++)
            if (stage->weights[role])
                assay_partial_show(gptq->partials[d],
                                   (size_t)(stage->weights[role] - gptq->model->source->tensors),
                                   true);
    return true;
}

static int end_step(struct layer_pass *layer_pass, struct assay_error *err)
{
    layer_pass->steps++;
    assay_progress_add(&layer_pass->progress, layer_pass->steps > layer_pass->resumed_steps);
    for (size_t d = 0; d < layer_pass->gptq->partial_count; d++)
        if (assay_partial_keep(layer_pass->gptq->partials[d], layer_pass->steps, err) != 0)
            return -1;
    return 0;
}

static void start_layer_pass(struct layer_pass *layer_pass, const char *work)
{
    const size_t all = layer_pass->gptq->model->hparams.n_layers + 1;
    layer_pass->resumed_steps = all;
    for (size_t d = 0; d < layer_pass->gptq->partial_count; d++)
        layer_pass->resumed_steps = assay_min(layer_pass->resumed_steps,
                                              assay_partial_steps(layer_pass->gptq->partials[d]));
    if (layer_pass->resumed_steps)
        assay_note("resuming: %zu of %zu layers are finished, with the embedding and head as one",
                   layer_pass->resumed_steps, all);
    assay_progress_start(&layer_pass->progress, (double)(all - layer_pass->resumed_steps),
                         "%s the calibration text", work);
}

static size_t tile_at(const struct layer_pass *layer_pass, size_t first)
{
    return assay_min(assay_tile_chunks(layer_pass->backend, layer_pass->chunks->context),
                     layer_pass->chunks->count - first);
}

static int embed(struct assay_pass *pass, const struct layer_pass *layer_pass,
                 struct assay_error *err)
{
    return assay_pass_embed(pass, layer_pass->chunks->tokens, 0, layer_pass->chunks->count, err);
}

/* Any of a group's matmuls shows its input. */
static const struct assay_op *first_matmul(const struct assay_tap *tap,
                                           const struct assay_group *group)
{
    return &tap->matmuls[assay_uses_of(group->stage, group->roles[0]).roles[0]];
}

/* Only a watcher reads the noise. */
static int count_input(const struct layer_pass *layer_pass, struct assay_group *group,
                       const struct assay_op *matmul, struct assay_error *err)
{
    if (layer_pass->gptq->watch && assay_hessian_add_noise(&group->hessian, &matmul->in, err) != 0)
        return -1;
    return assay_hessian_add(&group->hessian, matmul, err);
}

static int collect_hessians(struct layer_pass *layer_pass, struct assay_group *groups, size_t count,
                            struct assay_error *err)
{
    for (size_t first = 0; first < layer_pass->chunks->count; first += tile_at(layer_pass, first)) {
        struct assay_tap tap = {.last = ASSAY_ROLE_LIMIT};
        if (assay_pass_layer(layer_pass->original, first, tile_at(layer_pass, first), &tap, err) !=
            0)
            return -1;
        for (struct assay_group *group = groups; group < groups + count; group++)
            if (count_input(layer_pass, group, first_matmul(&tap, group), err) != 0)
                return -1;
    }
    return 0;
}

static int encode_layer(struct layer_pass *layer_pass, const struct assay_stage *stage,
                        struct assay_error *err)
{
    struct assay_group groups[ASSAY_ROLE_LIMIT];
    size_t count = 0;
    const bool resumed = resume_step(layer_pass, stage);
    int status = assay_pass_load(layer_pass->original, stage, err);
    for (enum assay_role role = 0;
         status == 0 && !resumed &&
         assay_next_group(&groups[count], &role, layer_pass->gptq, stage);)
        status =
            assay_group_open(&groups[count++], layer_pass->gptq, layer_pass->chunks->context, err);
    if (status == 0)
        status = collect_hessians(layer_pass, groups, count, err);
    for (size_t i = 0; i < count; i++) {
        if (status == 0)
            status = assay_group_encode(&groups[i], layer_pass->gptq, err);
        assay_group_free(&groups[i]);
    }
    return status != 0 ? -1 : end_step(layer_pass, err);
}

static int collect_head_hessian(struct layer_pass *layer_pass, struct assay_group *group,
                                struct assay_error *err)
{
    const size_t context = layer_pass->chunks->context;
    if (assay_group_open(group, layer_pass->gptq, layer_pass->chunks->context, err) != 0)
        return -1;
    for (size_t first = 0; first < layer_pass->chunks->count; first += tile_at(layer_pass, first)) {
        struct assay_op matmul = {0};
        if (assay_pass_head_input(&matmul.in, layer_pass->original, first * context,
                                  tile_at(layer_pass, first) * context, err) != 0 ||
            count_input(layer_pass, group, &matmul, err) != 0)
            return -1;
    }
    return 0;
}

/* The original has been through its layers, if the head is drafted. */
static int encode_embedding_and_head(struct layer_pass *layer_pass, struct assay_error *err)
{
    const struct assay_model *model = layer_pass->gptq->model;
    struct assay_group group;
    int status = 0;
    if (resume_step(layer_pass, &model->head) && resume_step(layer_pass, &model->embedding))
        return end_step(layer_pass, err);
    if (assay_next_group(&group, &(enum assay_role){0}, layer_pass->gptq, &model->head) &&
        (assay_pass_load(layer_pass->original, &model->head, err) != 0 ||
         collect_head_hessian(layer_pass, &group, err) != 0 ||
         assay_group_encode(&group, layer_pass->gptq, err) != 0))
        status = -1;
    assay_group_free(&group);
    const bool tied =
        model->embedding.weights[ASSAY_TOKEN_EMBD] == model->head.weights[ASSAY_OUTPUT];
    for (enum assay_role role = ASSAY_TOKEN_EMBD + tied;
         status == 0 && assay_next_group(&group, &role, layer_pass->gptq, &model->embedding);)
        status = assay_group_encode(&group, layer_pass->gptq, err);
    return status != 0 ? -1 : end_step(layer_pass, err);
}

static int open_layer_pass(struct layer_pass *layer_pass,
                           enum assay_activation_rounding activations, struct assay_error *err)
{
    const struct assay_kv kv = {.keys = &assay_types[ASSAY_F16], .values = &assay_types[ASSAY_F16]};
    const struct assay_memory_request requests[] = {
        {.model = layer_pass->gptq->model, .kv = kv},
        {.model = layer_pass->partial_model, .kv = kv, .exec.activations = activations}};
    const size_t context = layer_pass->chunks->context;
    const size_t aside = assay_encoding_bytes(layer_pass->gptq, layer_pass->partial_model);
    assay_pool_count_overhead(layer_pass->gptq->main_thread);
    layer_pass->backend->memory_used += aside;
    const int status =
        assay_fit(layer_pass->backend, requests, layer_pass->partial_model ? 2 : 1, context, err);
    layer_pass->backend->memory_used -= aside;
    if (status != 0)
        return -1;
    layer_pass->original =
        assay_pass_open(requests[0].model, layer_pass->backend, kv, context, requests[0].exec, err);
    if (layer_pass->original && layer_pass->partial_model)
        layer_pass->partial = assay_pass_open(requests[1].model, layer_pass->backend, kv, context,
                                              requests[1].exec, err);
    return (layer_pass->partial_model ? layer_pass->partial : layer_pass->original) ? 0 : -1;
}

bool assay_gptq_fits(const struct assay_model *model, struct assay_pool_thread *main_thread,
                     size_t chunks, size_t context)
{
    struct assay_backend *backend = main_thread->backend;
    const struct assay_memory_request request = {
        .model = model, .kv = {.keys = &assay_types[ASSAY_F16], .values = &assay_types[ASSAY_F16]}};
    /* The whole text's residual stream stays on the device. */
    const size_t aside =
        assay_pool_overhead(main_thread) +
        assay_encoding_bytes(
            &(struct assay_gptq_context){.model = model, .main_thread = main_thread}, false) +
        chunks * context * assay_stream_of(&model->hparams, request.kv, 1).stride;
    struct assay_error ignored;
    backend->memory_used += aside;
    const bool fits = assay_fit(backend, &request, 1, context, &ignored) == 0;
    backend->memory_used -= aside;
    return fits;
}

static void close_layer_pass(struct layer_pass *layer_pass)
{
    assay_progress_end(&layer_pass->progress);
    assay_pass_close(layer_pass->original);
    assay_pass_close(layer_pass->partial);
    free(layer_pass->partial_model);
    assay_pool_trim(layer_pass->gptq->main_thread);
}

int assay_gptq(const struct assay_gptq_context *gptq, const struct assay_chunks *chunks,
               struct assay_error *err)
{
    const struct assay_model *model = gptq->model;
    struct layer_pass layer_pass = {
        .gptq = gptq, .chunks = chunks, .backend = gptq->main_thread->backend};
    start_layer_pass(&layer_pass, gptq->watch ? "trying types against" : "encoding against");
    int status = open_layer_pass(&layer_pass, ASSAY_EXACT_ACTIVATIONS, err) != 0
                     ? -1
                     : embed(layer_pass.original, &layer_pass, err);
    for (size_t layer = 0; layer < model->hparams.n_layers && status == 0; layer++)
        status = encode_layer(&layer_pass, &model->layers[layer], err);
    if (status == 0)
        status = encode_embedding_and_head(&layer_pass, err);
    close_layer_pass(&layer_pass);
    return status;
}

/* A matmul that adds to the residual stream is thus asked to mend all that the stream has lost. */
static int add_residual(struct assay_matrix residual_sum, const struct assay_op *original,
                        const struct assay_op *quantized, const struct assay_hessian *hessian,
                        struct assay_error *err)
{
    struct assay_pool_thread *main_thread = hessian->main_thread;
    const size_t rows = original->out.rows;
    struct assay_blend residual = {
        .out = assay_matrix_in(&main_thread->spare, main_thread, rows, residual_sum.rows, err),
        .in = original->out,
        .scale = 1,
        .sink_every = hessian->sink_every};
    if (!residual.out.data)
        return -1;
    assay_blend(main_thread, residual);
    residual.in = quantized->out;
    residual.kept = 1;
    residual.scale = -1;
    assay_blend(main_thread, residual);
    assay_gemm(main_thread, residual_sum, 1, gptaq_share / original->scale,
               assay_transposed(residual.out),
               assay_matrix_at(main_thread->values.data, rows, residual_sum.cols));
    return 0;
}

/* Each matmul of a joined matrix has its own rows of the want. */
static int add_residuals(const struct assay_group *group, const struct assay_tap *original,
                         const struct assay_tap *quantized, struct assay_error *err)
{
    for (size_t i = 0; i < group->count; i++) {
        const struct assay_uses uses = assay_uses_of(group->stage, group->roles[i]);
        for (size_t u = 0; u < uses.count; u++) {
            const enum assay_role role = uses.roles[u];
            const struct assay_matrix residual_sum =
                assay_matrix_part(group->residual_sums[i], group->stage->slices[role].first_row, 0,
                                  original->matmuls[role].out.cols, group->residual_sums[i].cols);
            if (add_residual(residual_sum, &original->matmuls[role], &quantized->matmuls[role],
                             &group->hessian, err) != 0)
                return -1;
        }
    }
    return 0;
}

static int collect_for_gptaq(struct layer_pass *layer_pass, struct assay_group *group,
                             struct assay_error *err)
{
    const struct assay_uses uses = assay_uses_of(group->stage, group->roles[group->count - 1]);
    const enum assay_role last = uses.roles[uses.count - 1];
    for (size_t i = 0; i < group->count; i++) {
        group->residual_sums[i] =
            assay_zeros_in(&group->residual_memory[i], layer_pass->gptq->main_thread,
                           group->tensors[i]->rows, group->tensors[i]->cols, err);
        if (!group->residual_sums[i].data)
            return -1;
    }
    for (size_t first = 0; first < layer_pass->chunks->count; first += tile_at(layer_pass, first)) {
        struct assay_tap original = {layer_pass->partial_after, last, .commits = true},
                         quantized = {layer_pass->partial_after, last, .commits = false};
        if (assay_pass_layer(layer_pass->original, first, tile_at(layer_pass, first), &original,
                             err) != 0 ||
            assay_pass_layer(layer_pass->partial, first, tile_at(layer_pass, first), &quantized,
                             err) != 0 ||
            count_input(layer_pass, group, first_matmul(&quantized, group), err) != 0 ||
            add_residuals(group, &original, &quantized, err) != 0)
            return -1;
        if (original.matmuls[last].accumulate)
            layer_pass->original_after = last;
    }
    return 0;
}

/* Takes a wave on to the matmul of `last`. */
static int advance(struct assay_pass *pass, const struct layer_pass *layer_pass,
                   enum assay_role last, struct assay_error *err)
{
    return assay_pass_layer(pass, 0, layer_pass->chunks->count,
                            &(struct assay_tap){layer_pass->partial_after, last, .commits = true},
                            err);
}

static int gptaq_group(struct layer_pass *layer_pass, struct assay_group *group,
                       const struct assay_stage *own, struct assay_error *err)
{
    if (assay_group_open(group, layer_pass->gptq, layer_pass->chunks->context, err) != 0 ||
        collect_for_gptaq(layer_pass, group, err) != 0 ||
        assay_group_encode(group, layer_pass->gptq, err) != 0 ||
        assay_pass_load(layer_pass->partial, own, err) != 0 ||
        (layer_pass->partial_after != layer_pass->original_after &&
         advance(layer_pass->partial, layer_pass, layer_pass->original_after, err) != 0))
        return -1;
    layer_pass->partial_after = layer_pass->original_after;
    return 0;
}

static int gptaq_layer(struct layer_pass *layer_pass, size_t layer, struct assay_error *err)
{
    const struct assay_stage *stage = &layer_pass->gptq->model->layers[layer],
                             *own = &layer_pass->partial_model->layers[layer];
    struct assay_group group;
    const bool resumed = resume_step(layer_pass, stage);
    int status = assay_pass_load(layer_pass->original, stage, err) != 0
                     ? -1
                     : assay_pass_load(layer_pass->partial, own, err);
    layer_pass->partial_after = layer_pass->original_after = 0;
    for (enum assay_role role = 0;
         status == 0 && !resumed && assay_next_group(&group, &role, layer_pass->gptq, stage);) {
        status = gptaq_group(layer_pass, &group, own, err);
        assay_group_free(&group);
    }
    if (status != 0 || end_step(layer_pass, err) != 0 ||
        advance(layer_pass->partial, layer_pass, ASSAY_ROLE_LIMIT, err) != 0)
        return -1;
    return advance(layer_pass->original, layer_pass, ASSAY_ROLE_LIMIT, err);
}

/* The head goes first, since it may be the embedding too. */
static int gptaq_model(struct layer_pass *layer_pass, struct assay_error *err)
{
    const struct assay_model *model = layer_pass->gptq->model;
    if ((!layer_pass->resumed_steps &&
         assay_is_encoded(layer_pass->gptq, model->head.weights[ASSAY_OUTPUT]) &&
         assay_pass_forward(layer_pass->original, layer_pass->chunks->tokens, 0,
                            layer_pass->chunks->count, NULL, err) != 0) ||
        encode_embedding_and_head(layer_pass, err) != 0 ||
        embed(layer_pass->original, layer_pass, err) != 0 ||
        embed(layer_pass->partial, layer_pass, err) != 0)
        return -1;
    for (size_t layer = 0; layer < model->hparams.n_layers; layer++)
        if (gptaq_layer(layer_pass, layer, err) != 0)
            return -1;
    return 0;
}

int assay_gptaq(const struct assay_gptq_context *gptq, const struct assay_chunks *chunks,
                enum assay_activation_rounding activations, struct assay_error *err)
{
    struct layer_pass layer_pass = {.gptq = gptq,
                                    .chunks = chunks,
                                    .backend = gptq->main_thread->backend,
                                    .partial_model = assay_model_open(gptq->partials[0], err)};
    start_layer_pass(&layer_pass, "refitting to");
    int status = layer_pass.partial_model && open_layer_pass(&layer_pass, activations, err) == 0
                     ? gptaq_model(&layer_pass, err)
                     : -1;
    close_layer_pass(&layer_pass);
    return status;
}
