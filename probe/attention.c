#include "probe/attention.h"

#include <math.h>
#include <string.h>

#include "probe/sample.h"
#include "probe/support.h"

enum {
    SAMPLE_SCORES = 1 << 19, /* about this many scores are computed */
    LEAST_SAMPLE = 256,      /* but at least this many pairs of a query and a head */
    PILOT_THINNING = 4,      /* a pilot takes one in this many of the sample */
};

/* Kernels keep probabilities in fp16, as small as an eighth of their size, where it
 * has subnormals. */
static const double least_probability = 0x1p-22;

struct job {
    const struct probe_attention *attention;
    size_t value_step, period, offset;

    /* Of one evaluation. */
    struct probe_segment *segments; /* one for each row of the result */
    struct probe_rounding rounding;
    size_t thinning;
};

/* One KV head of one stream, and room for one query. */
struct head {
    size_t key_count, value_size;
    struct probe_weight_rows keys;
    float *values;     /* [keys][value size] */
    bool *absent;      /* [keys] */
    float *mask;       /* [keys] */
    double *weights;   /* [keys]: scores, and then probabilities */
    double *variances; /* [keys]: of the scores */
    double *out;       /* [value size] */
    float *rounded;    /* [value size]: the same, summed in fp16 */
    struct probe_activations query;
};

static struct head open_head(const struct job *job, size_t first_head, size_t stream)
{
    const struct probe_attention *a = job->attention;
    const size_t count = a->kv_rows.data ? a->kv_rows.ne[0] : a->k.ne[1], size = a->v.ne[0];
    struct head head = {.key_count = count,
                        .value_size = size,
                        .values = probe_alloc(count * size, sizeof(float)),
                        .absent = probe_alloc(count, sizeof(bool)),
                        .mask = probe_alloc(count + size, sizeof(float)),
                        .weights = probe_alloc(2 * count + size, sizeof(double)),
                        .query = probe_activations_for(a->k.ne[0], job->rounding)};
    head.variances = head.weights + count;
    head.out = head.variances + count;
    head.rounded = head.mask + count;

    const char **rows = probe_alloc(count, sizeof *rows);
    for (size_t j = 0; j < count; j++) {
        size_t cell =
            a->kv_rows.data ? (size_t)((const int32_t *)probe_row(&a->kv_rows, stream))[j] : j;
        head.absent[j] = cell >= a->k.ne[1];
        if (head.absent[j])
            cell = 0;
        rows[j] = probe_row_at(&a->k, cell, first_head * a->k.ne[2] / a->q.ne[2],
                               stream * a->k.ne[3] / a->q.ne[3]);
        probe_decode_row(head.values + j * size, &a->v,
                         probe_row_at(&a->v, cell, first_head * a->v.ne[2] / a->q.ne[2],
                                      stream * a->v.ne[3] / a->q.ne[3]));
    }
    head.keys = probe_weight_rows_of(&a->k, rows, count);
    free((void *)rows);
    return head;
}

static void close_head(struct head *head)
{
    free(head->keys.values);
    free(head->values);
    free(head->absent);
    free(head->mask);
    free(head->weights);
    free(head->query.values);
}

/* ALiBi (Press, Smith and Lewis, 2022). Heads beyond a power of two take the slopes in between. */
static double alibi_slope(const struct probe_attention *a, size_t head)
{
    const double whole = exp2(floor(log2((double)a->q.ne[2]))), h = (double)head;
    return exp2(-a->max_bias * (h < whole ? h + 1 : h - whole + 0.5) / whole);
}

/* Leaves the probabilities in `weights`. Returns the largest of them, which may be the sink's. */
static double softmax(struct head *head, const struct probe_attention *a, size_t index)
{
    const double sink = a->sinks.data ? ((const float *)a->sinks.data)[index] : -INFINITY;
    const double slope = alibi_slope(a, index);
    double top = sink;
    for (size_t j = 0; j < head->key_count; j++) {
        head->weights[j] = -INFINITY;
        if (head->absent[j] || head->mask[j] == -INFINITY)
            continue;
        const struct probe_estimate dot = probe_dot(&head->keys, j, &head->query);
        const double score = a->scale * dot.value;
        head->weights[j] =
            (a->softcap ? a->softcap * tanh(score / a->softcap) : score) + slope * head->mask[j];
        head->variances[j] = dot.variance * a->scale * a->scale;
        top = fmax(top, head->weights[j]);
    }
    double total = exp(sink - top);
    for (size_t j = 0; j < head->key_count; j++) {
        head->weights[j] = exp(head->weights[j] - top);
        total += head->weights[j];
    }
    for (size_t j = 0; j < head->key_count; j++)
        head->weights[j] /= total;
    return 1 / total;
}

/* Roundings of a long sum need not cancel: once it is large, it drops every small term. So the sum
 * is tried in fp16. Returns the square of its error. */
static double try_fp16_sum(const struct head *head, double top, size_t step)
{
    const size_t size = head->value_size;
    float *restrict sums = memset(head->rounded, 0, size * sizeof *sums);
    for (size_t j = 0; j < head->key_count; j++) {
        const float p = (float)(head->weights[j] / top), *value = head->values + j * size;
        for (size_t i = 0; p != 0 && i < size; i++)
            sums[i] += p * value[i];
        for (size_t i = 0; (j + 1) % step == 0 && i < size; i++)
            sums[i] = probe_to_11_bits(sums[i]);
    }
    double error = 0;
    for (size_t i = 0; i < size; i++)
        error += pow(sums[i] * top - head->out[i], 2);
    return error;
}

