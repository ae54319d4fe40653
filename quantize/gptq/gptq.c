#include "quantize/gptq/gptq.h"

#include "engine/caches.h"
#include "engine/fit.h"
#include "engine/step.h"
#include "quantize/gptq/partial_model.h"

/* Of the way to the least-squares fit, which also fits the noise of a short text. */
static const float refit_share = 0.5f;

struct walk {
    const struct assay_making *making;
    const struct assay_chunks *chunks;
    struct assay_backend *backend;
    struct assay_progress progress;
    struct assay_pass *original;
    size_t steps, kept_steps; /* taken so far; and those that all the drafts had at the start */
    /* For a refit: */
    struct assay_model *draft_model;
    struct assay_pass *draft;
    enum assay_role draft_after, original_after; /* how far each wave is through the layer */
};

/* A step is a layer, or the embedding and the head. If an earlier process finished the next one,
 * this makes the drafts show what it wrote for `stage`. */
static bool is_kept(const struct walk *walk, const struct assay_stage *stage)
{
    const struct assay_making *making = walk->making;
    if (walk->steps >= walk->kept_steps)
        return false;
    for (size_t d = 0; d < making->draft_count; d++)
        for (size_t role = 0; role < ASSAY_ROLE_LIMIT; role++)
            if (stage->weights[role])
                assay_draft_show(making->drafts[d],
                                 (size_t)(stage->weights[role] - making->model->source->tensors),
                                 true);
    return true;
}

static int end_step(struct walk *walk, struct assay_error *err)
{
    walk->steps++;
    assay_progress_add(&walk->progress, walk->steps > walk->kept_steps);
    for (size_t d = 0; d < walk->making->draft_count; d++)
        if (assay_draft_keep(walk->making->drafts[d], walk->steps, err) != 0)
            return -1;
    return 0;
}

static void start_walk(struct walk *walk, const char *work)
{
    const size_t all = walk->making->model->shape.layers + 1;
    walk->kept_steps = all;
    for (size_t d = 0; d < walk->making->draft_count; d++)
        walk->kept_steps = assay_min(walk->kept_steps, assay_draft_steps(walk->making->drafts[d]));
    if (walk->kept_steps)
        assay_note("resuming: %zu of %zu layers are finished, with the embedding and head as one",
                   walk->kept_steps, all);
    assay_progress_start(&walk->progress, (double)(all - walk->kept_steps),
                         "%s the calibration text", work);
}

static size_t tile_at(const struct walk *walk, size_t first)
{
    return assay_min(assay_tile_chunks(walk->backend, walk->chunks->context),
                     walk->chunks->count - first);
}

static int embed(struct assay_pass *pass, const struct walk *walk, struct assay_error *err)
{
    return assay_pass_embed(pass, walk->chunks->tokens, 0, walk->chunks->count, err);
}

/* Any of a group's products shows its input. */
static const struct assay_op *first_product(const struct assay_tap *tap,
                                            const struct assay_group *group)
{
    return &tap->products[assay_uses_of(group->stage, group->roles[0]).roles[0]];
}

/* Only a watcher reads the noise. */
static int count_input(const struct walk *walk, struct assay_group *group,
                       const struct assay_op *product, struct assay_error *err)
{
    if (walk->making->watch && assay_moments_add_noise(&group->moments, &product->in, err) != 0)
        return -1;
    return assay_moments_add(&group->moments, product, err);
}

static int gather_all(struct walk *walk, struct assay_group *groups, size_t count,
                      struct assay_error *err)
{
    for (size_t first = 0; first < walk->chunks->count; first += tile_at(walk, first)) {
        struct assay_tap tap = {.last = ASSAY_ROLE_LIMIT};
        if (assay_pass_layer(walk->original, first, tile_at(walk, first), &tap, err) != 0)
            return -1;
        for (struct assay_group *group = groups; group < groups + count; group++)
            if (count_input(walk, group, first_product(&tap, group), err) != 0)
                return -1;
    }
    return 0;
}

