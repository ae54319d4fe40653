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
    /* With fewer of a tile's picks than this, an expert's matmul waits for its weights. */
    PICKS_PER_EXPERT = 512,
    MOST_GROWTH = 4,
};

struct needs {
    size_t first_tile, each_row; /* bytes: for a wave of one tile, and for each token more */
};

size_t assay_wave_row_bytes(const struct assay_model *model, struct assay_kv kv)
{
    const struct assay_tensor *table = model->embedding.weights[ASSAY_NGRAM_EMBD];
    const size_t ngrams = table ? assay_ngram_heads(&model->hparams.ngram) * table->row_bytes : 0;
    return assay_stream_of(&model->hparams, kv, 1).stride + ngrams + ROW_BYTES;
}

static int dry_run(struct needs *needs, const struct assay_backend *backend,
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
    *needs = (struct needs){copy.memory_peak + passes * rows * ROW_BYTES,
                            passes * assay_wave_row_bytes(request->model, request->kv)};
    return status;
}

size_t assay_free_memory(const struct assay_backend *backend)
{
    if (backend->memory_limit)
        return backend->memory_limit - assay_min(backend->memory_used, backend->memory_limit);
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE) / 2;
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
static struct needs head_needs(const struct assay_view *head, size_t head_rows, size_t rows)
{
    size_t input = assay_view_of(&assay_types[ASSAY_F32], 1, head->cols).stride,
           logits = assay_view_of(&assay_types[ASSAY_F32], 1, head->rows).stride;
    return (struct needs){head->rows * (assay_row_bytes(head->type, head->cols) + input) +
                              head_rows * (input + logits + ROW_BYTES) + rows * ROW_BYTES,
                          ROW_BYTES};
}

static int add_up(struct needs *total, const struct assay_backend *backend,
                  const struct assay_memory_request *requests, size_t count, size_t context,
                  size_t rows, struct assay_error *err)
{
    struct needs alternating = {0};
    *total = (struct needs){backend->memory_used, 0};
    for (const struct assay_memory_request *request = requests; request < requests + count;
         request++) {
        struct needs own;
        if (!request->model)
            own = head_needs(&request->head, assay_head_rows(backend), rows);
        else if (dry_run(&own, backend, request, context, rows, err) != 0)
            return -1;
        if (request->takes_turns)
            alternating = (struct needs){assay_max(alternating.first_tile, own.first_tile),
                                         assay_max(alternating.each_row, own.each_row)};
        else
            *total =
                (struct needs){total->first_tile + own.first_tile, total->each_row + own.each_row};
    }
    *total = (struct needs){total->first_tile + alternating.first_tile,
                            total->each_row + alternating.each_row};
    return 0;
}

/* Roughly the share of the time that is lost: to short matmuls, and to waiting for weights once a
 * wave. A low-memory pass has nowhere to put the next ones meanwhile. */
static double loss(struct assay_batch_limits limits, struct assay_batch_limits best)
{
    return (double)best.tile_rows / 64 / (double)limits.tile_rows +
           (limits.low_memory ? 8 : 1) * (double)best.wave_rows / 32 / (double)limits.wave_rows;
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
    return (struct assay_batch_limits){growth * best.wave_rows, growth * best.tile_rows, false};
}

int assay_fit(struct assay_backend *backend, const struct assay_memory_request *requests,
              size_t count, size_t context, struct assay_error *err)
{
    backend->limits = backend->best;
    if (!backend->memory_limit || !count)
        return 0;
    const struct assay_batch_limits best = best_limits(backend, requests, count);
    struct assay_batch_limits chosen = best;
    double least_loss = INFINITY;
    size_t least_bytes = SIZE_MAX;
    for (int low_memory = 0; low_memory < 2; low_memory++)
        for (size_t tile = best.tile_rows; tile >= backend->best.tile_rows / 32; tile /= 2) {
            struct assay_batch_limits *limits = &backend->limits;
            struct needs needs;
            size_t rows = assay_max(tile / context, 1) * context;
            *limits =
                (struct assay_batch_limits){assay_max(best.wave_rows, rows), tile, low_memory};
            if (loss(*limits, best) >= least_loss)
                break;
            if (add_up(&needs, backend, requests, count, context, rows, err) != 0)
                return -1;
            least_bytes = assay_min(least_bytes, needs.first_tile);
            if (needs.first_tile > backend->memory_limit)
                continue;
            size_t tiles = 1 + (backend->memory_limit - needs.first_tile) /
                                   assay_max(needs.each_row * rows, 1);
            limits->wave_rows = assay_min(limits->wave_rows, tiles * rows);
            if (loss(*limits, best) < least_loss)
                chosen = *limits;
            least_loss = loss(chosen, best);
        }
    backend->limits = chosen;
    if (isfinite(least_loss))
        return 0;
    char needed[32], limit[32];
    return assay_fail_machine(err,
                              "this needs at least %s of GPU memory, but %s can have only "
                              "%s; use a shorter context or --device cpu",
                              assay_format_bytes(needed, (double)least_bytes), backend->name,
                              assay_format_bytes(limit, (double)backend->memory_limit));
}
