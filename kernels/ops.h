/* The operations that a forward pass is made of. Each is plain data: its operands are views
 * and its settings are numbers, so one description runs on any back end and can be watched on its
 * way.
 *
 * Operations sum in fp32. In one kernel the order depends on nothing but the width of a row: a
 * row's result is the same whatever other rows share the call. */
#ifndef ASSAY_KERNELS_OPS_H
#define ASSAY_KERNELS_OPS_H

#include "gguf/portable.h"
#include "gguf/types.h"

/* The bytes of an operation are the key of its CUDA graph, so the structures in this file must have
 * no padding, whose bytes would be arbitrary. Members named `unused` fill the gaps, and are 0. */
#ifndef __cplusplus
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
#endif

/* A matrix in a back end's memory. Rows of a float type start at multiples of 16 bytes, except in
 * weights as they are stored. An absent view is all zeros. */
struct assay_view {
    void *data;
    const struct assay_type *type;
    size_t rows, cols;
    size_t stride; /* bytes from one row to the next */
    /* The input of a matmul feeds tensor cores, so a GPU holds it in fp16. */
    bool matmul_input;
    /* A weight as its file holds it, with no gaps between rows. */
    bool stored;
    /* A gradient that holds nothing yet, so a backward kernel writes it instead of adding. */
    bool blank;
    char unused[5];
    /* The guard against overflow, if a matmul input has one: row r stands for row_scale[r] times
     * what is stored. A scale is a power of two, and 1 unless the row would pass fp16's range. */
    float *row_scale;
};

/* The rows that one sequence has in a batch, and where its keys and values are. */
struct assay_span {
    int32_t first_row, rows;
    int32_t position;  /* of the first of those rows */
    int32_t cache_row; /* holds position 0 */
};

/* Where a token comes from. In an evaluation, its sequence is its chunk's number in the text. */
struct assay_place {
    int32_t sequence, position;
};

/* The tokens that an operation works for, in the order of its rows. No result depends on them: they
 * are for whoever watches. */
struct assay_origin {
    size_t count;
    const struct assay_place *places; /* in the back end's memory */
    const struct assay_place *known;  /* the same on the host */
};

/* What DIGEST keeps of some rows. Start from zeros. */
struct assay_digest {
    uint64_t checksum;
    uint32_t peak;   /* the bits of the largest finite magnitude */
    uint32_t broken; /* the first position with a value that is not finite, its bits inverted */
};

/* The fast paths. Each can be switched off, which selects a plain twin. */
enum assay_switch {
    ASSAY_SPLIT_KV = 1 << 0, /* flash attention for one query, with its keys shared among blocks */
    ASSAY_FLASH = 1 << 1,    /* attention whose scores never reach memory */
    ASSAY_MATVEC = 1 << 2,   /* matmuls of a few rows, straight from the quantized blocks */
    ASSAY_GRAPHS = 1 << 3,   /* a decoding step launched as one graph */
    ASSAY_FUSION = 1 << 4,   /* several steps of a formula in one operation */
    ASSAY_OVERLAP = 1 << 5,  /* uploads, and the starts of kernels, while others run */
    ASSAY_TENSOR_CORES = 1 << 6, /* fp16 matmul inputs */
    ASSAY_CHUNKED = 1 << 7,      /* a delta net's tokens taken several at once */
    ASSAY_ALL_SWITCHES = (1 << 8) - 1,
};

/* The results for one scored position. Logarithms are natural. */
struct assay_score {
    float nll; /* -log p(target) */
    float base_nll;
    float kld;        /* KL(base || this) */
    int32_t same_top; /* both put the same token first (the lowest id on a tie) */
};

