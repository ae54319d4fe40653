#include "probe/matmul.h"

#include <math.h>
#include <string.h>

#include "base/random.h"
#include "probe/sample.h"
#include "probe/support.h"

enum {
    TASK_ROWS = 64,     /* of weights; with one token they make a segment */
    TASK_TOKENS = 64,   /* at most */
    ROWS_A_SAMPLE = 64, /* every token meets one row in so many */
    /* A band is TASK_ROWS adjacent rows. A matrix's last tokens also meet whole bands. */
    BAND_TOKENS = 4,
    MOST_BANDS = 32,   /* in a matrix */
    MOST_MATRICES = 8, /* that get bands */
    PILOT_TASKS = 8,
    PILOT_TOKENS = 4,
};

/* Roundings of activations that are not imitated: relative, and over the largest in the block. */
static const double fp8_error = 0.03, fp4_error = 0.1, fp4_noise = 0.03;

/* One row of the input, with the matrix that it meets and the row of results. */
struct token {
    size_t matrix;
    const char *input;
    const float *result;
};

/* Takes one row from each of TASK_ROWS equal parts of the matrix's rows `first_row`
 * to `end_row`. */
struct task {
    size_t first_token, token_count, first_row, end_row, first_segment;
    uint64_t seed;
};

struct job {
    const struct probe_matmul *matmul;
    struct token *tokens;
    struct task *tasks;
    size_t token_count, task_count, segment_count;

    /* Of one evaluation. */
    struct probe_segment *segments;
    struct probe_rounding rounding;
    size_t tasks_taken, most_tokens;
};

static int by_matrix(const void *a, const void *b)
{
    const struct token *x = a, *y = b;
    if (x->matrix != y->matrix)
        return x->matrix > y->matrix ? 1 : -1;
    return (x->result > y->result) - (x->result < y->result);
}

/* An expert of -1 marks a slot that is not in use. */
static void list_tokens(struct job *job)
{
    const struct probe_tensor *result = &job->matmul->result, *weights = &job->matmul->weights,
                              *input = &job->matmul->input, *experts = &job->matmul->experts;
    job->tokens = probe_alloc(probe_rows(result), sizeof *job->tokens);
    for (size_t r = 0; r < probe_rows(result); r++) {
        const size_t i1 = r % result->ne[1], i2 = r / result->ne[1] % result->ne[2],
                     i3 = r / result->ne[1] / result->ne[2];
        size_t matrix;
        if (experts->data)
            matrix = (size_t) * (const int32_t *)(probe_row(experts, i2) + i1 * experts->nb[0]);
        else
            matrix = i2 / (result->ne[2] / weights->ne[2]) +
                     i3 / (result->ne[3] / weights->ne[3]) * weights->ne[2];
        if (matrix < weights->ne[2] * weights->ne[3])
            job->tokens[job->token_count++] =
                (struct token){matrix, probe_row_at(input, i1 % input->ne[1], i2, i3),
                               (const float *)probe_row(result, r)};
    }
    qsort(job->tokens, job->token_count, sizeof *job->tokens, by_matrix);
}

static void add_task(struct job *job, struct task task)
{
    task.first_segment = job->segment_count;
    job->segment_count += task.token_count;
    job->tasks = probe_grow(job->tasks, job->task_count, sizeof *job->tasks);
    job->tasks[job->task_count++] = task;
}

/* The last band ends with the last row, where a partial tile would be. */
static void add_bands(struct job *job, size_t first, size_t end, uint64_t *seed)
{
    const size_t rows = job->matmul->weights.ne[1], count = assay_min(end - first, BAND_TOKENS);
    const size_t bands = assay_ceil_div(rows, TASK_ROWS), taken = assay_min(bands, MOST_BANDS);
    for (size_t i = 0; i < taken; i++) {
        const size_t least = i * bands / taken, choices = (i + 1) * bands / taken - least;
        const size_t band = i + 1 == taken ? bands - 1 : least + assay_random(seed) % choices;
        const size_t end_row = assay_min((band + 1) * TASK_ROWS, rows);
        add_task(job, (struct task){end - count, count, end_row - TASK_ROWS, end_row, 0, 0});
    }
}

static void plan_tasks(struct job *job, uint64_t seed)
{
    const size_t rows = job->matmul->weights.ne[1];
    const size_t parts = assay_ceil_div(rows, TASK_ROWS * ROWS_A_SAMPLE);
    size_t matrices = 0;
    for (size_t i = 0; i < job->token_count; i++)
        matrices += i == 0 || job->tokens[i].matrix != job->tokens[i - 1].matrix;
    const size_t period = assay_max(assay_ceil_div(matrices, MOST_MATRICES), 1);
    size_t turn = assay_random(&seed) % period;

    for (size_t first = 0, end = 0; first < job->token_count; first = end) {
        while (end < job->token_count && job->tokens[end].matrix == job->tokens[first].matrix)
            end++;
        for (size_t token = first; token < end; token += TASK_TOKENS)
            for (size_t part = 0; part < parts; part++)
                add_task(job, (struct task){token, assay_min(end - token, TASK_TOKENS),
                                            part * rows / parts, (part + 1) * rows / parts, 0,
                                            assay_random(&seed)});
        if (rows > TASK_ROWS && turn++ % period == 0)
            add_bands(job, first, end, &seed);
    }
}