static int encode_layer(struct walk *walk, const struct assay_stage *stage, struct assay_error *err)
{
    struct assay_group groups[ASSAY_ROLE_LIMIT];
    size_t count = 0;
    const bool kept = is_kept(walk, stage);
    int status = assay_pass_load(walk->original, stage, err);
    for (enum assay_role role = 0;
         status == 0 && !kept && assay_next_group(&groups[count], &role, walk->making, stage);)
        status = assay_group_open(&groups[count++], walk->making, walk->chunks->context, err);
    if (status == 0)
        status = gather_all(walk, groups, count, err);
    for (size_t i = 0; i < count; i++) {
        if (status == 0)
            status = assay_group_encode(&groups[i], walk->making, err);
        assay_group_free(&groups[i]);
    }
    return status != 0 ? -1 : end_step(walk, err);
}

static int gather_head(struct walk *walk, struct assay_group *group, struct assay_error *err)
{
    const size_t context = walk->chunks->context;
    if (assay_group_open(group, walk->making, walk->chunks->context, err) != 0)
        return -1;
    for (size_t first = 0; first < walk->chunks->count; first += tile_at(walk, first)) {
        struct assay_op product = {0};
        if (assay_pass_head_input(&product.in, walk->original, first * context,
                                  tile_at(walk, first) * context, err) != 0 ||
            count_input(walk, group, &product, err) != 0)
            return -1;
    }
    return 0;
}

/* The original has been through its layers, if the head is drafted. */
static int encode_ends(struct walk *walk, struct assay_error *err)
{
    const struct assay_model *model = walk->making->model;
    struct assay_group group;
    int status = 0;
    if (is_kept(walk, &model->head) && is_kept(walk, &model->embedding))
        return end_step(walk, err);
    if (assay_next_group(&group, &(enum assay_role){0}, walk->making, &model->head) &&
        (assay_pass_load(walk->original, &model->head, err) != 0 ||
         gather_head(walk, &group, err) != 0 || assay_group_encode(&group, walk->making, err) != 0))
        status = -1;
    assay_group_free(&group);
    const bool tied =
        model->embedding.weights[ASSAY_TOKEN_EMBD] == model->head.weights[ASSAY_OUTPUT];
    for (enum assay_role role = ASSAY_TOKEN_EMBD + tied;
         status == 0 && assay_next_group(&group, &role, walk->making, &model->embedding);)
        status = assay_group_encode(&group, walk->making, err);
    return status != 0 ? -1 : end_step(walk, err);
}

static int open_walk(struct walk *walk, enum assay_activations activations, struct assay_error *err)
{
    const struct assay_kv kv = {.keys = &assay_types[ASSAY_F16], .values = &assay_types[ASSAY_F16]};
    const struct assay_tenant tenants[] = {
        {.model = walk->making->model, .kv = kv},
        {.model = walk->draft_model, .kv = kv, .paths.activations = activations}};
    const size_t context = walk->chunks->context;
    const size_t aside = assay_encoding_bytes(walk->making, walk->draft_model);
    assay_crew_count_overhead(walk->making->chief);
    walk->backend->memory_used += aside;
    const int status = assay_fit(walk->backend, tenants, walk->draft_model ? 2 : 1, context, err);
    walk->backend->memory_used -= aside;
    if (status != 0)
        return -1;
    walk->original =
        assay_pass_open(tenants[0].model, walk->backend, kv, context, tenants[0].paths, err);
    if (walk->original && walk->draft_model)
        walk->draft =
            assay_pass_open(tenants[1].model, walk->backend, kv, context, tenants[1].paths, err);
    return (walk->draft_model ? walk->draft : walk->original) ? 0 : -1;
}

