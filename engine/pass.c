#include "engine/pass.h"

#include "engine/rope.h"
#include "engine/step.h"

enum {
    MAX_CONTEXT = 1 << 20
};

struct assay_pass {
    const struct assay_model *model;
    struct assay_backend *backend;
    size_t context;
    size_t tile_chunks; /* in one step */
    struct assay_weights weights;
    struct assay_step step;
    struct assay_view residual;
    struct assay_area residual_memory, tokens, positions, spans, angles, head_rows;
};

int assay_pass_check(const struct assay_model *model, struct assay_kv kv, size_t context,
                     struct assay_error *err)
{
    size_t most =
        model->embedding.weights[ASSAY_POSITION_EMBD] ? model->shape.context : MAX_CONTEXT;
    if (context > most)
        return assay_fail(err, "%s takes a context of at most %zu tokens, not %zu",
                          model->source->name, most, context);
    return assay_kv_check(kv, model->shape.head_size, err) != 0
               ? assay_fail_in(err, model->source->name)
               : 0;
}

size_t assay_wave_chunks(const struct assay_backend *backend, size_t context)
{
    return assay_max(backend->wave_rows / context, 1);
}

/* Every tile is whole chunks, so they all share one list of positions and spans. */
static int upload_layout(struct assay_pass *pass, struct assay_error *err)
{
    size_t rows = pass->tile_chunks * pass->context;
    int32_t *positions = assay_alloc(rows, sizeof *positions, err);
    struct assay_span *spans = assay_alloc(pass->tile_chunks, sizeof *spans, err);
    int status = -1;
    if (positions && spans) {
        for (size_t row = 0; row < rows; row++)
            positions[row] = (int32_t)(row % pass->context);
        for (size_t chunk = 0; chunk < pass->tile_chunks; chunk++) {
            int32_t first = (int32_t)(chunk * pass->context);
            spans[chunk] = (struct assay_span){
                .first_row = first, .rows = (int32_t)pass->context, .cache_row = first};
        }
        if (assay_area_fill(&pass->positions, pass->backend, positions, rows * sizeof *positions,
                            err) == 0)
            status = assay_area_fill(&pass->spans, pass->backend, spans,
                                     pass->tile_chunks * sizeof *spans, err);
    }
    free(spans);
    free(positions);
    pass->step.positions = pass->positions.data;
    pass->step.sequences = (struct assay_attention_settings){
        .spans = pass->spans.data, .most_rows = pass->context, .most_keys = pass->context};
    return status;
}

static int upload_angles(struct assay_pass *pass, struct assay_error *err)
{
    const struct assay_model *model = pass->model;
    const struct assay_rope *rope = &model->shape.rope;
    float divisors[ASSAY_MAX_HEAD / 2];
    if (model->shape.family->rope == ASSAY_NO_ROPE)
        return 0;
    if (model->rope_freqs &&
        assay_source_floats(model->source, model->rope_freqs, divisors, 0, 1, err) != 0)
        return -1;
    size_t stride = rope->dims * sizeof(float);
    float *table = assay_alloc(pass->context, stride, err);
    if (!table)
        return -1;
    assay_rope_table(table, pass->context, rope, model->rope_freqs ? divisors : NULL);
    int status = assay_area_fill(&pass->angles, pass->backend, table, pass->context * stride, err);
    free(table);
    pass->step.angles = (struct assay_view){.data = pass->angles.data,
                                            .type = &assay_types[ASSAY_F32],
                                            .rows = pass->context,
                                            .cols = rope->dims,
                                            .stride = stride};
    return status;
}

struct assay_pass *assay_pass_open(const struct assay_model *model, struct assay_backend *backend,
                                   struct assay_kv kv, size_t context, struct assay_error *err)
{
    if (assay_pass_check(model, kv, context, err) != 0)
        return NULL;
    struct assay_pass *pass = assay_alloc(1, sizeof *pass, err);
    if (!pass)
        return NULL;
    pass->model = model;
    pass->backend = backend;
    pass->context = context;
    pass->tile_chunks = assay_max(backend->tile_rows / context, 1);
    pass->step = (struct assay_step){
        .backend = backend, .shape = &model->shape, .weights = &pass->weights, .kv = kv};
    if (upload_layout(pass, err) == 0 && upload_angles(pass, err) == 0)
        return pass;
    assay_pass_close(pass);
    return NULL;
}

