/* Encoding one row of a panel with feedback. Each instruction set's file compiles it, and so does
 * the GPU's; all write the same bytes. */
#ifndef ASSAY_QUANTIZE_ENCODE_PANEL_H
#define ASSAY_QUANTIZE_ENCODE_PANEL_H

#include <stdalign.h>

#include "quantize/encode/encoders.h"

enum {
    LONGEST_CODED_RUN = 32,
/* Grids that are tried side by side. A GPU thread has no vectors, and little stack. */
#ifdef __CUDACC__
    ABREAST = 1,
#else
    ABREAST = LANES,
#endif
};

struct any_block {
    alignas(16) char bytes[210];
};

/* The run in hand. */
struct run {
    const struct assay_encoder *encoder;
    struct assay_panel *panel;
    struct any_block block;
    int s, at; /* its number in the block, and its first value in the panel */
};

/* That run, rounded on a grid to each lane. */
struct roundings {
    float scale[ABREAST], offset[ABREAST], loss[ABREAST];
    float left[ASSAY_PANEL][ABREAST], level[ASSAY_PANEL][ABREAST];
};

/* Each value is moved by what was left of those before it in the run. */
ASSAY_PORTABLE void try_levels(struct roundings *restrict t, const struct assay_panel *panel,
                               int at, int n, struct levels levels)
{
    float inverse[ABREAST], loss[ABREAST] = {0};
    EACH_LANE
    for (int c = 0; c < ABREAST; c++)
        inverse[c] = reciprocal(t->scale[c]);
    for (int j = 0; j < n; j++)
        for (int c = 0; c < ABREAST; c++)
            t->left[j][c] = panel->x[at + j] - t->offset[c];
    for (int j = 0; j < n; j++) {
        const float w = panel->w[at + j], *pulls = panel->pulls + (at + j) * ASSAY_PANEL + at;
        float left[ABREAST];
        EACH_LANE
        for (int c = 0; c < ABREAST; c++) {
            t->level[j][c] = nearest_level(t->left[j][c] * inverse[c], levels);
            left[c] = t->left[j][c] = fmaf(-t->level[j][c], t->scale[c], t->left[j][c]);
            loss[c] = fmaf(w * left[c], left[c], loss[c]);
        }
        for (int k = j + 1; k < n; k++) {
            const float pull = -pulls[k];
            EACH_LANE
            for (int c = 0; c < ABREAST; c++)
                t->left[k][c] = fmaf(pull, left[c], t->left[k][c]);
        }
    }
    memcpy(t->loss, loss, sizeof loss);
}

/* Moves the `count` values `x` by the `n` that were `left`, which lie `step` apart. `pulls` is at
 * the first of each. */
ASSAY_PORTABLE void carry(float *restrict x, int count, const float *left, int step, int n,
                          const float *pulls)
{
    for (int j = 0; j < n; j++, pulls += ASSAY_PANEL) {
        const float push = -left[j * step];
        EACH_LANE
        for (int k = 0; k < count; k++)
            x[k] = fmaf(push, pulls[k], x[k]);
    }
}

/* The same for the rest of the panel, once the run is done. */
ASSAY_PORTABLE void carry_on(const struct run *run, const float *left, int step)
{
    const int length = run->encoder->form.length, end = run->at + length;
    carry(run->panel->x + end, run->panel->count - end, left, step, length,
          run->panel->pulls + run->at * ASSAY_PANEL + end);
}

/* With an offset, the lanes are 4 scales by 4 offsets; a second round leans the other way. */
ASSAY_PORTABLE struct assay_steps steps_of(int lane, bool has_offset, int round)
{
    const int lean = round % 2 ? -1 : 1;
    const struct assay_steps steps = {has_offset ? lean * (lane % 4 - 1) : lane - 7,
                                      has_offset ? lean * (lane / 4 - 1) : 0};
    return steps;
}

/* Tries the lanes from `first` on. Each kind of levels gets a loop of its own. */
ASSAY_PORTABLE void try_grids(struct roundings *restrict t, const struct run *run, int first,
                              int round)
{
    const struct assay_run_form *form = &run->encoder->form;
    for (int c = 0; c < ABREAST; c++) {
        struct any_block trial = run->block;
        const struct assay_grid grid =
            form->move(&trial, run->s, steps_of(first + c, form->has_offset, round));
        t->scale[c] = grid.scale;
        t->offset[c] = grid.offset;
    }
    if (form->levels.kind == IQ4)
        try_levels(t, run->panel, run->at, form->length, levels_of(IQ4, 0, 0));
    else if (form->levels.kind == FP4)
        try_levels(t, run->panel, run->at, form->length, levels_of(FP4, 0, 0));
    else
        try_levels(t, run->panel, run->at, form->length,
                   levels_of(EVEN, form->levels.low, form->levels.high));
}

