/* Encoding one row of a panel with GPTQ. Each instruction set's file compiles it, and so does
 * the GPU's; all write the same bytes. The panel is common to a team, and all else is a member's
 * own. */
#ifndef ASSAY_QUANTIZE_ENCODE_PANEL_H
#define ASSAY_QUANTIZE_ENCODE_PANEL_H

#include "quantize/encode/encoders.h"
#include "quantize/encode/team.h"
#ifdef __CUDACC__
#include "quantize/cuda/panel_loops.cuh"
#endif

enum {
    LONGEST_CODED_SUB_BLOCK = 32,
    LARGEST_CODED_BLOCK = 112, /* in bytes */
    GRID_LANES = LANES / TEAM, /* grids that a member tries side by side */
};

/* The sub-block that is being encoded. */
struct sub_block {
    const struct assay_encoder *encoder;
    struct assay_panel *panel;
    int s, at; /* its number in the block, and its first value in the panel */
};

/* That sub-block, rounded on one grid in each lane. */
struct roundings {
    float scale[GRID_LANES], offset[GRID_LANES], loss[GRID_LANES];
    float residual[ASSAY_PANEL][GRID_LANES], level[ASSAY_PANEL][GRID_LANES];
};

/* Each value is updated by the residuals of the values before it in the sub-block. */
ASSAY_PORTABLE void try_levels(struct roundings *restrict t, const struct assay_panel *panel,
                               int at, int n, struct levels levels)
{
#ifdef __CUDACC__
    if (n == 16 || n == 32) {
        const assay_grid grid = {t->scale[0], t->offset[0]};
        t->loss[0] =
            n == 16 ? try_held_levels<16>(t->residual[0], t->level[0], panel, at, grid, levels)
                    : try_held_levels<32>(t->residual[0], t->level[0], panel, at, grid, levels);
        return;
    }
#endif
    float inverse[GRID_LANES], loss[GRID_LANES] = {0};
    EACH_LANE
    for (int c = 0; c < GRID_LANES; c++)
        inverse[c] = reciprocal(t->scale[c]);
    for (int j = 0; j < n; j++)
        for (int c = 0; c < GRID_LANES; c++)
            t->residual[j][c] = panel->x[at + j] - t->offset[c];
    for (int j = 0; j < n; j++) {
        const float w = panel->w[at + j],
                    *coefficients = panel->coefficients + (at + j) * ASSAY_PANEL + at;
        float residual[GRID_LANES];
        EACH_LANE
        for (int c = 0; c < GRID_LANES; c++) {
            t->level[j][c] = nearest_level(t->residual[j][c] * inverse[c], levels);
            residual[c] = t->residual[j][c] = fmaf(-t->level[j][c], t->scale[c], t->residual[j][c]);
            loss[c] = fmaf(w * residual[c], residual[c], loss[c]);
        }
        for (int k = j + 1; k < n; k++) {
            const float coefficient = -coefficients[k];
            EACH_LANE
            for (int c = 0; c < GRID_LANES; c++)
                t->residual[k][c] = fmaf(coefficient, residual[c], t->residual[k][c]);
        }
    }
    memcpy(t->loss, loss, sizeof loss);
}

/* Updates the `count` values `x` by `n` residuals. `coefficients` is at the first residual and the
 * first value. */
ASSAY_PORTABLE void propagate(float *restrict x, int count, const float *residual, int n,
                              const float *coefficients)
{
#ifdef __CUDACC__
    propagate_held(x, count, residual, n, coefficients);
#else
    for (int j = 0; j < n; j++, coefficients += ASSAY_PANEL) {
        const float negated = -residual[j];
        EACH_LANE
        for (int k = 0; k < count; k++)
            x[k] = fmaf(negated, coefficients[k], x[k]);
    }
#endif
}

/* Updates the rest of the panel by its `residuals`, once the sub-block is done. */
ASSAY_PORTABLE void propagate_to_panel(const struct sub_block *sub_block)
{
    struct assay_panel *panel = sub_block->panel;
    const int length = sub_block->encoder->form.length, end = sub_block->at + length,
              rest = panel->count - end, share = (rest / 8 + TEAM - 1) / TEAM * 8,
              skipped = member() * share, first = end + skipped;
    if (skipped < rest)
        propagate(panel->x + first, share < rest - skipped ? share : rest - skipped,
                  panel->residuals, length,
                  panel->coefficients + sub_block->at * ASSAY_PANEL + first);
    team_barrier();
}

/* With an offset, the lanes are 4 scales by 4 offsets; a second round steps the other way. */
ASSAY_PORTABLE struct assay_steps steps_of(int lane, bool has_offset, int round, bool is_trial)
{
    const int direction = round % 2 ? -1 : 1;
    const struct assay_steps steps = {has_offset ? direction * (lane % 4 - 1) : lane - 7,
                                      has_offset ? direction * (lane / 4 - 1) : 0, is_trial};
    return steps;
}

