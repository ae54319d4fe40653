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

/* Without fusion, the norm, RoPE, the rotation and the rounding each pass through memory. So does
 * the norm before a coarse cache type: the rest is then the same to the bit on every back end,
 * which lets an audit tell a wrong rounding from a near-tie. */
static void run_heads(struct assay_step *step, struct assay_op op, struct assay_rotation rotation)
{
    bool unfused = step->off & ASSAY_FUSION;
    op.kind = ASSAY_OP_HEADS;
    op.heads.size = step->shape->head_size;
    if (op.weight.data && (unfused || assay_is_coarse(op.out.type))) {
        split_off(step, &op, (struct assay_op){.weight = op.weight, .epsilon = op.epsilon});
        op.weight = (struct assay_view){0};
    }
    if (op.heads.angles.data && unfused) {
        split_off(step, &op, (struct assay_op){.indices = op.indices, .heads = op.heads});
        op.heads.angles = (struct assay_view){0};
    }
    if (rotation.size && unfused) {
        split_off(step, &op,
                  (struct assay_op){.heads = {.hadamard = rotation.size, .signs = rotation.signs}});
        rotation = (struct assay_rotation){0};
    }
    op.heads.hadamard = rotation.size;
    op.heads.signs = rotation.signs;
    assay_step_run(step, op);
}

/* For queries and keys. */
static void position_heads(struct assay_step *step, struct assay_op op, enum assay_role norm)
{
    const struct assay_shape *shape = step->shape;
    op.weight = step->weights->weights[norm];
    op.epsilon = (float)shape->epsilon;
    op.indices = step->positions;
    op.heads = (struct assay_heads_settings){
        .angles = step->angles, .adjacent = shape->family->rope == ASSAY_ROPE_ADJACENT};
    run_heads(step, op, assay_key_rotation(step->kv, shape->head_size));
}

static struct assay_view fill_cache(struct assay_step *step, enum assay_cache_part part,
                                    struct assay_view raw)
{
    static const char *const names[ASSAY_CACHE_PARTS] = {"keys", "values", "recent_keys",
                                                         "recent_values"};
    const struct assay_type *type = assay_cache_type(step->kv, part);
    if (!type)
        return (struct assay_view){0};
    struct assay_op op = {.name = names[part], .in = raw, .slots = step->slots};
    op.out = step->slots ? step->caches[part] : assay_scratch(step, type, raw.rows, raw.cols);
    if (part == ASSAY_KEYS || part == ASSAY_RECENT_KEYS)
        position_heads(step, op, ASSAY_ATTN_K_NORM);
    else
        run_heads(step, op, assay_value_rotation(step->kv, step->shape->head_size));
    return op.out;
}

struct assay_view assay_self_attention(struct assay_step *step, struct assay_view in, float scale)
{
    struct projections raw = project_heads(step, in);
    struct assay_op op = {.kind = ASSAY_OP_ATTENTION,
                          .name = "attention",
                          .scale = scale,
                          .attention = step->sequences};
    op.attention.head_size = step->shape->head_size;
    op.attention.tail = step->kv.tail;
    op.in = assay_scratch_operand(step, in.rows, raw.queries.cols, false);
    position_heads(step, (struct assay_op){.name = "queries", .out = op.in, .in = raw.queries},
                   ASSAY_ATTN_Q_NORM);
    op.in = assay_round_operand(step, "queries", op.in,
                                assay_query_rounding(step->activations, step->kv.keys));
    op.other = fill_cache(step, ASSAY_KEYS, raw.keys);
    op.third = fill_cache(step, ASSAY_VALUES, raw.values);
    op.weight = fill_cache(step, ASSAY_RECENT_KEYS, raw.keys);
    op.bias = fill_cache(step, ASSAY_RECENT_VALUES, raw.values);
    op.out = assay_scratch_operand(step, in.rows, raw.queries.cols, false);
    assay_step_run(step, op);

    struct assay_rotation rotation = assay_value_rotation(step->kv, step->shape->head_size);
    if (!rotation.size)
        return op.out;
    /* The rotation is its own inverse, and the queries' memory is free again. */
    run_heads(step, (struct assay_op){.name = "unrotate", .out = op.in, .in = op.out}, rotation);
    return op.in;
}