bool assay_walk_fits(const struct assay_model *model, struct assay_worker *chief, size_t chunks,
                     size_t context)
{
    struct assay_backend *backend = chief->backend;
    const struct assay_tenant tenant = {
        .model = model, .kv = {.keys = &assay_types[ASSAY_F16], .values = &assay_types[ASSAY_F16]}};
    /* The whole text's residual stream stays on the device. */
    const size_t aside =
        assay_crew_overhead(chief) +
        assay_encoding_bytes(&(struct assay_making){.model = model, .chief = chief}, false) +
        chunks * context * assay_stream_of(&model->shape, tenant.kv, 1).stride;
    struct assay_error ignored;
    backend->memory_used += aside;
    const bool fits = assay_fit(backend, &tenant, 1, context, &ignored) == 0;
    backend->memory_used -= aside;
    return fits;
}

static void close_walk(struct walk *walk)
{
    assay_progress_end(&walk->progress);
    assay_pass_close(walk->original);
    assay_pass_close(walk->draft);
    free(walk->draft_model);
    assay_crew_rest(walk->making->chief);
}

int assay_walk(const struct assay_making *making, const struct assay_chunks *chunks,
               struct assay_error *err)
{
    const struct assay_model *model = making->model;
    struct walk walk = {.making = making, .chunks = chunks, .backend = making->chief->backend};
    start_walk(&walk, making->watch ? "trying types against" : "encoding against");
    int status =
        open_walk(&walk, ASSAY_EXACT_ACTIVATIONS, err) != 0 ? -1 : embed(walk.original, &walk, err);
    for (size_t layer = 0; layer < model->shape.layers && status == 0; layer++)
        status = encode_layer(&walk, &model->layers[layer], err);
    if (status == 0)
        status = encode_ends(&walk, err);
    close_walk(&walk);
    return status;
}

/* A product that adds to the residual stream is thus asked to mend all that the stream has lost. */
static int add_want(struct assay_matrix want, const struct assay_op *right,
                    const struct assay_op *wrong, const struct assay_moments *moments,
                    struct assay_error *err)
{
    struct assay_worker *chief = moments->chief;
    const size_t rows = right->out.rows;
    struct assay_blend lack = {.out = assay_matrix_in(&chief->spare, chief, rows, want.rows, err),
                               .in = right->out,
                               .scale = 1,
                               .sink_every = moments->sink_every};
    if (!lack.out.data)
        return -1;
    assay_blend(chief, lack);
    lack.in = wrong->out;
    lack.kept = 1;
    lack.scale = -1;
    assay_blend(chief, lack);
    assay_product(chief, want, 1, refit_share / right->scale, assay_transposed(lack.out),
                  assay_matrix_at(chief->values.data, rows, want.cols));
    return 0;
}

/* Each product of a joined matrix has its own rows of the want. */
static int add_wants(const struct assay_group *group, const struct assay_tap *right,
                     const struct assay_tap *wrong, struct assay_error *err)
{
    for (size_t i = 0; i < group->count; i++) {
        const struct assay_uses uses = assay_uses_of(group->stage, group->roles[i]);
        for (size_t u = 0; u < uses.count; u++) {
            const enum assay_role role = uses.roles[u];
            const struct assay_matrix want =
                assay_matrix_part(group->wants[i], group->stage->slices[role].first_row, 0,
                                  right->products[role].out.cols, group->wants[i].cols);
            if (add_want(want, &right->products[role], &wrong->products[role], &group->moments,
                         err) != 0)
                return -1;
        }
    }
    return 0;
}

