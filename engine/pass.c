#include "engine/pass.h"

#include "base/limits.h"
#include "engine/decoder.h"
#include "engine/forward.h"
#include "engine/host_stream.h"
#include "engine/ngrams.h"
#include "gguf/listed_rows.h"

struct assay_pass {
    const struct assay_model *model;
    struct assay_backend *backend;
    size_t context;
    struct assay_exec_options exec;
    size_t tile_chunks;            /* in one step */
    struct assay_decoder *decoder; /* for micro-batches */
    struct assay_weights weights;
    struct assay_step step;
    struct assay_view residual; /* without data if it is on the host */
    bool on_host;
    struct assay_host_stream host_stream;
    size_t first_chunk;
    struct assay_area residual_memory, tokens, positions, spans, places, head_rows, ngram_places;
    struct assay_buffer known_places, used_tokens, ngram_rows;
};

int assay_pass_check(const struct assay_model *model, struct assay_kv kv, size_t context,
                     struct assay_error *err)
{
    size_t most = model->embedding.weights[ASSAY_POSITION_EMBD] ? model->hparams.n_ctx_train
                                                                : ASSAY_MAX_CONTEXT;
    if (context > most)
        return assay_fail(err, "%s takes a context of at most %zu tokens, not %zu",
                          model->source->name, most, context);
    if (assay_caches_check(&model->hparams, kv, err) != 0)
        return assay_fail_in(err, model->source->name);
    return 0;
}

size_t assay_tile_chunks(const struct assay_backend *backend, size_t context)
{
    return assay_max(backend->limits.tile_rows / context, 1);
}

/* A short last wave would wait for its weights, so the last two share what is left. */
size_t assay_wave_chunks(const struct assay_backend *backend, size_t context, size_t left)
{
    size_t most = assay_max(backend->limits.wave_rows / context, 1);
    if (left <= most || left >= 2 * most)
        return assay_min(left, most);
    return assay_min(assay_round_up(assay_ceil_div(left, 2), assay_tile_chunks(backend, context)),
                     most);
}

size_t assay_head_rows(const struct assay_backend *backend)
{
    return assay_max(assay_min(backend->limits.tile_rows, backend->best.tile_rows) / 4, 1);
}

/* Every tile is whole chunks, so they all share one list of positions and spans. */
static int upload_layout(struct assay_pass *pass, struct assay_error *err)
{
    const size_t rows = pass->tile_chunks * pass->context;
    int32_t *positions = assay_alloc(2 * rows, sizeof *positions, err); /* and the slots of KVarN */
    struct assay_span *spans = assay_alloc(pass->tile_chunks, sizeof *spans, err);
    int status = -1;
    if (!positions || !spans)
        goto done;
    for (size_t row = 0; row < rows; row++) {
        const size_t position = row % pass->context;
        positions[row] = (int32_t)position;
        positions[rows + row] = (int32_t)(row - position + assay_kvarn_source(position));
    }
    for (size_t chunk = 0; chunk < pass->tile_chunks; chunk++) {
        int32_t first = (int32_t)(chunk * pass->context);
        spans[chunk] = (struct assay_span){
            .first_row = first, .rows = (int32_t)pass->context, .cache_row = first};
    }
    if (assay_area_fill(&pass->positions, pass->backend, positions, 2 * rows * sizeof *positions,
                        err) != 0 ||
        assay_area_fill(&pass->spans, pass->backend, spans, pass->tile_chunks * sizeof *spans,
                        err) != 0)
        goto done;
    pass->step.positions = pass->positions.data;
    pass->step.kvarn_slots = pass->step.positions + rows;
    pass->step.sequences = (struct assay_sequences){
        .spans = pass->spans.data, .most_rows = pass->context, .most_keys = pass->context};
    status = 0;
done:
    free(spans);
    free(positions);
    return status;
}