/* Saved operations store these numbers, so a new kind goes last. */
enum assay_op_kind {
    /* out = in, decoded. Makes a stored weight ready. `out` is F32 or the back end's matrix type.
     */
    ASSAY_OP_DECODE,
    /* out[r] (+)= scale * in[indices[r]], decoded. Without indices, in[r]. */
    ASSAY_OP_GATHER,
    /* out[r] (+)= weight * x / sqrt(mean(x^2) + epsilon) + bias, where x is in[r], less its mean if
     * `centre` is set. `in` is F32, and so is an `out` that is added to. */
    ASSAY_OP_NORM,
    /* out (+)= scale * (in weight^T + bias). `in` is a matmul input and `out` is F32. */
    ASSAY_OP_MATMUL,
    /* out = activation(in) * factor; without `factor`, the activation alone. With `head_dim`, a
     * sigmoid or a softplus has one value of `in` for each head of that many in `factor`. */
    ASSAY_OP_ACTIVATE,
    /* For each head of each row, in this order and each step optional: RMS norm, with gain `weight`
     * or none; RoPE; a Hadamard rotation. Then rounding to the type of `out`, which may be a cache
     * type. With `slots`, the result of row r goes to out[slots[r]]. */
    ASSAY_OP_HEADS,
    /* Causal attention of the queries `in` over the operands of `attention`, for each of
     * `sequences`: out = softmax(scale * in k^T) v. Keys and values are first rounded to the
     * queries' type. Query head h uses KV head h / (n_heads / n_kv_heads). With a `cap`, each
     * scaled score s becomes cap * tanh(s / cap). With a `selection`, as SELECT makes it, a query
     * sees only the keys in its row of that, and ignores any entry that is negative or beyond its
     * own position. There is then no window, cap or sink. */
    ASSAY_OP_ATTENTION,
    /* out[r], a struct assay_score, from the logits in[r] and the target indices[r]. Without
     * `base_logits`, only `nll` has meaning. A non-finite logit gives NaN. */
    ASSAY_OP_SCORE,
    /* Fills `routing` from the router's logits `in`, by the rules of `gating`. Each row picks the
     * experts with the largest shares plus `bias`, the lowest on a tie. A pick's weight is its
     * share, over the sum of those picked unless that is `unnormalized`, times its `weight`. */
    ASSAY_OP_ROUTE,
    /* out[p] = x W^T for each pick p. W is that expert's share of the rows of `weight`, and x is
     * the row of `in` for that pick or, if `in` has fewer rows, for its token. `out` is F32. */
    ASSAY_OP_EXPERTS,
    /* out[r] (+)= scale * (the rows of `in` for token r's picks, weighted and summed in order).
     * With `weight`, a pick is weighted by its expert's value there, and not by the routing. */
    ASSAY_OP_COMBINE,
    /* out = in, rounded as `rounding` says. Both are matmul inputs, and both or neither have a
     * guard. But for E4M3 they are any F32, and `in` is rounded in units of `scale`. */
    ASSAY_OP_ROUND,
    /* Adds the square of each value of the matmul input `in` to its column's sum in `out`, and the
     * number of rows to one more sum after those. Sums are doubles. With `routing`, each expert has
     * its own row of `out`, and takes the rows that EXPERTS gives it. */
    ASSAY_OP_SQUARES,
    /* Takes each row of `in` (with `slots`, row slots[r]) into the struct assay_digest
     * out[sequence % out.rows], by the rules of digest.h. Rows are shared evenly among the tokens
     * of `origin`; with no tokens, row r counts as position r of sequence 0. */
    ASSAY_OP_DIGEST,
    /* out = activation(in weight^T) * (in up^T): two MATMULs and their ACTIVATE, with nothing in
     * memory between them. `weight` is the gate's matrix, and `in` and `out` are matmul inputs.
     * With `routing` the matmuls are two EXPERTS, and without `up`, each expert has the rows of
     * both in `weight`. A back end need not have this operation. */
    ASSAY_OP_GATED,
    /* out[t][c] = activation(bias[c] + sum over j of weight[c][j] * in[t - (taps - 1) + j][c]),
     * within each of `sequences`. The activation is SiLU or the identity, and `bias` is optional.
     * With a `dilation`, neighbouring taps are that many tokens apart. `state` has the last rows of
     * each sequence, as far back as the first tap reaches. All are F32. */
    ASSAY_OP_CONVOLVE,
    /* The gated delta rule (Yang and others, 2025), within each of `sequences`. A row of `in` has
     * the heads of q, of k and then of v. Value head h takes q and k, scaled to length 1, from head
     * h % (key heads) or, with `grouped_heads`, h / (value heads / key heads). With the operands of
     * `delta`, g = exp(a[h] * softplus(alpha[h] + dt_bias[h])) and b = sigmoid(beta[h]). The head's
     * matrix S becomes g S + b k^T (v - g k S), and out = scale * q S. `state` has the matrices of
     * each sequence. All are F32.
     * If `alpha` has a value for each channel of the keys, as in Kimi Delta Attention (Kimi Team,
     * 2025), g is a diagonal matrix, and `epsilon` joins the squared lengths of q and k in place of
     * 1e-6. */
    ASSAY_OP_DELTA,
    /* out[r] = factor * H (weight * in[r]), where H is the orthonormal Hadamard transform of each
     * heads.hadamard values. `weight` and `factor` are optional rows of signs. With `head_dim`, the
     * heads of in[r] are first regrouped, by hadamard.h, from tiles of heads.size values. `out` is
     * not `in`, and has its type. */
    ASSAY_OP_HADAMARD,
    /* The selective scan of Mamba-2 (Dao and Gu, 2024), within each of `sequences`. A row of `in`
     * has the heads of x, of head_dim values each, and then the groups of B and of C, of heads.size
     * values each. Neighbouring heads share a group. With the operands of `scan`,
     * t = softplus(dt[h] + dt_bias[h]). The head's matrix S becomes exp(a[h] t) S + t B^T x, and
     * out = C S + d[h] x. `state` has the matrices of each sequence. All are F32. */
    ASSAY_OP_SCAN,
    /* The indexer of DeepSeek Sparse Attention (DeepSeek, 2025), for each of `sequences`. Row r
     * gives each key up to its own the score: sum over heads h of factor[r][h] * relu(in[r][h]
     * k^T). The keys are attention.k, which has one head. out[r] has the positions of the out.cols
     * best, the earliest on a tie, in rising order, and then -1 if there are fewer. A score that is
     * not finite makes the whole row NaN. All but the keys are F32. Without `factor`, heads
     * weigh 1. With heads.size, as in Qwen Sparse Attention, it picks among the finished blocks of
     * that many positions, each by the key at its last. The unfinished block is always taken, so
     * out.cols is one short of a whole number of blocks. */
    ASSAY_OP_SELECT,
    /* out[r][s] = scale * the dot product of part s of in[r] with part s of factor[r], where both
     * have out.cols equal parts. All are F32. */
    ASSAY_OP_DOTS,
    /* Part s of out[r] (+)= scale * sigmoid(g) * in[r], where g is factor[r][s] or, with
     * `signed_root`, sign(g) sqrt(max(|g|, 1e-6)) of that. All are F32. */
    ASSAY_OP_INJECT,
    /* out[r] = the row of attention.k at assay_kvarn_source of row r's position, for each of
     * `sequences`, as KVarN rounds its tile to heads.size bits (kvarn.h). The first tile is not
     * rounded. Keys are rounded `by_channel`, and values by token. `out` is F32, and the cache F16.
     */
    ASSAY_OP_KVARN,
    /* Each run of weight.cols values of in[r] gets an RMS norm, with its own row of `weight` as the
     * gain: several NORMs in one. `in` is F32, and `out` a matmul input. It has no backward pass.
     */
    ASSAY_OP_GROUP_NORM,
    /* out[r] = the mean over s of sigmoid(part s of factor[r]) * (part s of in[r]), where a part
     * has out.cols values. `in` and `out` are matmul inputs, and `factor` is F32. It has no
     * backward pass. */
    ASSAY_OP_MIX,
    ASSAY_OP_LIMIT
};

