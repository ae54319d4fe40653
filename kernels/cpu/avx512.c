/* The loops for AVX-512. A tile is 6 rows of 4 vectors. */
#include <immintrin.h>

#include "kernels/cpu/loops.h"

enum {
    VECTORS = 4,
    PANEL = 16 * VECTORS
};

static void tile(float *c, size_t c_stride, const float *const *a, const float *b, size_t depth,
                 float scale)
{
    __m512 sums[ASSAY_TILE_ROWS][VECTORS];
#pragma GCC unroll 6
    for (size_t i = 0; i < ASSAY_TILE_ROWS; i++)
        for (size_t v = 0; v < VECTORS; v++) {
            __builtin_prefetch(c + i * c_stride + 16 * v, 1);
            sums[i][v] = _mm512_setzero_ps();
        }
    for (size_t k = 0; k < depth; k++, b += PANEL) {
#pragma GCC unroll 6
        for (size_t i = 0; i < ASSAY_TILE_ROWS; i++) {
            __m512 x = _mm512_set1_ps(a[i][k]);
            for (size_t v = 0; v < VECTORS; v++)
                sums[i][v] = _mm512_fmadd_ps(x, _mm512_load_ps(b + 16 * v), sums[i][v]);
        }
    }
#pragma GCC unroll 6
    for (size_t i = 0; i < ASSAY_TILE_ROWS; i++)
        for (size_t v = 0; v < VECTORS; v++) {
            float *to = c + i * c_stride + 16 * v;
            _mm512_storeu_ps(
                to, _mm512_fmadd_ps(_mm512_set1_ps(scale), sums[i][v], _mm512_loadu_ps(to)));
        }
}

const struct assay_isa_loops assay_loops_avx512 = {
    "AVX-512", PANEL,      tile,    assay_transpose_avx2, assay_narrow_avx2,
    activate,  delta_step, largest, exponentiate,         sum_logits,
};
