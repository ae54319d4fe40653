#include "engine/step.h"

#include <assert.h>
#include <math.h>

#include "engine/rope.h"
#include "gguf/scales.h"

static int make_angles(struct assay_step *step, enum assay_layer_rope which,
                       const struct assay_rope *rope, const float *divisors, size_t context,
                       struct assay_error *err)
{
    struct assay_area *memory = &step->angles_memory[which];
    const size_t stride = rope->dims * sizeof(float);
    float *table = assay_alloc(context, stride, err);
    if (!table)
        return -1;
    assay_rope_table(table, context, rope, divisors);
    if (which == ASSAY_QUERY_ROPE)
        assay_rope_add_temperature(table, context, rope);
    if (which == ASSAY_BLOCK_ROPE) {
        const size_t shift = assay_min(step->hparams->indexer.block - 1, context);
        memmove(table + shift * rope->dims, table, (context - shift) * stride);
    }
    int status = assay_area_fill(memory, step->backend, table, context * stride, err);
    free(table);
    step->angles[which] = (struct assay_view){.data = memory->data,
                                              .type = &assay_types[ASSAY_F32],
                                              .rows = context,
                                              .cols = rope->dims,
                                              .stride = stride};
    return status;
}

static int make_ones(struct assay_step *step, size_t rows, size_t cols, struct assay_error *err)
{
    step->ones = assay_view_of(&assay_types[ASSAY_F32], rows, cols);
    const size_t bytes = rows * step->ones.stride;
    float *ones = assay_alloc(1, bytes, err);
    if (!ones)
        return -1;
    for (size_t i = 0; i < bytes / sizeof *ones; i++)
        ones[i] = 1;
    const int status = assay_area_fill(&step->ones_memory, step->backend, ones, bytes, err);
    free(ones);
    step->ones.data = step->ones_memory.data;
    return status;
}

/* The tensor that divides RoPE's frequencies, or NULL. As in llama.cpp, LongRoPE goes by the size
 * of the context and not by the position. */
static const struct assay_tensor *divisors_for(const struct assay_model *model, size_t context)
{
    if (model->rope_freqs)
        return model->rope_freqs;
    return context > model->hparams.rope.original_context ? model->rope_long : model->rope_short;
}

bool assay_contexts_agree(const struct assay_model *model, size_t one, size_t other)
{
    for (size_t layer = 0; layer < model->hparams.n_layers; layer++) {
        const size_t top_k = model->hparams.layers[layer].top_k;
        if ((one > top_k) != (other > top_k))
            return false;
    }
    return divisors_for(model, one) == divisors_for(model, other);
}

static int upload_signs(struct assay_step *step, const struct assay_key *key,
                        struct assay_error *err)
{
    float *signs = assay_alloc(key->count, sizeof *signs, err);
    if (!signs)
        return -1;
    for (size_t i = 0; i < key->count; i++)
        signs[i] = (float)assay_key_number(key, i);
    const int status =
        assay_area_fill(&step->signs, step->backend, signs, key->count * sizeof *signs, err);
    free(signs);
    return status;
}

static int read_cache_scales(struct assay_step *step, const struct assay_source *source,
                             struct assay_error *err)
{
    const struct assay_type *types[] = {
        [ASSAY_KEYS] = step->kv.keys, [ASSAY_VALUES] = step->kv.values};
    for (size_t layer = 0; layer < assay_all_layers(step->hparams); layer++)
        for (size_t part = 0; part < ASSAY_COUNT(types); part++) {
            const struct assay_tensor *tensor =
                types[part]->id == ASSAY_F8_E4M3
                    ? assay_cache_scale_of(source, layer, part == ASSAY_VALUES)
                    : NULL;
            float *scale = &step->cache_scales[layer][part];
            *scale = 1;
            if (tensor && assay_source_floats(source, tensor, scale, 0, 1, err) != 0)
                return -1;
            if (tensor && !isnormal(*scale))
                return assay_fail(err, "%s: %s is %g, which is not supported", source->name,
                                  tensor->name, *scale);
        }
    return 0;
}