static int gather_group(struct walk *walk, struct assay_group *group, struct assay_error *err)
{
    const struct assay_uses uses = assay_uses_of(group->stage, group->roles[group->count - 1]);
    const enum assay_role last = uses.roles[uses.count - 1];
    for (size_t i = 0; i < group->count; i++) {
        group->wants[i] = assay_zeros_in(&group->want_memory[i], walk->making->chief,
                                         group->tensors[i]->rows, group->tensors[i]->cols, err);
        if (!group->wants[i].data)
            return -1;
    }
    for (size_t first = 0; first < walk->chunks->count; first += tile_at(walk, first)) {
        struct assay_tap right = {walk->draft_after, last, .commits = true},
                         wrong = {walk->draft_after, last, .commits = false};
        if (assay_pass_layer(walk->original, first, tile_at(walk, first), &right, err) != 0 ||
            assay_pass_layer(walk->draft, first, tile_at(walk, first), &wrong, err) != 0 ||
            count_input(walk, group, first_product(&wrong, group), err) != 0 ||
            add_wants(group, &right, &wrong, err) != 0)
            return -1;
        if (right.products[last].accumulate)
            walk->original_after = last;
    }
    return 0;
}

/* Takes a wave on to the product of `last`. */
static int advance(struct assay_pass *pass, const struct walk *walk, enum assay_role last,
                   struct assay_error *err)
{
    return assay_pass_layer(pass, 0, walk->chunks->count,
                            &(struct assay_tap){walk->draft_after, last, .commits = true}, err);
}

static int refit_group(struct walk *walk, struct assay_group *group, const struct assay_stage *own,
                       struct assay_error *err)
{
    if (assay_group_open(group, walk->making, walk->chunks->context, err) != 0 ||
        gather_group(walk, group, err) != 0 || assay_group_encode(group, walk->making, err) != 0 ||
        assay_pass_load(walk->draft, own, err) != 0 ||
        (walk->draft_after != walk->original_after &&
         advance(walk->draft, walk, walk->original_after, err) != 0))
        return -1;
    walk->draft_after = walk->original_after;
    return 0;
}

static int refit_layer(struct walk *walk, size_t layer, struct assay_error *err)
{
    const struct assay_stage *stage = &walk->making->model->layers[layer],
                             *own = &walk->draft_model->layers[layer];
    struct assay_group group;
    const bool kept = is_kept(walk, stage);
    int status = assay_pass_load(walk->original, stage, err) != 0
                     ? -1
                     : assay_pass_load(walk->draft, own, err);
    walk->draft_after = walk->original_after = 0;
    for (enum assay_role role = 0;
         status == 0 && !kept && assay_next_group(&group, &role, walk->making, stage);) {
        status = refit_group(walk, &group, own, err);
        assay_group_free(&group);
    }
    if (status != 0 || end_step(walk, err) != 0 ||
        advance(walk->draft, walk, ASSAY_ROLE_LIMIT, err) != 0)
        return -1;
    return advance(walk->original, walk, ASSAY_ROLE_LIMIT, err);
}

/* The head goes first, since it may be the embedding too. */
static int refit_model(struct walk *walk, struct assay_error *err)
{
    const struct assay_model *model = walk->making->model;
    if ((!walk->kept_steps && assay_is_drafted(walk->making, model->head.weights[ASSAY_OUTPUT]) &&
         assay_pass_forward(walk->original, walk->chunks->tokens, 0, walk->chunks->count, NULL,
                            err) != 0) ||
        encode_ends(walk, err) != 0 || embed(walk->original, walk, err) != 0 ||
        embed(walk->draft, walk, err) != 0)
        return -1;
    for (size_t layer = 0; layer < model->shape.layers; layer++)
        if (refit_layer(walk, layer, err) != 0)
            return -1;
    return 0;
}

int assay_walk_refitting(const struct assay_making *making, const struct assay_chunks *chunks,
                         enum assay_activations activations, struct assay_error *err)
{
    struct walk walk = {.making = making,
                        .chunks = chunks,
                        .backend = making->chief->backend,
                        .draft_model = assay_model_open(making->drafts[0], err)};
    start_walk(&walk, "refitting to");
    int status =
        walk.draft_model && open_walk(&walk, activations, err) == 0 ? refit_model(&walk, err) : -1;
    close_walk(&walk);
    return status;
}
