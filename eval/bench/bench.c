#include "eval/bench/bench.h"

#include <math.h>

#include "base/random.h"
#include "base/sort.h"
#include "engine/decoder.h"
#include "eval/bench/limits.h"
#include "eval/results.h"

enum {
    UBATCH = 512
};

struct bench_state {
    const struct assay_bench *bench;
    int32_t *tokens;
    float *seconds, *limits; /* of each repetition */
    struct assay_buffer calls, logits;

    size_t chunks;
    struct assay_decoder *decoder;
    size_t first, count, step; /* positions to feed it, and how many at once */
};

static double median(float *values, size_t count)
{
    assay_sort_floats(values, count);
    return ((double)values[(count - 1) / 2] + values[count / 2]) / 2;
}

static int evaluate(void *context, struct assay_error *err)
{
    const struct bench_state *run = context;
    const struct assay_bench *bench = run->bench;
    struct assay_chunks chunks = assay_chunks_of(run->tokens, run->chunks, bench->context, -1);
    struct assay_entry entry = {
        .model = bench->model,
        .kv = bench->kv,
        .exec = {.off = bench->exec.off, .activations = bench->exec.activations}};
    int status = assay_measure(&entry, 1, &chunks, bench->backend, err);
    assay_entry_free(&entry);
    return status;
}

/* As in llama-bench, the host takes the logits after each step, and samples nothing. */
static int feed(void *context, struct assay_error *err)
{
    struct bench_state *run = context;
    struct assay_backend *backend = run->bench->backend;
    for (size_t at = run->first, end = at + run->count; at < end; at += run->step) {
        struct assay_feed next = {
            0, {0, (int32_t)at}, run->tokens + at, assay_min(run->step, end - at)};
        struct assay_view logits;
        struct assay_origin origin;
        if (assay_decoder_step(&logits, &origin, run->decoder, &next, 1, err) != 0 ||
            assay_buffer_resize(&run->logits, logits.cols * sizeof(float), err) != 0 ||
            backend->download(backend, run->logits.data, logits.data, run->logits.size, err) != 0)
            return -1;
    }
    return 0;
}

/* Times `work` and profiles it. If it is `bound_by_matmuls`, each repetition is followed by the
 * vendor's library on the matmuls alone. */
static int measure_part(json_t *part, struct bench_state *run, assay_workload *work, size_t tokens,
                        bool bound_by_matmuls, struct assay_error *err)
{
    const struct assay_bench *bench = run->bench;
    const char *library = NULL;
    for (size_t i = 0; i < bench->repeat; i++) {
        double started = assay_now(), limit = 0;
        int status;
        if (i == 0)
            status = assay_list_calls(&run->calls, bench->backend, work, run, err);
        else
            status = work(run, err);
        if (status != 0)
            return -1;
        run->seconds[i] = (float)(assay_now() - started);
        if (bound_by_matmuls && (i == 0 || library) &&
            assay_matmul_limit(&limit, &library, &run->calls, bench->backend, err) != 0)
            return -1;
        run->limits[i] = (float)limit;
    }
    double seconds = median(run->seconds, bench->repeat);
    assay_result_set_count(part, "tokens", tokens);
    assay_result_set_real(part, "seconds", seconds);
    assay_result_set_real(part, "tokens_per_second", (double)tokens / seconds);
    assay_result_set_real(part, "limit_seconds",
                          library ? median(run->limits, bench->repeat) : NAN);
    json_object_set_new(part, "limit", library ? json_string(library) : json_null());
    return assay_profile(part, &run->calls, bench->backend, work, run, err);
}

static json_t *add_part(json_t *result, const char *name)
{
    json_object_set_new(result, name, json_object());
    return json_object_get(result, name);
}

static int bench_evaluation(json_t *part, struct bench_state *run, struct assay_error *err)
{
    const struct assay_bench *bench = run->bench;
    run->chunks = 1; /* to load the kernels, and the file into memory */
    if (evaluate(run, err) != 0)
        return -1;
    run->chunks = bench->chunks;
    return measure_part(part, run, evaluate, bench->chunks * bench->context, true, err);
}

/* Each repetition writes over the last one's part of the cache. The first is not timed. */
static int bench_steps(json_t *part, struct bench_state *run, size_t count, size_t step,
                       struct assay_error *err)
{
    run->first = run->bench->depth;
    run->count = count;
    run->step = step;
    if (feed(run, err) != 0)
        return -1;
    return measure_part(part, run, feed, count, step > 1, err);
}

static int bench_decoder(json_t *result, struct bench_state *run, size_t context,
                         struct assay_error *err)
{
    const struct assay_bench *bench = run->bench;
    const size_t ubatch = bench->exec.ubatch ? bench->exec.ubatch : UBATCH;
    struct assay_decoder_plan plan = {.kv = bench->kv,
                                      .context = context,
                                      .sequences = 1,
                                      .ubatch = ubatch,
                                      .off = bench->exec.off,
                                      .with_head = true,
                                      .activations = bench->exec.activations};
    double bandwidth = 0;
    if (assay_pass_check(bench->model, bench->kv, context, err) != 0)
        return -1;
    if (bench->decode && assay_copy_bandwidth(&bandwidth, bench->backend, err) != 0)
        return -1;
    run->decoder = assay_decoder_open(bench->model, bench->backend, &plan, err);
    run->count = bench->depth;
    run->step = ubatch;
    if (!run->decoder || feed(run, err) != 0)
        return -1;
    if (bench->prefill &&
        bench_steps(add_part(result, "prefill"), run, bench->prefill, ubatch, err) != 0)
        return -1;
    if (!bench->decode)
        return 0;
    json_t *part = add_part(result, "decode");
    int status = bench_steps(part, run, bench->decode, 1, err);
    assay_result_set_text(part, "limit", "memory bandwidth");
    assay_result_set_real(part, "limit_seconds",
                          (double)bench->decode * assay_bytes_per_token(bench->model) / bandwidth);
    assay_result_set_real(part, "bytes_per_second", bandwidth);
    return status;
}

int assay_bench_run(json_t *result, const struct assay_bench *bench, struct assay_error *err)
{
    const size_t context = bench->depth + assay_max(bench->prefill, bench->decode),
                 count = assay_max(context, bench->chunks * bench->context);
    struct bench_state run = {.bench = bench,
                              .tokens = assay_alloc(count, sizeof *run.tokens, err),
                              .seconds = assay_alloc(bench->repeat, sizeof(float), err),
                              .limits = assay_alloc(bench->repeat, sizeof(float), err)};
    int status = -1;
    if (!run.tokens || !run.seconds || !run.limits)
        goto done;
    uint64_t state = 1;
    for (size_t i = 0; i < count; i++)
        run.tokens[i] = (int32_t)(assay_random(&state) % bench->model->hparams.vocab_size);

    if (assay_result_merge(result, json_pack("{sn sn sn}", "evaluation", "prefill", "decode"),
                           err) != 0)
        goto done;
    if (bench->chunks && bench_evaluation(add_part(result, "evaluation"), &run, err) != 0)
        goto done;
    if (context > bench->depth && bench_decoder(result, &run, context, err) != 0)
        goto done;
    status = 0;
done:
    assay_decoder_close(run.decoder);
    assay_buffer_free(&run.logits);
    assay_buffer_free(&run.calls);
    free(run.limits);
    free(run.seconds);
    free(run.tokens);
    return status;
}