static int prepare(struct assay_pass *pass, struct assay_kv kv, struct assay_error *err)
{
    const struct assay_exec_options *exec = &pass->exec;
    /* A tile of a few rows must not take a kernel of its own just because its weights
     * are stored. */
    const unsigned off = exec->off | (pass->weights.as_stored ? ASSAY_MATVEC : 0);
    if (assay_step_open(&pass->step, pass->model, pass->backend, kv, pass->context, off, err) != 0)
        return -1;
    pass->step.weights = &pass->weights;
    pass->step.activations = exec->activations;
    if (!exec->ubatch)
        return upload_layout(pass, err);
    const struct assay_decoder_plan plan = {.kv = kv,
                                            .context = pass->context,
                                            .sequences = exec->sequences,
                                            .ubatch = exec->ubatch,
                                            .off = exec->off,
                                            .activations = exec->activations};
    pass->decoder = assay_decoder_open(pass->model, pass->backend, &plan, err);
    return pass->decoder ? 0 : -1;
}

struct assay_pass *assay_pass_open(const struct assay_model *model, struct assay_backend *backend,
                                   struct assay_kv kv, size_t context,
                                   struct assay_exec_options exec, struct assay_error *err)
{
    if (assay_pass_check(model, kv, context, err) != 0)
        return NULL;
    struct assay_pass *pass = assay_alloc(1, sizeof *pass, err);
    if (!pass)
        return NULL;
    const enum assay_holding holding = backend->limits.holding;
    exec.sequences = assay_max(exec.sequences, 1);
    *pass = (struct assay_pass){.model = model,
                                .backend = backend,
                                .context = context,
                                .exec = exec,
                                .tile_chunks = assay_tile_chunks(backend, context),
                                .weights = {.off = exec.off,
                                            .as_stored = holding != ASSAY_STAGE_DECODED,
                                            .streams_experts = holding == ASSAY_EXPERTS_STREAMED}};
    if (prepare(pass, kv, err) != 0) {
        assay_pass_close(pass);
        return NULL;
    }
    return pass;
}

void assay_pass_close(struct assay_pass *pass)
{
    if (!pass)
        return;
    struct assay_area *areas[] = {&pass->residual_memory, &pass->ngram_places, &pass->tokens,
                                  &pass->positions,       &pass->spans,        &pass->places,
                                  &pass->head_rows};
    for (size_t i = 0; i < ASSAY_COUNT(areas); i++)
        assay_area_release(areas[i], pass->backend);
    assay_buffer_free(&pass->known_places);
    assay_buffer_free(&pass->used_tokens);
    assay_buffer_free(&pass->ngram_rows);
    assay_host_stream_release(&pass->host_stream, pass->backend);
    assay_decoder_close(pass->decoder);
    assay_step_release(&pass->step);
    assay_weights_release(&pass->weights, pass->backend);
    free(pass);
}

/* Makes `count` tokens of the wave the step's origin: those that `rows` lists, or else
 * the first. */
static int set_origin(struct assay_pass *pass, const int32_t *rows, size_t count,
                      struct assay_error *err)
{
    if (assay_buffer_resize(&pass->known_places, count * sizeof(struct assay_place), err) != 0)
        return -1;
    struct assay_place *places = (struct assay_place *)pass->known_places.data;
    for (size_t i = 0; i < count; i++) {
        size_t row = rows ? (size_t)rows[i] : i;
        places[i] = (struct assay_place){(int32_t)(pass->first_chunk + row / pass->context),
                                         (int32_t)(row % pass->context)};
    }
    int status =
        assay_area_fill(&pass->places, pass->backend, places, pass->known_places.size, err);
    pass->step.origin = (struct assay_origin){count, pass->places.data, places};
    return status;
}

int assay_pass_update(struct assay_pass *pass, const struct assay_stage *stage,
                      const bool changed[ASSAY_ROLE_LIMIT], struct assay_error *err)
{
    if (assay_check_cancel(err) != 0)
        return -1;
    return assay_weights_update(&pass->weights, pass->backend, pass->model->source, stage, changed,
                                err);
}

