/* The operations that a forward pass is made of. Each is plain data: its operands are views and its
 * settings are numbers, so one description runs on any back end and can be watched on its way.
 *
 * Operations sum in fp32, in an order that depends on nothing but the width of a row: a row's
 * result is the same whatever other rows share the call. */
#ifndef ASSAY_KERNELS_OPS_H
#define ASSAY_KERNELS_OPS_H

#include "gguf/types.h"

/* A matrix in a back end's memory. Rows of a float type start at multiples of 16 bytes, except in
 * weights as they are stored. An absent view is all zeros. */
struct assay_view {
    void *data;
    const struct assay_type *type;
    size_t rows, cols;
    size_t stride; /* bytes from one row to the next */
    /* An operand feeds tensor cores, so a GPU holds it in fp16. */
    bool operand;
    /* The guard against overflow, if the operand has one: row r stands for row_scale[r] times what
     * is stored. A scale is a power of two, and 1 unless the row would pass fp16's range. */
    float *row_scale;
};

/* The rows that one sequence has in a batch, and where its keys and values are. */
struct assay_span {
    int32_t first_row, rows;
    int32_t position;  /* of the first of those rows */
    int32_t cache_row; /* holds position 0 */
};

/* The results for one scored position. Logarithms are natural. */
struct assay_score {
    float nll; /* -log p(target) */
    float base_nll;
    float kld;        /* KL(base || this) */
    int32_t same_top; /* both put the same token first (the lowest id on a tie) */
};

enum assay_op_kind {
    /* out = in, decoded. Makes a stored weight ready. `out` is F32 or the back end's matrix type.
     */
    ASSAY_OP_DECODE,
    /* out[r] (+)= scale * in[indices[r]], decoded. */
    ASSAY_OP_GATHER,
    /* out[r] = weight * x / sqrt(mean(x^2) + epsilon) + bias, where x is in[r], less its mean if
     * `centre` is set. `in` is F32. */
    ASSAY_OP_NORM,
    /* out (+)= scale * (in weight^T + bias). `in` is an operand and `out` is F32. */
    ASSAY_OP_MATMUL,
    /* out = activation(in) * other; without `other`, the activation alone. */
    ASSAY_OP_ACTIVATE,
    /* For each head of each row, in this order and each step optional: RMS norm with gain `weight`;
     * RoPE; a Hadamard rotation. Then rounding to the type of `out`, which may be a cache type. */
    ASSAY_OP_HEADS,
    /* Causal attention of the queries `in` over the keys `other` and the values `third`, which may
     * be of any cache type: out = softmax(scale * q k^T) v. Head h uses key head h / (query heads
     * per key head). */
    ASSAY_OP_ATTENTION,
    /* out[r], a struct assay_score, from the logits in[r] and the target indices[r]. The base's
     * logits are `other`; without them only `nll` has meaning. A non-finite logit gives NaN. */
    ASSAY_OP_SCORE,
    /* Fills `routing` from the router's logits `in`. Each row picks the experts with the largest
     * logits (the lowest on a tie), weighted by a softmax over those alone. */
    ASSAY_OP_ROUTE,
    /* out[p] = x W^T for each pick p. W is that expert's share of the rows of `weight`, and x is
     * the row of `in` for that pick or, if `in` has fewer rows, for its token. `out` is F32. */
    ASSAY_OP_EXPERTS,
    /* out[r] += scale * (the rows of `in` for token r's picks, weighted and summed in order). */
    ASSAY_OP_COMBINE,
    /* Adds the square of each value of the operand `in` to its column's sum in `out`, and the
     * number of rows to one more sum after those. Sums are doubles. With `routing`, each expert has
     * its own row of `out`, and takes the rows that EXPERTS gives it. */
    ASSAY_OP_SQUARES,
    ASSAY_OP_LIMIT
};

enum assay_activation {
    ASSAY_SILU,
    ASSAY_GELU, /* the tanh form */
};

enum {
    ASSAY_MAX_HEAD = 256 /* and every head size is a multiple of 8 */
};

struct assay_heads_settings {
    size_t size;
    /* Row p has the cosine and sine of each pair's angle at position p; row r of `in` is at
     * position indices[r]. Absent for no RoPE. */
    struct assay_view angles;
    bool adjacent;   /* pairs are (2j, 2j + 1) rather than (j, j + pairs) */
    size_t hadamard; /* rotates each run of this many values; 0 for none */
};

struct assay_attention_settings {
    size_t head_size;
    const struct assay_span *spans; /* in the back end's memory */
    size_t span_count;
    size_t most_rows, most_keys; /* in any one span */
};

enum {
    ASSAY_MAX_EXPERTS = 512
};

/* Which experts each token uses. Its k-th choice is pick number token * used + k. The arrays are in
 * the back end's memory. */
struct assay_routing {
    size_t experts, used, picks;
    int32_t *expert; /* [picks] */
    float *weight;   /* [picks] */
    int32_t *order;  /* [picks], by expert and then by number */
    int32_t *starts; /* [experts + 1], into `order` */
};

struct assay_op {
    enum assay_op_kind kind;
    const char *name; /* of the weight or the step, for messages */
    long layer;       /* -1 outside the layers */
    struct assay_view out, in, other, third;
    struct assay_view weight, bias;
    const int32_t *indices;
    float scale, epsilon;
    bool accumulate, centre;
    enum assay_activation activation;
    struct assay_heads_settings heads;
    struct assay_attention_settings attention;
    struct assay_routing routing;
};

static inline void *assay_view_row(const struct assay_view *view, size_t row)
{
    return (char *)view->data + row * view->stride;
}

static inline struct assay_view assay_view_rows(struct assay_view view, size_t first, size_t count)
{
    view.data = assay_view_row(&view, first);
    view.row_scale = view.row_scale ? view.row_scale + first : NULL;
    view.rows = count;
    return view;
}

static inline struct assay_view assay_view_cols(struct assay_view view, size_t first, size_t count)
{
    view.data = (char *)view.data + assay_row_bytes(view.type, first);
    view.cols = count;
    return view;
}

#endif