int assay_step_open(struct assay_step *step, const struct assay_model *model,
                    struct assay_backend *backend, struct assay_kv kv, size_t context, unsigned off,
                    struct assay_error *err)
{
    const struct assay_hparams *hparams = &model->hparams;
    *step = (struct assay_step){.backend = backend,
                                .hparams = hparams,
                                .hadamard = &model->hadamard,
                                .kv = kv,
                                .context = context,
                                .off = off};
    if (read_cache_scales(step, model->source, err) != 0)
        return -1;
    if (model->hadamard.signs && upload_signs(step, model->hadamard.signs, err) != 0)
        return -1;
    if (assay_has_trait(hparams, ASSAY_NORMED_EMBEDDING) &&
        make_ones(step, 1, hparams->hidden_dim, err) != 0)
        return -1;
    if (hparams->family->rope == ASSAY_NO_ROPE)
        return 0;
    const struct assay_tensor *stored = divisors_for(model, context);
    float values[ASSAY_MAX_HEAD / 2];
    if (stored && assay_source_floats(model->source, stored, values, 0, 1, err) != 0)
        return -1;
    const float *divisors = stored ? values : NULL;
    if (make_angles(step, ASSAY_MAIN_ROPE, &hparams->rope, divisors, context, err) != 0)
        return -1;
    if (hparams->rope.temperature != 0 &&
        make_angles(step, ASSAY_QUERY_ROPE, &hparams->rope, divisors, context, err) != 0)
        return -1;
    const struct assay_indexer_hparams *indexer = &hparams->indexer;
    if (indexer->block &&
        (make_ones(step, indexer->head_dim, indexer->block, err) != 0 ||
         make_angles(step, ASSAY_BLOCK_ROPE, &hparams->rope, divisors, context, err) != 0))
        return -1;
    if (!hparams->swa.window)
        return 0;
    return make_angles(step, ASSAY_SWA_ROPE, &hparams->swa.rope, NULL, context, err);
}

void assay_step_begin(struct assay_step *step)
{
    step->scratch.used = 0;
    step->last_rotation.in = (struct assay_view){0};
    step->last_rounding.rounding = ASSAY_UNROUNDED;
}

int assay_step_end(const struct assay_step *step, struct assay_error *err)
{
    if (!step->failed)
        return assay_backend_status(step->backend, err);
    *err = step->failure;
    return -1;
}

void assay_scratch_release(struct assay_scratch *scratch, struct assay_backend *backend)
{
    for (size_t i = 0; i < ASSAY_MAX_SCRATCH; i++)
        assay_area_release(&scratch->areas[i], backend);
}

void assay_step_trim(struct assay_step *step)
{
    assay_scratch_release(&step->scratch, step->backend);
    for (size_t i = 0; i < ASSAY_COUNT(step->decoded); i++)
        assay_area_release(&step->decoded[i], step->backend);
    assay_area_release(&step->piece, step->backend);
}

void assay_step_release(struct assay_step *step)
{
    assay_step_trim(step);
    assay_area_release(&step->signs, step->backend);
    for (size_t i = 0; i < ASSAY_COUNT(step->angles_memory); i++)
        assay_area_release(&step->angles_memory[i], step->backend);
    assay_area_release(&step->ones_memory, step->backend);
}

struct assay_view assay_step_place(struct assay_step *step, struct assay_area *area,
                                   struct assay_view view)
{
    if (!step->failed)
        step->failed =
            assay_area_reserve(area, step->backend, view.rows * view.stride, &step->failure) != 0;
    view.data = area->data;
    return view;
}

struct assay_view assay_scratch(struct assay_step *step, const struct assay_type *type, size_t rows,
                                size_t cols)
{
    assert(step->scratch.used < ASSAY_MAX_SCRATCH);
    const struct assay_view view = assay_step_place(step, &step->scratch.areas[step->scratch.used],
                                                    assay_view_of(type, rows, cols));
    step->scratch.bytes[step->scratch.used++] = rows * view.stride;
    return view;
}