int assay_pass_load(struct assay_pass *pass, const struct assay_stage *stage,
                    struct assay_error *err)
{
    return assay_pass_update(pass, stage, NULL, err);
}

void assay_pass_unload(struct assay_pass *pass)
{
    assay_step_trim(&pass->step);
    assay_weights_release(&pass->weights, pass->backend);
    pass->weights.stage = NULL;
}

/* Rows of the wave, on the device. */
static struct assay_view stream_rows(const struct assay_pass *pass, size_t first, size_t count)
{
    if (pass->on_host)
        return assay_host_stream_upload(&pass->host_stream, pass->backend, first, count);
    return assay_view_rows(pass->residual, first, count);
}

static bool changes_wave(const struct assay_tap *tap)
{
    return !tap || tap->last == ASSAY_ROLE_LIMIT || tap->commits;
}

/* Applies `function` to `count` chunks of the wave, a tile at a time. */
static int run_tiles(struct assay_pass *pass, size_t first, size_t count,
                     void function(struct assay_step *, struct assay_view), struct assay_error *err)
{
    struct assay_step *step = &pass->step;
    const struct assay_origin wave = step->origin;
    const size_t tile_rows = pass->tile_chunks * pass->context,
                 end = (first + count) * pass->context,
                 heads = assay_ngram_heads(&step->hparams->ngram);
    int status = 0;
    for (size_t row = first * pass->context; status == 0 && row < end; row += tile_rows) {
        size_t rows = assay_min(tile_rows, end - row);
        step->tokens = (const int32_t *)pass->tokens.data + row;
        step->sequences.span_count = rows / pass->context;
        step->origin = assay_origin_part(wave, row, rows);
        assay_step_begin(step);
        step->stream = stream_rows(pass, row, rows);
        step->ngram_rows = step->weights->weights[ASSAY_NGRAM_EMBD];
        step->ngram_places = heads ? (const int32_t *)pass->ngram_places.data + row * heads : NULL;
        function(step, step->stream);
        if (pass->on_host && changes_wave(step->tap))
            status = assay_host_stream_download(&pass->host_stream, pass->backend, row, rows, err);
    }
    step->origin = wave;
    return status == 0 ? assay_step_end(step, err) : -1;
}

static void tapped_layer(struct assay_step *step, struct assay_view x)
{
    struct assay_tap *tap = step->tap;
    const bool stops = tap->last != ASSAY_ROLE_LIMIT;
    struct assay_view own = x;
    if (stops) { /* a layer that is cut short works on a copy */
        own = assay_scratch(step, x.type, x.rows, x.cols);
        assay_copy_rows(step, "trial_rows", own, x, false);
    }
    tap->shut = tap->after != 0;
    assay_forward_layer(step, own);
    tap->shut = false;
    if (stops && tap->commits && tap->matmuls[tap->last].accumulate)
        assay_copy_rows(step, "kept_rows", x, own, false);
}

int assay_pass_layer(struct assay_pass *pass, size_t first, size_t count, struct assay_tap *tap,
                     struct assay_error *err)
{
    pass->step.tap = tap;
    int status = run_tiles(pass, first, count, tap ? tapped_layer : assay_forward_layer, err);
    pass->step.tap = NULL;
    return status;
}

void assay_pass_copy(struct assay_pass *pass, size_t to, size_t from, size_t count)
{
    const struct assay_view *x = &pass->residual;
    pass->backend->copy(pass->backend, assay_view_row(x, to * pass->context),
                        assay_view_row(x, from * pass->context), count * pass->context * x->stride);
}

/* A wave uses a small part of the table of tokens, and the device is idle while that arrives. So it
 * gets only those rows, and each token stands for its place among them. */