enum assay_activation {
    ASSAY_SILU,
    ASSAY_GELU, /* the tanh form */
    ASSAY_IDENTITY,
    /* GATED takes none of the rest. */
    ASSAY_SIGMOID,
    ASSAY_SOFT_CAP, /* scale * tanh(x / scale) */
    /* gpt-oss's: x sigmoid(1.702 x) of min(x, 7). `factor` is held within 7, and 1 is added. */
    ASSAY_CLAMPED,
    ASSAY_SOFTPLUS, /* log(1 + exp(scale * x)) / scale */
    /* Step's: min(silu(x), scale). `factor` is held within `scale`. */
    ASSAY_CLAMPED_SILU,
};

/* What llama.cpp makes of a matmul's activations. The last three are 8 bits, with a scale to each
 * block of that many values. E4M3 is for a KV cache. */
enum assay_rounding {
    ASSAY_UNROUNDED,
    ASSAY_TO_F16,
    ASSAY_TO_BF16,
    ASSAY_TO_E4M3,
    ASSAY_IN_32S = 32,
    ASSAY_IN_64S = 64,
    ASSAY_IN_256S = 256,
};

enum {
    ASSAY_MAX_HEAD = 512, /* and every head size is a multiple of 8 */
    ASSAY_MAX_KEY = 576,  /* in ATTENTION alone */
    ASSAY_MAX_DELTA_HEAD = 128,
    ASSAY_MAX_SCAN_STATE = 256, /* the values in a group of B */
    ASSAY_MAX_NORM_GROUPS = 32, /* in GROUP_NORM, each of a multiple of 4 values */
    ASSAY_MAX_TAPS = 8,
    ASSAY_MAX_RECEPTIVE_FIELD = 16, /* tokens from the first tap to the last, with both */
    ASSAY_MAX_HADAMARD = 8192,      /* in HADAMARD */
};

