#include "engine/step.h"

#include <assert.h>

#include "engine/rope.h"

int assay_step_open(struct assay_step *step, const struct assay_model *model,
                    struct assay_backend *backend, struct assay_kv kv, size_t context, unsigned off,
                    struct assay_error *err)
{
    const struct assay_rope *rope = &model->shape.rope;
    float divisors[ASSAY_MAX_HEAD / 2];
    *step = (struct assay_step){.backend = backend, .shape = &model->shape, .kv = kv, .off = off};
    if (model->shape.family->rope == ASSAY_NO_ROPE)
        return 0;
    if (model->rope_freqs &&
        assay_source_floats(model->source, model->rope_freqs, divisors, 0, 1, err) != 0)
        return -1;
    size_t stride = rope->dims * sizeof(float);
    float *table = assay_alloc(context, stride, err);
    if (!table)
        return -1;
    assay_rope_table(table, context, rope, model->rope_freqs ? divisors : NULL);
    int status = assay_area_fill(&step->angles_memory, backend, table, context * stride, err);
    free(table);
    step->angles = (struct assay_view){.data = step->angles_memory.data,
                                       .type = &assay_types[ASSAY_F32],
                                       .rows = context,
                                       .cols = rope->dims,
                                       .stride = stride};
    return status;
}

void assay_step_begin(struct assay_step *step)
{
    step->scratch_used = 0;
    step->last_rounding.rounding = ASSAY_UNROUNDED;
}

int assay_step_end(const struct assay_step *step, struct assay_error *err)
{
    if (step->failed)
        *err = step->failure;
    return step->failed ? -1 : assay_backend_status(step->backend, err);
}

void assay_step_release(struct assay_step *step)
{
    for (size_t i = 0; i < ASSAY_MAX_SCRATCH; i++)
        assay_area_release(&step->scratch[i], step->backend);
    for (size_t i = 0; i < ASSAY_COUNT(step->decoded); i++)
        assay_area_release(&step->decoded[i], step->backend);
    assay_area_release(&step->angles_memory, step->backend);
}

static struct assay_view view_in(struct assay_step *step, struct assay_area *area,
                                 const struct assay_type *type, size_t rows, size_t cols)
{
    struct assay_view view = assay_view_of(type, rows, cols);
    if (!step->failed)
        step->failed =
            assay_area_reserve(area, step->backend, rows * view.stride, &step->failure) != 0;
    view.data = area->data;
    return view;
}

/* The n-th request of each step gets the same area, so nothing is allocated after the first. */
struct assay_view assay_scratch(struct assay_step *step, const struct assay_type *type, size_t rows,
                                size_t cols)
{
    assert(step->scratch_used < ASSAY_MAX_SCRATCH);
    return view_in(step, &step->scratch[step->scratch_used++], type, rows, cols);
}

struct assay_view assay_scratch_operand(struct assay_step *step, size_t rows, size_t cols,
                                        bool guarded)
{
    struct assay_view view =
        assay_scratch(step, assay_operand_type(step->backend, step->off), rows, cols);
    view.operand = true;
    if (guarded && !(step->off & ASSAY_TENSOR_CORES))
        view.row_scale = assay_scratch(step, &assay_types[ASSAY_F32], 1, rows).data;
    return view;
}

void assay_step_run(struct assay_step *step, struct assay_op op)
{
    op.layer = step->weights->stage->layer;
    op.origin = step->origin;
    op.off = step->off;
    if (!step->failed && !(step->tap && step->tap->shut))
        assay_run(step->backend, &op);
}

struct assay_view assay_round_operand(struct assay_step *step, const char *name,
                                      struct assay_view in, enum assay_rounding rounding)
{
    if (rounding == ASSAY_UNROUNDED || (rounding == ASSAY_TO_F16 && in.type->id == ASSAY_F16))
        return in;
    step->last_rounding =
        (struct assay_op){.kind = ASSAY_OP_ROUND,
                          .name = name,
                          .out = assay_scratch_operand(step, in.rows, in.cols, in.row_scale),
                          .in = in,
                          .rounding = rounding};
    assay_step_run(step, step->last_rounding);
    return step->last_rounding.out;
}

static enum assay_rounding rounding_for(const struct assay_step *step, enum assay_role role)
{
    return assay_input_rounding(step->activations, step->weights->stage->weights[role]->type);
}

/* Several matrices in a row often take the same input. */
static struct assay_view input_for(struct assay_step *step, enum assay_role role,
                                   struct assay_view in)
{
    const struct assay_op *last = &step->last_rounding;
    enum assay_rounding rounding = rounding_for(step, role);
    bool done = rounding && last->rounding == rounding && last->in.data == in.data;
    return done ? last->out : assay_round_operand(step, assay_roles[role].name, in, rounding);
}

/* The matrix `role` as a product of many rows takes it. If it is stored, it goes to area `which`.
 */
static struct assay_view decoded(struct assay_step *step, enum assay_role role, size_t which)
{
    struct assay_op op = {.kind = ASSAY_OP_DECODE,
                          .name = assay_roles[role].name,
                          .in = step->weights->weights[role]};
    if (!op.in.stored)
        return op.in;
    op.out = view_in(step, &step->decoded[which], assay_matrix_type(step->backend, step->off),
                     op.in.rows, op.in.cols);
    assay_step_run(step, op);
    return op.out;
}

static bool has_kernel(const struct assay_step *step, struct assay_op op)
{
    op.off = step->off;
    return assay_pick_kernel(step->backend, &op) != NULL;
}

