#include "quantize/distil/distil.h"

#include <math.h>
#include <string.h>

#include "base/progress.h"
#include "base/random.h"
#include "engine/backward_fit.h"
#include "engine/pass.h"
#include "eval/measure.h"
#include "eval/statistics.h"
#include "kernels/device.h"
#include "quantize/distil/adam.h"
#include "quantize/gradient_dots.h"

enum {
    HELD_OUT_SHARE = 8, /* one chunk in so many, up to the next number of tokens */
    MOST_HELD_OUT_TOKENS = 16384,
    /* A GPU repeats the text up to so many tokens. The CPU takes it once. */
    GPU_TOKENS = 1 << 20,
    MOST_EPOCHS = 5,
    MOST_BATCH_TOKENS = 4096,
    FEWEST_STEPS = 200, /* a short text has smaller batches, to make this many */
    WARMUP_STEPS = 8,
};

/* For one epoch. It grows with the square root of their number. */
#define LEARNING_RATE 1e-3

struct tuning {
    const struct assay_distillation *job;
    struct assay_factors *factors;
    struct assay_source *tuned;
    struct assay_model *student;
    struct assay_backward *backward;
    struct assay_gradient_dots dots;
    struct assay_adam adam;
    struct assay_progress progress;

    /* The held-out chunks, and then each epoch's, shuffled. */
    int32_t *schedule;
    size_t held_out, trained, batch_chunks;
    size_t wave_first, wave_end; /* the part of those that the teacher has taken */
    float share;                 /* of its batch, that the chunks now being run are */
};

static size_t held_out_chunks(size_t chunks, size_t context)
{
    return assay_min(chunks / HELD_OUT_SHARE, assay_ceil_div(MOST_HELD_OUT_TOKENS, context));
}

size_t assay_distilled_chunks(size_t chunks, size_t context, const struct assay_backend *backend)
{
    const size_t epoch = chunks - held_out_chunks(chunks, context);
    if (assay_is_cpu(backend))
        return epoch;
    return assay_max(epoch, assay_min(assay_ceil_div(GPU_TOKENS, context), MOST_EPOCHS * epoch));
}

/* The gradient of a factor's logarithm is the dot product of its block's gradient and weights. */
static int take_gradient(void *context, const struct assay_gradient *gradient,
                         struct assay_error *err)
{
    struct tuning *tuning = context;
    struct assay_view dots;
    if (!assay_factors_in_row(tuning->factors, tuning->tuned, gradient->index))
        return 0;
    if (assay_dot_gradient(&dots, &tuning->dots, gradient, NULL,
                           gradient->tensor->type->block_weights, err) != 0)
        return -1;
    float *all = tuning->adam.gradients + tuning->factors->starts[gradient->index];
    for (size_t row = 0; row < dots.rows; row++) {
        float *sums = all + assay_gradient_row(gradient, row) * dots.cols;
        for (size_t i = 0; i < dots.cols; i++)
            sums[i] += tuning->share * assay_floats_at(&dots, row)[i];
    }
    return 0;
}

/* Has the teacher take the schedule's chunks from `first` on, unless it holds up to `end` already.
 */
static int teach(struct tuning *tuning, size_t first, size_t end, struct assay_error *err)
{
    const size_t context = tuning->job->chunks->context;
    if (end <= tuning->wave_end)
        return 0;
    const size_t most = assay_max(tuning->job->backend->limits.wave_rows / context, end - first);
    tuning->wave_first = first;
    tuning->wave_end = assay_min(first + most, tuning->held_out + tuning->trained);
    return assay_backward_teach(tuning->backward, tuning->schedule + first * context,
                                tuning->wave_end - first, err);
}

/* Adds up the gradients of the schedule's chunks from `first` up to `end`, which run in as many
 * parts as memory calls for. */
static int run_batch(struct tuning *tuning, size_t first, size_t end, struct assay_error *err)
{
    const struct assay_distillation *job = tuning->job;
    const struct assay_gradient_sink sink = {take_gradient, tuning};
    const size_t step = assay_tile_chunks(job->backend, job->chunks->context);
    for (size_t at = first; at < end; at += step) {
        const size_t count = assay_min(step, end - at);
        double kld;
        tuning->share = (float)count / (float)(end - first);
        if (teach(tuning, at, at + count, err) != 0 ||
            assay_backward_run(&kld, tuning->backward, at - tuning->wave_first, count, &sink,
                               err) != 0)
            return -1;
        assay_progress_add(&tuning->progress, (double)count);
    }
    return 0;
}

/* The rate rises for a few steps, and falls evenly to 0. */
static int train(struct tuning *tuning, struct assay_error *err)
{
    const size_t end = tuning->held_out + tuning->trained, batch = tuning->batch_chunks,
                 steps = assay_ceil_div(tuning->trained, batch),
                 epoch = tuning->job->chunks->count - tuning->held_out;
    const double peak = LEARNING_RATE * sqrt((double)tuning->trained / (double)epoch);
    for (size_t step = 0; step < steps; step++) {
        const size_t first = tuning->held_out + step * batch;
        if (run_batch(tuning, first, assay_min(first + batch, end), err) != 0)
            return -1;
        const double warmth = (double)assay_min(step + 1, WARMUP_STEPS) / WARMUP_STEPS;
        assay_adam_step(&tuning->adam, tuning->factors->values,
                        peak * warmth * (1 - (double)step / (double)steps));
    }
    return 0;
}