/* Tries this member's lanes. Each kind of levels gets a loop of its own. */
ASSAY_PORTABLE void try_grids(struct roundings *restrict t, const struct sub_block *sub_block,
                              int round)
{
    const struct assay_sub_block_form *form = &sub_block->encoder->form;
    for (int c = 0; c < GRID_LANES; c++) {
        const struct assay_grid grid =
            form->move(&sub_block->panel->block, sub_block->s,
                       steps_of(member() * GRID_LANES + c, form->has_offset, round, true));
        t->scale[c] = grid.scale;
        t->offset[c] = grid.offset;
    }
    if (form->levels.kind == IQ4)
        try_levels(t, sub_block->panel, sub_block->at, form->length, levels_of(IQ4, 0, 0));
    else if (form->levels.kind == FP4)
        try_levels(t, sub_block->panel, sub_block->at, form->length, levels_of(FP4, 0, 0));
    else
        try_levels(t, sub_block->panel, sub_block->at, form->length,
                   levels_of(EVEN, form->levels.low, form->levels.high));
}

/* Gives the panel the values and the residuals of one of this member's lanes. */
ASSAY_PORTABLE void keep_lane(const struct sub_block *sub_block, const struct roundings *t,
                              int lane)
{
    const int length = sub_block->encoder->form.length;
    struct assay_panel *panel = sub_block->panel;
    for (int j = 0; j < length; j++) {
        panel->x[sub_block->at + j] = t->level[j][lane] * t->scale[lane] + t->offset[lane];
        if (length < ASSAY_PANEL)
            panel->residuals[j] = t->residual[j][lane];
    }
}

/* Moves the block's scale to the best grid, and rounds the sub-block on it. Returns the loss. */
ASSAY_PORTABLE float choose_grid(const struct sub_block *sub_block)
{
    const struct assay_sub_block_form *form = &sub_block->encoder->form;
    const int rounds = form->has_offset ? 2 : 1;
    float loss = 0;
    KEEP_LOOP
    for (int round = 0; round < rounds; round++) {
        struct roundings t;
        float losses[LANES];
        try_grids(&t, sub_block, round);
        get_items(losses, t.loss, sizeof t.loss, TEAM);
        const int best = best_lane(losses, LANES);
        loss = in_lane(losses, best, LANES);
        team_barrier();
        if (round == rounds - 1 && member() == best / GRID_LANES)
            keep_lane(sub_block, &t, best % GRID_LANES);
        if (member() == 0)
            form->move(&sub_block->panel->block, sub_block->s,
                       steps_of(best, form->has_offset, round, false));
        team_barrier();
    }
    return loss;
}

ASSAY_PORTABLE float round_levels(const struct sub_block *sub_block)
{
    struct assay_panel *panel = sub_block->panel;
    const int length = sub_block->encoder->form.length;
    const float loss = choose_grid(sub_block);
    if (member() != 0)
        return loss;
    KEEP_LOOP
    for (int i = sub_block->at; i < sub_block->at + length; i += 8)
        sub_block->encoder->code(&panel->block, panel->x + i, panel->w + i,
                                 i % panel->block_weights / 8);
    return loss;
}

/* The residuals of the first `n` of a group's values `x`, given their `points`. The other values
 * are updated. */
ASSAY_PORTABLE void group_residuals(float *residual, const float *x, const float *points, int n,
                                    const float *coefficients)
{
    memcpy(residual, x, 8 * sizeof *x);
    for (int j = 0; j < n; j++) {
        residual[j] -= points[j];
        for (int k = j + 1; k < 8; k++)
            residual[k] -= residual[j] * coefficients[j * ASSAY_PANEL + k];
    }
}

/* The sub-block, coded with one scale. */
struct coding {
    alignas(16) char block[LARGEST_CODED_BLOCK];
    float points[LONGEST_CODED_SUB_BLOCK];
    float x[LONGEST_CODED_SUB_BLOCK]; /* the values, which become their residuals */
};

/* By words, since nvcc would copy single bytes. */
ASSAY_PORTABLE void copy_coded_block(void *to, const void *from)
{
    ASSAY_UNROLL
    for (int at = 0; at < LARGEST_CODED_BLOCK; at += 4) {
        uint32_t word;
        memcpy(&word, (const char *)__builtin_assume_aligned(from, 16) + at, 4);
        memcpy((char *)__builtin_assume_aligned(to, 16) + at, &word, 4);
    }
}