struct assay_view assay_scratch_matmul_input(struct assay_step *step, size_t rows, size_t cols,
                                             bool guarded)
{
    struct assay_view view =
        assay_scratch(step, assay_matmul_input_type(step->backend, step->off), rows, cols);
    view.matmul_input = true;
    if (guarded && !(step->off & ASSAY_TENSOR_CORES))
        view.row_scale = assay_scratch(step, &assay_types[ASSAY_F32], 1, rows).data;
    return view;
}

void assay_step_run(struct assay_step *step, struct assay_op op)
{
    op.layer = step->weights->stage->layer;
    op.origin = step->origin;
    op.off = step->off;
    op.bf16 = step->bf16;
    if (assay_step_queues(step))
        assay_op_run(step->backend, &op);
}

struct assay_view assay_round_matmul_input(struct assay_step *step, const char *name,
                                           struct assay_view in, enum assay_rounding rounding)
{
    if (rounding == ASSAY_UNROUNDED || (rounding == ASSAY_TO_F16 && in.type->id == ASSAY_F16))
        return in;
    step->last_rounding =
        (struct assay_op){.kind = ASSAY_OP_ROUND,
                          .name = name,
                          .out = assay_scratch_matmul_input(step, in.rows, in.cols, in.row_scale),
                          .in = in,
                          .rounding = rounding};
    assay_step_run(step, step->last_rounding);
    return step->last_rounding.out;
}

enum assay_rounding assay_step_rounding(const struct assay_step *step, enum assay_role role)
{
    return assay_input_rounding(step->activations,
                                assay_holder_of(step->weights->stage, role)->type);
}

bool assay_step_rotates(const struct assay_step *step, enum assay_role role)
{
    return assay_is_rotated(step->hadamard, assay_holder_of(step->weights->stage, role));
}

/* Absent if the model has no signs. */
static struct assay_view signs_for(const struct assay_step *step, size_t cols)
{
    if (!step->hadamard->signs)
        return (struct assay_view){0};
    struct assay_view signs = assay_view_of(&assay_types[ASSAY_F32], 1, cols);
    signs.data = (float *)step->signs.data + assay_hadamard_signs_at(step->hadamard, cols);
    return signs;
}

static struct assay_op rotation_of(const struct assay_step *step, enum assay_role role,
                                   struct assay_view out, struct assay_view in)
{
    return (struct assay_op){.kind = ASSAY_OP_HADAMARD,
                             .name = assay_roles[role].name,
                             .out = out,
                             .in = in,
                             .heads.hadamard = step->hadamard->block};
}

struct assay_view assay_rotate_for(struct assay_step *step, enum assay_role role,
                                   struct assay_view in)
{
    struct assay_op *op = &step->last_rotation;
    if (!assay_step_rotates(step, role))
        return in;
    if (op->in.data && op->in.data == in.data && op->in.cols == in.cols)
        return op->out;
    *op = rotation_of(step, role, assay_scratch_matmul_input(step, in.rows, in.cols, true), in);
    op->weight = signs_for(step, in.cols);
    if (role == ASSAY_DELTA_OUTPUT && step->hadamard->grouped_values) {
        op->head_dim = step->hparams->delta.head_dim;
        op->heads.size = step->hparams->delta.key_heads * op->head_dim;
    }
    assay_step_run(step, *op);
    return op->out;
}

struct assay_view assay_step_input(struct assay_step *step, enum assay_role role,
                                   struct assay_view in)
{
    const struct assay_op *last = &step->last_rounding;
    enum assay_rounding rounding = assay_step_rounding(step, role);
    in = assay_rotate_for(step, role, in);
    if (rounding && last->rounding == rounding && last->in.data == in.data)
        return last->out;
    return assay_round_matmul_input(step, assay_roles[role].name, in, rounding);
}

bool assay_step_has_kernel(const struct assay_step *step, struct assay_op op)
{
    op.off = step->off;
    return assay_pick_kernel(step->backend, &op) != NULL;
}

void assay_step_multiply(struct assay_step *step, struct assay_op op, enum assay_role role)
{
    op.in = assay_step_input(step, role, op.in);
    if (step->tap && step->tap->skips_last && role == step->tap->last)
        step->tap->shut = true;
    if (!assay_step_has_kernel(step, op))
        op.weight = assay_step_decoded(step, role, 0);
    op.off = step->off;
    step->last_matmul = op;
    assay_step_run(step, op);
    if (step->tap) {
        step->tap->matmuls[role] = op;
        if (role != ASSAY_FFN_DOWN_EXPERTS)
            assay_tap_pass(step->tap, role);
    }
}