ASSAY_PORTABLE float round_levels(struct run *run)
{
    const struct assay_run_form *form = &run->encoder->form;
    const int rounds = form->has_offset ? 2 : 1;
    struct roundings t;
    int best = 0;
    for (int round = 0; round < rounds; round++) {
        float losses[LANES];
        for (int first = 0; first < LANES; first += ABREAST) {
            try_grids(&t, run, first, round);
            memcpy(losses + first, t.loss, sizeof t.loss);
        }
        best = best_lane(losses, LANES);
        if (ABREAST == 1 && round == rounds - 1) /* a later lane has taken its place */
            try_grids(&t, run, best, round);
        form->move(&run->block, run->s, steps_of(best, form->has_offset, round));
    }
    best %= ABREAST;
    float *x = run->panel->x + run->at;
    for (int j = 0; j < form->length; j++)
        x[j] = t.level[j][best] * t.scale[best] + t.offset[best];
    for (int i = 0; i < form->length; i += 8)
        run->encoder->code(&run->block, x + i, run->panel->w + run->at + i,
                           (run->s * form->length + i) / 8);
    carry_on(run, &t.left[0][0] + best, ABREAST);
    return t.loss[best];
}

/* What is left of the first `n` of a group's values `x`, given their `points`; the rest are moved.
 */
ASSAY_PORTABLE void leave(float *left, const float *x, const float *points, int n,
                          const float *pulls)
{
    memcpy(left, x, 8 * sizeof *x);
    for (int j = 0; j < n; j++) {
        left[j] -= points[j];
        for (int k = j + 1; k < 8; k++)
            left[k] -= left[j] * pulls[j * ASSAY_PANEL + k];
    }
}

/* The run, coded with one scale. */
struct coding {
    struct any_block block;
    float points[LONGEST_CODED_RUN], left[LONGEST_CODED_RUN], loss;
};

ASSAY_PORTABLE void try_points(struct coding *t, const struct run *run, int by)
{
    const struct assay_run_form *form = &run->encoder->form;
    const struct assay_steps steps = {by, 0};
    float x[LONGEST_CODED_RUN];
    for (int j = 0; j < form->length; j++)
        x[j] = run->panel->x[run->at + j];
    t->block = run->block;
    t->loss = 0;
    form->move(&t->block, run->s, steps);
    for (int i = 0; i < form->length; i += 8) {
        const int g = (run->s * form->length + i) / 8;
        const float *w = run->panel->w + run->at + i,
                    *pulls = run->panel->pulls + (run->at + i) * (ASSAY_PANEL + 1);
        float *points = t->points + i, *left = t->left + i, moved[8];
        run->encoder->code(&t->block, x + i, w, g);
        form->decode(points, &t->block, g);
        if (form->dims == 4) { /* the second point is chosen again, to make up for the first */
            leave(moved, x + i, points, 4, pulls);
            memcpy(moved, x + i, 4 * sizeof *x);
            run->encoder->code(&t->block, moved, w, g);
            form->decode(points, &t->block, g);
        }
        leave(left, x + i, points, 8, pulls);
        carry(x + i + 8, form->length - i - 8, left, 1, 8, pulls + 8);
        for (int j = 0; j < 8; j++)
            t->loss += w[j] * left[j] * left[j];
    }
}

ASSAY_PORTABLE float round_points(struct run *run)
{
    struct coding best, trial;
    try_points(&best, run, 0);
    for (int by = -1; by <= 1; by += 2) {
        try_points(&trial, run, by);
        if (trial.loss < best.loss)
            best = trial;
    }
    run->block = best.block;
    for (int j = 0; j < run->encoder->form.length; j++)
        run->panel->x[run->at + j] = best.points[j];
    carry_on(run, best.left, 1);
    return best.loss;
}

ASSAY_PORTABLE float encode_panel(void *out, const struct assay_encoder *encoder,
                                  struct assay_panel *panel)
{
    const int length = encoder->form.length, weights = panel->block_weights;
    struct run run;
    run.encoder = encoder;
    run.panel = panel;
    float loss = 0;
    for (run.at = 0; run.at < panel->count; run.at += length) {
        float *x = panel->x + run.at;
        run.s = run.at % weights / length;
        for (int i = 0; i < (run.s ? length : weights); i++)
            x[i] = clamp(x[i], -ASSAY_LARGEST_WEIGHT, ASSAY_LARGEST_WEIGHT);
        if (run.s == 0) {
            memset(&run.block, 0, sizeof run.block);
            encoder->fit(&run.block, x, panel->w + run.at);
        }
        loss += encoder->form.dims ? round_points(&run) : round_levels(&run);
        if ((run.at + length) % weights == 0)
            memcpy((char *)out + run.at / weights * panel->block_bytes, &run.block,
                   (size_t)panel->block_bytes);
    }
    return loss;
}

#endif