static void shuffle(size_t *items, size_t count, uint64_t *random)
{
    for (size_t i = 0; i < count; i++) {
        const size_t other = assay_random(random) % (i + 1), item = items[i];
        items[i] = items[other];
        items[other] = item;
    }
}

static int make_schedule(struct tuning *tuning, struct assay_error *err)
{
    const struct assay_chunks *chunks = tuning->job->chunks;
    const size_t context = chunks->context, held_out = held_out_chunks(chunks->count, context);
    tuning->held_out = held_out;
    tuning->trained = assay_distilled_chunks(chunks->count, context, tuning->job->backend);
    tuning->batch_chunks =
        assay_max(assay_min(tuning->trained / FEWEST_STEPS, MOST_BATCH_TOKENS / context), 1);
    tuning->schedule = assay_alloc((held_out + tuning->trained) * context, sizeof(int32_t), err);
    size_t *order = tuning->schedule ? assay_alloc(chunks->count, sizeof *order, err) : NULL;
    if (!order)
        return -1;
    uint64_t random = 0;
    for (size_t i = 0; i < chunks->count; i++)
        order[i] = i;
    shuffle(order, chunks->count, &random);
    for (size_t i = 0, place = 0; i < held_out + tuning->trained; i++, place++) {
        if (place == chunks->count) {
            shuffle(order + held_out, chunks->count - held_out, &random);
            place = held_out;
        }
        memcpy(tuning->schedule + i * context, chunks->tokens + order[place] * context,
               context * sizeof(int32_t));
    }
    free(order);
    return 0;
}

static int tune(struct assay_distilled *result, struct tuning *tuning, struct assay_error *err)
{
    const struct assay_distillation *job = tuning->job;
    const size_t context = job->chunks->context;
    const struct assay_backward_plan plan = {.student = tuning->student,
                                             .teacher = job->teacher,
                                             .context = context,
                                             .most_chunks = tuning->batch_chunks,
                                             .aside = assay_gradient_dots_bytes(tuning->student)};
    struct assay_error obstacle;
    if (assay_backward_fit(job->backend, &plan, &obstacle) != 0) {
        assay_note("%s: distillation is skipped: %s", job->name, obstacle.message);
        return assay_check_cancel(err);
    }
    tuning->backward =
        assay_backward_open(tuning->student, job->teacher, job->backend, context, err);
    if (!tuning->backward || assay_adam_open(&tuning->adam, tuning->factors->count, err) != 0)
        return -1;
    result->tokens = tuning->trained * context;
    assay_progress_start(&tuning->progress, (double)tuning->trained, "distilling %s", job->name);
    const int status = train(tuning, err);
    assay_progress_end(&tuning->progress);
    return status;
}

/* The held-out chunks are measured as `assay kld` would measure the file, and not by the backward
 * pass, so that a fault in that pass cannot vouch for its own result. */
static int judge(struct assay_distilled *result, const struct tuning *tuning,
                 struct assay_error *err)
{
    const struct assay_distillation *job = tuning->job;
    struct assay_model *untuned = assay_model_open(job->untuned, err);
    if (!untuned)
        return -1;
    struct assay_chunks chunks =
        assay_chunks_of(tuning->schedule, tuning->held_out, job->chunks->context, -1);
    assay_chunks_score_from(&chunks, 0);
    const struct assay_kv kv = {.keys = &assay_types[ASSAY_F16], .values = &assay_types[ASSAY_F16]};
    struct assay_entry entries[] = {{.model = job->teacher, .kv = kv},
                                    {.model = untuned, .kv = kv},
                                    {.model = tuning->student, .kv = kv}};
    const int status = assay_measure(entries, ASSAY_COUNT(entries), &chunks, job->backend, err);
    if (status == 0) {
        result->kld_before = assay_means(entries[1].scores, assay_scored_total(&chunks)).kld;
        result->kld_after = assay_means(entries[2].scores, assay_scored_total(&chunks)).kld;
    }
    for (size_t i = 0; i < ASSAY_COUNT(entries); i++)
        assay_entry_free(&entries[i]);
    free(untuned);
    return status;
}

int assay_distil(struct assay_distilled *result, struct assay_factors *factors,
                 const struct assay_distillation *job, struct assay_error *err)
{
    struct tuning tuning = {.job = job,
                            .factors = factors,
                            .tuned = assay_tuned_open(job->untuned, factors, err),
                            .dots.backend = job->backend};
    tuning.student = tuning.tuned ? assay_model_open(tuning.tuned, err) : NULL;
    int status = -1;
    if (tuning.student && make_schedule(&tuning, err) == 0)
        status = tune(result, &tuning, err);
    assay_backward_close(tuning.backward);
    assay_gradient_dots_free(&tuning.dots);
    assay_adam_free(&tuning.adam);
    if (status == 0 && result->tokens)
        status = judge(result, &tuning, err);
    free(tuning.student);
    assay_source_close(tuning.tuned);
    free(tuning.schedule);
    return status;
}