void assay_copy_rows(struct assay_step *step, const char *name, struct assay_view out,
                     struct assay_view in, bool accumulate)
{
    assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_GATHER,
                                           .name = name,
                                           .out = out,
                                           .in = in,
                                           .scale = 1,
                                           .accumulate = accumulate});
}

bool assay_has(const struct assay_step *step, enum assay_role role)
{
    return assay_holder_of(step->weights->stage, role) != NULL;
}

const struct assay_layer *assay_this_layer(const struct assay_step *step)
{
    return &step->hparams->layers[step->weights->stage->layer];
}

struct assay_view assay_contiguous(struct assay_view view)
{
    view.stride = assay_row_bytes(view.type, view.cols);
    return view;
}

struct assay_view assay_reshaped(struct assay_view view, size_t cols)
{
    assert(view.stride == assay_contiguous(view).stride && !view.row_scale);
    view.rows = view.rows * view.cols / cols;
    view.cols = cols;
    return assay_contiguous(view);
}

static struct assay_op op_with(const struct assay_step *step, enum assay_op_kind kind,
                               enum assay_role role)
{
    return (struct assay_op){
        .kind = kind,
        .name = assay_roles[role].name,
        .weight = step->weights->weights[role],
        .bias = step->weights->biases[role],
        .epsilon = (float)step->hparams->epsilon,
    };
}

void assay_look_up(struct assay_step *step, struct assay_view x, enum assay_role table,
                   const int32_t *indices, float scale, bool accumulate)
{
    const bool rotated = assay_step_rotates(step, table);
    assert(!rotated || !accumulate);
    const struct assay_view rows = rotated ? assay_scratch(step, x.type, x.rows, x.cols) : x;
    assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_GATHER,
                                           .name = assay_roles[table].name,
                                           .out = rows,
                                           .in = step->weights->weights[table],
                                           .indices = indices,
                                           .scale = scale,
                                           .accumulate = accumulate});
    if (!rotated)
        return;
    struct assay_op back = rotation_of(step, table, x, rows);
    back.factor = signs_for(step, x.cols);
    assay_step_run(step, back);
}

void assay_norm_into(struct assay_step *step, struct assay_view out, enum assay_role role,
                     struct assay_view x, bool accumulate)
{
    struct assay_op op = op_with(step, ASSAY_OP_NORM, role);
    op.out = out;
    op.in = x;
    op.centre = assay_has_trait(step->hparams, ASSAY_LAYER_NORM);
    op.accumulate = accumulate;
    const double own_epsilon = step->hparams->family->post_norm_epsilon;
    if (assay_roles[role].group == ASSAY_OF_POST_NORMS && own_epsilon != 0)
        op.epsilon = (float)own_epsilon;
    assay_step_run(step, op);
}

struct assay_view assay_norm_groups(struct assay_step *step, enum assay_role role,
                                    struct assay_view x, size_t groups)
{
    const struct assay_view out = assay_scratch(step, &assay_types[ASSAY_F32], x.rows, x.cols);
    const size_t size = x.cols / groups;
    for (size_t first = 0; first < x.cols; first += size) {
        struct assay_op op = op_with(step, ASSAY_OP_NORM, role);
        op.out = assay_view_cols(out, first, size);
        op.in = assay_view_cols(x, first, size);
        op.weight = op.weight.rows > 1 ? assay_view_rows(op.weight, first / size, 1)
                                       : assay_view_cols(op.weight, first, size);
        assay_step_run(step, op);
    }
    return out;
}

struct assay_view assay_norm_groups_for_matmul(struct assay_step *step, enum assay_role role,
                                               struct assay_view x, size_t groups)
{
    struct assay_op op = op_with(step, ASSAY_OP_GROUP_NORM, role);
    const size_t size = x.cols / groups;
    if (!assay_step_fuses_rows(step) || groups > ASSAY_MAX_NORM_GROUPS || size % 4)
        return assay_as_matmul_input(step, op.name, assay_norm_groups(step, role, x, groups));
    if (op.weight.rows == 1)
        op.weight = assay_reshaped(assay_contiguous(op.weight), size);
    op.in = x;
    op.out = assay_scratch_matmul_input(step, x.rows, x.cols, true);
    assay_step_run(step, op);
    return op.out;
}