void assay_step_multiply(struct assay_step *step, struct assay_op op, enum assay_role role)
{
    op.in = input_for(step, role, op.in);
    if (!has_kernel(step, op))
        op.weight = decoded(step, role, 0);
    op.off = step->off;
    step->last_product = op;
    assay_step_run(step, op);
    if (step->tap) {
        step->tap->products[role] = op;
        if (role == step->tap->after || role == step->tap->last)
            step->tap->shut = role == step->tap->last;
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
    return step->weights->stage->weights[role] != NULL;
}

static struct assay_op op_with(const struct assay_step *step, enum assay_op_kind kind,
                               enum assay_role role)
{
    return (struct assay_op){
        .kind = kind,
        .name = assay_roles[role].name,
        .weight = step->weights->weights[role],
        .bias = step->weights->biases[role],
        .epsilon = (float)step->shape->epsilon,
    };
}

void assay_look_up(struct assay_step *step, struct assay_view x, enum assay_role table,
                   const int32_t *indices, float scale, bool accumulate)
{
    assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_GATHER,
                                           .name = assay_roles[table].name,
                                           .out = x,
                                           .in = step->weights->weights[table],
                                           .indices = indices,
                                           .scale = scale,
                                           .accumulate = accumulate});
}

struct assay_view assay_norm(struct assay_step *step, enum assay_role role, struct assay_view x)
{
    struct assay_op op = op_with(step, ASSAY_OP_NORM, role);
    op.out = assay_scratch_operand(step, x.rows, x.cols, true);
    op.in = x;
    op.centre = step->shape->family->layer_norm;
    assay_step_run(step, op);
    return op.out;
}

static void multiply(struct assay_step *step, struct assay_view out, enum assay_role role,
                     struct assay_view in, float scale, bool accumulate)
{
    struct assay_op op = op_with(step, ASSAY_OP_MATMUL, role);
    op.out = out;
    op.in = in;
    op.scale = scale;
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

void assay_project_onto(struct assay_step *step, struct assay_view x, enum assay_role role,
                        struct assay_view in, float scale)
{
    if (step->off & ASSAY_FUSION)
        assay_copy_rows(step, assay_roles[role].name, x, assay_project(step, role, in, scale),
                        true);
    else
        multiply(step, x, role, in, scale, true);
}

struct assay_view assay_step_head(struct assay_step *step, struct assay_view x,
                                  const int32_t *indices)
{
    assay_step_begin(step);
    struct assay_view rows =
        assay_scratch(step, &assay_types[ASSAY_F32], step->origin.count, x.cols);
    assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_GATHER,
                                           .name = "scored_rows",
                                           .out = rows,
                                           .in = x,
                                           .indices = indices,
                                           .scale = 1});
    return step->shape->family->head(step, rows);
}

struct assay_view assay_plain_head(struct assay_step *step, struct assay_view x)
{
    return assay_project(step, ASSAY_OUTPUT, assay_norm(step, ASSAY_OUTPUT_NORM, x), 1);
}

struct assay_view assay_activate(struct assay_step *step, enum assay_activation activation,
                                 struct assay_view in, struct assay_view factor)
{
    struct assay_op op = {
        .kind = ASSAY_OP_ACTIVATE, .name = "ffn_activation", .in = in, .activation = activation};
    if (step->off & ASSAY_FUSION && factor.data) {
        op.out = assay_scratch(step, &assay_types[ASSAY_F32], in.rows, in.cols);
        assay_step_run(step, op);
        op = (struct assay_op){.kind = ASSAY_OP_ACTIVATE,
                               .name = "ffn_gating",
                               .in = op.out,
                               .activation = ASSAY_IDENTITY};
    }
    op.out = assay_scratch_operand(step, in.rows, in.cols, true);
    op.other = factor;
    assay_step_run(step, op);
    return op.out;
}

/* Not under a tap, nor where the gate can be multiplied as it is stored: on the CPU, or for a few
 * tokens. */
static bool can_fuse_gate(const struct assay_step *step, struct assay_view in)
{
    const struct assay_weights *weights = step->weights;
    struct assay_op op = op_with(step, ASSAY_OP_MATMUL, ASSAY_FFN_GATE);
    op.in = in;
    op.out = assay_view_of(in.type, in.rows, op.weight.rows);
    if (step->tap || weights->biases[ASSAY_FFN_GATE].data || weights->biases[ASSAY_FFN_UP].data ||
        rounding_for(step, ASSAY_FFN_GATE) != rounding_for(step, ASSAY_FFN_UP) ||
        (op.weight.stored && has_kernel(step, op)))
        return false;
    op.kind = ASSAY_OP_GATED;
    op.weight = op.other = assay_view_of(in.type, op.weight.rows, op.weight.cols);
    return has_kernel(step, op);
}

struct assay_view assay_gated(struct assay_step *step, enum assay_activation activation,
                              struct assay_view in)
{
    if (!can_fuse_gate(step, in)) {
        struct assay_view gate = assay_project(step, ASSAY_FFN_GATE, in, 1);
        return assay_activate(step, activation, gate, assay_project(step, ASSAY_FFN_UP, in, 1));
    }
    struct assay_op op = {.kind = ASSAY_OP_GATED, .name = "ffn_gate_up", .activation = activation};
    op.in = input_for(step, ASSAY_FFN_GATE, in);
    op.weight = decoded(step, ASSAY_FFN_GATE, 0);
    op.other = decoded(step, ASSAY_FFN_UP, 1);
    op.out = assay_scratch_operand(step, in.rows, op.weight.rows, true);
    assay_step_run(step, op);
    return op.out;
}
