#include "engine/backward.h"

#include <math.h>

#include "engine/pass.h"
#include "engine/step.h"
#include "kernels/tape.h"

/* A layer that has run on the tape, with all that its operations point to. */
struct kept_layer {
    struct assay_weights weights;
    struct assay_scratch scratch;
    struct assay_recording recording;
};

struct assay_backward {
    const struct assay_model *model; /* the student */
    struct assay_backend *backend;
    size_t context;
    struct assay_pass *student, *teacher;
    const int32_t *wave;   /* the teacher's tokens */
    const size_t *numbers; /* of the student's chunks among them; NULL for the first ones */
    int32_t next_seed;     /* of a position's random gradient */
    struct assay_tape tape;
    struct kept_layer *kept; /* the last layers */
    size_t kept_count;
    struct assay_area checkpoints; /* the residual stream before each layer */
    struct assay_area stream_gradient, scores, targets;
    struct assay_buffer tokens, rows, host_scores;
};

const struct assay_kv assay_backward_kv = {.keys = &assay_types[ASSAY_F32],
                                           .values = &assay_types[ASSAY_F32]};

static struct assay_pass *open_pass(const struct assay_model *model, struct assay_backend *backend,
                                    size_t context, unsigned off, struct assay_error *err)
{
    return assay_pass_open(model, backend, assay_backward_kv, context,
                           (struct assay_exec_options){.off = off}, err);
}

/* A tape needs activations in F32, so the student has its tensor cores off. */
struct assay_backward *assay_backward_open(const struct assay_model *student,
                                           const struct assay_model *teacher,
                                           struct assay_backend *backend, size_t context,
                                           struct assay_error *err)
{
    struct assay_backward *backward = assay_alloc(1, sizeof *backward, err);
    if (!backward)
        return NULL;
    *backward = (struct assay_backward){
        .model = student,
        .backend = backend,
        .context = context,
        .student = open_pass(student, backend, context, ASSAY_TENSOR_CORES, err),
        .tape.backend = backend};
    if (backward->student && !backend->lacks_bf16)
        assay_pass_allow_bf16(backward->student);
    if (backward->student && teacher)
        backward->teacher = open_pass(teacher, backend, context, 0, err);
    if (backward->student && (backward->teacher || !teacher))
        return backward;
    assay_backward_close(backward);
    return NULL;
}

void assay_backward_close(struct assay_backward *backward)
{
    if (!backward)
        return;
    struct assay_area *areas[] = {&backward->checkpoints, &backward->stream_gradient,
                                  &backward->scores, &backward->targets};
    for (size_t i = 0; i < ASSAY_COUNT(areas); i++)
        assay_area_release(areas[i], backward->backend);
    for (struct kept_layer *kept = backward->kept; backward->kept_count--; kept++) {
        assay_weights_release(&kept->weights, backward->backend);
        assay_scratch_release(&kept->scratch, backward->backend);
        assay_recording_release(&kept->recording, backward->backend);
    }
    free(backward->kept);
    assay_buffer_free(&backward->tokens);
    assay_buffer_free(&backward->rows);
    assay_buffer_free(&backward->host_scores);
    assay_tape_release(&backward->tape);
    assay_pass_close(backward->teacher);
    assay_pass_close(backward->student);
    free(backward);
}

int assay_backward_keep(struct assay_backward *backward, size_t count, struct assay_error *err)
{
    assert(!backward->kept && count <= backward->model->hparams.n_layers);
    backward->kept = assay_alloc(count, sizeof *backward->kept, err);
    if (!backward->kept)
        return -1;
    backward->kept_count = count;
    return 0;
}

void assay_backward_supply(struct assay_backward *backward, const struct assay_supplier *supplier)
{
    assay_pass_supply(backward->student, supplier);
}

/* NULL if the layer is not kept. */
static struct kept_layer *kept_layer(const struct assay_backward *backward, size_t layer)
{
    const size_t from_last = backward->model->hparams.n_layers - 1 - layer;
    return from_last < backward->kept_count ? &backward->kept[from_last] : NULL;
}

