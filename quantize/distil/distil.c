#include "quantize/distil/distil.h"

#include "base/progress.h"
#include "engine/backward_fit.h"
#include "engine/pass.h"
#include "eval/mean_klds.h"
#include "kernels/device.h"
#include "quantize/distil/adam.h"
#include "quantize/distil/rates.h"
#include "quantize/distil/resident.h"
#include "quantize/distil/schedule.h"
#include "quantize/gradient_dots.h"

enum {
    FEWEST_WAVE_TILES = 4, /* that a resident student leaves room for */
};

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

    struct assay_distil_schedule schedule;
    /* The teacher's wave is a whole epoch if that fits, and otherwise a part of the schedule. */
    size_t wave_end;
    struct assay_buffer wave;
    size_t *places; /* of each chunk of the text, in that wave */
    float share;    /* of its batch, that the chunks now being run are */
};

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
        tuning->places[tuning->schedule.order[at]] = at - first;
        assay_buffer_append(&tuning->wave,
                            chunks->tokens + tuning->schedule.order[at] * chunks->context,
                            chunks->context * sizeof *chunks->tokens);
    }
    return assay_buffer_check(&tuning->wave, err);
}

/* Has the teacher take the schedule's chunks from `first` on, unless it holds up to `end` already.
 */
static int teach(struct tuning *tuning, size_t first, size_t end, struct assay_error *err)
{
    const struct assay_distil_schedule *schedule = &tuning->schedule;
    const size_t room = tuning->backend->limits.wave_rows / tuning->job->chunks->context,
                 most = assay_min(assay_max(room, end - first), schedule->epoch),
                 count = assay_min(most, schedule->held_out + schedule->trained - first);
    if (most == schedule->epoch ? tuning->wave_end > 0 : end <= tuning->wave_end)
        return 0;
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
        numbers[i] = tuning->places[tuning->schedule.order[first + i]];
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

static int train(struct tuning *tuning, struct assay_error *err)
{
    const struct assay_distil_schedule *schedule = &tuning->schedule;
    const size_t end = schedule->held_out + schedule->trained,
                 steps = assay_ceil_div(schedule->trained, schedule->batch);
    assay_set_learning_rates(tuning->adam.rates, tuning->factors, tuning->tuned);
    for (size_t step = 0; step < steps; step++) {
        const size_t first = schedule->held_out + step * schedule->batch;
        if (run_batch(tuning, first, assay_min(first + schedule->batch, end), err) != 0)
            return -1;
        assay_adam_step(&tuning->adam, tuning->factors->values, assay_rate_share(step, steps));
        if (tuning->resident)
            assay_resident_update(tuning->resident);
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
                                             .most_chunks = tuning->schedule.batch,
                                             .wave_chunks = tuning->schedule.epoch,
                                             .aside = assay_gradient_dots_bytes(tuning->student)};
    struct assay_error obstacle;
    if (assay_backward_fit(tuning->backend, &plan, &obstacle) != 0) {
        assay_note("%s: distillation is skipped: %s", job->name, obstacle.message);
        return assay_check_cancel(err);
    }
    if (open_backward(tuning, plan, err) != 0 ||
        assay_adam_open(&tuning->adam, tuning->factors->count, err) != 0)
        return -1;
    result->tokens = tuning->schedule.trained * context;
    assay_progress_start(&tuning->progress, (double)tuning->schedule.trained, "distilling %s",
                         job->name);
    const int status = train(tuning, err);
    assay_progress_end(&tuning->progress);
    return status;
}

/* The held-out chunks are measured as `assay kld` would measure the file, and not by the backward
 * pass, so that a fault in that pass cannot vouch for its own result. */
static int judge(struct assay_distilled *result, struct tuning *tuning, struct assay_error *err)
{
    const struct assay_distillation *job = tuning->job;
    if (list_wave(tuning, 0, tuning->schedule.held_out, err) != 0)
        return -1;
    const struct assay_chunks chunks = assay_chunks_of(
        (int32_t *)tuning->wave.data, tuning->schedule.held_out, job->chunks->context, -1);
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
    tuning.places = assay_alloc(job->chunks->count, sizeof *tuning.places, err);
    int status = -1;
    if (tuning.student && tuning.places &&
        assay_plan_distillation(&tuning.schedule, job->chunks, tuning.backend, err) == 0)
        status = tune(result, &tuning, err);
    assay_backward_close(tuning.backward);
    assay_resident_close(tuning.resident);
    assay_gradient_dots_free(&tuning.dots);
    assay_adam_free(&tuning.adam);
    if (status == 0 && result->tokens)
        status = judge(result, &tuning, err);
    free(tuning.student);
    assay_source_close(tuning.tuned);
    free(tuning.schedule.order);
    free(tuning.places);
    assay_buffer_free(&tuning.wave);
    return status;
}
