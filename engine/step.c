#include "engine/step.h"

#include <assert.h>

void assay_step_begin(struct assay_step *step)
{
    step->scratch_used = 0;
}

int assay_step_end(const struct assay_step *step, struct assay_error *err)
{
    if (step->failed)
        *err = step->failure;
    return step->failed ? -1 : 0;
}

void assay_step_release(struct assay_step *step)
{
    for (size_t i = 0; i < ASSAY_MAX_SCRATCH; i++)
        assay_area_release(&step->scratch[i], step->backend);
}

/* The n-th request of each step gets the same area, so nothing is allocated after the first. */
struct assay_view assay_scratch(struct assay_step *step, const struct assay_type *type, size_t rows,
                                size_t cols)
{
    assert(step->scratch_used < ASSAY_MAX_SCRATCH);
    struct assay_area *area = &step->scratch[step->scratch_used++];
    struct assay_view view = assay_view_of(type, rows, cols);
    if (!step->failed)
        step->failed =
            assay_area_reserve(area, step->backend, rows * view.stride, &step->failure) != 0;
    view.data = area->data;
    return view;
}

struct assay_view assay_scratch_operand(struct assay_step *step, size_t rows, size_t cols,
                                        bool guarded)
{
    struct assay_view view = assay_scratch(step, step->backend->operand_type, rows, cols);
    view.operand = true;
    if (guarded)
        view.row_scale = assay_scratch(step, &assay_types[ASSAY_F32], 1, rows).data;
    return view;
}

void assay_step_run(struct assay_step *step, struct assay_op op)
{
    op.layer = step->weights->stage->layer;
    if (!step->failed)
        assay_run(step->backend, &op);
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
    assay_step_run(step, op);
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
    multiply(step, x, role, in, scale, true);
}

struct assay_view assay_plain_head(struct assay_step *step, struct assay_view x)
{
    return assay_project(step, ASSAY_OUTPUT, assay_norm(step, ASSAY_OUTPUT_NORM, x), 1);
}

struct assay_view assay_activate(struct assay_step *step, enum assay_activation activation,
                                 struct assay_view in, struct assay_view factor)
{
    struct assay_view out = assay_scratch_operand(step, in.rows, in.cols, true);
    assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_ACTIVATE,
                                           .name = "ffn_activation",
                                           .out = out,
                                           .in = in,
                                           .other = factor,
                                           .activation = activation});
    return out;
}