static size_t pick_rows(size_t picks[TASK_ROWS], const struct task *task)
{
    const size_t span = task->end_row - task->first_row, count = assay_min(span, TASK_ROWS);
    uint64_t seed = task->seed;
    for (size_t i = 0; i < count; i++) {
        const size_t least = i * span / count, choices = (i + 1) * span / count - least;
        picks[i] =
            task->first_row + (i + 1 == count ? span - 1 : least + assay_random(&seed) % choices);
    }
    return count;
}

static void run_task(void *context, size_t index)
{
    const struct job *job = context;
    const struct task *task = &job->tasks[index * job->task_count / job->tasks_taken];
    const struct probe_tensor *matrix = &job->matmul->weights;
    const struct token *tokens = job->tokens + task->first_token;
    size_t picks[TASK_ROWS];
    const char *rows[TASK_ROWS];
    const size_t count = pick_rows(picks, task);
    for (size_t i = 0; i < count; i++)
        rows[i] = probe_row(matrix, tokens->matrix * matrix->ne[1] + picks[i]);

    const struct probe_weight_rows weights = probe_weight_rows_of(matrix, rows, count);
    struct probe_activations x = probe_activations_for(matrix->ne[0], job->rounding);
    for (size_t t = 0; t < assay_min(task->token_count, job->most_tokens); t++) {
        probe_activations_set(&x, &job->matmul->input, tokens[t].input);
        for (size_t i = 0; i < count; i++)
            probe_segment_add(&job->segments[task->first_segment + t], tokens[t].result[picks[i]],
                              probe_dot(&weights, i, &x));
    }
    free(weights.values);
    free(x.values);
}

static void evaluate(struct probe_segment *segments, void *context, struct probe_rounding rounding,
                     bool pilot)
{
    struct job *job = context;
    job->segments = segments;
    job->rounding = rounding;
    job->tasks_taken = pilot ? assay_min(job->task_count, PILOT_TASKS) : job->task_count;
    job->most_tokens = pilot ? PILOT_TOKENS : TASK_TOKENS;
    probe_parallel(run_task, job, job->tasks_taken);
}

/* Widens the bound of floats to the coarsest format that the back end may use here, and
 * returns it. */
static enum assay_precision allow_format(struct probe_rounding *floats,
                                         const struct probe_matmul *matmul,
                                         const struct probe_arithmetic *arithmetic)
{
    const struct probe_type *type = &matmul->weights.type;
    if (arithmetic->has_fp4 && probe_is_among(type->name, "mxfp4 nvfp4")) {
        floats->variance += fp4_error * fp4_error;
        floats->noise = fp4_noise;
        return ASSAY_FP4_ACTIVATIONS;
    }
    if (arithmetic->has_fp8 && probe_is_type(type, ASSAY_F8_E4M3)) {
        floats->variance += fp8_error * fp8_error;
        return ASSAY_FP8_ACTIVATIONS;
    }
    if (arithmetic->has_bf16 && (matmul->wants_bf16 || type->block_weights > 1))
        floats->variance = fmax(floats->variance, 2 * PROBE_BF16_VARIANCE);
    return matmul->wants_bf16 || probe_is_type(type, ASSAY_BF16) ? ASSAY_BF16_OPERANDS
                                                                 : ASSAY_FP16_SUMS;
}

/* Names the precision by the variance that was seen, which is relative, as a rounding's is. */
static enum assay_precision name_precision(double variance, enum assay_precision coarsest)
{
    if (variance < PROBE_FP16_VARIANCE / 400)
        return ASSAY_FP32;
    return variance < 2 * PROBE_FP16_VARIANCE ? ASSAY_FP16_OPERANDS : coarsest;
}

struct probe_deviation probe_judge_matmul(const struct probe_matmul *matmul,
                                          const struct probe_arithmetic *arithmetic, uint64_t seed)
{
    if (!probe_can_decode(&matmul->weights.type) || !probe_can_decode(&matmul->input.type) ||
        !probe_is_type(&matmul->result.type, ASSAY_F32) || matmul->result.nb[0] != sizeof(float))
        return (struct probe_deviation){0};
    struct job job = {.matmul = matmul};
    list_tokens(&job);
    plan_tasks(&job, seed);

    struct probe_sample sample = {job.segment_count, evaluate, &job, {{0}}, 0};
    sample.rounding_count =
        probe_list_roundings(sample.roundings, &matmul->weights.type, matmul->weights.ne[0],
                             arithmetic->matmul_step, arithmetic->int8_step);
    const enum assay_precision coarsest = allow_format(sample.roundings, matmul, arithmetic);
    /* Attention's terms are many, small and alike, and a sum in fp16 may drop them all. */
    sample.roundings[0].step = matmul->of_cache ? arithmetic->matmul_step : 0;
    double used;
    struct probe_deviation deviation = probe_judge_sample(&sample, &used);
    if (deviation.precision == ASSAY_FP32)
        deviation.precision = name_precision(used * sample.roundings[0].variance, coarsest);
    free(job.tokens);
    free(job.tasks);
    return deviation;
}
