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

/* For queries and keys. */
static void position_heads(struct assay_step *step, const char *name, struct assay_view out,
                           struct assay_view in, enum assay_role norm)
{
    const struct assay_shape *shape = step->shape;
    assay_step_run(step, (struct assay_op){
                             .kind = ASSAY_OP_HEADS,
                             .name = name,
                             .out = out,
                             .in = in,
                             .weight = step->weights->weights[norm],
                             .epsilon = (float)shape->epsilon,
                             .indices = step->positions,
                             .heads = {shape->head_size, step->angles,
                                       shape->family->rope == ASSAY_ROPE_ADJACENT,
                                       assay_key_rotation(step->kv, shape->head_size)},
                         });
}

/* For values, and for the result: the rotation is its own inverse. */
static void rotate_values(struct assay_step *step, const char *name, struct assay_view out,
                          struct assay_view in)
{
    size_t size = step->shape->head_size;
    assay_step_run(step,
                   (struct assay_op){
                       .kind = ASSAY_OP_HEADS,
                       .name = name,
                       .out = out,
                       .in = in,
                       .heads = {.size = size, .hadamard = assay_value_rotation(step->kv, size)},
                   });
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
    op.other = assay_scratch(step, step->kv.keys, in.rows, raw.keys.cols);
    op.third = assay_scratch(step, step->kv.values, in.rows, raw.values.cols);
    op.out = assay_scratch_operand(step, in.rows, raw.queries.cols, false);

    position_heads(step, "queries", op.in, raw.queries, ASSAY_ATTN_Q_NORM);
    position_heads(step, "keys", op.other, raw.keys, ASSAY_ATTN_K_NORM);
    rotate_values(step, "values", op.third, raw.values);
    assay_step_run(step, op);
    if (!assay_value_rotation(step->kv, step->shape->head_size))
        return op.out;
    rotate_values(step, "unrotate", op.in, op.out); /* the queries' memory is free again */
    return op.in;
}
