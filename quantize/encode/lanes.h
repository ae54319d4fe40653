/* The inner loops of encoding with feedback, which each instruction set's file compiles. */
#ifndef ASSAY_QUANTIZE_ENCODE_LANES_H
#define ASSAY_QUANTIZE_ENCODE_LANES_H

#include "quantize/encode/feedback.h"
#include "quantize/encode/search.h"

/* One run, rounded on a grid to each lane. */
struct assay_lanes {
    float scale[LANES], offset[LANES], loss[LANES];
    float left[ASSAY_PANEL][LANES], level[ASSAY_PANEL][LANES];
};

struct assay_feedback_loops {
    /* Rounds `n` values from `at` on, each moved by what was left of those before it in the run. */
    void (*try_grids)(struct assay_lanes *restrict t, const struct assay_panel *panel, int at,
                      int n, struct levels levels);
    /* Moves the `count` values `x` by the `n` that were `left`. `pulls` is at the first of each. */
    void (*carry)(float *restrict x, int count, const float *left, int n, const float *pulls);
};

extern const struct assay_feedback_loops assay_feedback_plain, assay_feedback_avx2,
    assay_feedback_avx512;

ASSAY_PORTABLE void try_levels(struct assay_lanes *restrict t, const struct assay_panel *panel,
                               int at, int n, struct levels levels)
{
    float inverse[LANES], loss[LANES] = {0};
    EACH_LANE
    for (int c = 0; c < LANES; c++)
        inverse[c] = reciprocal(t->scale[c]);
    for (int j = 0; j < n; j++)
        for (int c = 0; c < LANES; c++)
            t->left[j][c] = panel->x[at + j] - t->offset[c];
    for (int j = 0; j < n; j++) {
        const float w = panel->w[at + j], *pulls = panel->pulls + (at + j) * ASSAY_PANEL + at;
        float left[LANES];
        EACH_LANE
        for (int c = 0; c < LANES; c++) {
            t->level[j][c] = nearest_level(t->left[j][c] * inverse[c], levels);
            left[c] = t->left[j][c] = fmaf(-t->level[j][c], t->scale[c], t->left[j][c]);
            loss[c] = fmaf(w * left[c], left[c], loss[c]);
        }
        for (int k = j + 1; k < n; k++) {
            const float pull = -pulls[k];
            EACH_LANE
            for (int c = 0; c < LANES; c++)
                t->left[k][c] = fmaf(pull, left[c], t->left[k][c]);
        }
    }
    memcpy(t->loss, loss, sizeof loss);
}

/* Each kind of levels gets a loop of its own. */
static inline void try_grids(struct assay_lanes *restrict t, const struct assay_panel *panel,
                             int at, int n, struct levels levels)
{
    if (levels.kind == IQ4)
        try_levels(t, panel, at, n, levels_of(IQ4, 0, 0));
    else if (levels.kind == FP4)
        try_levels(t, panel, at, n, levels_of(FP4, 0, 0));
    else
        try_levels(t, panel, at, n, levels_of(EVEN, levels.low, levels.high));
}

static inline void carry(float *restrict x, int count, const float *left, int n, const float *pulls)
{
    for (int j = 0; j < n; j++, pulls += ASSAY_PANEL) {
        const float push = -left[j];
        EACH_LANE
        for (int k = 0; k < count; k++)
            x[k] = fmaf(push, pulls[k], x[k]);
    }
}

#endif