struct assay_heads_settings {
    size_t size;
    /* Row p has the cosine and sine of each pair's angle at position p; row r of `in` is at
     * position indices[r]. Absent for no RoPE. */
    struct assay_view angles;
    size_t nope_dims; /* values before the first pair, which RoPE leaves alone; a multiple of 8 */
    size_t hadamard;  /* rotates each group of this many values; 0 for none */
    bool adjacent;    /* pairs are (2j, 2j + 1) rather than (j, j + pairs) */
    bool signs;  /* makes the rotation a random one, by the signs of signs.h before and after */
    bool normed; /* even without a gain */
    char unused[5];
};

/* The sequences of a batch. */
struct assay_sequences {
    const struct assay_span *spans; /* in the back end's memory */
    size_t span_count;
    size_t most_rows, most_keys; /* at least those of any one span */
    /* A span's row of `state` is its cache_row over this. At position 0 that row is not read, and
     * counts as zeros; without a state, every span is at position 0. */
    size_t context;
};

struct assay_attention {
    /* The KV cache, of any cache type. A head of values may be smaller than a head of keys. */
    struct assay_view k, v;
    /* With a tail: the same keys and values in F16. A query takes its newest `tail` from these. */
    struct assay_view k_recent, v_recent;
    struct assay_view sinks; /* a score for each head, which joins the softmax and has no value */
    size_t tail;             /* keys, the query's own among them */
    size_t window;           /* all the keys that a query sees, counted likewise; 0 for no limit */
};

/* In one that decays by channel, `alpha` and `dt_bias` have a value for each channel of each head,
 * and `a` is a column. */
struct assay_delta {
    struct assay_view alpha, beta; /* [tokens][value heads] */
    struct assay_view a, dt_bias;  /* [value heads] */
};

struct assay_scan {
    struct assay_view dt;      /* [tokens][heads] */
    struct assay_view dt_bias; /* [heads] */
    struct assay_view a, d;    /* [heads][1], as GGUF has them */
};

enum {
    ASSAY_MAX_EXPERTS = 512,
    ASSAY_MAX_GROUPS = 32,
};

enum assay_share {
    ASSAY_BY_SOFTMAX,
    ASSAY_BY_SIGMOID,
    ASSAY_ALL_ALIKE, /* every logit counts as 0, and every share as 1 */
};

struct assay_gating {
    enum assay_share share;
    bool unnormalized;
    char unused[3];
    /* If there are groups, of consecutive experts, only those whose two best add up to the most are
     * picked from. */
    size_t groups, groups_used;
};

static inline bool assay_gating_fits(const struct assay_gating *gating, size_t experts, size_t used)
{
    const size_t groups = gating->groups;
    return (unsigned)gating->share <= ASSAY_ALL_ALIKE &&
           (!groups ||
            (groups <= ASSAY_MAX_GROUPS && experts % groups == 0 && experts / groups >= 2 &&
             gating->groups_used <= groups && gating->groups_used * (experts / groups) >= used));
}

/* Which experts each token uses. Its k-th choice is pick number token * used + k. The arrays are in
 * the back end's memory. */
struct assay_routing {
    size_t experts, used, picks;
    int32_t *expert; /* [picks] */
    float *weight;   /* [picks] */
    int32_t *order;  /* [picks], by expert and then by number */
    int32_t *starts; /* [experts + 1], into `order` */
};

struct assay_kernel_entry;

/* A kind of operation uses only the members that its formula names. The rest are zeros. */
struct assay_op {
    enum assay_op_kind kind;
    unsigned off;     /* the switches that are off */
    const char *name; /* of the weight or the step, for messages */
    long layer;       /* -1 outside the layers */
    struct assay_origin origin;

    /* Shared by several kinds. */
    struct assay_view out, in, weight, bias, state;
    const int32_t *indices, *slots;
    struct assay_sequences sequences;
    struct assay_routing routing;
    union {
        size_t head_dim; /* of queries and keys */
        size_t dilation; /* CONVOLVE; 0 counts as 1 */
    };
    float scale;
    union { /* no kind has both, so a saved operation keeps them in one word */
        float epsilon;
        float cap;
    };
    enum assay_activation activation;
    bool accumulate;