/* One call puts a kept layer into the pass and the tape, and the next takes it out. */
static void swap_kept(struct assay_backward *backward, struct kept_layer *kept)
{
    assay_pass_swap(backward->student, &kept->weights, &kept->scratch);
    assay_tape_swap(&backward->tape, &kept->recording);
}

static size_t stream_bytes(const struct assay_backward *backward)
{
    const struct assay_view stream = assay_pass_stream(backward->student);
    return stream.rows * stream.stride;
}

static void *checkpoint(const struct assay_backward *backward, size_t layer)
{
    return (char *)backward->checkpoints.data + layer * stream_bytes(backward);
}

static int run_layer(struct assay_backward *backward, size_t layer, size_t chunks,
                     struct assay_error *err)
{
    if (assay_pass_load(backward->student, &backward->model->layers[layer], err) != 0)
        return -1;
    return assay_pass_layer(backward->student, 0, chunks, NULL, err);
}

static int record_layer(struct assay_backward *backward, size_t layer, size_t chunks,
                        struct assay_error *err)
{
    assay_tape_start(&backward->tape);
    const int status = run_layer(backward, layer, chunks, err);
    assay_tape_stop(&backward->tape);
    return status;
}

static int layer_forward(struct assay_backward *backward, size_t layer, size_t chunks,
                         struct assay_error *err)
{
    struct kept_layer *kept = kept_layer(backward, layer);
    if (!kept)
        return run_layer(backward, layer, chunks, err);
    swap_kept(backward, kept);
    const int status = record_layer(backward, layer, chunks, err);
    swap_kept(backward, kept);
    return status;
}

/* Takes the student up to its head, and keeps the checkpoints. */
static int run_forward(struct assay_backward *backward, const int32_t *tokens, size_t chunks,
                       struct assay_error *err)
{
    struct assay_backend *backend = backward->backend;
    const size_t n_layers = backward->model->hparams.n_layers;
    if (assay_pass_embed(backward->student, tokens, 0, chunks, err) != 0)
        return -1;
    const size_t bytes = stream_bytes(backward);
    if (assay_area_reserve(&backward->checkpoints, backend, n_layers * bytes, err) != 0 ||
        assay_area_reserve(&backward->stream_gradient, backend, bytes, err) != 0)
        return -1;
    backend->fill(backend, backward->stream_gradient.data, 0, bytes);
    for (size_t layer = 0; layer < n_layers; layer++) {
        backend->copy(backend, checkpoint(backward, layer),
                      assay_pass_stream(backward->student).data, bytes);
        if (layer_forward(backward, layer, chunks, err) != 0)
            return -1;
    }
    return assay_pass_load(backward->student, &backward->model->head, err);
}

static bool has_gradient(const struct assay_weights *weights, enum assay_role role)
{
    return weights->weights[role].data && assay_roles[role].form != ASSAY_NUMBERS;
}

/* Gives a gradient to all that the step on the tape has used. */
static void add_gradients(struct assay_backward *backward)
{
    const struct assay_step *step = assay_pass_step(backward->student);
    assay_tape_add_activations(&backward->tape, assay_pass_stream(backward->student).data,
                               stream_bytes(backward), backward->stream_gradient.data);
    for (size_t i = 0; i < step->scratch.used; i++)
        assay_tape_add_activations(&backward->tape, step->scratch.areas[i].data,
                                   step->scratch.bytes[i], NULL);
    for (enum assay_role role = 0; role < ASSAY_ROLE_LIMIT; role++)
        if (has_gradient(step->weights, role))
            assay_tape_add_weight(&backward->tape, step->weights->weights[role]);
}

static int reverse(struct assay_backward *backward, const struct assay_gradient_sink *sink,
                   struct assay_error *err)
{
    const struct assay_weights *weights = assay_pass_step(backward->student)->weights;
    assay_tape_reverse(&backward->tape);
    if (assay_backend_status(backward->backend, err) != 0)
        return -1;
    for (enum assay_role role = 0; role < ASSAY_ROLE_LIMIT; role++) {
        if (!has_gradient(weights, role))
            continue;
        const struct assay_tensor *tensor = assay_holder_of(weights->stage, role);
        const struct assay_gradient gradient = {
            .tensor = tensor,
            .index = (size_t)(tensor - backward->model->source->tensors),
            .weights = weights->weights[role],
            .values = assay_tape_gradient(&backward->tape, weights->weights[role]),
            .first_row = weights->stage->slices[role].first_row,
            .listed = assay_listed_rows(weights, role)};
        if (sink->take(sink->context, &gradient, err) != 0)
            return -1;
    }
    return 0;
}