/* A score's error moves the result along the line to its value. Those errors share the rounding of
 * the query, so they may partly add up rather than cancel. Probabilities and values are rounded
 * once, and the running sum at every step. */
static double output_variance(const struct head *head, double top, size_t step)
{
    double apart = 0, together = 0, terms = 0, lengths = 0, keys = 0, size = 0;
    for (size_t j = 0; j < head->key_count; j++) {
        const float *value = head->values + j * head->value_size;
        const double p = head->weights[j];
        double distance = 0, length = 0;
        if (p == 0)
            continue;
        for (size_t i = 0; i < head->value_size; i++) {
            distance += (value[i] - head->out[i]) * (value[i] - head->out[i]);
            length += (double)value[i] * value[i];
        }
        const double moved = p * p * head->variances[j] * distance;
        apart += moved;
        together += sqrt(moved);
        terms += p * p * length;
        lengths += length;
        keys++;
    }
    for (size_t i = 0; i < head->value_size; i++)
        size += head->out[i] * head->out[i];
    const double roundings = 2 + keys / (double)step / 2;
    return fmax(apart, together * together / 9) + PROBE_FP16_VARIANCE * roundings * (terms + size) +
           pow(least_probability * top, 2) * (lengths + roundings * (double)head->value_size);
}

static void judge_pair(const struct job *job, struct head *head, size_t query, size_t index,
                       size_t stream)
{
    const struct probe_attention *a = job->attention;
    const size_t size = head->value_size, row = index + a->q.ne[2] * (query + a->q.ne[1] * stream);
    if (a->mask.data)
        probe_decode_row(
            head->mask, &a->mask,
            probe_row_at(&a->mask, query, index % a->mask.ne[2], stream % a->mask.ne[3]));
    probe_activations_set(&head->query, &a->q, probe_row_at(&a->q, query, index, stream));
    const double top = softmax(head, a, index);

    memset(head->out, 0, size * sizeof *head->out);
    for (size_t j = 0; j < head->key_count; j++)
        for (size_t i = 0; head->weights[j] != 0 && i < size; i++)
            head->out[i] += head->weights[j] * head->values[j * size + i];
    const double variance =
        (output_variance(head, top, job->value_step) + try_fp16_sum(head, top, job->value_step)) /
        (double)size;
    const float *result = (const float *)probe_row(&a->result, row);
    for (size_t i = 0; i < size; i++)
        probe_segment_add(&job->segments[row], result[i],
                          (struct probe_estimate){head->out[i], variance});
}

/* Each head takes the last query, and a different subset of the others, so that together the heads
 * cover them all. */
static void run_task(void *context, size_t task)
{
    const struct job *job = context;
    const struct probe_attention *a = job->attention;
    const size_t group = a->q.ne[2] / a->k.ne[2], queries = a->q.ne[1];
    const size_t first = task % a->k.ne[2] * group, stream = task / a->k.ne[2];
    struct head head = open_head(job, first, stream);
    for (size_t index = first; index < first + group; index++)
        for (size_t query = 0; query < queries; query++)
            if (query + 1 == queries ||
                (query + index + job->offset) % (job->period * job->thinning) == 0)
                judge_pair(job, &head, query, index, stream);
    close_head(&head);
}

static void evaluate(struct probe_segment *segments, void *context, struct probe_rounding rounding,
                     bool pilot)
{
    struct job *job = context;
    job->segments = segments;
    job->rounding = rounding;
    job->thinning = pilot ? PILOT_THINNING : 1;
    probe_parallel(run_task, job, job->attention->k.ne[2] * job->attention->q.ne[3]);
}

static bool is_supported(const struct probe_attention *a)
{
    return probe_can_decode(&a->q.type) && probe_can_decode(&a->k.type) &&
           probe_can_decode(&a->v.type) && probe_is_type(&a->result.type, ASSAY_F32) &&
           a->k.ne[2] == a->v.ne[2] && a->q.ne[2] % a->k.ne[2] == 0 &&
           (!a->mask.data || a->mask.ne[0] == (a->kv_rows.data ? a->kv_rows.ne[0] : a->k.ne[1]));
}

struct probe_deviation probe_judge_attention(const struct probe_attention *attention,
                                             const struct probe_arithmetic *arithmetic,
                                             uint64_t seed)
{
    if (!is_supported(attention))
        return (struct probe_deviation){0};
    const size_t pairs = probe_rows(&attention->result);
    const size_t wanted = assay_max(SAMPLE_SCORES / attention->k.ne[1], LEAST_SAMPLE);
    struct job job = {.attention = attention,
                      .value_step = arithmetic->value_step,
                      .period = assay_ceil_div(pairs, wanted),
                      .offset = seed % 4096};
    struct probe_sample sample = {pairs, evaluate, &job, {{0}}, 0};
    sample.rounding_count =
        probe_list_roundings(sample.roundings, &attention->k.type, attention->k.ne[0],
                             arithmetic->score_step, arithmetic->score_step);
    double used;
    struct probe_deviation deviation = probe_judge_sample(&sample, &used);
    if (deviation.precision == ASSAY_FP32 && deviation.cost > 1e-5)
        deviation.precision = probe_is_type(&attention->k.type, ASSAY_BF16) ? ASSAY_BF16_OPERANDS
                                                                            : ASSAY_FP16_OPERANDS;
    return deviation;
}