static int list_tokens(struct assay_pass *pass, const int32_t *tokens, struct assay_error *err)
{
    const struct assay_hparams *hparams = &pass->model->hparams;
    const size_t rows = pass->residual.rows;
    if (assay_buffer_resize(&pass->used_tokens, hparams->vocab_size * sizeof *tokens, err) != 0)
        return -1;
    int32_t *place_of = assay_alloc(hparams->vocab_size + rows, sizeof *place_of, err);
    if (!place_of)
        return -1;
    int32_t *used = (int32_t *)pass->used_tokens.data, *places = place_of + hparams->vocab_size;
    int32_t count = 0;
    for (size_t row = 0; row < rows; row++)
        place_of[tokens[row]] = 1;
    for (size_t token = 0; token < hparams->vocab_size; token++)
        if (place_of[token]) {
            used[count] = (int32_t)token;
            place_of[token] = count++;
        }
    for (size_t row = 0; row < rows; row++)
        places[row] = place_of[tokens[row]];
    pass->weights.tokens = used;
    pass->weights.token_count = (size_t)count;
    const int status =
        assay_area_fill(&pass->tokens, pass->backend, places, rows * sizeof *places, err);
    free(place_of);
    return status;
}

static int list_ngram_rows(struct assay_pass *pass, const int32_t *tokens, struct assay_error *err)
{
    const struct assay_ngram_hparams *ngram = &pass->model->hparams.ngram;
    const size_t heads = assay_ngram_heads(ngram), count = pass->residual.rows * heads;
    if (!heads)
        return 0;
    if (assay_buffer_resize(&pass->ngram_rows, count * sizeof(int32_t), err) != 0)
        return -1;
    int32_t *rows = (int32_t *)pass->ngram_rows.data;
    for (size_t first = 0; first < pass->residual.rows; first += pass->context)
        assay_list_ngram_rows(rows + first * heads, ngram, tokens + first, 0, pass->context);
    pass->weights.ngram_rows = rows;
    pass->weights.ngram_row_count = count;
    return 0;
}

/* Each row of the n-gram table is read once, and in the file's order. */
static int sort_ngram_rows(struct assay_pass *pass, struct assay_error *err)
{
    const size_t count = pass->weights.ngram_row_count;
    if (!count)
        return 0;
    int32_t *places = assay_alloc(count, sizeof *places, err);
    int status = -1;
    if (places && assay_sort_listed_rows(places, (int32_t *)pass->ngram_rows.data,
                                         &pass->weights.ngram_row_count, err) == 0)
        status = assay_area_fill(&pass->ngram_places, pass->backend, places, count * sizeof *places,
                                 err);
    free(places);
    return status;
}

static int reserve_residual(struct assay_pass *pass, size_t first, size_t chunks,
                            struct assay_error *err)
{
    pass->first_chunk = first;
    pass->residual = assay_stream_of(&pass->model->hparams, pass->step.kv, chunks * pass->context);
    if (pass->on_host)
        return assay_host_stream_reserve(&pass->host_stream, pass->backend, pass->residual,
                                         pass->tile_chunks * pass->context, err);
    int status = assay_area_reserve(&pass->residual_memory, pass->backend,
                                    pass->residual.rows * pass->residual.stride, err);
    pass->residual.data = pass->residual_memory.data;
    return status;
}

int assay_pass_embed(struct assay_pass *pass, const int32_t *tokens, size_t first, size_t chunks,
                     struct assay_error *err)
{
    if (reserve_residual(pass, first, chunks, err) != 0 ||
        list_ngram_rows(pass, tokens, err) != 0 ||
        assay_weights_reserve(&pass->weights, pass->backend, pass->model, err) != 0 ||
        sort_ngram_rows(pass, err) != 0 || /* after room is made for the worst case */
        set_origin(pass, NULL, pass->residual.rows, err) != 0 ||
        list_tokens(pass, tokens, err) != 0 ||
        assay_pass_load(pass, &pass->model->embedding, err) != 0)
        return -1;
    return run_tiles(pass, 0, chunks, assay_forward_embed, err);
}

