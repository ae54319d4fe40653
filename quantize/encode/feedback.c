#include "quantize/encode/feedback.h"

#include "config.h"
#include "quantize/encode/encoders.h"
#include "quantize/encode/lanes.h"
#include "quantize/encode/runs.h"

enum {
    LONGEST_BLOCK = 210, /* bytes */
    LONGEST_CODED_RUN = 32,
};

static const struct assay_feedback_loops *const loops_of[] = {
    [ASSAY_ISA_PLAIN] = &assay_feedback_plain,
#if ASSAY_WITH_X86
    [ASSAY_ISA_AVX2] = &assay_feedback_avx2,
    [ASSAY_ISA_AVX512] = &assay_feedback_avx512,
#endif
};

/* The run in hand. */
struct run {
    const struct assay_encoder *encoder;
    const struct assay_run_form *form;
    const struct assay_feedback_loops *loops;
    struct assay_panel *panel;
    size_t block_bytes;
    void *block;
    int s, at; /* its number in the block, and its first value in the panel */
    float left[ASSAY_PANEL];
};

union any_block {
    uint16_t aligned;
    char bytes[LONGEST_BLOCK];
};

/* With an offset, the lanes are 4 scales by 4 offsets; a second round leans the other way. */
static struct assay_steps steps_of(int lane, bool has_offset, int round)
{
    const int lean = round % 2 ? -1 : 1;
    return has_offset ? (struct assay_steps){lean * (lane % 4 - 1), lean * (lane / 4 - 1)}
                      : (struct assay_steps){lane - 7, 0};
}

static float round_levels(struct run *run)
{
    const struct assay_run_form *form = run->form;
    struct assay_lanes t;
    int best = 0;
    for (int round = 0; round < (form->has_offset ? 2 : 1); round++) {
        for (int c = 0; c < LANES; c++) {
            union any_block trial;
            memcpy(trial.bytes, run->block, run->block_bytes);
            struct assay_grid grid =
                form->move(&trial, run->s, steps_of(c, form->has_offset, round));
            t.scale[c] = grid.scale;
            t.offset[c] = grid.offset;
        }
        run->loops->try_grids(&t, run->panel, run->at, form->length, form->levels);
        best = best_lane(t.loss, LANES);
        form->move(run->block, run->s, steps_of(best, form->has_offset, round));
    }
    for (int i = 0; i < form->length; i += 8) {
        float rounded[8];
        for (int j = 0; j < 8; j++) {
            rounded[j] = t.level[i + j][best] * t.scale[best] + t.offset[best];
            run->left[i + j] = t.left[i + j][best];
        }
        run->encoder->code(run->block, rounded, run->panel->w + run->at + i,
                           (run->s * form->length + i) / 8);
    }
    return t.loss[best];
}

/* What is left of the first `n` of a group's values `x`, given their `points`; the rest are moved.
 */
static void leave(float *left, const float *x, const float *points, int n, const float *pulls)
{
    memcpy(left, x, 8 * sizeof *x);
    for (int j = 0; j < n; j++) {
        left[j] -= points[j];
        for (int k = j + 1; k < 8; k++)
            left[k] -= left[j] * pulls[j * ASSAY_PANEL + k];
    }
}

/* Codes the run in `block`, with the scale that it has. */
static float try_points(float *left, void *block, const struct run *run)
{
    const struct assay_run_form *form = run->form;
    float x[LONGEST_CODED_RUN], loss = 0;
    memcpy(x, run->panel->x + run->at, (size_t)form->length * sizeof *x);
    for (int i = 0; i < form->length; i += 8) {
        const int g = (run->s * form->length + i) / 8;
        const float *w = run->panel->w + run->at + i,
                    *pulls = run->panel->pulls + (run->at + i) * (ASSAY_PANEL + 1);
        float points[8], moved[8];
        run->encoder->code(block, x + i, w, g);
        form->decode(points, block, g);
        if (form->dims == 4) { /* the second point is chosen again, to make up for the first */
            leave(moved, x + i, points, 4, pulls);
            memcpy(moved, x + i, 4 * sizeof *x);
            run->encoder->code(block, moved, w, g);
            form->decode(points, block, g);
        }
        leave(left + i, x + i, points, 8, pulls);
        run->loops->carry(x + i + 8, form->length - i - 8, left + i, 8, pulls + 8);
        for (int j = 0; j < 8; j++)
            loss += w[j] * left[i + j] * left[i + j];
    }
    return loss;
}

static float round_points(struct run *run)
{
    union any_block fitted;
    memcpy(fitted.bytes, run->block, run->block_bytes);
    float least = try_points(run->left, run->block, run);
    for (int by = -1; by <= 1; by += 2) {
        union any_block trial = fitted;
        float left[LONGEST_CODED_RUN];
        run->form->move(&trial, run->s, (struct assay_steps){by, 0});
        const float loss = try_points(left, &trial, run);
        if (loss < least) {
            least = loss;
            memcpy(run->block, trial.bytes, run->block_bytes);
            memcpy(run->left, left, (size_t)run->form->length * sizeof *left);
        }
    }
    return least;
}

float assay_encode_panel(void *out, const struct assay_type *type, struct assay_panel *panel,
                         enum assay_isa isa)
{
    struct run run;
    run.encoder = assay_encoder_for(type, isa);
    run.form = &assay_run_forms[type->id];
    run.loops = loops_of[isa];
    run.panel = panel;
    run.block_bytes = type->block_bytes;
    memset(out, 0, assay_row_bytes(type, panel->count));
    const int length = run.form->length, weights = (int)type->block_weights;
    float loss = 0;
    for (run.at = 0; run.at < (int)panel->count; run.at += length) {
        float *x = panel->x + run.at;
        run.block = (char *)out + assay_row_bytes(type, (size_t)run.at);
        run.s = run.at % weights / length;
        for (int i = 0; i < (run.s ? length : weights); i++)
            x[i] = clamp(x[i], -ASSAY_LARGEST_WEIGHT, ASSAY_LARGEST_WEIGHT);
        if (run.s == 0)
            run.encoder->fit(run.block, x, panel->w + run.at);
        loss += run.form->dims ? round_points(&run) : round_levels(&run);
        run.loops->carry(x + length, (int)panel->count - run.at - length, run.left, length,
                         panel->pulls + run.at * (ASSAY_PANEL + 1) + length);
    }
    return loss;
}