/* The row of the teacher's wave that has the student's row `row`. */
static size_t wave_row(const struct assay_backward *backward, size_t row)
{
    const size_t context = backward->context;
    return backward->numbers ? backward->numbers[row / context] * context + row % context : row;
}

/* Makes the SCORE of `count` positions from number `first` on. The student's head goes on the tape.
 * SCORE wants targets, which the KLD does not depend on. */
static int run_heads(struct assay_op *score, struct assay_backward *backward, size_t first,
                     size_t count, struct assay_error *err)
{
    struct assay_backend *backend = backward->backend;
    if (assay_buffer_resize(&backward->rows, count * sizeof(int32_t), err) != 0 ||
        assay_area_reserve(&backward->targets, backend, count * sizeof(int32_t), err) != 0 ||
        assay_area_reserve(&backward->scores, backend, count * sizeof(struct assay_score), err) !=
            0)
        return -1;
    int32_t *rows = (int32_t *)backward->rows.data;
    for (size_t i = 0; i < count; i++)
        rows[i] = (int32_t)wave_row(backward, first + i);
    backend->fill(backend, backward->targets.data, 0, count * sizeof *rows);
    *score = (struct assay_op){.kind = ASSAY_OP_SCORE,
                               .name = "score",
                               .layer = -1,
                               .out = assay_scores_view(backward->scores.data, count),
                               .indices = backward->targets.data};
    if (backward->teacher &&
        assay_pass_logits(&score->base_logits, backward->teacher, rows, count, err) != 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        rows[i] = (int32_t)(first + i);
    assay_tape_start(&backward->tape);
    const int status = assay_pass_logits(&score->in, backward->student, rows, count, err);
    assay_tape_stop(&backward->tape);
    return status;
}

static int add_klds(double *sum, struct assay_backward *backward, const struct assay_op *score,
                    struct assay_error *err)
{
    struct assay_buffer *host = &backward->host_scores;
    assay_op_run(backward->backend, score);
    if (assay_buffer_resize(host, score->out.rows * sizeof(struct assay_score), err) != 0 ||
        backward->backend->download(backward->backend, host->data, score->out.data, host->size,
                                    err) != 0)
        return -1;
    for (size_t i = 0; i < score->out.rows; i++)
        *sum += ((const struct assay_score *)host->data)[i].kld;
    return 0;
}

/* Takes the head that is on the tape back from its `score`. */
static int score_backward(struct assay_backward *backward, const struct assay_op *score,
                          float scale, const struct assay_gradient_sink *sink,
                          struct assay_error *err)
{
    add_gradients(backward);
    const struct assay_op d = {.in = assay_tape_gradient(&backward->tape, score->in),
                               .scale = scale};
    assay_queue_backward(backward->backend, score, &d);
    return reverse(backward, sink, err);
}

static int head_backward(double *kld, struct assay_backward *backward, size_t positions,
                         const struct assay_gradient_sink *sink, struct assay_error *err)
{
    const size_t step = assay_head_rows(backward->backend);
    double sum = 0;
    for (size_t first = 0; first < positions; first += step) {
        struct assay_op score;
        if (run_heads(&score, backward, first, assay_min(step, positions - first), err) != 0 ||
            (kld && add_klds(&sum, backward, &score, err) != 0))
            return -1;
        if (score_backward(backward, &score, 1 / (float)positions, sink, err) != 0)
            return -1;
    }
    if (kld)
        *kld = sum / (double)positions;
    return 0;
}

static int head_fisher(struct assay_backward *backward, size_t positions,
                       const struct assay_gradient_sink *sink, struct assay_error *err)
{
    struct assay_backend *backend = backward->backend;
    const size_t step = assay_head_rows(backend);
    for (size_t first = 0; first < positions; first += step) {
        const size_t count = assay_min(step, positions - first);
        struct assay_op score;
        if (run_heads(&score, backward, first, count, err) != 0)
            return -1;
        int32_t *seeds = (int32_t *)backward->rows.data;
        for (size_t i = 0; i < count; i++)
            seeds[i] = backward->next_seed++;
        backend->upload(backend, backward->targets.data, seeds, count * sizeof *seeds);
        if (score_backward(backward, &score, 1 / sqrtf((float)positions), sink, err) != 0)
            return -1;
    }
    return 0;
}

static void restore_stream(struct assay_backward *backward, size_t layer)
{
    backward->backend->copy(backward->backend, assay_pass_stream(backward->student).data,
                            checkpoint(backward, layer), stream_bytes(backward));
}

/* The tape goes back from the stream that the layer left, which the head does not change. */
static int kept_backward(struct assay_backward *backward, size_t layer,
                         const struct assay_gradient_sink *sink, struct assay_error *err)
{
    if (layer + 1 < backward->model->hparams.n_layers)
        restore_stream(backward, layer + 1);
    swap_kept(backward, kept_layer(backward, layer));
    add_gradients(backward);
    const int status = reverse(backward, sink, err);
    swap_kept(backward, kept_layer(backward, layer));
    return status;
}

static int layer_backward(struct assay_backward *backward, size_t layer, size_t chunks,
                          const struct assay_gradient_sink *sink, struct assay_error *err)
{
    if (kept_layer(backward, layer))
        return kept_backward(backward, layer, sink, err);
    restore_stream(backward, layer);
    if (record_layer(backward, layer, chunks, err) != 0)
        return -1;
    add_gradients(backward);
    return reverse(backward, sink, err);
}

static int embedding_backward(struct assay_backward *backward, const int32_t *tokens, size_t chunks,
                              const struct assay_gradient_sink *sink, struct assay_error *err)
{
    assay_tape_start(&backward->tape);
    const int status = assay_pass_embed(backward->student, tokens, 0, chunks, err);
    assay_tape_stop(&backward->tape);
    if (status != 0)
        return -1;
    add_gradients(backward);
    return reverse(backward, sink, err);
}

/* Takes the gradient that the head left through the layers and the embedding. */
static int body_backward(struct assay_backward *backward, const int32_t *tokens, size_t chunks,
                         const struct assay_gradient_sink *sink, struct assay_error *err)
{
    for (size_t layer = backward->model->hparams.n_layers; layer-- > 0;)
        if (layer_backward(backward, layer, chunks, sink, err) != 0)
            return -1;
    return embedding_backward(backward, tokens, chunks, sink, err);
}

int assay_backward_teach(struct assay_backward *backward, const int32_t *tokens, size_t chunks,
                         struct assay_error *err)
{
    backward->wave = tokens;
    return assay_pass_forward(backward->teacher, tokens, 0, chunks, NULL, err);
}

int assay_backward_run(double *kld, struct assay_backward *backward, const size_t *numbers,
                       size_t chunks, const struct assay_gradient_sink *sink,
                       struct assay_error *err)
{
    assert(chunks <= assay_tile_chunks(backward->backend, backward->context));
    const size_t rows = chunks * backward->context;
    if (assay_buffer_resize(&backward->tokens, rows * sizeof(int32_t), err) != 0)
        return -1;
    backward->numbers = numbers;
    int32_t *tokens = (int32_t *)backward->tokens.data;
    for (size_t row = 0; row < rows; row++)
        tokens[row] = backward->wave[wave_row(backward, row)];
    if (run_forward(backward, tokens, chunks, err) != 0 ||
        head_backward(kld, backward, rows, sink, err) != 0)
        return -1;
    return body_backward(backward, tokens, chunks, sink, err);
}

int assay_backward_fisher(struct assay_backward *backward, const int32_t *tokens, size_t chunks,
                          const struct assay_gradient_sink *sink, struct assay_error *err)
{
    assert(!backward->teacher && chunks <= assay_tile_chunks(backward->backend, backward->context));
    if (run_forward(backward, tokens, chunks, err) != 0 ||
        head_fisher(backward, chunks * backward->context, sink, err) != 0)
        return -1;
    return body_backward(backward, tokens, chunks, sink, err);
}
