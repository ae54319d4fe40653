#include "probe/compare.h"

#include <math.h>

#include "probe/support.h"

enum {
    TASK_VALUES = 1 << 18
};

/* Two scores tie if they differ by this much of the largest. */
static const double near_tie = 1e-4;

/* Two roundings of one value differ by at most a step. A quantized type's step is set by the
 * largest value in a block, about twice a typical one, and its quantizers may choose
 * other scales. */
double probe_storage_tolerance(const struct probe_type *type)
{
    const double bits = 8.0 * (double)type->block_bytes / (double)type->block_weights;
    if (type->block_weights > 1)
        return exp2(2 - floor(bits));
    if (probe_is_type(type, ASSAY_F16))
        return 0x1p-10;
    if (probe_is_type(type, ASSAY_BF16))
        return 0x1p-7;
    return type->block_bytes == 1 ? 0x1p-3 : 0;
}

/* Euclidean lengths of a row's error, of its reference, and of the perturbation's effect. All are 0
 * for a row whose bits are right. */
struct row {
    double error, size, effect;
};

struct job {
    const struct probe_tensor *result, *reference, *perturbed;
    struct row *rows;
    size_t task_rows;
};

/* Where the reference is NaN, anything goes. Other values that are not finite must be equal. */
static double distance(const float *values, const float *reference, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        const double step = (double)values[i] - reference[i];
        const bool agrees = values[i] == reference[i] || isnan(reference[i]);
        if (!agrees)
            sum += isfinite(step) ? step * step : INFINITY;
    }
    return sqrt(sum);
}

static double length(const float *values, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += isfinite(values[i]) ? (double)values[i] * values[i] : 0;
    return sqrt(sum);
}

static void measure_rows(void *context, size_t task)
{
    const struct job *job = context;
    const struct probe_tensor *layout = job->reference;
    const size_t cols = layout->ne[0],
                 end = assay_min((task + 1) * job->task_rows, probe_rows(layout));
    float *expected = probe_alloc_bytes(2 * cols * sizeof *expected), *values = expected + cols;
    for (size_t r = task * job->task_rows; r < end; r++) {
        const char *result = probe_row(job->result, r), *reference = probe_row(layout, r);
        if (probe_same_row(layout, result, reference))
            continue;
        probe_decode_row(expected, layout, reference);
        probe_decode_row(values, layout, result);
        job->rows[r] = (struct row){distance(values, expected, cols), length(expected, cols), 0};
        if (!job->perturbed)
            continue;
        probe_decode_row(values, layout, probe_row(job->perturbed, r));
        const double effect = distance(values, expected, cols);
        job->rows[r].effect = isfinite(effect) ? effect : 0;
    }
    free(expected);
}

/* The geometric mean length of some of the rows that are not zero. */
static double typical_length(const struct probe_tensor *tensor)
{
    const size_t rows = probe_rows(tensor), taken = assay_min(rows, 32);
    float *values = probe_alloc_bytes(tensor->ne[0] * sizeof *values);
    double logs = 0, count = 0;
    for (size_t i = 0; i < taken; i++) {
        probe_decode_row(values, tensor, probe_row(tensor, i * rows / taken));
        const double size = length(values, tensor->ne[0]);
        logs += size > 0 ? log(size) : 0;
        count += size > 0;
    }
    free(values);
    return count ? exp(logs / count) : 0;
}

struct probe_deviation probe_compare(const struct probe_tensor *result,
                                     const struct probe_tensor *reference,
                                     const struct probe_tensor *perturbed, double tolerance)
{
    if (!probe_can_decode(&reference->type))
        return (struct probe_deviation){0};
    const size_t count = probe_rows(reference);
    struct job job = {result, reference, perturbed, probe_alloc(count, sizeof *job.rows),
                      assay_ceil_div(TASK_VALUES, reference->ne[0])};
    probe_parallel(measure_rows, &job, assay_ceil_div(count, job.task_rows));

    struct probe_deviation deviation = {.has_reference = true};
    const bool is_integer =
        probe_is_type(&reference->type, ASSAY_I32) || probe_is_type(&reference->type, ASSAY_I64);
    const double least = fmax(typical_length(reference), 1e-20);
    tolerance = is_integer ? 0 : tolerance + probe_storage_tolerance(&reference->type);
    for (const struct row *row = job.rows; row < job.rows + count; row++) {
        const double size = fmax(row->size, least);
        const double excess =
            row->error / (tolerance * size + PROBE_PERTURBATION_FACTOR * row->effect);
        if (row->error > 0 && excess > deviation.excess) {
            deviation.excess = excess;
            deviation.error = row->error / size;
        }
    }
    free(job.rows);
    return deviation;
}

static int by_value(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

/* Replaces indices by what they pick; one that is out of range or repeated, by NaN. */
static void look_up(float *picks, size_t count, const float *scores, size_t cols, bool ordered)
{
    bool *taken = probe_alloc(cols, sizeof *taken);
    for (size_t i = 0; i < count; i++) {
        const size_t index = picks[i] >= 0 && picks[i] < (float)cols ? (size_t)picks[i] : cols;
        picks[i] = index == cols || taken[index] ? NAN : scores[index];
        taken[index] = true;
    }
    free(taken);
    if (!ordered)
        qsort(picks, count, sizeof *picks, by_value);
}

struct probe_deviation probe_compare_picks(const struct probe_tensor *result,
                                           const struct probe_tensor *reference,
                                           const struct probe_tensor *scores, bool ordered)
{
    if (probe_rows(result) != probe_rows(scores))
        return (struct probe_deviation){0};
    struct probe_deviation deviation = {.has_reference = true};
    const size_t count = result->ne[0], cols = scores->ne[0];
    float *picked = probe_alloc(2 * count + cols, sizeof *picked), *expected = picked + count,
          *row = expected + count;
    for (size_t r = 0; r < probe_rows(result); r++) {
        if (probe_same_row(result, probe_row(result, r), probe_row(reference, r)))
            continue;
        probe_decode_row(row, scores, probe_row(scores, r));
        probe_decode_row(picked, result, probe_row(result, r));
        probe_decode_row(expected, reference, probe_row(reference, r));
        look_up(picked, count, row, cols, ordered);
        look_up(expected, count, row, cols, ordered);
        const double error = distance(picked, expected, count) / (length(expected, count) + 1e-30);
        deviation.error = fmax(deviation.error, error);
    }
    deviation.excess = deviation.error / near_tie;
    free(picked);
    return deviation;
}

bool probe_is_finite(const struct probe_tensor *tensor)
{
    int faults = 0;
    float *row = probe_alloc_bytes(tensor->ne[0] * sizeof *row);
    for (size_t r = 0; r < probe_rows(tensor); r++) {
        probe_decode_row(row, tensor, probe_row(tensor, r));
        for (size_t i = 0; i < tensor->ne[0]; i++)
            faults |= !(fabsf(row[i]) < INFINITY);
    }
    free(row);
    return !faults;
}
