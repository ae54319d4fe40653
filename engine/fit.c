#include "engine/fit.h"

#include <math.h>
#include <unistd.h>

#include "base/text.h"
#include "engine/caches.h"
#include "engine/dry_run.h"
#include "kernels/area.h"

enum {
    /* Beside its residual stream: a token's id, place and scores. */
    ROW_BYTES = 64,
    /* With fewer of a tile's picks than this, an expert's matmul waits for its weights, and
     * wastes much of its last rows. */
    PICKS_PER_EXPERT = 2048,
    MOST_GROWTH = 4,
};

size_t assay_wave_row_bytes(const struct assay_model *model, struct assay_kv kv)
{
    const struct assay_tensor *table = model->embedding.weights[ASSAY_NGRAM_EMBD];
    const size_t ngrams =
        table ? assay_ngram_heads(&model->hparams.ngram) * (table->row_bytes + sizeof(int32_t)) : 0;
    return assay_stream_of(&model->hparams, kv, 1).stride + ngrams + ROW_BYTES;
}

static int dry_run(struct assay_needs *needs, const struct assay_backend *backend,
                   const struct assay_memory_request *request, size_t context, size_t rows,
                   struct assay_error *err)
{
    struct assay_backend copy;
    assay_copy_for_dry_run(&copy, backend);
    struct assay_exec_options exec = {.off = request->exec.off,
                                      .activations = request->exec.activations};
    const bool drafts = request->drafting && request->model->mtp_layer;
    const size_t passes = drafts && request->drafting == ASSAY_DRAFTS_BESIDE ? 2 : 1;
    struct assay_pass *pass =
        assay_pass_open(request->model, &copy, request->kv, context, exec, err);
    struct assay_pass *drafter =
        passes == 2 ? assay_pass_open(request->model, &copy, request->kv, context, exec, err)
                    : pass;
    int32_t *zeros = assay_alloc(assay_max(rows, assay_head_rows(backend)), sizeof *zeros, err);
    struct assay_view logits;
    int status = -1;
    if (pass && drafter && zeros &&
        assay_pass_forward(pass, zeros, 0, rows / context, NULL, err) == 0)
        status = assay_pass_logits(&logits, pass, zeros, assay_head_rows(backend), err);
    if (status == 0 && drafts)
        status = assay_pass_draft(drafter, pass, zeros, err);
    if (status == 0 && drafts)
        status = assay_pass_logits(&logits, drafter, zeros, assay_head_rows(backend), err);
    if (drafter != pass)
        assay_pass_close(drafter);
    assay_pass_close(pass);
    free(zeros);
    *needs = (struct assay_needs){copy.memory_peak + passes * rows * ROW_BYTES,
                                  passes * assay_wave_row_bytes(request->model, request->kv)};
    return status;
}

size_t assay_spare_host_memory(void)
{
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE) / 2;
}

size_t assay_free_memory(const struct assay_backend *backend)
{
    if (backend->memory_limit)
        return backend->memory_limit - assay_min(backend->memory_used, backend->memory_limit);
    return assay_spare_host_memory();
}

int assay_decoder_bytes(size_t *bytes, const struct assay_model *model,
                        const struct assay_backend *backend, const struct assay_decoder_plan *plan,
                        struct assay_error *err)
{
    static const int32_t token = 0;
    struct assay_backend copy;
    assay_copy_for_dry_run(&copy, backend);
    struct assay_feed *feeds = assay_alloc(plan->sequences, sizeof *feeds, err);
    struct assay_decoder *decoder = feeds ? assay_decoder_open(model, &copy, plan, err) : NULL;
    int status = -1;
    if (decoder) {
        struct assay_view logits;
        struct assay_origin origin;
        for (size_t i = 0; i < plan->sequences; i++)
            feeds[i] = (struct assay_feed){i, {(int32_t)i, (int32_t)plan->context - 1}, &token, 1};
        status = assay_decoder_step(&logits, &origin, decoder, feeds, plan->sequences, err);
    }
    assay_decoder_close(decoder);
    free(feeds);
    *bytes = copy.memory_peak;
    return status;
}

/* The head may be decoded to F32, and so may its inputs. */
static struct assay_needs head_needs(const struct assay_view *head, size_t head_rows, size_t rows)
{
    size_t input = assay_view_of(&assay_types[ASSAY_F32], 1, head->cols).stride,
           logits = assay_view_of(&assay_types[ASSAY_F32], 1, head->rows).stride;
    return (struct assay_needs){head->rows * (assay_row_bytes(head->type, head->cols) + input) +
                                    head_rows * (input + logits + ROW_BYTES) + rows * ROW_BYTES,
                                ROW_BYTES};
}

struct evaluation {
    const struct assay_memory_request *requests;
    size_t count, context;
};