int assay_pass_all_layers(struct assay_pass *pass, size_t chunks, struct assay_progress *progress,
                          struct assay_error *err)
{
    const struct assay_model *model = pass->model;
    for (size_t layer = 0; layer < model->hparams.n_layers; layer++) {
        if (assay_pass_load(pass, &model->layers[layer], err) != 0 ||
            assay_pass_layer(pass, 0, chunks, NULL, err) != 0)
            return -1;
        assay_progress_add(progress, (double)chunks / (double)model->hparams.n_layers);
    }
    return 0;
}

static int run_wave(struct assay_pass *pass, const int32_t *tokens, size_t first, size_t chunks,
                    struct assay_progress *progress, struct assay_error *err)
{
    if (assay_pass_embed(pass, tokens, first, chunks, err) != 0)
        return -1;
    return assay_pass_all_layers(pass, chunks, progress, err);
}

/* Takes `count` chunks of the wave, from number `first` on, through the decoder side by side. */
static int run_micro_batches(struct assay_pass *pass, struct assay_feed *feeds,
                             const int32_t *tokens, size_t first, size_t count,
                             struct assay_error *err)
{
    for (size_t position = 0; position < pass->context; position += pass->exec.ubatch) {
        size_t rows = assay_min(pass->exec.ubatch, pass->context - position);
        for (size_t i = 0; i < count; i++)
            feeds[i] =
                (struct assay_feed){i,
                                    {(int32_t)(pass->first_chunk + first + i), (int32_t)position},
                                    tokens + (first + i) * pass->context + position,
                                    rows};
        struct assay_view x;
        struct assay_origin origin;
        if (assay_decoder_step(&x, &origin, pass->decoder, feeds, count, err) != 0)
            return -1;
        for (size_t i = 0; i < count; i++)
            assay_op_run(pass->backend,
                         &(struct assay_op){
                             .kind = ASSAY_OP_GATHER,
                             .name = "finished_rows",
                             .layer = -1,
                             .out = assay_view_rows(pass->residual,
                                                    (first + i) * pass->context + position, rows),
                             .in = assay_view_rows(x, i * rows, rows),
                             .scale = 1,
                             .origin = assay_origin_part(origin, i * rows, rows)});
    }
    return 0;
}

static int run_decoder(struct assay_pass *pass, const int32_t *tokens, size_t first_chunk,
                       size_t chunks, struct assay_progress *progress, struct assay_error *err)
{
    const size_t step = pass->exec.sequences;
    struct assay_feed *feeds = assay_alloc(step, sizeof *feeds, err);
    int status = -1;
    if (!feeds || reserve_residual(pass, first_chunk, chunks, err) != 0)
        goto done;
    for (size_t first = 0; first < chunks; first += step) {
        const size_t count = assay_min(step, chunks - first);
        if (run_micro_batches(pass, feeds, tokens, first, count, err) != 0)
            goto done;
        assay_progress_add(progress, (double)count);
    }
    status = 0;
done:
    free(feeds);
    return status;
}

int assay_pass_forward(struct assay_pass *pass, const int32_t *tokens, size_t first, size_t chunks,
                       struct assay_progress *progress, struct assay_error *err)
{
    int status;
    if (pass->decoder)
        status = run_decoder(pass, tokens, first, chunks, progress, err);
    else
        status = run_wave(pass, tokens, first, chunks, progress, err);
    if (status != 0)
        return -1;
    return assay_pass_load(pass, &pass->model->head, err);
}

int assay_pass_draft(struct assay_pass *pass, const struct assay_pass *from, const int32_t *tokens,
                     struct assay_error *err)
{
    const size_t rows = from->residual.rows, chunks = rows / pass->context;
    if (pass != from) {
        if (reserve_residual(pass, from->first_chunk, chunks, err) != 0)
            return -1;
        pass->backend->copy(pass->backend, pass->residual.data, from->residual.data,
                            rows * from->residual.stride);
    }
    if (set_origin(pass, NULL, rows, err) != 0 || list_tokens(pass, tokens, err) != 0 ||
        assay_pass_load(pass, pass->model->mtp_layer, err) != 0 ||
        assay_pass_layer(pass, 0, chunks, NULL, err) != 0)
        return -1;
    return assay_pass_load(pass, &pass->model->mtp_head, err);
}