    /* Of one or two kinds each. */
    union {                 /* one word in a saved operation */
        bool centre;        /* NORM */
        bool grouped_heads; /* DELTA */
        bool signed_root;   /* INJECT */
        bool by_channel;    /* KVARN */
    };
    /* Lets a GPU round the F32 operands of its matmuls to BF16. It is for a backward pass. */
    bool bf16;
    char unused[5];
    enum assay_rounding rounding; /* ROUND */
    union {
        struct assay_view factor;    /* ACTIVATE, HADAMARD, SELECT, DOTS, INJECT, MIX */
        struct assay_view selection; /* ATTENTION */
    };
    struct assay_view up;              /* GATED */
    struct assay_view base_logits;     /* SCORE */
    struct assay_heads_settings heads; /* HEADS, HADAMARD, SCAN, SELECT, KVARN */
    struct assay_attention attention;  /* ATTENTION, SELECT, KVARN */
    struct assay_gating gating;        /* ROUTE */
    union {
        struct assay_delta delta; /* DELTA */
        struct assay_scan scan;   /* SCAN */
    };

    /* Set by assay_op_run. */
    const struct assay_kernel_entry *kernel;
    void *workspace;
};

#ifndef __cplusplus
#pragma GCC diagnostic pop
#endif

/* The rows that a DIGEST takes. */
static inline size_t assay_digest_rows(const struct assay_op *op)
{
    return op->slots ? op->origin.count : op->in.rows;
}

/* The weight that a COMBINE on the host gives to a pick. */
static inline float assay_pick_weight(const struct assay_op *op, size_t pick)
{
    const float *by_expert = (const float *)op->weight.data;
    return by_expert ? by_expert[op->routing.expert[pick]] : op->routing.weight[pick];
}

ASSAY_PORTABLE size_t assay_dilation(const struct assay_op *op)
{
    return op->dilation ? op->dilation : 1;
}

/* The number of earlier tokens that a CONVOLVE reaches back over. */
ASSAY_PORTABLE size_t assay_convolve_history(const struct assay_op *op)
{
    return (op->weight.cols - 1) * assay_dilation(op);
}

/* The positions in each block that a SELECT picks, and the most blocks that it picks. */
static inline size_t assay_select_block(const struct assay_op *op)
{
    return op->heads.size ? op->heads.size : 1;
}

static inline size_t assay_select_top_k(const struct assay_op *op)
{
    return (op->out.cols + 1) / assay_select_block(op) - 1;
}

static inline size_t assay_delta_key_heads(const struct assay_op *op)
{
    return (op->in.cols - op->out.cols) / (2 * op->head_dim);
}

ASSAY_HOST_AND_DEVICE bool assay_decays_by_channel(const struct assay_op *op)
{
    return op->delta.alpha.cols == op->out.cols;
}

/* The number of neighbouring value heads that share a key head in a DELTA. */
static inline size_t assay_delta_group(const struct assay_op *op)
{
    return op->grouped_heads ? op->out.cols / op->head_dim / assay_delta_key_heads(op) : 1;
}

/* The position whose rounding a token at `position` brings: one whose tile is sure to be whole. */
ASSAY_HOST_AND_DEVICE size_t assay_kvarn_source(size_t position)
{
    return position < ASSAY_KVARN_TILE ? position : position - ASSAY_KVARN_TILE;
}

static inline bool assay_has_selection(const struct assay_op *op)
{
    return op->selection.data;
}

/* An ATTENTION's cap, for scores that are not yet scaled; 0 for none. */
static inline float assay_unscaled_cap(const struct assay_op *op)
{
    return op->cap != 0 ? op->cap / op->scale : 0;
}

/* The number of values in each head of an ATTENTION's result. */
static inline size_t assay_value_size(const struct assay_op *op)
{
    return op->out.cols / (op->in.cols / op->head_dim);
}

/* One of the two matrices of a GATED, from its first row on. `pitch` gets the number of rows from
 * one expert's to the next's. */
static inline struct assay_view assay_gated_matrix(size_t *pitch, const struct assay_op *op,
                                                   bool second)
{
    struct assay_view view = second && op->up.data ? op->up : op->weight;
    *pitch = op->up.data ? op->out.cols : 2 * op->out.cols;
    if (second && !op->up.data) {
        view.data = (char *)view.data + op->out.cols * view.stride;
        view.rows -= op->out.cols;
    }
    return view;
}

static inline struct assay_origin assay_origin_part(struct assay_origin origin, size_t first,
                                                    size_t count)
{
    return (struct assay_origin){count, origin.places + first, origin.known + first};
}

static inline void *assay_view_row(const struct assay_view *view, size_t row)
{
    return (char *)view->data + row * view->stride;
}

ASSAY_PORTABLE float *assay_floats_at(const struct assay_view *view, size_t row)
{
    return (float *)((char *)view->data + row * view->stride);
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
