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
        tight_floats(step, in.rows, step->hparams->n_heads * step->hparams->head_dim);
    assay_project_into(step, queries, ranked ? ASSAY_LATENT_Q_UP : ASSAY_ATTN_Q, in);
    return queries;
}

/* For older files, whose cache holds each head's keys and values. */
static struct assay_view expand(struct assay_step *step, struct assay_view queries,
                                struct assay_view latent, struct assay_view shared)
{
    const struct assay_hparams *hparams = step->hparams;
    const size_t size = hparams->head_dim, nope_dims = size - shared.cols,
                 value_size = hparams->mla.value_size;
    const struct assay_view both = tight_floats(step, latent.rows,
                                                hparams->n_heads * (nope_dims + value_size)),
                            heads = assay_reshaped(both, nope_dims + value_size);
    struct assay_projections raw = {.queries = queries, .nope_dims = nope_dims};
    raw.keys = tight_floats(step, latent.rows, hparams->n_heads * size);
    raw.values = tight_floats(step, latent.rows, hparams->n_heads * value_size);
    assay_project_into(step, both, ASSAY_LATENT_KV_UP,
                       assay_norm(step, ASSAY_LATENT_KV_NORM, latent));
    assay_copy_rows(step, "own_keys", assay_view_cols(assay_reshaped(raw.keys, size), 0, nope_dims),
                    assay_view_cols(heads, 0, nope_dims), false);
    assay_copy_rows(step, "own_values", assay_reshaped(raw.values, value_size),
                    assay_view_cols(heads, nope_dims, value_size), false);
    for (size_t head = 0; head < hparams->n_heads; head++)
        assay_copy_rows(step, "shared_keys",
                        assay_view_cols(raw.keys, head * size + nope_dims, shared.cols), shared,
                        false);
    return assay_attend(step, raw);
}

static struct assay_view absorb(struct assay_step *step, struct assay_view queries,
                                struct assay_view latent, struct assay_view shared)
{
    const struct assay_hparams *hparams = step->hparams;
    const size_t rows = latent.rows, rank = latent.cols, rope_dims = shared.cols,
                 nope_dims = hparams->head_dim - rope_dims;
    struct assay_projections raw = {.absorbed = rank};
    raw.keys = tight_floats(step, rows, rank + rope_dims);
    assay_norm_into(step, assay_view_cols(raw.keys, 0, rank), ASSAY_LATENT_KV_NORM, latent, false);
    assay_rope_heads(step, "shared_keys", assay_view_cols(raw.keys, rank, rope_dims), shared,
                     rope_dims, 0);

    const struct assay_routing heads =
        assay_route(step,
                    (struct assay_op){.name = "every_head",
                                      .in = assay_view_cols(queries, 0, hparams->n_heads),
                                      .gating = {.share = ASSAY_ALL_ALIKE, .unnormalized = true}},
                    hparams->n_heads);
    struct assay_view own = tight_floats(step, rows, queries.cols);
    assay_rope_heads(step, "turned_queries", own, queries, hparams->head_dim, nope_dims);
    own = assay_reshaped(own, hparams->head_dim);
    raw.queries = tight_floats(step, rows, hparams->n_heads * raw.keys.cols);
    const struct assay_view wide = assay_reshaped(raw.queries, raw.keys.cols);
    assay_project_picks(
        step, assay_view_cols(wide, 0, rank), ASSAY_LATENT_K_UP,
        assay_as_matmul_input(step, "unturned_queries", assay_view_cols(own, 0, nope_dims)), heads);
    assay_copy_rows(step, "turned_queries", assay_view_cols(wide, rank, rope_dims),
                    assay_view_cols(own, nope_dims, rope_dims), false);

    const struct assay_view attended = assay_reshaped(assay_attend(step, raw), rank),
                            values = tight_floats(step, rows,
                                                  hparams->n_heads * hparams->mla.value_size);
    assay_project_picks(step, assay_reshaped(values, hparams->mla.value_size), ASSAY_LATENT_V_UP,
                        attended, heads);
    return assay_as_matmul_input(step, "attended", values);
}

struct assay_view assay_mla(struct assay_step *step, struct assay_view in)
{
    const struct assay_mla_hparams *sizes = &step->hparams->mla;
    const struct assay_view both = assay_project(step, ASSAY_LATENT_KV, in, 1);
    return (sizes->expanded ? expand : absorb)(
        step, project_queries(step, in), assay_view_cols(both, 0, sizes->rank),
        assay_view_cols(both, sizes->rank, both.cols - sizes->rank));
}