struct assay_view assay_norm(struct assay_step *step, enum assay_role role, struct assay_view x)
{
    const size_t groups = step->hparams->norm_groups;
    if (groups > 1)
        return assay_norm_groups_for_matmul(step, role, x, groups);
    const struct assay_view out = assay_scratch_matmul_input(step, x.rows, x.cols, true);
    assay_norm_into(step, out, role, x, false);
    return out;
}

static void multiply(struct assay_step *step, struct assay_view out, enum assay_role role,
                     struct assay_view in, float scale, bool accumulate)
{
    struct assay_op op = op_with(step, ASSAY_OP_MATMUL, role);
    op.out = out;
    op.in = in;
    op.scale = scale * step->weights->scales[role];
    op.accumulate = accumulate;
    assay_step_multiply(step, op, role);
}

struct assay_view assay_project(struct assay_step *step, enum assay_role role, struct assay_view in,
                                float scale)
{
    struct assay_view out =
        assay_scratch(step, &assay_types[ASSAY_F32], in.rows, step->weights->weights[role].rows);
    multiply(step, out, role, in, scale, false);
    return out;
}

void assay_project_into(struct assay_step *step, struct assay_view out, enum assay_role role,
                        struct assay_view in)
{
    multiply(step, out, role, in, 1, false);
}

/* Each pick's row of `in` times its expert's value in `scales`: a sum of one term. */
static struct assay_view scale_picks(struct assay_step *step, const char *name,
                                     struct assay_view in, struct assay_view scales,
                                     struct assay_routing routing)
{
    const struct assay_view out = assay_scratch(step, &assay_types[ASSAY_F32], in.rows, in.cols);
    routing.used = 1;
    assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_COMBINE,
                                           .name = name,
                                           .out = out,
                                           .in = in,
                                           .weight = scales,
                                           .scale = 1,
                                           .routing = routing});
    return out;
}

struct assay_view assay_project_picks(struct assay_step *step, struct assay_view out,
                                      enum assay_role role, struct assay_view in,
                                      struct assay_routing routing)
{
    struct assay_op op = {.kind = ASSAY_OP_EXPERTS,
                          .name = assay_roles[role].name,
                          .in = in,
                          .weight = step->weights->weights[role],
                          .routing = routing};
    op.out = out;
    if (!out.type)
        op.out = assay_scratch(step, &assay_types[ASSAY_F32], routing.picks,
                               op.weight.rows / routing.experts);
    assay_step_multiply(step, op, role);
    if (step->weights->stack_scales[role].data) {
        assert(!out.type);
        op.out = scale_picks(step, op.name, op.out, step->weights->stack_scales[role], routing);
    }
    if (step->weights->biases[role].data)
        assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_GATHER,
                                               .name = op.name,
                                               .out = op.out,
                                               .in = step->weights->biases[role],
                                               .indices = routing.expert,
                                               .scale = 1,
                                               .accumulate = true});
    return op.out;
}

void assay_project_onto(struct assay_step *step, struct assay_view x, enum assay_role role,
                        struct assay_view in, float scale)
{
    if (step->off & ASSAY_FUSION)
        assay_copy_rows(step, assay_roles[role].name, x, assay_project(step, role, in, scale),
                        true);
    else
        multiply(step, x, role, in, scale, true);
}

void assay_convolve(struct assay_step *step, struct assay_view out, enum assay_role role,
                    struct assay_view in, struct assay_view state, enum assay_activation activation)
{
    assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_CONVOLVE,
                                           .name = assay_roles[role].name,
                                           .out = out,
                                           .in = in,
                                           .weight = step->weights->weights[role],
                                           .bias = step->weights->biases[role],
                                           .state = state,
                                           .sequences = step->sequences,
                                           .activation = activation});
}
