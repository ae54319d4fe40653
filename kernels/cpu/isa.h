/* The small single-threaded loops that each instruction set provides. Tiling and threading are
 * written once, around them. Every variant of a loop gives the same bits. */
#ifndef ASSAY_KERNELS_CPU_ISA_H
#define ASSAY_KERNELS_CPU_ISA_H

#include "kernels/ops.h"

enum assay_isa {
    ASSAY_ISA_PLAIN, /* the reference: C alone */
    ASSAY_ISA_AVX2,
    ASSAY_ISA_AVX512,
};

enum {
    ASSAY_TILE_ROWS = 6,
    ASSAY_MAX_PANEL = 64,
};

/* Sums over one row of logits, where x = logit - its row's largest, and y likewise for the base. */
struct assay_logit_sums {
    double exp_x;
    double exp_y;
    double gap; /* exp(y) * (y - x) */
};

struct assay_delta_token {
    float query[ASSAY_MAX_DELTA_HEAD], key[ASSAY_MAX_DELTA_HEAD]; /* both scaled */
    const float *value;
    float decay, rate;
};

struct assay_isa_loops {
    const char *name;
    size_t panel; /* columns in a panel; divides ASSAY_MAX_PANEL */

    /* c[i][j] = fma(scale, s, c[i][j]) for i < ASSAY_TILE_ROWS and j < panel, where s starts at 0
     * and takes s = fma(a[i][k], b[k][j], s) for k = 0, 1, ... depth - 1.
     *   a  row pointers; b  [depth][panel], 64-byte aligned; c  rows `c_stride` floats apart */
    void (*tile)(float *c, size_t c_stride, const float *const *a, const float *b, size_t depth,
                 float scale);

    /* out[k][j] = in[j][k] for j < 8 and k < `cols`, a multiple of 8. Strides count floats. */
    void (*transpose)(float *out, size_t out_stride, const float *in, size_t in_stride,
                      size_t cols);

    /* Rounds each value to the nearest fp16 one. */
    void (*narrow)(float *x, size_t count);

    /* The rest are the loops of loops.h, compiled for this instruction set. */
    void (*activate)(float *out, const float *x, size_t count, enum assay_activation activation,
                     float cap);
    void (*delta_step)(float *out, float *state, const struct assay_delta_token *token,
                       size_t size);
    float (*largest)(const float *x, size_t count);
    float (*exponentiate)(float *x, size_t count, float scale, float largest);
    struct assay_logit_sums (*sum_logits)(const float *logits, float largest, const float *base,
                                          float base_largest, size_t count);
};

extern const struct assay_isa_loops assay_loops_plain, assay_loops_avx2, assay_loops_avx512;

/* The best that this processor has. */
enum assay_isa assay_best_isa(void);

const struct assay_isa_loops *assay_best_loops(void);

/* `isa` must not be above assay_best_isa(). */
const struct assay_isa_loops *assay_loops_of(enum assay_isa isa);

/* Shared by the two vector sets. */
void assay_transpose_avx2(float *out, size_t out_stride, const float *in, size_t in_stride,
                          size_t cols);
void assay_narrow_avx2(float *x, size_t count);

#endif