static int add_up(struct assay_needs *total, const void *work, const struct assay_backend *backend,
                  size_t rows, struct assay_error *err)
{
    const struct evaluation *job = work;
    struct assay_needs alternating = {0};
    *total = (struct assay_needs){0};
    for (size_t i = 0; i < job->count; i++) {
        const struct assay_memory_request *request = &job->requests[i];
        struct assay_needs own;
        if (!request->model)
            own = head_needs(&request->head, assay_head_rows(backend), rows);
        else if (dry_run(&own, backend, request, job->context, rows, err) != 0)
            return -1;
        if (request->takes_turns)
            alternating = (struct assay_needs){assay_max(alternating.first_tile, own.first_tile),
                                               assay_max(alternating.each_row, own.each_row)};
        else
            *total = (struct assay_needs){total->first_tile + own.first_tile,
                                          total->each_row + own.each_row};
    }
    *total = (struct assay_needs){total->first_tile + alternating.first_tile,
                                  total->each_row + alternating.each_row};
    return 0;
}

/* Roughly the share of the time that is lost: to short matmuls, and to waiting for weights. Those
 * come once a wave, or once a tile if they are streamed. A stage that is used as it is stored
 * leaves nowhere to put the next one meanwhile. */
static double loss(struct assay_batch_limits limits, struct assay_batch_limits best)
{
    const size_t served =
        limits.holding == ASSAY_EXPERTS_STREAMED ? limits.tile_rows : limits.wave_rows;
    return (double)best.tile_rows / 64 / (double)limits.tile_rows +
           (limits.holding == ASSAY_STAGE_DECODED ? 1 : 8) * (double)best.wave_rows / 32 /
               (double)served;
}

int assay_search_limits(struct assay_limit_search *search, struct assay_backend *backend,
                        struct assay_error *err)
{
    const struct assay_batch_limits best = search->best;
    struct assay_batch_limits chosen = best, *limits = &backend->limits;
    search->loss = INFINITY;
    search->least_bytes = SIZE_MAX;
    for (enum assay_holding holding = 0; holding <= ASSAY_EXPERTS_STREAMED; holding++)
        for (size_t tile = best.tile_rows; tile >= backend->best.tile_rows / 32; tile /= 2) {
            const size_t rows = assay_max(tile / search->context, 1) * search->context;
            struct assay_needs needs;
            *limits = (struct assay_batch_limits){assay_max(best.wave_rows, rows), tile, holding};
            if (loss(*limits, best) >= search->loss)
                break;
            if (search->find_needs(&needs, search->work, backend, rows, err) != 0)
                return -1;
            const size_t bytes = backend->memory_used + needs.first_tile;
            search->least_bytes = assay_min(search->least_bytes, bytes);
            if (bytes > backend->memory_limit)
                continue;
            if (needs.each_row) {
                const size_t tiles = 1 + (backend->memory_limit - bytes) / (needs.each_row * rows);
                limits->wave_rows = assay_min(limits->wave_rows, tiles * rows);
            }
            if (loss(*limits, best) < search->loss)
                chosen = *limits;
            search->loss = loss(chosen, best);
        }
    *limits = chosen;
    return 0;
}

int assay_fail_to_fit(const struct assay_backend *backend, size_t least_bytes,
                      struct assay_error *err)
{
    char needed[32], limit[32];
    return assay_fail_machine(err,
                              "this needs at least %s of GPU memory, but %s can have only "
                              "%s; use a shorter context or --device cpu",
                              assay_format_bytes(needed, (double)least_bytes), backend->name,
                              assay_format_bytes(limit, (double)backend->memory_limit));
}

/* The back end's best limits are for dense matmuls. A model that uses few of its experts needs more
 * tokens at once, both to give each expert enough and to hide the upload of them all. */
static struct assay_batch_limits best_limits(const struct assay_backend *backend,
                                             const struct assay_memory_request *requests,
                                             size_t count)
{
    const struct assay_batch_limits best = backend->best;
    size_t growth = 1;
    for (size_t i = 0; i < count; i++) {
        if (!requests[i].model || !requests[i].may_grow)
            continue;
        const struct assay_hparams *hparams = &requests[i].model->hparams;
        while (growth < MOST_GROWTH && growth * best.tile_rows * hparams->n_experts_used <
                                           PICKS_PER_EXPERT * hparams->n_experts)
            growth *= 2;
    }
    return (struct assay_batch_limits){.wave_rows = growth * best.wave_rows,
                                       .tile_rows = growth * best.tile_rows};
}

int assay_fit(struct assay_backend *backend, const struct assay_memory_request *requests,
              size_t count, size_t context, struct assay_error *err)
{
    backend->limits = backend->best;
    if (!backend->memory_limit || !count)
        return 0;
    struct assay_limit_search search = {.find_needs = add_up,
                                        .work = &(struct evaluation){requests, count, context},
                                        .best = best_limits(backend, requests, count),
                                        .context = context};
    if (assay_search_limits(&search, backend, err) != 0)
        return -1;
    return isfinite(search.loss) ? 0 : assay_fail_to_fit(backend, search.least_bytes, err);
}
