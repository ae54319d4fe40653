#include "quantize/distil/distil.h"

#include <math.h>

#include "base/progress.h"
#include "base/random.h"
#include "engine/backward_fit.h"
#include "engine/pass.h"
#include "eval/mean_klds.h"
#include "kernels/device.h"
#include "quantize/distil/adam.h"
#include "quantize/distil/resident.h"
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
    FEWEST_WAVE_TILES = 4, /* that a resident student leaves room for */
};

/* For one epoch. It grows with the square root of their number. */
#define LEARNING_RATE 1e-3

struct tuning {
    const struct assay_distillation *job;
    struct assay_backend *backend;
    struct assay_factors *factors;
    struct assay_source *tuned;
    struct assay_model *student;
    struct assay_resident *resident; /* or NULL */
    struct assay_backward *backward;
    struct assay_gradient_dots dots;
    struct assay_adam adam;
    struct assay_progress progress;

    /* The chunks' numbers: the held-out ones, and then each epoch's, shuffled. */
    size_t *schedule;
    size_t held_out, trained, batch_chunks;
    /* The teacher's wave is a whole epoch if that fits, and otherwise a part of the schedule. */
    size_t wave_end;
    struct assay_buffer wave;
    size_t *places; /* of each chunk of the text, in that wave */
    float share;    /* of its batch, that the chunks now being run are */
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
    const size_t block = gradient->tensor->type->block_weights;
    if (tuning->resident && !gradient->listed) {
        if (assay_queue_gradient_dots(&dots, &tuning->dots, gradient, block, err) != 0)
            return -1;
        assay_resident_add(tuning->resident, gradient, dots, tuning->share);
        return 0;
    }
    if (assay_dot_gradient(&dots, &tuning->dots, gradient, NULL, block, err) != 0)
        return -1;
    float *all = tuning->adam.gradients + tuning->factors->starts[gradient->index];
    for (size_t row = 0; row < dots.rows; row++) {
        float *sums = all + assay_gradient_row(gradient, row) * dots.cols;
        for (size_t i = 0; i < dots.cols; i++)
            sums[i] += tuning->share * assay_floats_at(&dots, row)[i];
    }
    return 0;
}

/* Lists the tokens of the schedule's chunks from `first` up to `end`, in `wave`. */
static int list_wave(struct tuning *tuning, size_t first, size_t end, struct assay_error *err)
{
    const struct assay_chunks *chunks = tuning->job->chunks;
    tuning->wave_end = end;
    tuning->wave.size = 0;
    for (size_t at = first; at < end; at++) {
        tuning->places[tuning->schedule[at]] = at - first;
        assay_buffer_append(&tuning->wave, chunks->tokens + tuning->schedule[at] * chunks->context,
                            chunks->context * sizeof *chunks->tokens);
    }
    return assay_buffer_check(&tuning->wave, err);
}

/* Has the teacher take the schedule's chunks from `first` on, unless it holds up to `end` already.
 */
static int teach(struct tuning *tuning, size_t first, size_t end, struct assay_error *err)
{
    const struct assay_chunks *chunks = tuning->job->chunks;
    const size_t most = assay_max(tuning->backend->limits.wave_rows / chunks->context, end - first),
                 epoch = chunks->count - tuning->held_out;
    if (most >= epoch ? tuning->wave_end > 0 : end <= tuning->wave_end)
        return 0;
    const size_t count =
        assay_min(assay_min(most, epoch), tuning->held_out + tuning->trained - first);
    if (list_wave(tuning, first, first + count, err) != 0)
        return -1;
    return assay_backward_teach(tuning->backward, (const int32_t *)tuning->wave.data, count, err);
}

/* Adds up the gradients of `count` chunks of the schedule, from number `first` on. */
static int run_tile(struct tuning *tuning, size_t first, size_t count, struct assay_error *err)
{
    const struct assay_gradient_sink sink = {take_gradient, tuning};
    size_t *numbers = assay_alloc(count, sizeof *numbers, err);
    int status = numbers ? teach(tuning, first, first + count, err) : -1;
    for (size_t i = 0; status == 0 && i < count; i++)
        numbers[i] = tuning->places[tuning->schedule[first + i]];
    if (status == 0)
        status = assay_backward_run(NULL, tuning->backward, numbers, count, &sink, err);
    free(numbers);
    return status;
}

/* The same for the chunks from `first` up to `end`, in as many tiles as memory calls for. */
static int run_batch(struct tuning *tuning, size_t first, size_t end, struct assay_error *err)
{
    const size_t step = assay_tile_chunks(tuning->backend, tuning->job->chunks->context);
    for (size_t at = first; at < end; at += step) {
        const size_t count = assay_min(step, end - at);
        tuning->share = (float)count / (float)(end - first);
        if (run_tile(tuning, at, count, err) != 0)
            return -1;
        assay_progress_add(&tuning->progress, (double)count);
    }
    if (!tuning->resident)
        return 0;
    return assay_resident_collect(tuning->adam.gradients, tuning->resident, err);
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
        if (tuning->resident)
            assay_resident_update(tuning->resident);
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
    tuning->trained = assay_distilled_chunks(chunks->count, context, tuning->backend);
    tuning->batch_chunks =
        assay_max(assay_min(tuning->trained / FEWEST_STEPS, MOST_BATCH_TOKENS / context), 1);
    tuning->schedule = assay_alloc(held_out + tuning->trained, sizeof(size_t), err);
    tuning->places = assay_alloc(chunks->count, sizeof(size_t), err);
    if (!tuning->schedule || !tuning->places)
        return -1;
    size_t *order = tuning->places; /* which no wave needs yet */
    uint64_t random = 0;
    for (size_t i = 0; i < chunks->count; i++)
        order[i] = i;
    shuffle(order, chunks->count, &random);
    for (size_t i = 0, place = 0; i < held_out + tuning->trained; i++, place++) {
        if (place == chunks->count) {
            shuffle(order + held_out, chunks->count - held_out, &random);
            place = held_out;
        }
        tuning->schedule[i] = order[place];
    }
    return 0;
}