void assay_pass_close(struct assay_pass *pass)
{
    if (!pass)
        return;
    struct assay_area *areas[] = {&pass->residual_memory, &pass->tokens, &pass->positions,
                                  &pass->spans,           &pass->angles, &pass->head_rows};
    for (size_t i = 0; i < ASSAY_COUNT(areas); i++)
        assay_area_release(areas[i], pass->backend);
    assay_step_release(&pass->step);
    assay_weights_release(&pass->weights, pass->backend);
    free(pass);
}

/* Loads `stage`, and applies `function` to the wave, a tile at a time. */
static int run_stage(struct assay_pass *pass, const struct assay_stage *stage,
                     void function(struct assay_step *, struct assay_view), struct assay_error *err)
{
    struct assay_step *step = &pass->step;
    if (assay_weights_load(&pass->weights, pass->backend, pass->model->source, stage, err) != 0)
        return -1;
    size_t tile_rows = pass->tile_chunks * pass->context;
    for (size_t row = 0; row < pass->residual.rows; row += tile_rows) {
        size_t rows = assay_min(tile_rows, pass->residual.rows - row);
        step->tokens = (const int32_t *)pass->tokens.data + row;
        step->sequences.span_count = rows / pass->context;
        assay_step_begin(step);
        function(step, assay_view_rows(pass->residual, row, rows));
    }
    return assay_step_end(step, err);
}

int assay_pass_forward(struct assay_pass *pass, const int32_t *tokens, size_t chunks,
                       struct assay_progress *progress, struct assay_error *err)
{
    const struct assay_model *model = pass->model;
    const struct assay_shape *shape = &model->shape;
    size_t rows = chunks * pass->context;
    pass->residual = assay_view_of(&assay_types[ASSAY_F32], rows, shape->width);
    if (assay_area_reserve(&pass->residual_memory, pass->backend, rows * pass->residual.stride,
                           err) != 0 ||
        assay_area_fill(&pass->tokens, pass->backend, tokens, rows * sizeof *tokens, err) != 0)
        return -1;
    pass->residual.data = pass->residual_memory.data;

    if (run_stage(pass, &model->embedding, shape->family->embed, err) != 0)
        return -1;
    for (size_t layer = 0; layer < shape->layers; layer++) {
        if (run_stage(pass, &model->layers[layer], shape->family->layer, err) != 0)
            return -1;
        assay_progress_add(progress, (double)chunks / (double)shape->layers);
    }
    return assay_weights_load(&pass->weights, pass->backend, model->source, &model->head, err);
}

int assay_pass_logits(struct assay_view *logits, struct assay_pass *pass, const int32_t *rows,
                      size_t count, struct assay_error *err)
{
    struct assay_step *step = &pass->step;
    if (assay_area_fill(&pass->head_rows, pass->backend, rows, count * sizeof *rows, err) != 0)
        return -1;
    assay_step_begin(step);
    struct assay_view x = assay_scratch(step, &assay_types[ASSAY_F32], count, pass->residual.cols);
    assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_GATHER,
                                           .name = "scored_rows",
                                           .out = x,
                                           .in = pass->residual,
                                           .indices = pass->head_rows.data,
                                           .scale = 1});
    *logits = pass->model->shape.family->head(step, x);
    return assay_step_end(step, err);
}

int assay_pass_head_input(struct assay_view *input, struct assay_pass *pass, size_t first,
                          size_t count, struct assay_error *err)
{
    assay_step_begin(&pass->step);
    *input =
        assay_norm(&pass->step, ASSAY_OUTPUT_NORM, assay_view_rows(pass->residual, first, count));
    return assay_step_end(&pass->step, err);
}
