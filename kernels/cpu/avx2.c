/* The loops for AVX2 with FMA and F16C. A tile is 6 rows of 2 vectors. */
#include <immintrin.h>

#include "kernels/cpu/loops.h"

enum {
    VECTORS = 2,
    PANEL = 8 * VECTORS
};

static void tile(float *c, size_t c_stride, const float *const *a, const float *b, size_t depth,
                 float scale)
{
    __m256 sums[ASSAY_TILE_ROWS][VECTORS];
    for (size_t i = 0; i < ASSAY_TILE_ROWS; i++) {
        __builtin_prefetch(c + i * c_stride, 1);
        sums[i][0] = sums[i][1] = _mm256_setzero_ps();
    }
#pragma GCC unroll 4
    for (size_t k = 0; k < depth; k++, b += PANEL) {
        __m256 left = _mm256_load_ps(b), right = _mm256_load_ps(b + 8);
#pragma GCC unroll 6
        for (size_t i = 0; i < ASSAY_TILE_ROWS; i++) {
            __m256 x = _mm256_set1_ps(a[i][k]);
            sums[i][0] = _mm256_fmadd_ps(x, left, sums[i][0]);
            sums[i][1] = _mm256_fmadd_ps(x, right, sums[i][1]);
        }
    }
#pragma GCC unroll 6
    for (size_t i = 0; i < ASSAY_TILE_ROWS; i++)
        for (size_t v = 0; v < VECTORS; v++) {
            float *to = c + i * c_stride + 8 * v;
            _mm256_storeu_ps(
                to, _mm256_fmadd_ps(_mm256_set1_ps(scale), sums[i][v], _mm256_loadu_ps(to)));
        }
}

void assay_transpose_avx2(float *out, size_t out_stride, const float *in, size_t in_stride,
                          size_t cols)
{
    /* Rows j and j + 4 share a vector, so that two 4-by-4 transposes run side by side. */
    for (size_t k = 0; k < cols; k += 4) {
        __m256 rows[4];
        for (size_t j = 0; j < 4; j++)
            rows[j] = _mm256_loadu2_m128(in + (j + 4) * in_stride + k, in + j * in_stride + k);
        __m256 low01 = _mm256_unpacklo_ps(rows[0], rows[1]);
        __m256 low23 = _mm256_unpacklo_ps(rows[2], rows[3]);
        __m256 high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
        __m256 high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
        _mm256_storeu_ps(out + k * out_stride, _mm256_shuffle_ps(low01, low23, 0x44));
        _mm256_storeu_ps(out + (k + 1) * out_stride, _mm256_shuffle_ps(low01, low23, 0xee));
        _mm256_storeu_ps(out + (k + 2) * out_stride, _mm256_shuffle_ps(high01, high23, 0x44));
        _mm256_storeu_ps(out + (k + 3) * out_stride, _mm256_shuffle_ps(high01, high23, 0xee));
    }
}

void assay_narrow_avx2(float *x, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(x + i), _MM_FROUND_TO_NEAREST_INT);
        _mm256_storeu_ps(x + i, _mm256_cvtph_ps(halves));
    }
    for (; i < count; i++)
        x[i] = assay_from_f16(assay_to_f16(x[i]));
}

const struct assay_isa_loops assay_loops_avx2 = {
    "AVX2",   PANEL,      tile,    assay_transpose_avx2, assay_narrow_avx2,
    activate, delta_step, largest, exponentiate,         sum_logits,
};
