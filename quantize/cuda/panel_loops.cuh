/* The two inner loops of encode/panel.h as a GPU thread runs them fastest: in registers, with
 * coefficients loaded 4 at a time. They give the same bits as those of the CPU. */
#ifndef ASSAY_QUANTIZE_CUDA_PANEL_LOOPS_CUH
#define ASSAY_QUANTIZE_CUDA_PANEL_LOOPS_CUH

#include "quantize/encode/encoders.h"

/* x[k] -= residual * coefficients[k], from k = `first` on. `coefficients` is aligned to 16 bytes.
 */
template <int N>
__device__ __forceinline__ void update_held(float (&x)[N], int first, float residual,
                                            const float *coefficients)
{
#pragma unroll
    for (int k = 0; k < N; k += 4) {
        if (k + 3 < first)
            continue;
        const float4 four = __ldg((const float4 *)(coefficients + k));
        x[k] = k >= first ? fmaf(-four.x, residual, x[k]) : x[k];
        x[k + 1] = k + 1 >= first ? fmaf(-four.y, residual, x[k + 1]) : x[k + 1];
        x[k + 2] = k + 2 >= first ? fmaf(-four.z, residual, x[k + 2]) : x[k + 2];
        x[k + 3] = fmaf(-four.w, residual, x[k + 3]);
    }
}

/* try_levels, for one grid and a sub-block of N values. Returns the loss. */
template <int N>
__device__ __forceinline__ float try_held_levels(float *residuals, float *chosen,
                                                 const assay_panel *panel, int at, assay_grid grid,
                                                 struct levels levels)
{
    const float inverse = reciprocal(grid.scale), *w = panel->w + at,
                *corner = panel->coefficients + at * (ASSAY_PANEL + 1);
    float x[N], loss = 0;
#pragma unroll
    for (int j = 0; j < N; j++)
        x[j] = panel->x[at + j] - grid.offset;
#pragma unroll
    for (int j = 0; j < N; j++) {
        const float level = chosen[j] = nearest_level(x[j] * inverse, levels),
                    residual = residuals[j] = fmaf(-level, grid.scale, x[j]);
        loss = fmaf(__ldg(w + j) * residual, residual, loss);
        update_held(x, j + 1, residual, corner + j * ASSAY_PANEL);
    }
    return loss;
}

/* propagate, for a multiple of 8 values and of 8 residuals. */
__device__ __forceinline__ void propagate_held(float *x, int count, const float *residual, int n,
                                               const float *coefficients)
{
    for (int k = 0; k < count; k += 8) {
        float held[8];
#pragma unroll
        for (int i = 0; i < 8; i++)
            held[i] = x[k + i];
#pragma unroll 8
        for (int j = 0; j < n; j++)
            update_held(held, 0, residual[j], coefficients + j * ASSAY_PANEL + k);
#pragma unroll
        for (int i = 0; i < 8; i++)
            x[k + i] = held[i];
    }
}

#endif
