/* Self-attention as every family has it, built from HEADS and ATTENTION. */
#include "engine/step.h"

struct projections {
    struct assay_view queries, keys, values;
};

static struct projections project_heads(struct assay_step *step, struct assay_view in)
{
    struct projections p;
    if (!assay_has(step, ASSAY_ATTN_QKV)) {
        p.queries = assay_project(step, ASSAY_ATTN_Q, in, 1);
        p.keys = assay_project(step, ASSAY_ATTN_K, in, 1);
        p.values = assay_project(step, ASSAY_ATTN_V, in, 1);
        return p;
    }
    size_t query_width = assay_shape_dim(step->shape, ASSAY_QUERY_WIDTH);
    size_t key_width = assay_shape_dim(step->shape, ASSAY_KEY_WIDTH);
    struct assay_view all = assay_project(step, ASSAY_ATTN_QKV, in, 1);
    p.queries = assay_view_cols(all, 0, query_width);
    p.keys = assay_view_cols(all, query_width, key_width);
    p.values = assay_view_cols(all, query_width + key_width, key_width);
    return p;
}

/* Runs one step of `whole` alone, into scratch that becomes its input. */
static void split_off(struct assay_step *step, struct assay_op *whole, struct assay_op part)
{
    part.kind = ASSAY_OP_HEADS;
    part.name = whole->name;
    part.heads.size = whole->heads.size;
    part.in = whole->in;
    whole->in = part.out = assay_scratch(step, &assay_types[ASSAY_F32], part.in.rows, part.in.cols);
    assay_step_run(step, part);
}

/* Without fusion, the norm, RoPE, the rotation and the rounding each pass through memory. */
static void run_heads(struct assay_step *step, struct assay_op op)
{
    op.kind = ASSAY_OP_HEADS;
    op.heads.size = step->shape->head_size;
    if (step->off & ASSAY_FUSION) {
        struct assay_heads_settings rope = op.heads;
        rope.hadamard = 0;
        if (op.weight.data)
            split_off(step, &op, (struct assay_op){.weight = op.weight, .epsilon = op.epsilon});
        if (rope.angles.data)
            split_off(step, &op, (struct assay_op){.indices = op.indices, .heads = rope});
        if (op.heads.hadamard)
            split_off(step, &op, (struct assay_op){.heads.hadamard = op.heads.hadamard});
        op.weight = op.heads.angles = (struct assay_view){0};
        op.heads.hadamard = 0;
    }
    assay_step_run(step, op);
}

/* For queries and keys. */
static void position_heads(struct assay_step *step, struct assay_op op, enum assay_role norm)
{
    const struct assay_shape *shape = step->shape;
    op.weight = step->weights->weights[norm];
    op.epsilon = (float)shape->epsilon;
    op.indices = step->positions;
    op.heads =
        (struct assay_heads_settings){.angles = step->angles,
                                      .adjacent = shape->family->rope == ASSAY_ROPE_ADJACENT,
                                      .hadamard = assay_key_rotation(step->kv, shape->head_size)};
    run_heads(step, op);
}

/* For values, and for the result: the rotation is its own inverse. */
static void rotate_values(struct assay_step *step, struct assay_op op)
{
    op.heads.hadamard = assay_value_rotation(step->kv, step->shape->head_size);
    run_heads(step, op);
}

struct assay_view assay_self_attention(struct assay_step *step, struct assay_view in, float scale)
{
    struct projections raw = project_heads(step, in);
    struct assay_op op = {.kind = ASSAY_OP_ATTENTION,
                          .name = "attention",
                          .scale = scale,
                          .attention = step->sequences};
    op.attention.head_size = step->shape->head_size;
    op.in = assay_scratch_operand(step, in.rows, raw.queries.cols, false);
    op.other =
        step->slots ? step->keys : assay_scratch(step, step->kv.keys, in.rows, raw.keys.cols);
    op.third =
        step->slots ? step->values : assay_scratch(step, step->kv.values, in.rows, raw.values.cols);
    op.out = assay_scratch_operand(step, in.rows, raw.queries.cols, false);

    position_heads(step, (struct assay_op){.name = "queries", .out = op.in, .in = raw.queries},
                   ASSAY_ATTN_Q_NORM);
    position_heads(
        step,
        (struct assay_op){.name = "keys", .out = op.other, .in = raw.keys, .slots = step->slots},
        ASSAY_ATTN_K_NORM);
    rotate_values(step,
                  (struct assay_op){
                      .name = "values", .out = op.third, .in = raw.values, .slots = step->slots});
    assay_step_run(step, op);
    if (!assay_value_rotation(step->kv, step->shape->head_size))
        return op.out;
    /* The queries' memory is free again. */
    rotate_values(step, (struct assay_op){.name = "unrotate", .out = op.in, .in = op.out});
    return op.in;
}