/* Returns the loss. */
ASSAY_PORTABLE float try_points(struct coding *t, const struct sub_block *sub_block, int by)
{
    const struct assay_sub_block_form *form = &sub_block->encoder->form;
    const struct assay_steps steps = {by, 0, false};
    for (int j = 0; j < form->length; j++)
        t->x[j] = sub_block->panel->x[sub_block->at + j];
    copy_coded_block(t->block, &sub_block->panel->block);
    float loss = 0;
    form->move(t->block, sub_block->s, steps);
    KEEP_LOOP
    for (int i = 0; i < form->length; i += 8) {
        const int g = (sub_block->s * form->length + i) / 8;
        const float *w = sub_block->panel->w + sub_block->at + i,
                    *coefficients =
                        sub_block->panel->coefficients + (sub_block->at + i) * (ASSAY_PANEL + 1);
        float *points = t->points + i, *x = t->x + i, residual[8];
        sub_block->encoder->code(t->block, x, w, g);
        form->decode(points, t->block, g);
        if (form->dims == 4) { /* the second point is chosen again, to make up for the first */
            float moved[8];
            group_residuals(moved, x, points, 4, coefficients);
            memcpy(moved, x, 4 * sizeof *x);
            sub_block->encoder->code(t->block, moved, w, g);
            form->decode(points, t->block, g);
        }
        group_residuals(residual, x, points, 8, coefficients);
        propagate(x + 8, form->length - i - 8, residual, 8, coefficients + 8);
        for (int j = 0; j < 8; j++) {
            loss += w[j] * residual[j] * residual[j];
            x[j] = residual[j];
        }
    }
    return loss;
}

/* Tries the fitted scale, the one below and the one above. */
ASSAY_PORTABLE float round_points(const struct sub_block *sub_block)
{
    enum {
        TRIES = 3,
        AT_ONCE = TEAM / SCANNERS,
        EACH = (TRIES + AT_ONCE - 1) / AT_ONCE,
    };
    struct assay_panel *panel = sub_block->panel;
    struct coding tries[EACH];
    float own_losses[EACH] = {0}, losses[TRIES];
    for (int i = member() / SCANNERS; i < TRIES; i += AT_ONCE)
        own_losses[i / AT_ONCE] = try_points(&tries[i / AT_ONCE], sub_block, i ? 2 * i - 3 : 0);
    for (int i = 0; i < TRIES; i++) {
        losses[i] = own_losses[i / AT_ONCE];
        copy_from_member(&losses[i], sizeof *losses, i * SCANNERS);
    }
    const int best = best_lane(losses, TRIES);
    team_barrier();
    if (member() / SCANNERS == best % AT_ONCE) {
        const struct coding *chosen = &tries[best / AT_ONCE];
        if (member() % SCANNERS == 0)
            copy_coded_block(&panel->block, chosen->block);
        for (int j = member() % SCANNERS; j < sub_block->encoder->form.length; j += SCANNERS) {
            panel->x[sub_block->at + j] = chosen->points[j];
            panel->residuals[j] = chosen->x[j];
        }
    }
    team_barrier();
    return in_lane(losses, best, TRIES);
}

/* Each member fits a block of its own. A pointer to the panel's for one and to a dummy for the rest
 * would not do: CUDA 13.0's compiler drops the stores through it. */
ASSAY_PORTABLE void start_block(const struct sub_block *sub_block)
{
    struct assay_panel *panel = sub_block->panel;
    struct assay_any_block block = {{0}};
    sub_block->encoder->fit(&block, panel->x + sub_block->at, panel->w + sub_block->at);
    if (member() == 0)
        panel->block = block;
    team_barrier();
}

ASSAY_PORTABLE float encode_panel(void *out, const struct assay_encoder *encoder,
                                  struct assay_panel *panel)
{
    const int length = encoder->form.length, weights = panel->block_weights;
    struct sub_block sub_block = {encoder, panel, 0, 0};
    float loss = 0;
    for (; sub_block.at < panel->count; sub_block.at += length) {
        float *x = panel->x + sub_block.at;
        sub_block.s = sub_block.at % weights / length;
        for (int i = member(); i < (sub_block.s ? length : weights); i += TEAM)
            x[i] = clamp(x[i], -ASSAY_LARGEST_WEIGHT, ASSAY_LARGEST_WEIGHT);
        team_barrier();
        if (sub_block.s == 0)
            start_block(&sub_block);
        loss += encoder->form.dims ? round_points(&sub_block) : round_levels(&sub_block);
        propagate_to_panel(&sub_block);
        char *stored = (char *)out + sub_block.at / weights * panel->block_bytes;
        if ((sub_block.at + length) % weights == 0)
            for (int i = member(); i < panel->block_bytes; i += TEAM)
                stored[i] = panel->block.bytes[i];
    }
    return loss;
}

#endif
