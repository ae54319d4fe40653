/* Multi-head latent attention. A token's keys and values are made from one short latent vector, and
 * the part of a key that RoPE turns is the same in every head.
 *
 * As in llama.cpp, the cache holds just those two. The matrices that would expand them are
 * absorbed: one is applied to the queries, and the other to attention's result. They are stacks
 * with a matrix for each head, and so are taken as experts that every token picks. */
#include "engine/sublayers.h"

static struct assay_view tight_floats(struct assay_step *step, size_t rows, size_t cols)
{
    return assay_tight(assay_scratch(step, &assay_types[ASSAY_F32], rows, cols));
}

static struct assay_view project_queries(struct assay_step *step, struct assay_view in)
{
    const bool ranked = assay_has(step, ASSAY_LATENT_Q);
    if (ranked)
        in = assay_norm(step, ASSAY_LATENT_Q_NORM, assay_project(step, ASSAY_LATENT_Q, in, 1));
    const struct assay_view queries =
        tight_floats(step, in.rows, step->shape->heads * step->shape->head_size);
    assay_project_into(step, queries, ranked ? ASSAY_LATENT_Q_UP : ASSAY_ATTN_Q, in);
    return queries;
}

/* For older files, whose cache holds each head's keys and values. */
static struct assay_view expand(struct assay_step *step, struct assay_view queries,
                                struct assay_view latent, struct assay_view shared)
{
    const struct assay_shape *shape = step->shape;
    const size_t size = shape->head_size, unturned = size - shared.cols,
                 value_size = shape->latent.value_size;
    const struct assay_view both = tight_floats(step, latent.rows,
                                                shape->heads * (unturned + value_size)),
                            heads = assay_reshaped(both, unturned + value_size);
    struct assay_projections raw = {.queries = queries, .unturned = unturned};
    raw.keys = tight_floats(step, latent.rows, shape->heads * size);
    raw.values = tight_floats(step, latent.rows, shape->heads * value_size);
    assay_project_into(step, both, ASSAY_LATENT_KV_UP,
                       assay_norm(step, ASSAY_LATENT_KV_NORM, latent));
    assay_copy_rows(step, "own_keys", assay_view_cols(assay_reshaped(raw.keys, size), 0, unturned),
                    assay_view_cols(heads, 0, unturned), false);
    assay_copy_rows(step, "own_values", assay_reshaped(raw.values, value_size),
                    assay_view_cols(heads, unturned, value_size), false);
    for (size_t head = 0; head < shape->heads; head++)
        assay_copy_rows(step, "shared_keys",
                        assay_view_cols(raw.keys, head * size + unturned, shared.cols), shared,
                        false);
    return assay_attend(step, raw);
}

static struct assay_view absorb(struct assay_step *step, struct assay_view queries,
                                struct assay_view latent, struct assay_view shared)
{
    const struct assay_shape *shape = step->shape;
    const size_t rows = latent.rows, rank = latent.cols, turned = shared.cols,
                 unturned = shape->head_size - turned;
    struct assay_projections raw = {.absorbed = rank};
    raw.keys = tight_floats(step, rows, rank + turned);
    assay_norm_into(step, assay_view_cols(raw.keys, 0, rank), ASSAY_LATENT_KV_NORM, latent, false);
    assay_turn_heads(step, "shared_keys", assay_view_cols(raw.keys, rank, turned), shared, turned,
                     0);

    const struct assay_routing heads =
        assay_route(step,
                    (struct assay_op){.name = "every_head",
                                      .in = assay_view_cols(queries, 0, shape->heads),
                                      .gating = {.share = ASSAY_ALL_ALIKE, .unnormalized = true}},
                    shape->heads);
    struct assay_view own = tight_floats(step, rows, queries.cols);
    assay_turn_heads(step, "turned_queries", own, queries, shape->head_size, unturned);
    own = assay_reshaped(own, shape->head_size);
    raw.queries = tight_floats(step, rows, shape->heads * raw.keys.cols);
    const struct assay_view wide = assay_reshaped(raw.queries, raw.keys.cols);
    assay_project_picks(
        step, assay_view_cols(wide, 0, rank), ASSAY_LATENT_K_UP,
        assay_as_operand(step, "unturned_queries", assay_view_cols(own, 0, unturned)), heads);
    assay_copy_rows(step, "turned_queries", assay_view_cols(wide, rank, turned),
                    assay_view_cols(own, unturned, turned), false);

    const struct assay_view attended = assay_reshaped(assay_attend(step, raw), rank),
                            values =
                                tight_floats(step, rows, shape->heads * shape->latent.value_size);
    assay_project_picks(step, assay_reshaped(values, shape->latent.value_size), ASSAY_LATENT_V_UP,
                        attended, heads);
    return assay_as_operand(step, "attended", values);
}

struct assay_view assay_latent_attention(struct assay_step *step, struct assay_view in)
{
    const struct assay_latent *sizes = &step->shape->latent;
    const struct assay_view both = assay_project(step, ASSAY_LATENT_KV, in, 1);
    return (sizes->expanded ? expand : absorb)(
        step, project_queries(step, in), assay_view_cols(both, 0, sizes->rank),
        assay_view_cols(both, sizes->rank, both.cols - sizes->rank));
}
