/* The larger pieces that a family's layer is put together from. Each takes a normed matmul input.
 */
#ifndef ASSAY_ENGINE_SUBLAYERS_H
#define ASSAY_ENGINE_SUBLAYERS_H

#include "engine/step.h"

/* These three give the matmul input of their output projection. Self-attention has what the hparams
 * and the tensors call for: norms, RoPE, a window, sinks, a gate, a borrowed cache. */
struct assay_view assay_self_attention(struct assay_step *step, struct assay_view in);
struct assay_view assay_mla(struct assay_step *step, struct assay_view in);
struct assay_view assay_delta_net(struct assay_step *step, struct assay_view in);

/* What attention starts from, all in F32. A layer that borrows its cache has only queries. */
struct assay_projections {
    struct assay_view queries, keys, values;
    size_t nope_dims; /* values of a head before those that RoPE turns */
    /* If not 0, queries and keys are ready but for their rounding. There is one head of keys, and
     * this many of its first values serve as the values. */
    size_t absorbed;
};

struct assay_view assay_attend(struct assay_step *step, struct assay_projections raw);

/* RoPE alone, and a norm alone, on each head. From F32 to F32. */
void assay_rope_heads(struct assay_step *step, const char *name, struct assay_view out,
                      struct assay_view in, size_t size, size_t nope_dims);
void assay_norm_heads(struct assay_step *step, struct assay_view out, enum assay_role gain,
                      struct assay_view in);

/* Completes and runs a ROUTE that has its name, its logits and its gating. */
struct assay_routing assay_route(struct assay_step *step, struct assay_op op, size_t used);

/* out (+)= scale * (the networks of the experts that `logits` pick for `in`). */
void assay_mix_experts(struct assay_step *step, struct assay_view out, bool accumulate,
                       struct assay_view logits, struct assay_view in, float scale);

/* x += the layer's dense network, or its experts and its shared one, at the residual's scale. */
void assay_feed_forward(struct assay_step *step, struct assay_view x, struct assay_view in);

/* The layer of most families: each of attention and the feed-forward network after its norm. */
void assay_plain_layer(struct assay_step *step, struct assay_view x);

#endif
