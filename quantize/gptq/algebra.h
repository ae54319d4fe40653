/* Dense matrices in a back end's memory, and a table of the work that GPTQ does on them. The
 * host fills it through OpenBLAS, and the CUDA module through cuBLAS and cuSOLVER. Like operations,
 * the work is queued, and the back end remembers a failure. */
#ifndef ASSAY_QUANTIZE_GPTQ_ALGEBRA_H
#define ASSAY_QUANTIZE_GPTQ_ALGEBRA_H

#include "gguf/portable.h"
#include "kernels/backend.h"

struct assay_matrix {
    float *data;
    size_t rows, cols, stride; /* the stride counts floats */
    bool transposed;           /* as an operand of `gemm`, it stands for its transpose */
};

/* out = kept out + scale in. If `kept` is 0, `out` is not read. */
struct assay_blend {
    struct assay_matrix out;
    struct assay_view in; /* F32, or F16 with or without a guard */
    float kept, scale;
    /* If not 0, each row whose number it divides is multiplied by its square root. */
    size_t sink_every;
    /* If set, row r is the token of picks[r], times weights[picks[r]]. */
    const int32_t *picks;
    const float *weights;
    size_t picks_per_token;
};

/* The columns from `at` on of some rows, to be encoded with GPTQ. If they span several panels, each
 * is encoded on its own. */
struct assay_panel_job {
    const struct assay_type *const *types; /* each takes an equal share of the rows */
    size_t type_count;
    char *out; /* the whole rows */
    size_t out_stride, at;
    struct assay_matrix w;               /* the panel's weights, which become their errors */
    struct assay_matrix moved;           /* the weights, updated for the errors of earlier panels */
    const float *weights, *coefficients; /* see struct assay_panel */
    float *losses;                       /* [panels][rows], which are added to */
    float *unusable;                     /* becomes 1 if a weight is not finite */
};

struct assay_algebra {
    size_t strip_rows, types_at_once; /* that are best given to round_panel */
    /* Loads the libraries. Call it first, on one thread. */
    int (*open)(struct assay_error *err);
    void (*blend)(struct assay_backend *backend, const struct assay_blend *blend);
    /* c = kept c + scale a b */
    void (*gemm)(struct assay_backend *backend, struct assay_matrix c, float kept, float scale,
                 struct assay_matrix a, struct assay_matrix b);
    /* c += scale a a^T, in the upper triangle alone */
    void (*add_square)(struct assay_backend *backend, struct assay_matrix c, float scale,
                       struct assay_matrix a);
    /* c += a^T b, on tensor cores. It first rounds both to BF16, in `room`, which has space for
     * assay_bf16_bytes of each. If they are one matrix, only the upper triangle of c has meaning.
     * NULL on the host. */
    void (*add_rounded_products)(struct assay_backend *backend, struct assay_matrix c,
                                 struct assay_matrix a, struct assay_matrix b, void *room);
    /* For the symmetric h, at most a panel wide, finds the upper triangular u with u^T u = h^-1. It
     * reads the upper triangle. If h is not positive definite, u is not finite. */
    void (*inverse_root)(struct assay_backend *backend, struct assay_matrix u,
                         struct assay_matrix h);
    void (*round_panel)(struct assay_backend *backend, const struct assay_panel_job *job);
};

/* OpenBLAS gets one thread, and the work is cut into fixed tiles for assay's own threads, so no
 * result depends on how many there are. */
extern const struct assay_algebra assay_host_algebra;

/* Where row `r` of a blend comes from. It multiplies `*factor` by what that row is to get. */
ASSAY_PORTABLE size_t assay_blended_row(float *factor, const struct assay_blend *blend, size_t r)
{
    const size_t from = blend->picks ? (size_t)blend->picks[r] / blend->picks_per_token : r;
    if (blend->picks)
        *factor *= blend->weights[blend->picks[r]];
    if (blend->sink_every && from % blend->sink_every == 0)
        *factor *= sqrtf((float)blend->sink_every);
    if (blend->in.row_scale)
        *factor *= blend->in.row_scale[from];
    return from;
}

static inline float *assay_matrix_row(struct assay_matrix m, size_t row)
{
    return m.data + row * m.stride;
}

static inline struct assay_matrix assay_matrix_at(void *data, size_t rows, size_t cols)
{
    const struct assay_matrix m = {(float *)data, rows, cols, cols, false};
    return m;
}

static inline struct assay_matrix assay_matrix_part(struct assay_matrix m, size_t row, size_t col,
                                                    size_t rows, size_t cols)
{
    m.data = assay_matrix_row(m, row) + col;
    m.rows = rows;
    m.cols = cols;
    return m;
}

/* As a column. */
static inline struct assay_matrix assay_diagonal(struct assay_matrix m)
{
    m.cols = 1;
    m.stride++;
    return m;
}

static inline struct assay_matrix assay_transposed(struct assay_matrix m)
{
    m.transposed = !m.transposed;
    return m;
}

/* The values from one row of a copy in BF16 to the next, and the size of that copy. */
static inline size_t assay_bf16_stride(struct assay_matrix m)
{
    return assay_round_up(m.cols, 8);
}

static inline size_t assay_bf16_bytes(struct assay_matrix m)
{
    return m.rows * assay_bf16_stride(m) * sizeof(uint16_t);
}

/* The length of the sums in a matmul that has `a` on its left. */
static inline int assay_depth_of(struct assay_matrix a)
{
    return (int)(a.transposed ? a.rows : a.cols);
}

#endif