/* Memory to spare goes to a resident student, then to the teacher's wave, and then to kept layers.
 * `plan` fits already. */
static int open_backward(struct tuning *tuning, struct assay_backward_plan plan,
                         struct assay_error *err)
{
    struct assay_backend *backend = tuning->backend;
    const struct assay_batch_limits before = backend->limits;
    struct assay_backward_plan larger = plan;
    larger.aside += assay_resident_bytes(tuning->student, tuning->factors);
    struct assay_error ignored;
    const bool is_resident = !assay_is_cpu(backend) &&
                             assay_backward_fit(backend, &larger, &ignored) == 0 &&
                             backend->limits.tile_rows == before.tile_rows &&
                             backend->limits.wave_rows >=
                                 assay_min(before.wave_rows, FEWEST_WAVE_TILES * before.tile_rows);
    if (!is_resident)
        backend->limits = before;
    size_t kept;
    if (assay_backward_keepable(&kept, backend, is_resident ? &larger : &plan, err) != 0)
        return -1;
    tuning->backward = assay_backward_open(plan.student, plan.teacher, backend, plan.context, err);
    if (!tuning->backward || assay_backward_keep(tuning->backward, kept, err) != 0)
        return -1;
    if (!is_resident)
        return 0;
    tuning->resident = assay_resident_open(tuning->job->untuned, tuning->student, tuning->factors,
                                           tuning->job->main_thread, err);
    if (!tuning->resident)
        return -1;
    const struct assay_supplier supplier = assay_resident_supplier(tuning->resident);
    assay_backward_supply(tuning->backward, &supplier);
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
                                             .wave_chunks = job->chunks->count - tuning->held_out,
                                             .aside = assay_gradient_dots_bytes(tuning->student)};
    struct assay_error obstacle;
    if (assay_backward_fit(tuning->backend, &plan, &obstacle) != 0) {
        assay_note("%s: distillation is skipped: %s", job->name, obstacle.message);
        return assay_check_cancel(err);
    }
    if (open_backward(tuning, plan, err) != 0 ||
        assay_adam_open(&tuning->adam, tuning->factors->count, err) != 0)
        return -1;
    result->tokens = tuning->trained * context;
    assay_progress_start(&tuning->progress, (double)tuning->trained, "distilling %s", job->name);
    const int status = train(tuning, err);
    assay_progress_end(&tuning->progress);
    return status;
}

/* The held-out chunks are measured as `assay kld` would measure the file, and not by the backward
 * pass, so that a fault in that pass cannot vouch for its own result. */
static int judge(struct assay_distilled *result, struct tuning *tuning, struct assay_error *err)
{
    const struct assay_distillation *job = tuning->job;
    if (list_wave(tuning, 0, tuning->held_out, err) != 0)
        return -1;
    const struct assay_chunks chunks =
        assay_chunks_of((int32_t *)tuning->wave.data, tuning->held_out, job->chunks->context, -1);
    const struct assay_source *sources[] = {job->untuned, tuning->tuned};
    double klds[ASSAY_COUNT(sources)];
    if (assay_mean_klds(klds, job->teacher, sources, ASSAY_COUNT(sources), chunks, tuning->backend,
                        err) != 0)
        return -1;
    result->kld_before = klds[0];
    result->kld_after = klds[1];
    return 0;
}

int assay_distil(struct assay_distilled *result, struct assay_factors *factors,
                 const struct assay_distillation *job, struct assay_error *err)
{
    struct tuning tuning = {.job = job,
                            .factors = factors,
                            .tuned = assay_tuned_open(job->untuned, factors, err),
                            .backend = job->main_thread->backend,
                            .dots.backend = job->main_thread->backend};
    tuning.student = tuning.tuned ? assay_model_open(tuning.tuned, err) : NULL;
    int status = -1;
    if (tuning.student && make_schedule(&tuning, err) == 0)
        status = tune(result, &tuning, err);
    assay_backward_close(tuning.backward);
    assay_resident_close(tuning.resident);
    assay_gradient_dots_free(&tuning.dots);
    assay_adam_free(&tuning.adam);
    if (status == 0 && result->tokens)
        status = judge(result, &tuning, err);
    free(tuning.student);
    assay_source_close(tuning.tuned);
    free(tuning.schedule);
    free(tuning.places);
    assay_buffer_free(&tuning.wave);
    return status;
}