int assay_pass_export(float *rows, struct assay_pass *pass, size_t first, size_t count,
                      struct assay_error *err)
{
    const struct assay_view *x = &pass->residual;
    for (size_t r = 0; r < count; r++)
        if (pass->backend->download(pass->backend, rows + r * x->cols, assay_view_row(x, first + r),
                                    x->cols * sizeof *rows, err) != 0)
            return -1;
    return 0;
}

void assay_pass_overwrite(struct assay_pass *pass, const float *rows, size_t first, size_t count)
{
    const struct assay_view *x = &pass->residual;
    for (size_t r = 0; r < count; r++)
        pass->backend->upload(pass->backend, assay_view_row(x, first + r), rows + r * x->cols,
                              x->cols * sizeof *rows);
}

int assay_pass_import(struct assay_pass *pass, const float *rows, size_t first, size_t count,
                      struct assay_error *err)
{
    if (reserve_residual(pass, 0, 1, err) != 0)
        return -1;
    assay_pass_overwrite(pass, rows, first, count);
    if (pass->weights.stage == &pass->model->head)
        return 0;
    return assay_pass_load(pass, &pass->model->head, err);
}

int assay_pass_logits(struct assay_view *logits, struct assay_pass *pass, const int32_t *rows,
                      size_t count, struct assay_error *err)
{
    if (assay_area_fill(&pass->head_rows, pass->backend, rows, count * sizeof *rows, err) != 0 ||
        set_origin(pass, rows, count, err) != 0)
        return -1;
    *logits = assay_forward_head(&pass->step, pass->residual, pass->head_rows.data);
    return assay_step_end(&pass->step, err);
}

struct assay_view assay_pass_stream(const struct assay_pass *pass)
{
    return pass->residual;
}

const struct assay_step *assay_pass_step(const struct assay_pass *pass)
{
    return &pass->step;
}

void assay_pass_swap(struct assay_pass *pass, struct assay_weights *weights,
                     struct assay_scratch *scratch)
{
    const struct assay_scratch own = pass->step.scratch;
    pass->step.scratch = *scratch;
    *scratch = own;
    assay_weights_swap(&pass->weights, weights);
}

void assay_pass_supply(struct assay_pass *pass, const struct assay_supplier *supplier)
{
    pass->weights.supplier = *supplier;
}

void assay_pass_omit_logits(struct assay_pass *pass)
{
    pass->weights.omits_output = true;
}

void assay_pass_keep_on_host(struct assay_pass *pass)
{
    assert(!pass->decoder && pass->weights.omits_output);
    pass->on_host = true;
}

void assay_pass_allow_bf16(struct assay_pass *pass)
{
    assert(pass->exec.off & ASSAY_TENSOR_CORES);
    pass->step.bf16 = true;
}

const struct assay_op *assay_pass_head(const struct assay_pass *pass)
{
    return &pass->step.last_matmul;
}

struct assay_origin assay_pass_origin(const struct assay_pass *pass)
{
    return pass->step.origin;
}

int assay_pass_head_input(struct assay_view *input, struct assay_pass *pass, enum assay_role role,
                          size_t first, size_t count, struct assay_error *err)
{
    struct assay_step *step = &pass->step;
    const struct assay_origin wave = step->origin;
    struct assay_tap tap = {.last = ASSAY_ROLE_LIMIT};
    step->origin = (struct assay_origin){0};
    step->tap = &tap;
    assay_step_begin(step);
    const struct assay_view last = assay_head_input(step, stream_rows(pass, first, count));
    *input = role == ASSAY_OUTPUT ? assay_rotate_for(step, role, last) : tap.matmuls[role].in;
    step->tap = NULL;
    step->origin = wave;
    return assay_step_end(step, err);
}
